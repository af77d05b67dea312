"""Records to rows for any task: the task's own columns, then the label and the kept fields."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from silo.arrays import Lists
from silo.encode.encoder import Encoder
from silo.schema import WEIGHT, WHOLE_RECORD
from silo.sources.base import Lenient, Record
from silo.sources.formats.objects import encode_json
from silo.sources.weight import Weight
from silo.tasks import spans
from silo.tasks.base import RawText, SettledTask, Task
from silo.tasks.fields import check_is_text
from silo.tasks.kept import TextsWithKept, kept_value
from silo.tasks.labelling import labels
from silo.tasks.labelling.labelled import Labelled
from silo.tasks.labelling.record_label import UNKNOWN, RecordLabel, SeveralLabels, weight_of
from silo.tasks.ledger import Dropped, Ledger, Rows
from silo.tasks.windows import BYTES_A_WINDOW


class RowMaker:
    def __init__(self, settled: SettledTask, encoders: Sequence[Encoder]) -> None:
        task = settled.task
        self._settled = settled
        self._builder = task.builder()(task, settled, encoders)
        reader = SeveralLabels if settled.heads else RecordLabel
        self._label = reader(task, settled) if isinstance(task, Labelled) and task.label else None
        self._weighted = task if isinstance(task, Labelled) and task.weight else None
        self._kept = () if settled.keeps_all else task.keep  # A request may lack them, and has them itself.
        self._stored = [*self._kept, *[WHOLE_RECORD.name] * task.store_records]
        self._has_extras = bool(self._label or self._stored or self._weighted)
        self.text_field = None if self._label or self._weighted or task.store_records else self._builder.text_field
        """The one field that it reads beside the kept ones, if there is no other."""
        self.made_bytes = self._size_of if self._builder.expands else None

    def memory_for(self, record: Weight) -> int:
        """Gives the most memory that it takes to read one record and make its rows."""
        task, size = self._settled.task, record.size
        encoders = self._builder.encoders
        encoding = max((encoder.memory_for(size, record.unspaced, record.is_ascii) for encoder in encoders), default=0)
        windows = 0
        if getattr(task, "overflow", None) in ("window", "sentences"):
            added = self._builder.encoders[0].facts.pair.added
            step = (getattr(task, "max_length", 0) - getattr(task, "overlap", 0) - added) // 2
            windows = BYTES_A_WINDOW * size // max(1, step)
        # Its text is packed for the encoder, and each item of its lists passes through several more.
        in_lists = 8 * record.object_bytes * bool(self._settled.word_fields)
        in_lists += spans.BYTES_A_CHARACTER * size * self._settled.has_spans
        return 2 * size + record.parsed_bytes + in_lists + encoding + windows + self._builder.bytes_a_byte * size

    def bytes_to_extract(self, record: Weight) -> int:
        """Estimates the memory that it takes to parse one record and take its item from it."""
        return record.parsed_bytes + spans.BYTES_A_CHARACTER * record.size * self._settled.has_spans

    def extract(self, record: Record) -> Any:
        """Gives an item for `build`, or Dropped. Raises BadRecord."""
        item = self._builder.extract(record)
        if self._has_extras and not isinstance(item, Dropped):
            label = self._label.of(record) if self._label else None
            if label is None and self._label and self._label.is_needed:
                return Dropped("no_label")
            kept = [kept_value(record, field) for field in self._kept]
            kept += [_whole(record)] if self._settled.task.store_records else []
            item = item, label, kept, self._weighted and weight_of(record, self._weighted)
        if type(record) is Lenient:
            check_is_text(item)
        return item

    def _size_of(self, item: Any) -> int:
        return (
            self._builder.size_of(item[0]) + sum(map(len, item[2])) if self._has_extras else self._builder.size_of(item)
        )

    def rows_of(self, items: Sequence[Any], ledger: Ledger) -> Iterator[Rows]:
        """Yields the builder's rows, with their labels, weights and kept fields."""
        for rows in self._builder.build(self._for_builder(items), ledger):
            if isinstance(items, TextsWithKept):
                for field, values in zip(self._stored, items.kept, strict=True):
                    rows.columns[field] = list(map(values.__getitem__, rows.items.tolist()))
            elif self._has_extras:
                owners = [items[at] for at in rows.items.tolist()]
                if self._label:
                    rows.columns.update(self._label.columns([label for _, label, _, _ in owners]))
                if self._weighted:
                    rows.columns[WEIGHT.name] = np.array([weight for *_, weight in owners], np.float32)
                for at, field in enumerate(self._stored):
                    rows.columns[field] = [kept[at] for _, _, kept, _ in owners]
            yield rows

    def build(self, items: Sequence[Any], ledger: Ledger) -> Iterator[Rows]:
        """Yields the rows as they are stored, and counts them."""
        counts = ledger.counts
        rows_of = np.zeros(len(items), np.int64)
        for rows in self.rows_of(items, ledger):
            if self._settled.task.store_records:  # A record's first row has it for all its windows.
                is_first = (np.diff(rows.items, prepend=-1) != 0) & (rows_of[rows.items] == 0)
                wholes: Any = rows.columns[WHOLE_RECORD.name]
                rows.columns[WHOLE_RECORD.name] = [
                    own if first else None for own, first in zip(wholes, is_first.tolist(), strict=True)
                ]
            rows_of += np.bincount(rows.items, minlength=len(items))
            yield Rows(rows.items, {column.name: rows.columns[column.name] for column in self._settled.schema.columns})
        counts.rows += int(rows_of.sum())
        counts.kept += int(np.count_nonzero(rows_of))
        counts.windowed += int(np.count_nonzero(rows_of > 1))
        counts.special_in_messages += len(ledger.spelling)
        counts.starts_with_special += sum(ledger.spelling.values())
        if self._label:
            stored = [items[at][1] for at in np.flatnonzero(rows_of).tolist()]
            of_heads = [label for own in stored for label in own or ()] if self._settled.heads else stored
            counts.unknown_labels += sum(label is UNKNOWN for label in of_heads)
            are_whole = [label.is_integer() for label in stored if type(label) is float]
            counts.whole_labels += sum(are_whole)
            counts.fractional_labels += len(are_whole) - sum(are_whole)

    def _for_builder(self, items: Sequence[Any]) -> Sequence[Any]:
        """Leaves of each item what the task's own builder has extracted."""
        if isinstance(items, TextsWithKept):
            return items.texts
        return [item[0] for item in items] if self._has_extras else items

    def note_labels(self, rows: Rows, seen: dict[str, set[str]]) -> None:
        """Adds the class names in `rows` to `seen`."""
        for name in self._settled.schema.names("label", "word_label"):
            column = rows.columns[name]
            values = column.items if isinstance(column, Lists) else column
            if isinstance(values, list):
                seen.setdefault(name, set()).update(label for label in {*values} if label is not None)
                labels.check_count(name, len(seen[name]))


def encoder_options(task: Task) -> dict[str, Any]:
    """Gives the options of the encoders with which a task's rows are made."""
    return {
        "max_word_pieces": task.cap_in_texts,
        "specials_as_text": not task.renders_specials,
        "trims_frame": task.reads_specials and isinstance(task, RawText),
    }


def _whole(record: Record) -> str:
    """Gives a record as JSON. Half an emoji in a field that the task does not read stays its escape."""
    return encode_json(record).encode(errors="backslashreplace").decode()

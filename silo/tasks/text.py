"""The text task."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from silo.arrays import Array, Segments, join
from silo.lazy import np
from silo.options import Name, option
from silo.phrases import bad_option
from silo.schema import Column, TextPart
from silo.sources.base import FILE_FIELDS, Expectation, Record
from silo.sources.options import RECORD, RecordKind
from silo.tasks.base import Builder, FirstRecords, SeparateTexts, SettledTask
from silo.tasks.fields import text_field
from silo.tasks.labelling.labelled import Labelled
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, blocks, room_for_text
from silo.tasks.windows import fitted


@dataclass(frozen=True, kw_only=True)
class Text(SeparateTexts, Labelled):
    """One text a record, for classifiers and language models."""

    name = "text"
    example = "reviews.jsonl --label stars --max-length 256"
    formats = ("text", "csv", "tsv", "conllu")

    field: Name = option("text", "The text's field, such as body or meta.body.", group="Reading", metavar="FIELD")
    record: RecordKind = RECORD

    @property
    def fields_with_text(self) -> Sequence[str]:
        return [self.field]

    @property
    def takes_documents(self) -> bool:
        return True

    def expectation(self) -> Expectation:
        has_columns = {*self.label_fields, *self.keep, self.weight or "text"} - {
            *FILE_FIELDS,
            "text",
        } or self.field != "text"
        return Expectation(shape="table" if has_columns else "text", required=((self.field,),), record=self.record)

    def settle(self, first: FirstRecords) -> SettledTask:
        has_own_labels = first.format.label_field and self.label is None
        return Labelled.settle(replace(self, label=first.format.label_field) if has_own_labels else self, first)

    def columns(self, settled: SettledTask) -> list[Column]:
        return [Column("input_ids", "ids"), *self.label_columns(settled)]

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [TextPart("text", "input_ids", field=self.field, prefix=self.prefix)]

    def builder(self) -> type[Builder[Any]]:
        return TextBuilder


class TextBuilder(Builder[Text]):
    @property
    def text_field(self) -> str:
        return self.task.field

    def extract(self, record: Record) -> str | Dropped:
        text = record.get(self.task.field)
        if not isinstance(text, str):
            text = text_field(record, self.task.field, "field")
        return text if (text and not text.isspace()) or self.settled.keeps_all else EMPTY

    def build(self, items: Sequence[str], ledger: Ledger) -> Iterator[Rows]:
        task, encoder = self.task, self.encoders[0]
        template = encoder.facts.single
        room = room_for_text(task.max_length, template.added)
        encoded = ledger.encode(encoder, [task.prefix + text for text in items] if task.prefix else items)
        ledger.uncut("input_ids", encoded.ids.lengths + template.added)
        kept = np.ones(len(items), bool)
        ledger.drop(kept, encoded.ids.lengths + template.added == 0, "empty")
        ledger.drop_short(kept, encoded.ids.lengths + template.added, task.min_length)
        if task.overflow == "drop":
            ledger.drop(kept, encoded.ids.lengths > room, "too_long")
        owners = np.flatnonzero(kept)
        ledger.capped(encoded.capped_words[owners], encoded.capped_tokens[owners])
        ids = encoded.ids.segments().take(owners)

        heads = self._prefix_lengths(ids) if task.prefix and task.overflow in ("window", "sentences") else 0
        body, rooms = ids.skip(heads), np.full(len(owners), room) - heads
        rows, body = fitted(body, rooms, task.overflow, task.overlap, lambda row: items[owners[row]], encoder)
        if task.overflow == "truncate":
            ledger.cut(ids.lengths - body.lengths)
        for block in blocks(body._replace(lengths=body.lengths + np.max(heads, initial=0))):
            own = body.take(block)
            if np.any(heads):
                own = join([ids.cut(heads).take(rows[block]), own], ids.values.dtype).segments()
            yield Rows(owners[rows[block]], {"input_ids": ledger.framed("input_ids", own, encoder.facts)})

    def _prefix_lengths(self, ids: Segments) -> Array:
        """Counts the ids of the prefix, which each window repeats. Its last ones may have merged with the text."""
        task, encoder = self.task, self.encoders[0]
        prefix = encoder.encode([task.prefix]).ids.values
        if (least := len(prefix) + encoder.facts.single.added + task.overlap + 1) > (task.max_length or 0):
            raise bad_option("max_length", f"{least} or more, to leave room beside the prefix", task.max_length)
        return ids.shared_starts(prefix)

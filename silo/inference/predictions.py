"""A model's predictions for a dataset of any size: batch after batch, and written in the order of the inputs."""

import os
import tempfile
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np

from silo.arrays import Array
from silo.dataset.dataset import Dataset
from silo.dataset.documents import is_chat
from silo.dataset.for_models import tag_column
from silo.dataset.held import HeldRows
from silo.dataset.model_outputs import ClassOrder
from silo.dataset.order import POOL_UNITS
from silo.dataset.predictions import coverage
from silo.dataset.predictions.coverage import Fields
from silo.dataset.predictions.files import Format, lines_to_parquet
from silo.dataset.predictions.outputs import Joiner, Wishes
from silo.dataset.predictions.records import classes_of, joiner_of_batch, line_of
from silo.dataset.tables import tables
from silo.dataset.view import View
from silo.errors import OptionError
from silo.files.durable import synced, writing
from silo.inference.passes import Model, Pass, batcher_for
from silo.loader.batch import Batch
from silo.loader.collators.base import Collator
from silo.loader.collators.choose import choose_collator
from silo.loader.collators.words import TokenIds, TokenLabels


def write_predictions(
    data: Dataset,
    path: Path,
    model: Model,
    format: Format,
    overwrite: bool,
    *,
    labels: ClassOrder | None = None,
    transform: Any = None,
    batch_size: int | None = None,
    max_tokens: int | None = None,
    collate: Any = None,
    **options: Any,
) -> None:
    data = _whole_records_in_order(data)
    view, wishes = data._view, Wishes(**options)
    if view.schema.mask_of("input_ids") and not view.schema.label_kind:
        raise OptionError("write_predictions: these chats have their answers already. Prepare them as prompts.")
    if labels is None and view.stores[0].classes_of_trainer:
        raise OptionError(
            "write_predictions: a model that numbers the classes otherwise has been run on this data. Pass "
            "labels=model.config.id2label, or the data's own labels."
        )
    batcher = batcher_for(data, _collator(view, collate), batch_size, max_tokens, "left" if is_chat(view) else "right")
    with Pass(batcher, model, path, "predictions", overwrite) as work:
        writer = _Writer(view, batcher._units.offsets, format, wishes, labels, transform)
        writer.joiner_of(HeldRows.of(view, work.first[0].rows), *work.first)  # A mistake shows at once.
        for pool in work.pools(f"{format.name} {wishes} {labels}"):
            with writing(path), tempfile.TemporaryFile(dir=work.folder) as spool:
                writer.write_pool(work.pools_done, pool, spool, work.file)
        with writing(path):
            writer.finish(work.pools_done, work.file)
            if format.name == "parquet":
                with synced(work.folder / "parquet") as table:
                    lines_to_parquet(work.file, table)
        work.finish(work.folder / "parquet" if format.name == "parquet" else None)


def _whole_records_in_order(data: Dataset) -> Dataset:
    view = data._of_one_store()
    if view.index is not None and (view.has_windows or not view.is_in_order):
        is_wanted = np.zeros(len(view.whole), bool)
        is_wanted[view.stored_rows(np.array([row for rows in view.rows_by_record() for row in rows], np.int64))] = True
        data = Dataset(view.whole.where(is_wanted), data._run)
    if not _is_in_input_order(data._view):  # A shuffled view may have been saved.
        data = data.select([row for rows in data._view.rows_by_record() for row in rows])
    if not len(data):
        raise OptionError("write_predictions: expected a dataset with rows, got an empty view")
    return data


def _is_in_input_order(view: View) -> bool:
    last = -1
    for rows in tables(view, []) if view.manifest.provenance.derivation else ():
        if (np.diff(rows.origins.astype(np.int64), prepend=last) < 0).any():
            return False
        last = int(rows.origins.max(initial=0))
    return True


def _collator(view: View, given: Any) -> Collator:
    """Gives the collator whose batches a model of transformers takes, unless one is given."""
    if given is None and view.schema.names("words") and len(view.schema.names("word_label")) < 2:
        return TokenLabels(column) if (column := tag_column(view)) else TokenIds()
    return choose_collator(given, view)


class _Writer:
    def __init__(
        self, view: View, offsets: Array | None, format: Format, wishes: Wishes, labels: Any, transform: Any
    ) -> None:
        """`offsets` has the first row of each record, if some have several."""
        self._view, self._offsets, self._format, self._wishes = view, offsets, format, wishes
        self._of_model = classes_of(view, None, labels) if labels is not None else {}
        self._golds, self._golds_taken = coverage.uncut_gold(view, None, transform), 0
        self._dropped = coverage.dropped(view, transform)
        self._next_dropped = next(self._dropped, None)
        self._kept, self._header = view.schema.names("kept"), ""
        self._joiner: Joiner

    def write_pool(self, number: int, batches: Iterator[tuple[Batch, Any]], spool: IO[bytes], file: IO[bytes]) -> None:
        """Writes one pool's lines to the `spool` as they come, and then to the `file` in their order."""
        first = number * POOL_UNITS
        golds = list(islice(self._golds, first - self._golds_taken, first - self._golds_taken + POOL_UNITS))
        self._golds_taken = first + POOL_UNITS
        places = []
        for batch, outputs in batches:
            start = spool.tell()
            for record, origin, line in self._lines(batch, outputs, golds, first):
                places.append((record, origin, start, spool.write(line)))
                start += len(line)
        spool.flush()
        if not number:
            file.write(self._header.encode())
        self._pass_over_dropped(number)
        for _, origin, start, size in sorted(places):
            while self._next_dropped and self._next_dropped.origin < origin:
                file.write(self._take_dropped())
            file.write(os.pread(spool.fileno(), size, start))

    def finish(self, pools: int, file: IO[bytes]) -> None:
        """Writes the dropped records that come after the last row."""
        self._pass_over_dropped(pools)
        while self._next_dropped:
            file.write(self._take_dropped())

    def _lines(self, batch: Batch, outputs: Any, golds: list[Any], first: int) -> Iterator[tuple[int, int, bytes]]:
        """Yields the number of each record among those with rows, its origin and its line."""
        view, held = self._view, HeldRows.of(self._view, batch.rows)
        joiner = self.joiner_of(held, batch, outputs)
        starts = np.flatnonzero(np.diff(batch.records, prepend=-1))
        numbers = batch.rows[starts] if self._offsets is None else self._offsets.searchsorted(batch.rows[starts])
        origins = view.fetch(batch.rows).origins()[starts]
        kept = {name: held.lists(name) for name in self._kept}
        bounds = pairwise([*starts.tolist(), len(held)])
        records = zip(numbers.tolist(), origins.tolist(), view.stores[0].named_origins(origins), bounds, strict=True)
        for number, origin, place, (start, stop) in records:
            said = joiner.of_rows(list(range(start, stop)), golds[number - first])
            line = line_of(place, {name: values[start] for name, values in kept.items()}, said)
            self._header = self._header or self._format.header(line)
            yield number, origin, self._format.line(line).encode()

    def joiner_of(self, held: HeldRows, batch: Batch, outputs: Any) -> Joiner:
        """Gives a batch's joiner, and keeps it for the dropped records."""
        self._joiner = joiner_of_batch(held, batch, outputs, self._of_model, self._wishes)
        return self._joiner

    def _pass_over_dropped(self, pools: int) -> None:
        """Passes over the dropped records that an earlier run has written with its first so many `pools`."""
        if pools:
            end = pools * POOL_UNITS if self._offsets is None else self._offsets[: pools * POOL_UNITS + 1][-1]
            last = self._view.fetch(np.array([min(end, len(self._view)) - 1])).origins()[0]
            while self._next_dropped and self._next_dropped.origin < last:
                self._next_dropped = next(self._dropped, None)

    def _take_dropped(self) -> bytes:
        assert self._next_dropped is not None
        record, self._next_dropped = self._next_dropped, next(self._dropped, None)
        line: Fields = line_of(self._view.stores[0].origin(record.origin), record.kept, self._joiner.of_dropped(record))
        return self._format.line(line).encode()

"""The stage that writes some rows of a dataset to a shard of another."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from silo.arrays import Array, Lists, Ragged, Values
from silo.dataset.shards.reader import values_of
from silo.dataset.tables import take_rows
from silo.dataset.view import View
from silo.derive.source import Source
from silo.engine.worker.memory import MemoryGuard
from silo.engine.worker.protocol import Report, Stage, WorkOrder
from silo.files.paged import Paged
from silo.files.paths import Folder
from silo.format.counts import Counts
from silo.format.manifest import Part, Shard
from silo.output.choose import pending_shard
from silo.output.writer import ShardWriter
from silo.tasks.ledger import Ledger


@dataclass(frozen=True)
class CopyStage(Stage):
    runner: ClassVar[str] = "silo.derive.copying:Copier"

    sources: list[Source]
    outs: list[Folder]
    """Each is written from the source at the same place. A piece names its own among them."""

    def discard(self, order: WorkOrder) -> None:
        pending_shard(self.outs[order.stretches[0].output], order.name).discard()


class Copier:
    def __init__(self, stage: CopyStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self._stage, self._heartbeat = stage, memory.heartbeat
        self._views: dict[Folder, View] = {}

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> tuple[int, Shard]:
        (piece,), counts = order.stretches, Counts()
        source = self._stage.sources[piece.output]
        view = self._views.get(source.path) or self._views.setdefault(source.path, source.open())
        names, last_record, last_windowed = [column.name for column in view.schema.columns], -1, -1
        with pending_shard(self._stage.outs[piece.output], order.name) as pending:
            writer = ShardWriter(pending.file, view.schema, order.budget.drop_page_cache)
            pending.callback(writer.close)
            for rows in piece.tables(view, names):
                starts = (np.diff(rows.records, prepend=last_record) != 0) | (not view.has_windows)
                records = counts.records - 1 + starts.cumsum()
                windowed = np.append(last_windowed, records[~starts])
                counts.windowed += int(np.count_nonzero(np.diff(windowed)))
                counts.records, last_record, last_windowed = int(records[-1]) + 1, rows.records[-1], windowed[-1]
                columns = {name: values_of(rows.table[name]) for name in names}
                _restore_texts(view, columns, rows.records, starts)
                _count_tokens(view, columns, counts)
                writer.write(columns, records.astype(np.uint32), rows.origins)
                self._heartbeat()
            if not writer.rows:
                _write_only_the_columns(view, piece.number, writer)
            counts.kept, counts.rows = counts.records, writer.rows
            parts = Paged([Part(0, piece.number, piece.number + 1, piece.source_hash, "", 0, 0)], Part)
            shard = writer.finish(view.manifest.summary.encoder, parts, counts, self._heartbeat)
            shard = pending.deliver(shard, view.schema, self._heartbeat)
            writer.start_writeback()
        return piece.output, shard


def _write_only_the_columns(view: View, shard: int, writer: ShardWriter) -> None:
    names, none = [column.name for column in view.schema.columns], np.empty(0, np.int64)
    table = take_rows(next(view.stores[0].blocks_of(shard)).table(names), none)
    writer.write({name: values_of(table[name]) for name in names}, none.astype(np.uint32), none)


def _restore_texts(view: View, columns: dict[str, Values], records: Array, starts: Array) -> None:
    """Gives a record's first row the text that only its first window had, if that window is not copied."""
    traces = [part.trace for part in view.schema.parts] + view.schema.traces("record")
    for name in traces if view.has_windows else ():
        if isinstance(texts := columns.get(name), list):
            for row in (row for row in np.flatnonzero(starts).tolist() if texts[row] is None):
                texts[row] = view.cell(int(_all_records(view).searchsorted(records[row])), name)


@lru_cache(1)
def _all_records(view: View) -> Array:
    return view.all_records()


def _count_tokens(view: View, columns: dict[str, Values], counts: Counts) -> None:
    for name in view.schema.names("ids", "id_lists"):
        ids = column.items if isinstance(column := columns[name], Lists) else column
        assert isinstance(ids, Ragged)
        Ledger(counts).stored(name, ids, view.tokenizer(name))
        if (mask := view.schema.mask_of(name)) and isinstance(trained := columns[mask], Ragged):
            counts.trained_tokens += int(np.count_nonzero(trained.values))

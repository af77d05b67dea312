"""Gathers what a task has taken from records into batches, and writes their rows to a shard."""

import pkgutil
from collections.abc import Sequence
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.encode.spec import EncodingFailed
from silo.engine.worker.memory import MemoryGuard, OutOfRoom
from silo.engine.worker.protocol import Place
from silo.files.paged import Paged
from silo.filters.user.transform import text_size
from silo.format.counts import Counts
from silo.format.manifest import Part, Shard
from silo.output.base import PendingShard
from silo.output.writer import Writer
from silo.preparing.bookkeeping import Books, Origin
from silo.preparing.shard_stage import ShardStage
from silo.preparing.span_reader import SpanReader
from silo.sources.base import BadRecord
from silo.sources.weight import Weight
from silo.tasks.ledger import Ledger
from silo.tasks.rows import RowMaker
from silo.tasks.survey import Survey

_INPUT_BYTES_PER_ITEM = 96
"""Short records weigh more as Python objects than as text, so a batch is limited by count too."""


class RowSink:
    def __init__(
        self,
        stage: ShardStage,
        rows: RowMaker,
        pending: PendingShard[Any],
        reader: SpanReader,
        books: Books,
        memory: MemoryGuard,
    ) -> None:
        self._rows, self._pending, self._reader, self._books, self._memory = rows, pending, reader, books, memory
        self._schema, self._has_transform = stage.settled.schema, stage.has_transform
        make_writer = pkgutil.resolve_name(stage.settled.task.writer)
        self._writer: Writer = make_writer(pending.file, self._schema, reader.order.budget.drop_page_cache)
        pending.callback(self._writer.close)
        self.survey = Survey()
        self._labels: dict[str, set[str]] = {}
        self._size_of = rows.made_bytes or (text_size if self._has_transform else None)
        """Measures an item, if that may be far larger than its record."""
        self._items: list[Any] = []
        self._origins: list[tuple[int, int, int, int]] = []
        self._read_bytes = self._made_bytes = 0

    def expect(self, one_by_one: bool) -> None:
        """Sizes the batches for the chunk that comes next."""
        self._most_items = 1 if one_by_one else max(64, self._reader.chunk_bytes() // _INPUT_BYTES_PER_ITEM)
        self._most_bytes = 2 * self._reader.chunk_bytes()

    def add(self, item: Any, origin: tuple[int, int, int, int]) -> None:
        self._items.append(item)
        self._origins.append(origin)
        if self._size_of:
            self._made_bytes += self._size_of(item)
        if len(self._items) >= self._most_items or self._made_bytes > self._most_bytes:
            self.flush()

    def end_chunk(self, size: int, must_flush: bool) -> None:
        """Writes the rows of a chunk of that size. Only small files go on to share a batch."""
        self._read_bytes += size
        if must_flush or self._read_bytes >= self._reader.chunk_bytes() // 2:
            self.flush()

    def write_texts(self, texts: Sequence[Any], origins: Array) -> None:
        self.expect(one_by_one=False)
        for start in range(0, len(texts), self._most_items):
            self._write(texts[start : start + self._most_items], origins[start : start + self._most_items])
        self.flush()

    def flush(self) -> None:
        if self._items:
            self._write(self._items, np.array(self._origins, np.int64))
        self._books.write_lists()
        self._items.clear()
        self._origins.clear()
        self._read_bytes = self._made_bytes = 0

    def finish(self, encoder: str, parts: Paged[Part]) -> Shard:
        self.flush()
        if not self._writer.rows:
            self._write([], np.empty((0, 4), np.int64))
        shard = self._writer.finish(encoder, parts, self._books.counts, self._memory.heartbeat)
        shard.labels = {column: Paged(sorted(names), str) for column, names in self._labels.items()}
        return shard

    def deliver(self, shard: Shard) -> Shard:
        shard = self._pending.deliver(shard, self._schema, self._memory.heartbeat)
        self._writer.start_writeback()  # Now that its pages are clean, they can be dropped.
        return shard

    def _write(self, items: Sequence[Any], origins: Array) -> None:
        ledger = Ledger(Counts())
        in_input, in_shard = origins[:, 2:].astype(np.uint32).T
        try:
            for rows in self._rows.build(items, ledger):
                self._rows.note_labels(rows, self._labels)
                numbers = in_input[rows.items] if self._has_transform else None
                self._writer.write(rows.columns, in_shard[rows.items], numbers)
                self._memory.heartbeat()
        except (EncodingFailed, OutOfRoom, BadRecord) as error:
            # All come before any row is written, so halving finds the record at fault.
            if len(items) == 1:
                self._give_up(items[0], Origin(*origins[0].tolist()), error)
            else:
                half = len(items) // 2
                self._write(items[:half], origins[:half])
                self._write(items[half:], origins[half:])
            return
        self._books.counts.add(ledger.counts)
        self.survey.add(ledger, in_input)
        for item, bad in ledger.rejected:
            self._books.reject(Origin(*origins[item].tolist()), bad)

    def _give_up(self, item: Any, origin: Origin, error: Exception) -> None:
        if not isinstance(error, OutOfRoom):
            self._books.reject(origin, error if isinstance(error, BadRecord) else BadRecord(str(error)))
            return
        weight = self._reader.large
        made = self._rows.made_bytes(item) if self._rows.made_bytes else 0
        if weight is None or self._has_transform or made > 2 * weight.size:
            size = 4 * (made or text_size(item))
            weight = Weight(size, character_bytes=3, unspaced=size)
        place = Place(origin.stretch, origin.line, origin.line)
        raise self._reader.out_of_room(place, "encoding this record", error.needs_bytes, weight) from None

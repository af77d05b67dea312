"""Reads a span chunk by chunk, inside the worker's memory."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from silo.engine.worker.memory import MemoryGuard, OutOfRoom
from silo.engine.worker.protocol import Place, Report, Stopped, WorkOrder
from silo.errors import ResourceError, StorageError
from silo.files.paths import file_stamp
from silo.files.reading import descriptor_blocks
from silo.format.manifest import Part
from silo.phrases import KIB, MIB, size_text
from silo.preparing.shard_stage import ShardStage, Stretch, changed_input
from silo.sources.base import BadRecord, ByteStream, FieldTexts, Format, Parsed
from silo.sources.chunks import Chunk, Chunker, too_large
from silo.sources.weight import Weight
from silo.tasks.kept import kept_column
from silo.tasks.rows import RowMaker

SUSPECT_CHUNK_BYTES = 16 * KIB
_ORDINARY_WORK_BYTES = 48 * MIB


class Appetite(NamedTuple):
    """What a worker needs for a large record."""

    rows: RowMaker
    idle_bytes: int
    """What it holds before any work."""

    def enough_for(self, record: Weight) -> int:
        return self.idle_bytes + _ORDINARY_WORK_BYTES + self.rows.memory_for(record)


class Portion(NamedTuple):
    """The records of one chunk."""

    place: Place
    size: int
    records: Parsed | FieldTexts


class SpanReader:
    def __init__(
        self,
        stage: ShardStage,
        order: WorkOrder,
        staged: int | None,
        report: Report,
        memory: MemoryGuard,
        appetite: Appetite,
        bare_field: str | None,
    ) -> None:
        """If only the text in `bare_field` is needed, it is taken without parsing the records wherever that works."""
        self._stage, self._staged, self._report = stage, staged, report
        self.order = order
        self._memory, self._appetite, self._bare_field = memory, appetite, bare_field
        self.bytes_done = 0
        self.large: Weight | None = None
        """The record in hand, if it is a large one."""

    def report(self, place: Place | None) -> None:
        self._report(self.bytes_done, place)

    def chunk_bytes(self) -> int:
        size = SUSPECT_CHUNK_BYTES if self.order.suspect else self._memory.budget.chunk_bytes
        return min(size, self._stage.max_record_bytes)

    def is_suspect(self, place: Place) -> bool:
        """Tells whether an earlier worker died there."""
        return self.order.suspect is not None and self.order.suspect.overlaps(place)

    @contextlib.contextmanager
    def reading(self, index: int) -> Iterator[None]:
        """Checks afterwards that a stretch's file has not changed. That may be the cause of any other error."""
        stretch = self.order.stretches[index]
        try:
            yield
        finally:
            is_cut_off = isinstance(sys.exception(), StorageError | KeyboardInterrupt)
            if stretch.staged_at is None and not is_cut_off and file_stamp(stretch.location) != stretch.stamp:
                raise changed_input(stretch.name)

    def portions(self, index: int, before_unusual: Callable[[], None]) -> Iterator[Portion]:
        """Yields the chunks of one stretch. `before_unusual` is called before one that is large or suspect."""
        stretch = self.order.stretches[index]
        self._hasher, self._bytes_before = stretch.format.hasher(), self.bytes_done
        chunker = Chunker(stretch.format, self.chunk_bytes, self._can_hold, self._stage.give_up_bytes)
        skipped = 0 if stretch.start else stretch.format.start
        for chunk in chunker.chunks(self._blocks(stretch), skipped, stretch.last):
            place = Place(index, chunk.line, chunker.lines)
            is_large = chunk.size > 2 * self.chunk_bytes()
            if is_large or self.is_suspect(place):
                before_unusual()
            self.report(place)
            self.large = chunk.weight or (Weight().add(chunk.data) if chunk.data and is_large else None)
            records = self._bare_texts(stretch.format, chunk, place) or self._parsed(stretch.format, chunk, place)
            # The list hands it over, so that no name here keeps a large record while the next is read.
            portion = [Portion(place, chunk.size, records)]
            del chunk, records
            yield portion.pop()
        self._lines = chunker.lines

    def part(self, index: int, records: int) -> Part:
        """Describes the stretch that was read last."""
        stretch = self.order.stretches[index]
        digest, lines, in_rows = self._hasher.hexdigest(), self._lines, stretch.decoding.counts_rows
        end = stretch.start + (lines if in_rows else self.bytes_done - self._bytes_before)
        repeats = xxh3_64_hexdigest(stretch.repeats) if stretch.repeats else ""
        return Part(
            stretch.input, stretch.start, end, digest, stretch.stamp, records, lines, stretch.last, in_rows, repeats
        )

    def out_of_room(self, place: Place, what: str, needs_bytes: int, record: Weight | None = None) -> Stopped:
        record = record or self.large
        return Stopped(place, ResourceError, what, needs_bytes, self._appetite.enough_for(record) if record else 0)

    def _blocks(self, stretch: Stretch) -> ByteStream:
        drops = self.order.budget.drop_page_cache
        if stretch.staged_at is None:
            blocks = stretch.decoding.read(stretch.location, stretch.name, stretch.start, stretch.end, drop_cache=drops)
        else:
            assert self._staged is not None and stretch.end is not None
            end = stretch.staged_at + stretch.end - stretch.start
            blocks = descriptor_blocks(self._staged, stretch.staged_at, end, drop_cache=drops)
        for block in blocks:
            self._hasher.update(block)
            self.bytes_done += len(block)
            self._memory.heartbeat()
            yield block

    def _can_hold(self, size: int) -> bool:
        try:
            self._memory.checkpoint(size if size > MIB else 0)  # Joining its blocks doubles it.
        except OutOfRoom:
            return False
        return size <= self._stage.max_record_bytes

    def _bare_texts(self, format: Format, chunk: Chunk, place: Place) -> FieldTexts | None:
        """Takes a chunk's texts without parsing its records, where that is possible."""
        if self._bare_field is None or chunk.data is None or self.is_suspect(place):
            return None
        is_small = chunk.size < self.chunk_bytes() // 4  # It shares a batch with the next ones.
        if is_small or not self._can_hold(chunk.size if self.large else 0):
            return None
        fields = tuple(self._stage.settled.task.keep)
        found = format.field_texts(chunk.data, self._bare_field, fields)
        try:
            return found and found._replace(kept=list(map(kept_column, found.kept, fields)))
        except BadRecord:
            return None

    def _parsed(self, format: Format, chunk: Chunk, place: Place) -> Parsed:
        if chunk.data is None and chunk.size > self._stage.max_record_bytes:
            return iter([(0, too_large(self._stage.max_record_bytes, fatal=chunk.size > self._stage.give_up_bytes))])
        what = f"this record of {size_text(chunk.size)}"
        if chunk.data is None:
            raise self.out_of_room(place, what, self._memory.held_bytes() + 2 * chunk.size)
        try:
            self._memory.checkpoint(self._appetite.rows.bytes_to_extract(self.large) if self.large else 0)
        except OutOfRoom as short:
            raise self.out_of_room(place, what, short.needs_bytes) from None
        return format.parse(chunk.data, chunk.last)

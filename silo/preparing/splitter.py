"""Divides whatever is not yet done into spans, staging the inputs that only the parent can read."""

from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

from silo.engine.attempts import Span
from silo.engine.staging import StagedFile
from silo.files.paths import file_blocks, is_far
from silo.format.manifest import Shard
from silo.phrases import MIB, NO_LIMIT
from silo.preparing.gaps import Gap
from silo.preparing.resolve import ResolvedRequest
from silo.preparing.reuse import ends_as_before
from silo.preparing.shard_stage import Stretch
from silo.preparing.unfinished import UnfinishedInputs
from silo.resources.planner import Plan
from silo.sources.cursor import Cursor, Sink, discard
from silo.sources.formats.text import scan_lines
from silo.sources.inputs import Input
from silo.sources.streams import Decoding

FEW_INPUTS = 32
"""Up to so many, inputs do not share shards, so that editing one never redoes another."""
MAX_STRETCHES = 4096
SMALLEST_TAPERED = 8 * MIB
_PLAIN = Decoding()


class Splitter:
    def __init__(
        self,
        resolved: ResolvedRequest,
        give_up_bytes: int,
        scratch: Path,
        plan: Callable[[], Plan],
        on_shm_full: Callable[[], None],
        cuts_gaps: bool = True,
    ) -> None:
        """Without `cuts_gaps`, each gap becomes one stretch, whatever its size."""
        self._cuts_gaps = cuts_gaps
        self._give_up_bytes, self._inputs, self._stamps = give_up_bytes, resolved.inputs, resolved.stamps
        self._plan, self._on_shm_full = plan, on_shm_full
        self._scratch, self._span = scratch, Span()
        self._gave_up = False
        # The input in hand.
        self._number, self._source, self._stamp = 0, self._inputs[0], self._stamps[0]

    def spans(
        self, left: UnfinishedInputs, unconfirmed: list[Shard], while_waiting: Callable[[], None]
    ) -> Generator[Span | Shard, None, None]:
        """Yields the spans that are left, in row order.

        One of the `unconfirmed` shards comes in place of a span if its input's bytes are the same.
        """
        last_input, previous = left.gaps[-1][0], -1
        try:
            for number, gaps in left.gaps:
                self._number, self._source, self._stamp = number, self._inputs[number], self._stamps[number]
                source, stands_alone = self._source, len(self._inputs) <= FEW_INPUTS or not self._stamp
                if stands_alone or number - 1 != previous or gaps[0][0]:
                    yield from self._close()
                previous, source.while_waiting = number, while_waiting
                if left.is_staged(source, gaps):
                    known = {shard.parts[0].start: shard for shard in unconfirmed if shard.parts[0].input == number}
                    yield from self._stage(gaps, known)
                elif source.counts_rows or source.decoding == _PLAIN:
                    divide = self._divide_rows if source.counts_rows else self._divide
                    for gap in gaps:
                        yield from divide(gap, number == last_input and gap == gaps[-1])
                else:
                    self._add(
                        0, None, True, source.stored_size() or 0, source.estimated_size(), decoding=source.decoding
                    )
                if stands_alone or self._room() <= 0:
                    yield from self._close()
                if self._gave_up:
                    break  # The worker that meets this record names its line.
            yield from self._close()
        finally:
            self._span.release()

    def _divide(self, gap: Gap, is_last_work: bool) -> Iterator[Span]:
        source, (start, end) = self._source, gap
        size = source.stored_size() or 0
        stop = size if end is None else end
        is_long = stop - start > self._plan().span_bytes * 1.1 > 2 * source.format.start
        if is_long and self._cuts_gaps and is_far(source.location) and source.format.scanner() is scan_lines:
            yield from self._divide_roughly(start, stop, stop >= size, is_last_work)
            return
        while True:
            cut = stop
            room = self._tapered(stop - start) if is_last_work else self._room()
            if stop - start > room * 1.1 and self._cuts_gaps:
                target = start + room
                begin = target if source.format.scans_from_anywhere and target > source.format.start else start
                cursor = Cursor(file_blocks(source.location, begin, stop), source.format, begin)
                self._gave_up = not self._cut(cursor, begin, target, discard)
                cut = cursor.offset
            self._add(start, cut, cut >= size, cut - start)
            if cut < stop or end is not None:
                yield from self._close()
            if (start := cut) >= stop or self._gave_up:
                return

    def _divide_rows(self, gap: Gap, is_last_work: bool) -> Iterator[Span]:
        """Cuts a table between its row groups, or inside one that is larger than a span."""
        layout, (start, end) = self._source.row_layout, gap
        stop = layout.rows[-1] if end is None else end
        while True:
            cut, before = stop, layout.bytes_before(start)
            left = layout.bytes_before(stop) - before
            room = self._tapered(left) if is_last_work else self._room()
            if left > room * 1.1 and self._cuts_gaps:
                cut = min(stop, max(start + 1, layout.row_at(before + room, within=room // 4)))
            size = layout.bytes_before(cut) - before
            self._add(start, cut, cut == layout.rows[-1], size, size, decoding=self._source.decoding)
            if cut < stop or end is not None:
                yield from self._close()
            if (start := cut) >= stop:
                return

    def _divide_roughly(self, first: int, stop: int, last: bool, is_last_work: bool) -> Iterator[Span]:
        """Cuts a file at rough offsets.

        Each worker finds the ends of its own lines, or the parent would wait for two requests a span.
        """
        yield from self._close()
        start = first
        while start < stop:
            room = self._tapered(stop - start) if is_last_work else self._room()
            cut = max(start + room, self._source.format.start) if stop - start > room * 1.1 else stop
            rough = {"is_start_rough": start > first, "rough_end_up_to": stop if cut < stop else None}
            self._add(start, cut, last, cut - start, **rough)
            yield from self._close()
            start = cut

    def _stage(self, gaps: list[Gap], known: dict[int, Shard]) -> Iterator[Span | Shard]:
        source = self._source
        cursor = Cursor(source.blocks(drop_cache=self._plan().drop_page_cache), source.format)
        for gap_start, gap_end in gaps:
            cursor.advance_to(gap_start, discard, NO_LIMIT)
            while not self._gave_up:
                start, stored_start = cursor.offset, source.stored_position(cursor.offset) if cursor.offset else 0
                room = self._staged_room(start)
                staged = self._span.staged = self._span.staged or self._new_staged_file(room)
                staged_at = staged.size
                if (shard := known.get(start)) and self._confirms(cursor, source, shard, staged):
                    self._span.release()
                    self._span = Span()
                    yield shard
                else:
                    # Stop where a finished shard starts, or an unconfirmed one may.
                    stops = [offset for offset in (*known, gap_end) if offset and start < offset >= cursor.offset]
                    target = min([*stops, start + room if self._cuts_gaps else NO_LIMIT])
                    self._gave_up = not self._cut(cursor, start, target, staged.write)
                    stored = source.stored_position(cursor.offset) - stored_start
                    self._add(start, cursor.offset, cursor.at_end, stored, staged_at=staged_at)
                    if not cursor.at_end:
                        yield from self._close()
                if cursor.at_end or cursor.offset == gap_end:
                    break

    def _confirms(self, cursor: Cursor, source: Input, shard: Shard, staged: StagedFile) -> bool:
        part = shard.parts[0]
        hasher = source.format.hasher()

        def take(block: bytes) -> None:
            hasher.update(block)
            staged.write(block)

        cursor.advance_to(part.end, take, self._give_up_bytes)
        return ends_as_before(cursor, part) and hasher.hexdigest() == part.hash

    def _cut(self, cursor: Cursor, start: int, target: int, sink: Sink) -> bool:
        """Moves to the first boundary past `start` and not before `target`. False if there is none in reach."""
        reach = self._give_up_bytes
        if not cursor.advance_to(target, sink, reach):
            return False
        return (cursor.at_boundary and cursor.offset > start) or cursor.advance_to_boundary(sink, reach)

    def _tapered(self, left: int) -> int:
        """Gives the size of the next span near the end.

        The last spans are smaller, so that no worker is left with a large one while the others idle.
        """
        workers = self._plan().workers
        return self._room() if workers == 1 else min(self._room(), max(SMALLEST_TAPERED, left // (workers + 1)))

    def _staged_room(self, start: int) -> int:
        """Gives the size of the next staged span.

        A lone input's first spans are smaller, so that workers do not wait while large ones are filled.
        """
        is_awaited = self._plan().workers > 1 and len(self._inputs) == 1
        return min(self._room(), max(SMALLEST_TAPERED // 2, start)) if is_awaited else self._room()

    def _room(self) -> int:
        return self._plan().span_bytes - self._span.size if len(self._span.stretches) < MAX_STRETCHES else 0

    def _add(
        self, start: int, end: int | None, last: bool, stored: int, size: int | None = None, **reading: Any
    ) -> None:
        """Adds a stretch of the input in hand. `size` is given if its offsets do not count decoded bytes."""
        source = self._source
        file = source.name, source.location, self._stamp, source.format
        self._span.stretches.append(Stretch(self._number, *file, start, end, last, **reading))
        self._span.size += (size or 0) if end is None or size is not None else end - start
        self._span.stored_size += stored

    def _new_staged_file(self, size: int) -> StagedFile:
        shm_bytes = size if self._plan().staging == "shm" else 0
        return StagedFile(self._scratch, shm_bytes, self._plan().drop_page_cache, self._on_shm_full)

    def _close(self) -> Iterator[Span]:
        if self._span.stretches:
            if self._span.staged:
                self._span.staged.finish()
            span, self._span = self._span, Span()
            yield span

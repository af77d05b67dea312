"""Divides what is left of the inputs among slices, in a way that each can work out for itself."""

from array import array
from bisect import bisect_right
from collections.abc import Sequence

from silo.files.paged import Paged
from silo.files.paths import file_blocks
from silo.phrases import MIB, NO_LIMIT
from silo.preparing.gaps import WHOLE, Gap, Gaps, Position
from silo.sources.cursor import Cursor, discard
from silo.sources.inputs import Input
from silo.sources.streams import Decoding

_SAMPLE_BYTES = 16 * MIB
_SMALL_PARTS = 4
"""A stream is not cut if so many of its size fit into one share, since only reading from its start finds a cut."""


class Shares:
    """Even shares by decoded bytes. Each begins where a record does."""

    def __init__(self, inputs: Sequence[Input], left: Gaps, count: int) -> None:
        self._inputs, self._count = inputs, count
        self._gaps = Paged((number, gap) for number, gaps in left for gap in gaps)
        self._totals = array("q", [0])
        """The bytes before each gap, and then those of all."""
        for number, gap in self._gaps:
            self._totals.append(self._totals[-1] + max(1, _size_of(inputs[number], gap)))

    def start_of(self, index: int) -> Position:
        """Gives where a share begins, which is where the one before it ends."""
        if index in (0, self._count) or not self._gaps:
            return len(self._inputs) if index else 0, 0
        target = self._totals[-1] * index // self._count
        at = bisect_right(self._totals, target) - 1
        (number, gap), size = self._gaps[at], self._totals[at + 1] - self._totals[at]
        source, into = self._inputs[number], target - self._totals[at]
        near = self._totals[-1] // (self._count * _SMALL_PARTS)
        if not into:
            offset: int | None = gap[0]
        elif source.counts_rows:
            offset = _row_in(source, gap, into, near // 2)
        elif source.decoding == Decoding():
            offset = _boundary_in_file(source, gap, into)
        elif gap in WHOLE and size > near:
            offset = _boundary_in_stream(source, _decoded_size(source) * into // size)
        else:
            offset = gap[0] if 2 * into < size else gap[1]
        return (number + 1, 0) if offset is None else (number, offset)


def _size_of(source: Input, gap: Gap) -> int:
    start, end = gap
    if source.counts_rows:
        return source.row_layout.bytes_before(end) - source.row_layout.bytes_before(start)
    return ((source.estimated_size() or 0) if end is None else end) - start


def _row_in(source: Input, gap: Gap, into: int, within: int) -> int | None:
    layout, (start, end) = source.row_layout, gap
    row = max(start, layout.row_at(layout.bytes_before(start) + into, within))
    return row if row < (layout.rows[-1] if end is None else end) else end


def _boundary_in_file(source: Input, gap: Gap, into: int) -> int | None:
    (start, end), format = gap, source.format
    begin = start + into if format.scans_from_anywhere and start + into > format.start else start
    cursor = Cursor(file_blocks(source.location, begin, end), format, begin)
    cursor.advance_to(start + into, discard, NO_LIMIT)
    cursor.advance_to_boundary(discard, NO_LIMIT)
    return end if cursor.at_end else cursor.offset


def _boundary_in_stream(source: Input, target: int) -> int | None:
    cursor = Cursor(source.blocks(), source.format)
    cursor.advance_to(target, discard, NO_LIMIT)
    cursor.advance_to_boundary(discard, NO_LIMIT)
    return None if cursor.at_end else cursor.offset


def _decoded_size(source: Input) -> int:
    """Estimates a stream's size by how much its start expands."""
    decoded = 0
    for block in source.blocks():
        decoded += len(block)
        if decoded >= _SAMPLE_BYTES:
            stored = source.stored_size()
            return decoded * stored // source.stored_position(decoded) if stored else source.estimated_size() or 0
    return decoded

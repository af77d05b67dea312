"""Finds the line in its file of a record that a worker knows only by its line in a stretch."""

from collections.abc import Iterable

from silo.format.manifest import Part
from silo.loops import count_lines
from silo.phrases import GIB, NO_LIMIT
from silo.preparing.shard_stage import Stretch
from silo.sources.cursor import Cursor
from silo.sources.inputs import Input
from silo.sources.read import place

_MOST_BYTES_TO_COUNT = 4 * GIB


def place_in(source: Input, stretch: Stretch, line: int, finished: Iterable[Part]) -> str:
    """Names the file and the line. Lines that no `finished` part has counted, as in another slice, are read now."""
    if source.counts_rows:
        return place(stretch.name, stretch.format, stretch.start + line)
    before = [part for part in finished if part.input == stretch.input and part.start <= stretch.start]
    if sum(part.end - part.start for part in before) >= stretch.start or not stretch.stamp:
        return place(stretch.name, stretch.format, sum(part.lines for part in before) + line)
    start = (stretch.exact(NO_LIMIT) or stretch).start
    if start > _MOST_BYTES_TO_COUNT:
        return f"{place(stretch.name, stretch.format, line)} after byte {start:,}"
    counts: list[int] = []
    Cursor(source.blocks(), source.format).advance_to(start, lambda block: counts.append(count_lines(block)), NO_LIMIT)
    return place(stretch.name, stretch.format, sum(counts) + line)

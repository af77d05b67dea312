"""The ranges of the inputs that no shard covers."""

from collections.abc import Iterable, Iterator
from itertools import groupby, pairwise

from silo.format.manifest import Shard

Gap = tuple[int, int | None]
"""A range of an input's offsets. It ends with the input if its end is None."""
Gaps = Iterable[tuple[int, list[Gap]]]
"""The number and the gaps of each input that has any, in order."""
Position = tuple[int, int]
"""An input's number, and an offset in it at which a record starts."""
WHOLE: list[Gap] = [(0, None)]


def beside(shards: list[Shard], inputs: int) -> Gaps:
    """Yields what some sorted shards leave. An input without a stamp must be read whatever shards there are."""
    untouched = 0
    for number, parts in groupby((part for one in shards for part in one.parts if part.stamp), lambda part: part.input):
        yield from ((before, WHOLE) for before in range(untouched, number))
        gaps, done, is_ended, untouched = list[Gap](), 0, False, number + 1
        for part in parts:
            if part.start > done:
                gaps.append((done, part.start))
            done, is_ended = max(done, part.end), is_ended or part.last
        if not is_ended:
            gaps.append((done, None))
        if gaps:
            yield number, gaps
    yield from ((number, WHOLE) for number in range(untouched, inputs))


def between(found: Gaps, first: Position, stop: Position) -> Gaps:
    """Yields what lies from `first` up to `stop` of some gaps."""
    for number, gaps in found:
        if first[0] <= number <= stop[0]:
            low, high = first[1] if number == first[0] else 0, stop[1] if number == stop[0] else None
            clipped = ((max(start, low), _earlier(end, high)) for start, end in gaps)
            if own := [(start, end) for start, end in clipped if end is None or start < end]:
                yield number, own


def cut_at(found: Gaps, positions: Iterable[Position]) -> Gaps:
    """Divides gaps wherever one of some positions lies inside them."""
    offsets: dict[int, list[int]] = {}
    for number, offset in sorted({position for position in positions if position[1]}):
        offsets.setdefault(number, []).append(offset)
    for number, gaps in found:
        yield number, [piece for gap in gaps for piece in _pieces(gap, offsets.get(number, []))]


def _pieces(gap: Gap, offsets: list[int]) -> Iterator[Gap]:
    start, end = gap
    starts = [start, *(offset for offset in offsets if start < offset and (end is None or offset < end))]
    yield from pairwise(starts)
    yield starts[-1], end


def _earlier(first: int | None, second: int | None) -> int | None:
    return second if first is None else first if second is None else min(first, second)

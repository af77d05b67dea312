"""One part of a mix as an endless stream of passes over it, and sums over any stretch of that stream."""

from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property, lru_cache

import numpy as np

from silo.arrays import Array, offsets_of, ranges
from silo.dataset.randomness import key_of
from silo.dataset.view import Figure

Arrangement = Callable[[int, Array, int], Array]
"""Like `permute`, it takes a key, some places and a count, and gives what an order of that count has there."""
_SLAB = 2**14


def as_stored(key: int, places: Array, count: int) -> Array:
    return places


class Passes:
    """Goes through a range of `units` again and again, each time in another order."""

    def __init__(self, units: range, key: int, arrange: Arrangement) -> None:
        self.units, self._key, self._arrange = units, key, arrange

    def at(self, positions: Array) -> Array:
        """Gives the units at some positions of the stream. The positions must not fall."""
        numbers, places = np.divmod(positions, len(self.units))
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
        passes = zip(numbers[firsts].tolist(), np.split(places, firsts[1:]), strict=False)
        arranged = [self._arrange(key_of(self._key, number), own, len(self.units)) for number, own in passes]
        return self.units.start + np.concatenate([places[:0], *arranged])


class Tally:
    """Sums a figure along a stream. Whole passes cost nothing, and the rest is summed once, a slab at a time."""

    def __init__(self, passes: Passes, figure: Figure | None) -> None:
        """Without a `figure`, each unit counts as one."""
        self._passes, self._figure, self._size = passes, figure, len(passes.units)
        self._slab_starts: dict[int, list[int]] = {}
        """For each pass, the sum before each of its slabs, as far as they have been needed."""
        self._sums = lru_cache(2)(self._sum_slab)

    @cached_property
    def of_a_pass(self) -> int:
        if self._figure is None:
            return self._size
        return sum(int(self._figure(self._passes.units.start + some).sum()) for some in ranges(self._size))

    def between(self, start: int, stop: int) -> int:
        return self.before(stop) - self.before(start)

    def before(self, position: int) -> int:
        if self._figure is None:
            return position
        number, place = divmod(position, self._size)
        slab, at = divmod(place, _SLAB)
        starts = self._starts_until(number, lambda starts: len(starts) > slab)
        return number * self.of_a_pass + starts[slab] + (int(self._sums(number, slab)[at]) if at else 0)

    def reach_of(self, amount: int) -> int:
        """Gives the last position before which the sum is `amount` at most."""
        if self._figure is None:
            return amount
        number, rest = divmod(amount, self.of_a_pass)
        starts = self._starts_until(number, lambda starts: starts[-1] > rest)
        slab = bisect_right(starts, rest) - 1
        at = int(self._sums(number, slab).searchsorted(rest - starts[slab], "right")) - 1
        return number * self._size + slab * _SLAB + at

    def _starts_until(self, number: int, are_enough: Callable[[list[int]], bool]) -> list[int]:
        starts = self._slab_starts.setdefault(number, [0])
        while not are_enough(starts):
            known = len(starts) - 1
            # A slice, so that two threads cannot both append.
            starts[known + 1 : known + 2] = [starts[known] + int(self._sums(number, known)[-1])]
        return starts

    def _sum_slab(self, number: int, slab: int) -> Array:
        assert self._figure is not None
        places = np.arange(slab * _SLAB, min(self._size, (slab + 1) * _SLAB))
        return offsets_of(self._figure(self._passes.at(number * self._size + places)))

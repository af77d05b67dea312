"""The order of an epoch that has phases. In each the parts take turns, and go on where the last one left them."""

from bisect import bisect_right
from dataclasses import replace
from functools import lru_cache

import numpy as np

from silo.arrays import Array, offsets_of
from silo.dataset.interleaving import Interleaving
from silo.dataset.mixes.passes import Passes, Tally
from silo.dataset.order import Order, Units
from silo.dataset.randomness import key_of
from silo.dataset.view import Figure

_LEAST_ROUND = 128
"""The fewest units of a round. With fewer, there would be little to choose from for a batch."""


class PhaseOrder(Order):
    def __init__(self, units: Units, key: int, shuffle: bool, streams: list[Passes], span: Array) -> None:
        """`span` has two rows: where each of the `streams` starts in this phase, and where it ends."""
        super().__init__(replace(units, draws=(span[1] - span[0]).tolist()), key, shuffle)
        self.streams, self.starts = streams, span[0]
        self._turns = Interleaving(self.units.draws, key_of(key, "turns"))
        self._slab = lru_cache(2)(self._turns.slab)

    def units_at(self, start: int, stop: int) -> Array:
        parts, positions = self._positions_at(start, stop)
        by_part = np.argsort(parts, kind="stable")
        for own in np.split(by_part, np.flatnonzero(np.diff(parts[by_part])) + 1) if len(parts) else ():
            positions[own] = self.streams[parts[own[0]]].at(positions[own])
        return positions

    def part_at(self, part: int, start: int, stop: int) -> Array:
        return self.streams[part].at(self.starts[part] + np.arange(start, stop))

    def total(self, part: int, figure: Figure) -> int:
        start, count = int(self.starts[part]), self.units.draws[part]
        return count and Tally(self.streams[part], figure).between(start, start + count)

    def rounds(self, start: int, stop: int) -> list[int]:
        parts, positions = self._positions_at(start, stop)
        sizes = self._sizes[parts]
        lasts_long = sizes * (len(self) / np.array(self.units.draws)[parts]) >= _LEAST_ROUND
        return [at for at in np.flatnonzero((positions % sizes == 0) & (positions > 0) & lasts_long).tolist() if at]

    def _positions_at(self, start: int, stop: int) -> Array:
        """Gives two rows: the part that has each turn, and the position in its stream."""
        if start >= (stop := min(stop, len(self))):
            return np.empty((2, 0), np.int64)
        first, last = self._turns.slab_of(start), self._turns.slab_of(stop - 1)
        turns = np.hstack([self._slab(number) for number in range(first, last + 1)])
        parts, own = turns[:, start - self._turns.slab_start(first) :][:, : stop - start]
        return np.stack([parts, self.starts[parts] + own])


class PhasedOrder(Order):
    def __init__(self, phases: list[PhaseOrder], key: int) -> None:
        draws = np.sum([phase.units.draws for phase in phases], axis=0).tolist()
        super().__init__(replace(phases[0].units, draws=draws), key, phases[0].shuffle)
        self._phases = phases
        self._starts: list[int] = offsets_of(list(map(len, phases))).tolist()

    @property
    def phases(self) -> list[PhaseOrder]:
        return self._phases

    def units_at(self, start: int, stop: int) -> Array:
        phases = zip(self._phases, self._starts, strict=False)
        return np.concatenate([own.units_at(max(0, start - first), stop - first) for own, first in phases])

    def rounds(self, start: int, stop: int) -> list[int]:
        number = bisect_right(self._starts, start) - 1
        return self._phases[number].rounds(start - self._starts[number], stop - self._starts[number])

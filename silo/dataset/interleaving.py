"""An order in which several sources take turns, so that every stretch of it has their shares."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from silo.arrays import Array, offsets_of, rank_in_group
from silo.dataset.randomness import below, key_of

_SLAB_TURNS = 2**12


class Interleaving:
    """Gives source i `counts[i]` turns. It works out one slab of turns at a time, and holds none.

    Of a source's n turns, turn j falls at a random time between j/n and (j + 1)/n.
    """

    def __init__(self, counts: Sequence[int], key: int) -> None:
        self._counts, self._key = np.array(counts, np.int64), key
        self.slab_count = -(-len(self) // _SLAB_TURNS)

    def __len__(self) -> int:
        return int(self._counts.sum())

    def slab_of(self, position: int) -> int:
        return bisect_right(range(self.slab_count), position, key=self.slab_start) - 1

    def slab_start(self, slab: int) -> int:
        return int(self.taken_before(slab).sum())

    def slab(self, number: int) -> tuple[Array, Array]:
        """Gives the source of each of a slab's turns, and which of that source's turns it is."""
        before = self.taken_before(number)
        counts = self.taken_before(number + 1) - before
        sources = np.repeat(np.arange(len(counts)), counts)
        turns = before[sources] + rank_in_group(counts)
        delays = below(key_of(self._key, number), np.arange(len(turns)), 2**20) / 2**20
        order = np.argsort((turns + delays) / self._counts[sources], kind="stable")
        return sources[order], turns[order]

    def taken_before(self, slab: int) -> Array:
        """Counts the rows that each source gives before a slab.

        Each source is rounded from another phase, or all the small ones would wait for the last slab.
        """
        phases = below(self._key, np.arange(len(self._counts)), self.slab_count)
        whole, rest = np.divmod(self._counts, self.slab_count)
        return whole * slab + (rest * slab + phases) // self.slab_count


class InPhases:
    """One interleaving after another, each of equally many sources. Sources and slabs are numbered through all."""

    def __init__(self, counts: Sequence[int], phases: int, key: int) -> None:
        self._counts = np.array(counts, np.int64).reshape(phases, -1)
        self._phases = [Interleaving(own, key) for own in self._counts.tolist()]
        self._first_slabs: list[int] = offsets_of([phase.slab_count for phase in self._phases]).tolist()
        self.slab_count = self._first_slabs[-1]

    def __len__(self) -> int:
        return int(self._counts.sum())

    def sources(self, slab: int) -> Array:
        """Gives the source of each of a slab's turns."""
        phase = bisect_right(self._first_slabs, slab) - 1
        return phase * self._counts.shape[1] + self._phases[phase].slab(slab - self._first_slabs[phase])[0]

    def taken_before(self, slab: int) -> Array:
        phases = zip(self._phases, self._first_slabs, strict=False)
        return np.concatenate([own.taken_before(min(max(0, slab - first), own.slab_count)) for own, first in phases])

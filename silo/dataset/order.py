"""The order in which an epoch draws its units: rows, or whole records."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from silo.arrays import Array, offsets_of, ranges, rank_in_group, slices, sum_groups
from silo.dataset.randomness import Permutations, key_of, permute
from silo.dataset.view import Figure, View

# Both are part of what a saved state means.
POOL_UNITS = 2**15
"""The number of units in a pool. Units are grouped, packed or cut only within their pool."""
_LEAST_POOL_UNITS = 2**11


@dataclass(frozen=True)
class Units:
    """The things that an epoch draws and orders: single rows, or whole records.

    Unit u is the rows `rows[offsets[u] : offsets[u + 1]]`.
    Without `rows` it is that range itself, and without `offsets` it is row u.
    """

    part_starts: Array
    """The first unit of each part of a mix, and the end of the last."""
    draws: list[int]
    """How many units an epoch takes from each part."""
    rows: Array | None = None
    offsets: Array | None = None

    @classmethod
    def of_records(cls, view: View, row_units: "Units") -> "Units":
        rows = None
        if view.is_in_order:
            offsets = np.flatnonzero(np.append(view.starts_record(), True))
            starts = offsets.searchsorted(row_units.part_starts)
        else:
            _, first_rows, record_of_row = np.unique(view.all_records(), return_index=True, return_inverse=True)
            rows = np.argsort(first_rows[record_of_row], kind="stable")
            offsets = offsets_of(np.bincount(record_of_row)[np.argsort(first_rows)])
            starts = np.sort(first_rows).searchsorted(row_units.part_starts)
        shares = np.diff(starts) / np.diff(row_units.part_starts)
        draws = [round(count * share) or int(count > 0) for count, share in zip(row_units.draws, shares, strict=True)]
        return cls(starts, draws, rows, offsets)

    def rows_of(self, units: Array) -> Array:
        if self.offsets is None:
            return units
        counts = self.row_counts(units)
        places = np.repeat(self.offsets[units], counts) + rank_in_group(counts)
        return places if self.rows is None else self.rows[places]

    def row_counts(self, units: Array) -> Array:
        return np.ones(len(units), np.int64) if self.offsets is None else self.offsets[units + 1] - self.offsets[units]

    def largest(self, of_rows: Figure) -> Figure:
        """Turns a function that measures rows into one that gives the largest measure in each unit."""
        if self.offsets is None:
            return of_rows
        return lambda units: np.maximum.reduceat(of_rows(self.rows_of(units)), offsets_of(self.row_counts(units))[:-1])

    def summed(self, of_rows: Figure) -> Figure:
        """Does what `largest` does, but gives the sum."""
        if self.offsets is None:
            return of_rows
        return lambda units: sum_groups(of_rows(self.rows_of(units)), offsets_of(self.row_counts(units)))


class Order:
    """Maps each position in an epoch to a unit. It is a pure function, and holds no list of the units."""

    def __init__(self, units: Units, key: int, shuffle: bool) -> None:
        self.units, self.key, self.shuffle = units, key, shuffle
        self._draw_starts, self._sizes = offsets_of(units.draws), np.diff(units.part_starts)

    def __len__(self) -> int:
        return int(self._draw_starts[-1])

    @property
    def phases(self) -> Sequence["Order"]:
        """The orders that follow each other in this one."""
        return [self]

    def rounds(self, start: int, stop: int) -> list[int]:
        """Gives the places in a pool at which a part begins another pass, if no unit may be moved across those."""
        return []

    def units_at(self, start: int, stop: int) -> Array:
        draws = np.arange(start, min(stop, len(self)))
        if self.shuffle:
            draws = permute(key_of(self.key, "order"), draws, len(self))
        return self._units_of(draws)

    def part_at(self, part: int, start: int, stop: int) -> Array:
        """Gives the units from `start` to `stop` in one part's own order, which is apart from the epoch's."""
        draws = np.arange(start, stop)
        if self.shuffle:
            draws = permute(key_of(self.key, "order", part), draws, self.units.draws[part])
        return self._units_of(draws + self._draw_starts[part])

    def sample_of(self, part: int) -> Iterator[Array]:
        """Yields the units that the epoch draws from a part beyond its whole passes over it."""
        end = int(self._draw_starts[part + 1])
        count = self.units.draws[part] % int(self._sizes[part])
        return (self._units_of(end - count + draws) for draws in ranges(count))

    def pools_of(self, part: int) -> int:
        """Tells into how many pools a part's own order is cut, so that all parts together hold about one."""
        draws = self.units.draws[part]
        return min(-(-len(self) // POOL_UNITS), -(-draws // _LEAST_POOL_UNITS))

    def total(self, part: int, figure: Figure) -> int:
        """Sums a figure over the units that the epoch draws from one part."""
        draws, size = self.units.draws[part], int(self._sizes[part])
        if draws % size:
            return sum(int(figure(self.part_at(part, some.start, some.stop)).sum()) for some in slices(draws))
        return draws // size * sum(int(figure(self.units.part_starts[part] + some).sum()) for some in ranges(size))

    def _units_of(self, draws: Array) -> Array:
        if len(self.units.draws) == 1 and len(self) == self.units.part_starts[1]:
            return draws
        parts = self._draw_starts.searchsorted(draws, "right") - 1
        # Whole passes over a part, then a fresh sample of it for the rest.
        passes, places = np.divmod(draws - self._draw_starts[parts], sizes := self._sizes[parts])
        if self.shuffle and (in_sample := passes == np.diff(self._draw_starts)[parts] // sizes).any():
            places[in_sample] = self._samples.at(parts[in_sample], places[in_sample])
        return self.units.part_starts[parts] + places

    @cached_property
    def _samples(self) -> Permutations:
        return Permutations([key_of(self.key, "part", part) for part in range(len(self._sizes))], self._sizes.tolist())


def epoch_key(seed: int, epoch: int) -> int:
    return key_of(seed, epoch)

"""An epoch as one sequence of batches, whatever the number of ranks. Batches are worked out as they are asked for."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from functools import lru_cache
from typing import NamedTuple

from silo.arrays import Array
from silo.dataset.order import POOL_UNITS, Order
from silo.phrases import NO_LIMIT


class Run(NamedTuple):
    """Consecutive tokens of some joined rows."""

    rows: int
    skipped: int
    """How many tokens of the first row come before the run."""
    tokens: int


class Selection(NamedTuple):
    """The rows of one batch. Without any, it stands for a filler."""

    rows: Array
    near: range
    """The positions in the epoch's order that this batch and its neighbours draw from."""
    is_full: bool = True
    cells: int = 0
    """The number of cells that the rows fill, where they are packed or joined."""
    runs: tuple[Run, ...] = ()
    """Which of the rows' tokens the batch has, where rows are joined."""
    step: Array | None = None
    """The rows of its whole step, where a step is cut as one."""


class Epoch(ABC):
    def __init__(self, order: Order) -> None:
        self.order = order
        self._pool_count = -(-len(order) // POOL_UNITS)

    @abstractmethod
    def batch(self, number: int) -> Selection | None:
        """Gives the rows of the batch with this number, or None past the end."""

    @abstractmethod
    def __len__(self) -> int: ...

    def anchor(self, number: int) -> list[int]:
        """Gives the pool that holds batch `number`, and the number of that pool's first batch.

        With those, another run reaches the batch without working out the pools before it.
        """
        return [0, 0]

    def _pool(self, number: int) -> Array:
        return self.order.units_at(number * POOL_UNITS, (number + 1) * POOL_UNITS)


class SlicedEpoch(Epoch):
    """An epoch whose batches each have a fixed number of units."""

    def __init__(self, order: Order, size: int) -> None:
        super().__init__(order)
        self._size = size
        self._slab_batches = batches = max(1, 8192 // size)
        self._slab = lru_cache(2)(lambda number: order.units_at(number * batches * size, (number + 1) * batches * size))

    def __len__(self) -> int:
        return -(-len(self.order) // self._size)

    def batch(self, number: int) -> Selection | None:
        slab, at = divmod(number, self._slab_batches)
        units = self._slab(slab)[at * self._size : (at + 1) * self._size]
        near = range(number * self._size, (number + 1) * self._size)
        selection = Selection(self.order.units.rows_of(units), near, is_full=len(units) == self._size)
        return selection if len(units) else None


class PooledEpoch(Epoch):
    """An epoch in which each pool of units is cut into batches on its own."""

    def __init__(self, order: Order, anchor: list[int]) -> None:
        super().__init__(order)
        self._first_pool = anchor[0]
        self._starts = [anchor[1]]  # The number of each known pool's first batch.
        self._batches = lru_cache(3)(self._cut_pool)

    def __len__(self) -> int:
        self.batch(NO_LIMIT)
        return self._starts[-1]

    def batch(self, number: int) -> Selection | None:
        while number >= (end := self._starts[known := len(self._starts) - 1]):
            if self._first_pool + known >= self._pool_count:
                return None
            # A slice, so that the prefetching thread and the caller cannot both append.
            self._starts[known + 1 : known + 2] = [end + len(self._batches(self._first_pool + known))]
        pool, first = self.anchor(number)
        return self._batches(pool)[number - first]

    def anchor(self, number: int) -> list[int]:
        known = bisect_right(self._starts, number) - 1
        return [self._first_pool + known, self._starts[known]]

    def batches_of(self, pool: int) -> list[Selection]:
        return self._batches(pool) if pool < self._pool_count else []

    @abstractmethod
    def _cut_pool(self, pool: int) -> list[Selection]: ...

    def _near(self, pool: int) -> range:
        return range(pool * POOL_UNITS, (pool + 1) * POOL_UNITS)

"""An epoch as one sequence of batches, whatever the number of ranks. Batches are worked out as they are asked for."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

from silo.arrays import Array, offsets_of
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
    is_kept: Array | None = None
    """Where rows are joined and some are skipped, which are not. The others must stay, since `runs` counts them."""

    @property
    def kept(self) -> Array:
        """The rows that the batch has tokens of."""
        return self.rows if self.is_kept is None else self.rows[self.is_kept]

    def only(self, is_kept: Array) -> "Selection":
        return self._replace(is_kept=is_kept) if self.runs else self._replace(rows=self.rows[is_kept])


class Epoch(ABC):
    def __init__(self, order: Order) -> None:
        self.order = order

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

    def anchor_before(self, number: int) -> list[int] | None:
        """Gives the anchor of a batch before the one that this epoch began at, or None if it reaches that batch."""
        return None

    def phase_of(self, number: int) -> int:
        """Gives the phase of the order that a batch is in. Past the end, that is the last."""
        return 0

    def start_of(self, phase: int) -> int:
        """Gives the number of a phase's first batch."""
        return 0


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


class ChainedEpoch(Epoch):
    """An epoch for each phase of an order, one after the other."""

    def __init__(self, order: Order, epoch_of: Callable[[Order], Epoch], drop_last: bool) -> None:
        super().__init__(order)
        self._phase = cache(lambda number: epoch_of(order.phases[number]))
        self._positions = offsets_of(list(map(len, order.phases))).tolist()
        self._length = cache(partial(self._batches_in, drop_last))

    def __len__(self) -> int:
        return self.start_of(len(self.order.phases))

    def batch(self, number: int) -> Selection | None:
        phase = self.phase_of(number)
        if (own := number - self.start_of(phase)) >= self._length(phase) or not (
            found := self._phase(phase).batch(own)
        ):
            return None
        before = self._positions[phase]
        return found._replace(near=range(before + found.near.start, before + found.near.stop))

    def phase_of(self, number: int) -> int:
        last = len(self.order.phases) - 1
        return next((phase for phase in range(last) if number < self.start_of(phase + 1)), last)

    def start_of(self, phase: int) -> int:
        return sum(map(self._length, range(phase)))

    def _batches_in(self, drop_last: bool, phase: int) -> int:
        epoch = self._phase(phase)
        last = epoch.batch(len(epoch) - 1) if drop_last and len(epoch) else None
        return len(epoch) - bool(last and not last.is_full)


class PooledEpoch(Epoch):
    """An epoch in which each pool of units is cut into batches on its own. A pool lies within one phase."""

    def __init__(self, order: Order, anchor: list[int]) -> None:
        super().__init__(order)
        sizes = list(map(len, order.phases))
        self._phase_positions: list[int] = offsets_of(sizes).tolist()
        self._phase_pools: list[int] = offsets_of([-(-size // POOL_UNITS) for size in sizes]).tolist()
        self._first_pool = anchor[0]
        self._starts = [anchor[1]]  # The number of each known pool's first batch.
        self._batches = lru_cache(3)(self._cut_pool)

    def __len__(self) -> int:
        self.batch(NO_LIMIT)
        return self._starts[-1]

    def batch(self, number: int) -> Selection | None:
        while number >= self._starts[-1]:
            if not self._learn_next_pool():
                return None
        pool, first = self.anchor(number)
        return self._batches(pool)[number - first]

    def anchor(self, number: int) -> list[int]:
        known = bisect_right(self._starts, number) - 1
        return [self._first_pool + known, self._starts[known]]

    def anchor_before(self, number: int) -> list[int] | None:
        pool, first = self._first_pool, self._starts[0]
        if number >= first:
            return None
        if 2 * number < first:
            return [0, 0]  # That is the shorter way.
        while number < first:
            pool -= 1
            first -= len(self._cut_pool(pool))
        return [pool, first]

    def phase_of(self, number: int) -> int:
        if number >= self._starts[-1]:
            self.batch(number)
        return self._phase_of_pool(self.anchor(number)[0])

    def start_of(self, phase: int) -> int:
        while len(self._starts) <= (known := self._phase_pools[phase] - self._first_pool):
            self._learn_next_pool()
        return self._starts[known]

    def batches_of(self, pool: int) -> list[Selection]:
        return self._batches(pool) if pool < self._phase_pools[-1] else []

    @abstractmethod
    def _cut_pool(self, pool: int) -> list[Selection]: ...

    def _learn_next_pool(self) -> bool:
        known = len(self._starts) - 1
        if has_more := self._first_pool + known < self._phase_pools[-1]:
            # A slice, so that the prefetching thread and the caller cannot both append.
            self._starts[known + 1 : known + 2] = [self._starts[known] + len(self._batches(self._first_pool + known))]
        return has_more

    def _phase_of_pool(self, pool: int) -> int:
        return min(bisect_right(self._phase_pools, pool), len(self._phase_pools) - 1) - 1

    def _near(self, pool: int) -> range:
        """Gives a pool's positions in the order."""
        phase = self._phase_of_pool(pool)
        start = self._phase_positions[phase] + (pool - self._phase_pools[phase]) * POOL_UNITS
        return range(start, min(start + POOL_UNITS, self._phase_positions[phase + 1]))

    def _pool(self, pool: int) -> tuple[Array, list[int]]:
        """Gives a pool's units, and the places that divide them into rounds."""
        near = self._near(pool)
        return self.order.units_at(near.start, near.stop), self.order.rounds(near.start, near.stop)

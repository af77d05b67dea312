"""An epoch of batches that keep to a token budget, to one source, or to rows that may be together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from silo.arrays import Array
from silo.dataset.order import Order
from silo.dataset.randomness import below, key_of, shuffled
from silo.dataset.view import Figure
from silo.loader.epochs import PooledEpoch, Selection
from silo.loader.lines import Claims, DistinctLine, Line
from silo.phrases import warn

_MOST_ROWS = 0.9


@dataclass(frozen=True)
class Grouping:
    """The rules by which the units of a pool are cut into batches. Its functions measure units, and not rows."""

    batch_size: int | None
    max_tokens: int | None
    sizes: list[Figure]
    cells: Callable[[Sequence[Array]], Array]
    sources: Figure | None
    claims: Claims | None
    drop_last: bool
    by_length: bool


class Steps(NamedTuple):
    """How many batches are cut together, so that they have one source and one size."""

    size: int = 1
    earlier: tuple[tuple[int, int], ...] = ()
    """The step size and the number of batches taken, for each earlier run that began this pool with another size."""


class GroupedEpoch(PooledEpoch):
    def __init__(self, order: Order, grouping: Grouping, anchor: list[int], steps: Steps) -> None:
        super().__init__(order, anchor)
        self._grouping, self._steps = grouping, steps

    def _cut_pool(self, pool: int) -> list[Selection]:
        units, rounds = self._pool(pool)
        cutter = _Cutter(self.order, self._grouping, units, rounds, key_of(self.order.key, "pool", pool))
        batches: list[_Cut] = []
        waiting = np.arange(len(units))
        for size, count in self._steps.earlier if pool == self._first_pool else ():
            batches += cutter.batches(waiting, size)[:count]
            waiting = np.setdiff1d(waiting, np.concatenate([waiting[:0], *(batch.places for batch in batches)]))
        batches += cutter.batches(waiting, self._steps.size)
        rows_of, near = self.order.units.rows_of, self._near(pool)
        return [
            Selection(
                rows_of(units[places]),
                near,
                cutter.is_full(places),
                step=None if step is None else rows_of(units[step]),
            )
            for places, step in batches
        ]


class _Cut(NamedTuple):
    places: Array
    step: Array | None
    """The places of all units in the batch's step, or None if the step has no other batch."""


class _Cutter:
    """Cuts one pool into batches. It names units by their places in the pool, since a mix may draw one twice."""

    def __init__(self, order: Order, grouping: Grouping, units: Array, rounds: list[int], key: int) -> None:
        self._grouping, self._shuffle, self._key, self._rounds = grouping, order.shuffle, key, rounds
        self._sizes = [size(units) for size in grouping.sizes]
        self._cells = grouping.cells(self._sizes) if grouping.sizes else units[:0]
        self._row_counts = order.units.row_counts(units)
        self._sources = None if grouping.sources is None else grouping.sources(units)
        self._claims = None if grouping.claims is None else grouping.claims(units)

    def batches(self, places: Array, step_size: int) -> list[_Cut]:
        """Gives `step_size` batches for each step. Where units are too few for that, the last ones are empty."""
        rounds = np.split(places, places.searchsorted(self._rounds))
        steps = [step for own in rounds for step in self._steps(own, step_size)]
        if self._grouping.drop_last:
            is_sized_by_rows = self._claims is not None and not self._grouping.max_tokens
            least = step_size * ((self._grouping.batch_size or 1) if is_sized_by_rows else 1)
            steps = [step for step in steps if len(step) >= least]
            if is_sized_by_rows and sum(map(len, steps)) + least < _MOST_ROWS * len(places):
                warn(
                    "so many rows share a question or a positive that drop_last leaves out over a tenth of them. Use a "
                    "smaller batch_size, or Passages(distinct=False) if the loss has no in-batch negatives."
                )
        if step_size == 1:
            return [_Cut(step, None) for step in steps]
        return [_Cut(batch, step) for step in steps for batch in np.array_split(step, step_size)]

    def is_full(self, places: Array) -> bool:
        return self._grouping.max_tokens is not None or len(places) == self._grouping.batch_size

    def _steps(self, places: Array, step_size: int) -> list[Array]:
        steps = [step for run in self._runs(places) for step in self._cut(run, step_size)]
        return [steps[at] for at in shuffled(key_of(self._key, "batches"), len(steps))] if self._shuffle else steps

    def _runs(self, places: Array) -> list[Array]:
        """Sorts units by length where that is asked for or there is a budget, and parts them by their source."""
        if self._grouping.by_length and not self._shuffle:
            places = places[np.argsort(-self._cells[places], kind="stable")]  # What runs out of memory does so at once.
        elif self._shuffle and self._grouping.sizes:
            # Lengths count as up to 2% more, so that neighbours differ from epoch to epoch.
            noise = 3200 + below(self._key, places, 64)
            places = places[np.argsort(self._cells[places] * noise, kind="stable")]
        if self._sources is None:
            return [places]
        if self._shuffle or self._grouping.by_length:
            places = places[np.argsort(self._sources[places], kind="stable")]
        return np.split(places, np.flatnonzero(np.diff(self._sources[places])) + 1)

    def _cut(self, run: Array, step_size: int) -> Iterator[Array]:
        """Yields the units of each step."""
        line = Line(run) if self._claims is None else DistinctLine(run, self._claims, may_pass=self._shuffle)
        most, budget = self._grouping.batch_size or len(run), self._grouping.max_tokens
        moves_boundaries = self._shuffle and budget
        while (first := line.first()) is not None:
            reach = min(most, budget // int(self._cells[first])) if budget else most
            taken = line.take(reach * step_size)
            count = self._as_many_as_fit(taken, budget, step_size) if budget else len(taken)
            if moves_boundaries and count < len(run):
                # A shorter first batch gives every later row other neighbours than it had in the last epoch.
                count -= self._key % (count // 2 + 1)
            count = count - count % step_size or min(step_size, len(taken))
            line.put_back(taken[count:])
            moves_boundaries = False
            yield taken[:count]

    def _as_many_as_fit(self, places: Array, budget: int, step_size: int) -> int:
        cells = self._grouping.cells([np.maximum.accumulate(size[places]) for size in self._sizes])
        counts = self._row_counts[places]
        # One of a step's batches may get all the records that have the most windows.
        rows = counts.cumsum() if step_size == 1 else np.maximum.accumulate(counts) * np.arange(1, len(places) + 1)
        return int((cells * rows).searchsorted(budget * step_size, "right"))

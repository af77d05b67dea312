"""A mix whose epoch is one phase after another."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from silo.arrays import Array, ranges
from silo.dataset.dataset import Dataset
from silo.dataset.mixes.mix import Mix
from silo.dataset.mixes.passes import Arrangement, Passes, Tally, as_stored
from silo.dataset.mixes.phased_order import PhasedOrder, PhaseOrder
from silo.dataset.mixes.phases import Phase, Source, ends_of
from silo.dataset.mixes.shares import By, figure_for, refuse_unmet_shares
from silo.dataset.order import Units
from silo.dataset.randomness import key_of, permute
from silo.dataset.view import Figure, View
from silo.errors import OptionError
from silo.phrases import excerpt


class PhasedMix(Mix):
    """Each part is an endless stream, which depends on its name and not on the phases or on the other parts."""

    def __init__(self, parts: dict[str, Dataset], phases: list[Phase], by: By, has_chosen_size: bool = True) -> None:
        self._join(parts, has_chosen_size, goes_by_tokens=by != "rows" or phases[0].unit == "tokens")
        self._phases, self._by = phases, by
        self._schedules: dict[int, Schedule] = {}

    @cached_property
    def counts(self) -> dict[str, int]:  # type: ignore[override]
        return dict(zip(self.parts, self._schedule(0).order(0).units.draws, strict=True))

    @property
    def phases(self) -> list[dict[str, Any]]:
        orders = self._schedule(0).order(0).phases
        return [
            phase.as_given() | {"counts": dict(zip(self.parts, order.units.draws, strict=True))}
            for phase, order in zip(self._phases, orders, strict=True)
        ]

    def __repr__(self) -> str:
        return f"<silo.Mix of {' and then '.join(str(phase['counts']) for phase in self.phases)}>"

    def _with_parts(self, parts: dict[str, Dataset]) -> Mix:
        return PhasedMix(parts, self._phases, self._by, self._has_chosen_size)

    def __reduce__(self) -> tuple[Any, ...]:
        return PhasedMix, (self.parts, self._phases, self._by, self._has_chosen_size)

    @property
    def _units(self) -> Units:
        """Its draws only say that any row may come again. A schedule works out the real ones."""
        return Units(self._part_starts, (2 * np.diff(self._part_starts)).tolist())

    @cached_property
    def _phase_ids(self) -> list[str]:
        """A hash of each phase, which stays the same when other phases change or parts are added after its own."""
        starts = dict(zip(self.parts, self._part_starts.tolist(), strict=False))
        ids = []
        for phase in self._phases:
            weights = [(name, round(weight, 12)) for name, weight in phase.weights.items()]
            parts = [
                (self._part_names.index(name), starts[name], self.parts[name]._view.fingerprint)
                for name in phase.weights
            ]
            ids.append(f"{key_of(self._by, phase.unit, phase.size, weights, parts):016x}")
        return ids

    def _schedule(self, seed: int) -> "Schedule":
        if seed not in self._schedules:
            self._schedules[seed] = Schedule(self, self._units, seed, [permute] * len(self.parts))
        return self._schedules[seed]

    def _drawn(self, seed: int) -> list[list[View]]:
        """Gives for each phase and each part the views that it draws, one for each pass that it touches."""
        schedule = self._schedule(seed)
        if self._view.has_windows:
            schedule = Schedule(self, Units.of_records(self._view, self._units), seed, [permute] * len(self.parts))
        return [list(self._views(phase, at)) for phase in schedule.order(0).phases for at in range(len(self.parts))]

    def _views(self, phase: PhaseOrder, number: int) -> Iterator[View]:
        view, stream = list(self.parts.values())[number]._view, phase.streams[number]
        size, start = len(stream.units), int(phase.starts[number])
        stop = start + phase.units.draws[number]
        for first, end in pairwise(sorted({start, *range(start + -start % size, stop, size), stop})):
            if end - first == size:
                yield view
                continue
            is_drawn = np.zeros(len(view), bool)
            for some in ranges(end - first):
                is_drawn[phase.units.rows_of(stream.at(first + some)) - self._part_starts[number]] = True
            yield view.where(is_drawn)

    def _less(self, mask: Array) -> Mix:
        """Gives a mix of the rows that are left. Its phases keep their shares, and any size that was chosen."""
        left = self._where(mask)
        if not len(left):
            return left
        phases = []
        for phase in self._phases:
            weights = {name: weight for name, weight in phase.weights.items() if name in left.parts}
            if not weights:
                raise OptionError(f"mix: no row is left for the phase with the weights {excerpt(phase.weights)}")
            size = phase.size if self._has_chosen_size else len(left)
            phases.append(Phase.of({phase.unit: size, "weights": weights}, list(left.parts)))
        return PhasedMix(left.parts, phases, self._by, self._has_chosen_size)


class Schedule:
    """Tells which stretch of each part's stream every phase of every epoch draws."""

    def __init__(self, mix: PhasedMix, units: Units, seed: int, arrangements: Sequence[Arrangement]) -> None:
        self._mix, self._units, self._seed, self._names = mix, units, seed, list(mix.parts)
        self._shuffle = arrangements[0] is not as_stored
        parts = zip(self._names, pairwise(units.part_starts.tolist()), arrangements, strict=True)
        self._streams = [Passes(range(*own), key_of(seed, "part", name), arrange) for name, own, arrange in parts]
        self._tallies: dict[tuple[int, By], Tally] = {}
        self._bounds = [np.zeros(len(self._names), np.int64)]
        """The position of each stream before each phase, through all epochs that have been needed."""

    def order(self, epoch: int) -> PhasedOrder:
        phases, key = self._mix._phases, key_of(self._seed, epoch)
        while (known := len(self._bounds) - 1) < (epoch + 1) * len(phases):
            self._bounds[known + 1 : known + 2] = [self._after(known % len(phases), self._bounds[known])]
        spans = pairwise(self._bounds[epoch * len(phases) :][: len(phases) + 1])
        orders = [
            PhaseOrder(self._units, key_of(key, "phase", number), self._shuffle, self._streams, np.stack(span))
            for number, span in enumerate(spans)
        ]
        return PhasedOrder(orders, key)

    def tally(self, part: int, by: By) -> Tally:
        if (part, by) not in self._tallies:
            self._tallies[part, by] = Tally(self._streams[part], self._figure(part, by))
        return self._tallies[part, by]

    def _after(self, number: int, starts: Array) -> Array:
        phase, by = self._mix._phases[number], self._mix._by
        parts = list(map(self._names.index, phase.weights))
        for at in (at for at in parts if not self.tally(at, by).of_a_pass):
            raise OptionError(f"mix: {excerpt(self._names[at])} has no {by}, so it cannot have a share of them")
        sources = [
            Source(int(starts[at]), weight, self.tally(at, by), self.tally(at, phase.unit))
            for at, weight in zip(parts, phase.weights.values(), strict=True)
        ]
        ends = starts.copy()
        ends[parts] = ends_of(phase.size, sources)
        if by != "rows" or (ends == starts).all():
            counts = dict(zip(self._names, (ends - starts).tolist(), strict=True))
            refuse_unmet_shares(phase.weights, counts, f"phase {number + 1}", self._units.offsets is not None)
        return ends

    def _figure(self, part: int, by: By) -> Figure | None:
        """Measures the units of one part."""
        of_rows, first = figure_for(self._mix.parts[self._names[part]]._view, by), self._mix._part_starts[part]
        if of_rows is None:
            return None if self._units.offsets is None else self._units.row_counts
        return self._units.summed(lambda rows: of_rows(rows - first))

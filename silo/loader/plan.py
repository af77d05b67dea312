"""One rank's batches of an epoch, step by step, with their weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, count, takewhile

from silo.errors import OptionError
from silo.loader.batcher import Batcher, Overrides, Planned
from silo.loader.epochs import Epoch, Selection
from silo.loader.grouped import Steps
from silo.loader.skips import Skips
from silo.loader.state import Position
from silo.loader.timeline import step_at, steps_from


@dataclass(frozen=True)
class Plan:
    batcher: Batcher
    overrides: Overrides
    epoch: Epoch
    number: int
    rank: int
    world_size: int
    accumulate: int
    skips: Skips
    fills_skipped_steps: bool
    """Whether a skipped step comes as fillers, for a trainer that counts the steps itself."""

    @property
    def _size(self) -> int:
        return self.world_size * self.accumulate

    def steps_from(self, start: int) -> int:
        """Counts the steps that are given out from batch `start` on. A negative `start` lies in the first step."""
        steps = steps_from(self.epoch, start, self._size, self.batcher.options.drop_last)
        skipped = 0
        for own in () if self.fills_skipped_steps else self.skips.stretches(self.number):
            first = max(0, -(-(own.start - start) // self._size)) if own.start else 0
            end = steps if own.stop >= len(self.epoch) else min(steps, (own.stop - start) // self._size)
            skipped += max(0, end - first)
        return steps - skipped

    def batches(self, position: Position) -> Iterator[Planned]:
        stand_in, given = None, position.within_step
        for start in count(position.step_start, self._size):
            if not (step := step_at(self.epoch, start, self._size, self.batcher.options.drop_last)):
                return
            if self.fills_skipped_steps or not self._is_skipped(range(start, start + len(step))):
                step = [self.skips.applied(selection, self.number, start + at) for at, selection in enumerate(step)]
                if not any(len(selection.kept) for selection in step):
                    stand_in = stand_in or self._stand_in(start)
                yield from self._of_step(step, start, given, stand_in)
            given = 0

    def _of_step(self, step: list[Selection], start: int, given: int, stand_in: Selection | None) -> Iterator[Planned]:
        count_targets, key = self.batcher.under(self.overrides).target_count, self.epoch.order.key
        targets = [count_targets(selection, key) if len(selection.kept) else -1 for selection in step]
        masses = [self.batcher.mass_of(*each) if each[1] > 0 else 0 for each in zip(step, targets, strict=True)]
        total, is_empty = sum(masses), max(targets) < 0
        for turn in range(given, self.accumulate):
            at = turn * self.world_size + self.rank
            is_filler = at >= len(step) or targets[at] < 0
            at = targets.index(max(targets)) if is_filler else at
            selection = stand_in if is_empty and stand_in else step[at]
            own = count_targets(selection, key) if is_empty else targets[at]
            yield Planned(
                selection=selection,
                epoch=self.number,
                number=start + at,
                targets=own,
                is_filler=is_filler,
                weight=0.0 if is_filler or not masses[at] else masses[at] * self.world_size / total,
                ends_step=turn == self.accumulate - 1,
                overrides=self.overrides,
                step_start=start,
                is_step_empty=is_empty,
            )

    def _is_skipped(self, numbers: range) -> bool:
        return any(numbers[0] in own and numbers[-1] in own for own in self.skips.stretches(self.number))

    def _stand_in(self, start: int) -> Selection:
        """Finds a batch for the fillers of a step that has no rows left. Skipped ones may be what makes a loss NaN."""
        later = takewhile(self.epoch.batch, count(start))
        anew = self.batcher.under(self.overrides).epoch(self.number, [0, 0], Steps())
        earlier = ((number, anew.batch(number)) for number in range(start))
        for number, selection in chain(((number, self.epoch.batch(number)) for number in later), earlier):
            if selection and len((left := self.skips.from_place((0, 0)).applied(selection, self.number, number)).kept):
                return left
        raise OptionError("skip: no row of this epoch is left. End the run here, or skip less.")

"""The steps of a run, counted from 0 across its epochs and across changes of the step's size."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import msgspec

from silo.errors import OptionError
from silo.loader.epochs import Epoch, Selection


class Leg(msgspec.Struct, frozen=True):
    """A stretch of a run whose steps have one size. It lasts until the next begins."""

    epoch: int
    start: int
    size: int
    anchor: tuple[int, int] = (0, 0)
    earlier_steps: tuple[tuple[int, int], ...] = ()


EpochOf = Callable[[Leg, int, int], Epoch]
"""A function that takes a leg, an epoch's number and a batch's, and gives an epoch that reaches that batch."""


class Step(NamedTuple):
    epoch: int
    start: int
    """The number of its first batch in that epoch."""
    batches: list[Selection]


def step_at(epoch: Epoch, start: int, size: int, drop_last: bool) -> list[Selection]:
    """Gives the batches of the step that begins at `start`, or none if the epoch is over."""
    batches = [selection for number in range(start, start + size) if (selection := epoch.batch(number))]
    if drop_last and (len(batches) < size or (not batches[-1].is_full and not epoch.batch(start + size))):
        return []
    return batches


def steps_from(epoch: Epoch, start: int, size: int, drop_last: bool) -> int:
    """Counts the steps from batch `start` to the end of an epoch."""
    full, rest = divmod(len(epoch) - start, size)
    if not drop_last:
        return full + bool(rest)
    last = epoch.batch(len(epoch) - 1) if full and not rest else None
    return full - bool(last and not last.is_full)


class Timeline:
    def __init__(self, legs: Sequence[Leg], drop_last: bool, has_even_epochs: bool) -> None:
        self._legs, self._drop_last, self._has_even_epochs = legs, drop_last, has_even_epochs
        self._step_counts: dict[tuple[Leg, int], int] = {}
        """Of the epochs that have been laid out to their ends."""

    def find(self, step: int, epoch_of: EpochOf) -> Step:
        for leg, following in pairwise(self._legs):
            for number in range(leg.epoch, following.epoch + 1):
                end = following.start if number == following.epoch else None
                if isinstance(found := self._in_epoch(step, leg, number, end, epoch_of), Step):
                    return found
                step -= found
        leg = self._legs[-1]
        number = leg.epoch
        while not isinstance(found := self._in_epoch(step, leg, number, None, epoch_of), Step):
            is_whole = number > leg.epoch or not leg.start
            if is_whole and not found:
                raise OptionError("with drop_last this loader has no step: the data does not fill one.")
            epochs = step // found if is_whole and self._has_even_epochs else 1
            step, number = step - epochs * found, number + epochs
        return found

    def _in_epoch(self, step: int, leg: Leg, number: int, end: int | None, epoch_of: EpochOf) -> Step | int:
        """Finds a step, counted from a leg's first in an epoch. If it lies later, gives the leg's steps there."""
        first = leg.start if number == leg.epoch else 0
        steps = self._step_counts.get((leg, number)) if end is None else -(-(end - first) // leg.size)
        if steps is not None and step >= steps:
            return steps
        start = first + step * leg.size
        epoch = epoch_of(leg, number, start)
        if batches := step_at(epoch, start, leg.size if end is None else min(leg.size, end - start), self._drop_last):
            return Step(number, start, batches)
        return self._step_counts.setdefault((leg, number), steps_from(epoch, first, leg.size, self._drop_last))

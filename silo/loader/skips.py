"""The rows and the batches that a loader leaves out."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from silo.arrays import Array
from silo.errors import OptionError
from silo.loader.epochs import Selection
from silo.phrases import NO_LIMIT, excerpt

Place = tuple[int, int]
"""An epoch, and the number of a batch in it."""


class SkippedRows(msgspec.Struct, frozen=True, dict=True):
    rows: tuple[int, ...]
    """In rising order."""
    since: Place
    """The batches before this were given out with the rows."""

    @cached_property
    def _array(self) -> Array:
        return np.array([*self.rows, NO_LIMIT])

    def spares(self, rows: Array) -> Array:
        return self._array[self._array.searchsorted(rows)] != rows


class SkippedBatches(msgspec.Struct, frozen=True):
    start: Place
    stop: Place
    since: Place
    """The batches before this were given out all the same."""


class Skips(msgspec.Struct, frozen=True):
    rows: tuple[SkippedRows, ...] = ()
    batches: tuple[SkippedBatches, ...] = ()

    def plus(self, rows: set[int], stretches: list[tuple[Place, Place]], since: Place) -> "Skips":
        new_rows = tuple(sorted(rows.difference(*(each.rows for each in self.rows))))
        known = {(each.start, each.stop) for each in self.batches}
        return Skips(
            (*self.rows, SkippedRows(new_rows, since)) if new_rows else self.rows,
            (*self.batches, *(SkippedBatches(*own, since) for own in stretches if own not in known)),
        )

    def from_place(self, place: Place) -> "Skips":
        """Has all of it apply from a place on, for a loader that goes back there."""
        if all(since <= place for since in [own.since for own in self.rows] + [own.since for own in self.batches]):
            return self
        return Skips(
            tuple(SkippedRows(each.rows, min(place, each.since)) for each in self.rows),
            tuple(SkippedBatches(each.start, each.stop, min(place, each.since)) for each in self.batches),
        )

    def stretches(self, epoch: int) -> Iterator[range]:
        """Yields the numbers of an epoch's skipped batches, in rising stretches that do not touch."""
        own = []
        for each in self.batches:
            start, stop = max(each.start, each.since, (epoch, 0)), min(each.stop, (epoch, NO_LIMIT))
            own += [(start[1], stop[1])] if start < stop else []
        merged = range(0)
        for first, end in sorted(own):
            if first > merged.stop:
                yield from [merged] if merged else []
                merged = range(first, end)
            merged = range(merged.start, max(merged.stop, end))
        yield from [merged] if merged else []

    def applied(self, selection: Selection, epoch: int, number: int) -> Selection:
        """Gives what is left of a batch."""
        if not (self.rows or self.batches):
            return selection
        is_kept = np.full(len(selection.rows), not any(number in own for own in self.stretches(epoch)))
        for each in (each for each in self.rows if each.since <= (epoch, number)):
            is_kept &= each.spares(selection.rows)
        return selection if is_kept.all() else selection.only(is_kept)


def checked_rows(rows: Any, count: int) -> set[int]:
    numbers = _numbers("rows", rows)
    if numbers and max(numbers) >= count:
        raise OptionError(f"skip: expected rows below {count:,}, got {max(numbers):,}")
    return set(numbers)


def checked_steps(steps: Any) -> list[range]:
    """Gives some steps as stretches."""
    if isinstance(steps, range) and steps.step == 1 and steps.start >= 0:
        return [steps] if steps else []
    numbers = np.unique(_numbers("steps", steps)).astype(np.int64)
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) > 1) + 1)
    return [range(own[0], own[-1] + 1) for own in runs if len(own)]


def _numbers(name: str, given: Any) -> list[int]:
    listed = given.tolist() if hasattr(given, "tolist") else given
    listed = list(listed) if isinstance(listed, Iterable) else [listed]
    if not all(hasattr(each, "__index__") and not isinstance(each, bool) and each >= 0 for each in listed):
        raise OptionError(f"skip: expected {name} as numbers from 0, got {excerpt(given)}")
    return list(map(int, listed))

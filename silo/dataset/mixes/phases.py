"""A phase of a mix: its size and weights, and how far those take each part along its stream."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from silo.arrays import Array
from silo.dataset.mixes.passes import Tally
from silo.dataset.mixes.shares import checked_size, checked_weights
from silo.errors import OptionError
from silo.phrases import excerpt

_HALVINGS = 64


class Phase(NamedTuple):
    unit: Literal["rows", "tokens"]
    size: int
    weights: dict[str, float]
    """Of the parts that it draws from. They add up to 1."""

    @classmethod
    def of(cls, given: Any, names: list[str]) -> "Phase":
        """Reads a phase as a user writes it."""
        if not isinstance(given, Mapping) or {*given} not in ({"tokens", "weights"}, {"rows", "weights"}):
            raise OptionError(
                f"mix: expected a phase with 'weights' and either 'tokens' or 'rows', got {excerpt(given)}"
            )
        unit: Any = "tokens" if "tokens" in given else "rows"
        size, weights = checked_size(unit, given[unit] or 0), checked_weights(given["weights"], names, needs_all=False)
        return cls(unit, size or 0, {name: own / sum(weights.values()) for name, own in weights.items() if own})

    def as_given(self) -> dict[str, Any]:
        return {self.unit: self.size, "weights": dict(self.weights)}


class Source(NamedTuple):
    """A part as one phase draws from it."""

    start: int
    """The position in its stream at which the phase begins."""
    weight: float
    of_shares: Tally
    of_size: Tally

    def reach(self, whole: float) -> int:
        """Gives the position up to which it stays within its share of a `whole`."""
        allowed = self.of_shares.before(self.start) + int(self.weight * whole)
        return max(self.start, self.of_shares.reach_of(allowed))


def ends_of(size: int, sources: Sequence[Source]) -> Array:
    """Finds the position at which each source leaves a phase.

    Each is within a unit of its share, and together they are within half a unit of the `size`.
    """

    def size_at(ends: Array) -> int:
        return sum(own.of_size.between(own.start, end) for own, end in zip(sources, ends.tolist(), strict=True))

    def ends_at(whole: float) -> Array:
        return np.array([source.reach(whole) for source in sources])

    low, short = 0.0, np.array([source.start for source in sources])
    high = size / sum(own.weight * own.of_size.of_a_pass / own.of_shares.of_a_pass for own in sources)
    while size_at(long := ends_at(high)) < size:
        low, short, high = high, long, high * 1.05 + 1
    for _ in range(_HALVINGS):
        if (long - short).max() <= 1:
            break
        if size_at(ends := ends_at(middle := (low + high) / 2)) < size:
            low, short = middle, ends
        else:
            high, long = middle, ends
    lacking = size - size_at(short)
    for at, source in enumerate(sources):
        if (more := source.of_size.between(int(short[at]), int(long[at]))) <= 2 * lacking:
            short[at], lacking = long[at], lacking - more
    return short

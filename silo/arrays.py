"""Rows of different lengths as one flat array and offsets, and the operations that cut and join them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from silo.lazy import np
from silo.loops import copy_segments
from silo.schema import Template

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Array = NDArray[Any]
else:
    Array = Any
Strings = list[str | None]


class Segments(NamedTuple):
    """Stretches of `values`, which may overlap and leave gaps."""

    values: Array
    starts: Array
    lengths: Array

    def take(self, rows: Array | slice) -> "Segments":
        return Segments(self.values, self.starts[rows], self.lengths[rows])

    def cut(self, most: Array | int, keeps_end: bool = False) -> "Segments":
        lengths = np.minimum(self.lengths, most)
        return Segments(self.values, self.starts + self.lengths - lengths if keeps_end else self.starts, lengths)

    def skip(self, counts: Array | int) -> "Segments":
        return Segments(self.values, self.starts + counts, self.lengths - counts)

    def shared_starts(self, opening: Array) -> Array:
        """Counts how many of `opening`'s first values each row begins with."""
        counts = np.zeros(len(self.lengths), np.int64)
        for place, value in enumerate(opening):
            alike = np.flatnonzero((counts == place) & (self.lengths > place))
            counts[alike] += self.values[self.starts[alike] + place] == value
        return counts


@dataclass(frozen=True)
class Ragged:
    values: Array
    offsets: Array

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> Array:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> Array:
        return self.offsets[1:] - self.offsets[:-1]

    def rows(self, start: int, stop: int) -> "Ragged":
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.values[offsets[0] : offsets[-1]], offsets - offsets[0])

    def segments(self) -> Segments:
        return Segments(self.values, self.offsets[:-1], self.lengths)

    def maxima(self) -> Array:
        """0 for an empty row."""
        largest = np.maximum.reduceat(np.append(self.values[: self.offsets[-1]], 0), self.offsets[:-1])
        return np.where(self.lengths > 0, largest, 0)


@dataclass(frozen=True)
class Lists:
    """A list in each row, or null where `present` is false."""

    items: "Values"
    offsets: Array
    present: Sequence[bool] | None = None


Values = Array | Strings | Ragged | Lists
"""A column of some rows."""


def offsets_of(lengths: Array | Sequence[int]) -> Array:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=offsets[1:])
    return offsets


def as_array(values: Any) -> Array:
    """Makes an array, even of a torch tensor that is on a GPU, has a gradient or has a type that NumPy lacks."""
    if not hasattr(values, "detach"):
        return np.asarray(values)
    is_narrow = values.is_floating_point() and values.element_size() < 4
    return (values.float() if is_narrow else values).detach().cpu().numpy()


def narrowest(least: int, most: int) -> Any:
    """Gives the smallest type of integer that holds both."""
    kinds = (np.iinfo(name) for name in ("i1", "u1", "i2", "u2", "i4", "i8"))
    return next(kind.dtype for kind in kinds if kind.min <= least and most <= kind.max)


def slices(count: int, size: int = 2**16) -> Iterator[slice]:
    """Divides `count` rows into slices of `size`, so that work on all rows makes no wide array of them all."""
    return (slice(start, min(count, start + size)) for start in range(0, count, size))


def ranges(count: int) -> Iterator[Array]:
    return (np.arange(part.start, part.stop) for part in slices(count))


def count_each(values: Array, kinds: int) -> Array:
    """Counts how often each of 0, 1, … occurs. Negative values are left out."""
    parts = (values[part] for part in slices(len(values), 2**20))
    return sum((np.bincount(part[part >= 0], minlength=kinds) for part in parts), np.zeros(kinds, np.int64))


def concatenate(parts: Sequence[Ragged], dtype: Any) -> Ragged:
    if len(parts) == 1:
        return Ragged(parts[0].values.astype(dtype, copy=False), parts[0].offsets)
    values = np.concatenate([np.empty(0, dtype), *(part.values for part in parts)], dtype=dtype, casting="unsafe")
    return Ragged(values, offsets_of(np.concatenate([np.empty(0, np.int64), *(part.lengths for part in parts)])))


def sum_groups(values: Array, offsets: Array) -> Array:
    totals = offsets_of(values)[offsets]
    return totals[1:] - totals[:-1]


def trained_counts(mask: Ragged) -> Array:
    """Counts the trained tokens in each row.

    The first is left out, since nothing comes before it to predict it from.
    """
    totals = offsets_of(mask.values[: mask.offsets[-1]])
    return totals[mask.offsets[1:]] - totals[np.minimum(mask.offsets[:-1] + 1, mask.offsets[1:])]


def rank_in_group(counts: Array) -> Array:
    """0, 1, … within each group: [2, 3] gives [0, 1, 0, 1, 2]."""
    offsets = offsets_of(counts)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)


def copy_into(target: Array, places: Array, source: Segments) -> None:
    places, starts, lengths = (np.ascontiguousarray(part, np.int64) for part in (places, *source[1:]))
    copy_segments(target, places, source.values.astype(target.dtype, copy=False), starts, lengths, target.itemsize)


def join(parts: Sequence[Segments], dtype: Any) -> Ragged:
    """Row i is segment i of each part, one after the other."""
    offsets = offsets_of(reduce(np.add, [part.lengths for part in parts]))
    values, places = np.empty(offsets[-1], dtype), offsets[:-1]
    for part in parts:
        copy_into(values, places, part)
        places = places + part.lengths
    return Ragged(values, offsets)


def apply_template(template: Template, sides: Sequence[Segments]) -> Ragged:
    return join(template_parts(template, sides), sides[0].values.dtype)


def type_ids(template: Template, sides: Sequence[Segments]) -> Ragged:
    lengths = np.stack([part.lengths for part in template_parts(template, sides)], axis=1)
    types = np.tile(np.array([piece.type_id for piece in template.pieces], np.uint8), len(lengths))
    return Ragged(np.repeat(types, lengths.ravel()), offsets_of(lengths.sum(axis=1)))


def template_parts(template: Template, sides: Sequence[Segments]) -> list[Segments]:
    zeros = np.zeros(len(sides[0].lengths), np.int64)
    return [
        Segments(np.array(piece.ids, sides[0].values.dtype), zeros, zeros + len(piece.ids))
        if piece.side is None
        else sides[piece.side]
        for piece in template.pieces
    ]


def longest_first(first: Array, second: Array, room: int) -> tuple[Array, Array]:
    """Gives the lengths that `tokenizers` keeps: the shorter side up to half of the room, the other side the rest."""
    first_is_shorter = first <= second
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    return np.where(first_is_shorter, shorter, longer), np.where(first_is_shorter, longer, shorter)


def runs_within(sizes: Array, most: int) -> Iterator[slice]:
    """Consecutive runs whose sizes add up to `most` or less. One item that is larger stands alone."""
    ends, start = sizes.cumsum(), 0
    while start < len(sizes):
        stop = max(start + 1, int(ends.searchsorted(ends[start] - sizes[start] + most, "right")))
        yield slice(start, stop)
        start = stop

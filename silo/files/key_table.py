"""A table from hashes to numbers that is sorted on the disk, and that any process of the machine can map."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from silo.arrays import Array, slices
from silo.files.durable import temporary_name
from silo.files.on_disk import PARTITION_SIZE, Partitions

_KEYS_A_BUCKET = 4
_MOST_STEPS = 12
"""A search that is not done after so many has met a key that is repeated, and goes on by bisection."""


@dataclass(frozen=True)
class ArrayFile:
    """An array in a file. It is pickled as its path, and mapped at its first use."""

    path: Path
    dtype: str

    @classmethod
    def new(cls, scratch: Path, dtype: str) -> Self:
        (path := temporary_name(scratch)).touch()
        return cls(path, dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrayFile, (self.path, self.dtype)

    def append(self, values: Any) -> None:
        with self.path.open("ab") as file:
            file.write(np.ascontiguousarray(values, self.dtype).data)

    @cached_property
    def array(self) -> Array:
        is_empty = not self.path.stat().st_size
        return np.empty(0, self.dtype) if is_empty else np.asarray(np.memmap(self.path, self.dtype, "r"))


@dataclass(frozen=True)
class KeyTable:
    """A key may have several numbers, which keep the order in which they were given."""

    keys: ArrayFile
    """Sorted, and followed by the largest key that there can be."""
    numbers: ArrayFile
    buckets: ArrayFile
    """For each value of a key's first bits, where the keys with those start."""

    @classmethod
    def of(cls, scratch: Path, keys: Array) -> Self:
        """Makes a table in which each of `keys` has its place among them as its number."""
        table = cls(*(ArrayFile.new(scratch, dtype) for dtype in ("u8", "u4", "u4")))
        for own in _sorted(scratch, keys):
            table.keys.append(own[:, 0])
            table.numbers.append(own[:, 1])
        table.keys.append([np.iinfo(np.uint64).max])
        bits = max(1, (len(keys) // _KEYS_A_BUCKET).bit_length())
        for some in slices(2**bits):
            firsts = np.arange(some.start, some.stop, dtype=np.uint64) << np.uint64(64 - bits)
            table.buckets.append(table.keys.array.searchsorted(firsts))
        return table

    def first_numbers(self, wanted: Array) -> Array:
        """Gives the first number of each key, or -1 if the table lacks it."""
        places = self._places(wanted)
        found = np.full(len(wanted), -1, np.int64)
        is_known = (self.keys.array[places] == wanted) & (places < len(self.numbers.array))
        found[is_known] = self.numbers.array[places[is_known]]
        return found

    def ranges(self, wanted: Array) -> tuple[Array, Array]:
        """Gives where each key's numbers start among `numbers`, and how many it has."""
        starts = self._places(wanted)
        return starts, np.maximum(0, self._places(wanted + np.uint64(1)) - starts)

    def repeats(self) -> Iterator[tuple[Array, Array]]:
        """Yields the numbers whose key stands once more before them, and the numbers that it has there."""
        keys, numbers = self.keys.array, self.numbers.array
        for some in slices(max(0, len(numbers) - 1)):
            places = some.start + np.flatnonzero(keys[some] == keys[some.start + 1 : some.stop + 1])
            yield numbers[places + 1].astype(np.int64), numbers[places].astype(np.int64)

    def _places(self, wanted: Array) -> Array:
        """Gives for each wanted key the place of the first key that is no smaller."""
        keys, buckets = self.keys.array, self.buckets.array
        places = buckets[(wanted >> np.uint64(65 - len(buckets).bit_length())).view(np.int64)].astype(np.int64)
        behind = np.flatnonzero(keys[places] < wanted)
        for _ in range(_MOST_STEPS):
            places[behind] = further = places[behind] + 1
            behind = behind[keys[further] < wanted[behind]]
        places[behind] = keys.searchsorted(wanted[behind])
        return places


def _sorted(scratch: Path, keys: Array) -> Iterable[Array]:
    """Yields the keys in order, each beside its place among them."""
    partitions = Partitions(scratch, -(-4 * len(keys) // PARTITION_SIZE), width=2)
    for some in slices(len(keys)):
        numbered = np.column_stack([keys[some], np.arange(some.start, some.stop, dtype=np.uint64)])
        partitions.add(numbered, (keys[some] >> np.uint64(32)) * np.uint64(partitions.count) >> np.uint64(32))
    for number in range(partitions.count):
        own = np.concatenate([np.empty((0, 2), np.uint64), *partitions.read(number)])
        partitions.remove(number)
        yield own[np.argsort(own[:, 0], kind="stable")]

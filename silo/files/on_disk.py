"""Arrays that grow with the data during a search, and so lie in files once they are large.

Those files go into the folder `scratch`. None stands for the system's temporary folder.
"""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from silo.arrays import Array, narrowest, offsets_of
from silo.files.durable import temporary_name
from silo.phrases import MIB

PARTITION_SIZE = 2**20
"""It decides which keys meet by chance, so it must not depend on the memory."""


def zeros(scratch: Path | None, count: int, dtype: Any) -> Array:
    if (size := count * np.dtype(dtype).itemsize) < MIB // 4:
        return np.zeros(count, dtype)
    with tempfile.TemporaryFile(dir=scratch) as file:
        # Reserved now: a full disk is an error here, and would be a bus error when a page is written.
        os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, shape=count))


class Growing:
    """An array that is appended to, and then read."""

    def __init__(self, scratch: Path, dtype: Any) -> None:
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._dtype = dtype
        self.count = 0

    def append(self, values: Any) -> None:
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self.count += len(values)

    def array(self) -> Array:
        self._file.flush()
        return np.asarray(np.memmap(self._file, self._dtype, "r")) if self.count else np.empty(0, self._dtype)


class Partitions:
    """Items that are dealt into files, and keep their order in each. An item is `width` numbers of 64 bits."""

    def __init__(self, scratch: Path | None, count: int, width: int = 1) -> None:
        self.count = max(1, count)
        self._scratch, self._width = scratch, width
        self._paths: dict[int, Path] = {}
        self._waiting: list[tuple[Array, Array]] = []
        self._held = 0
        weakref.finalize(self, _remove_all, self._paths)

    def add(self, values: Array, partitions: Array) -> None:
        self._waiting.append((values, partitions.astype(narrowest(0, self.count))))
        self._held += values.size
        if self._held >= PARTITION_SIZE:
            self._flush()

    def read(self, number: int) -> Iterator[Array]:
        """Yields a partition in pieces, since one key may be that of any number of records."""
        if self.count == 1 and self._waiting and not self._paths:
            yield np.concatenate([values for values, _ in self._waiting])
            return
        self._flush()
        if number in self._paths:
            with self._paths[number].open("rb") as file:
                while len(values := np.fromfile(file, np.uint64, PARTITION_SIZE * 5 // 4)):
                    yield values.reshape(-1, self._width) if self._width > 1 else values

    def remove(self, number: int) -> None:
        if number in self._paths:
            self._paths.pop(number).unlink(missing_ok=True)
        if self.count == 1:
            self._waiting = []

    def _flush(self) -> None:
        if not self._waiting:
            return
        values, partitions = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._held = [], 0
        values = values[np.argsort(partitions, kind="stable")]
        bounds = offsets_of(np.bincount(partitions))
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            if number not in self._paths:
                self._paths[number] = temporary_name(self._scratch or Path(tempfile.gettempdir()))
            with self._paths[number].open("ab") as file:
                file.write(values[bounds[number] : bounds[number + 1]].data)


def _remove_all(paths: dict[int, Path]) -> None:
    for path in paths.values():
        path.unlink(missing_ok=True)


class Repeats(NamedTuple):
    """Some items whose key an earlier item has, by their numbers."""

    items: Array
    first: Array
    """The earliest item with the same key."""
    previous: Array
    """The latest one before it."""


def repeats(scratch: Path | None, keyed: Iterable[tuple[Array, Array]], count: int) -> Iterator[Repeats]:
    """Finds the repeated keys among at most `count` items. `keyed` gives their hashes and numbers, in order."""
    partitions = Partitions(scratch, -(-4 * count // PARTITION_SIZE), width=2)
    for keys, numbers in keyed:
        partitions.add(np.column_stack([keys, numbers.astype(np.uint64)]), keys % np.uint64(partitions.count))
    for number in range(partitions.count):
        known = np.empty((0, 2), np.uint64)  # The first and the latest item of each key in the pieces so far.
        for piece in partitions.read(number):
            if not len(piece):
                continue
            rows = np.concatenate([known, piece])
            order = np.argsort(rows[:, 0], kind="stable")
            rows = rows[order]
            is_first = np.append(True, rows[1:, 0] != rows[:-1, 0])
            at = np.flatnonzero(~is_first & (order >= len(known)))
            firsts = np.flatnonzero(is_first)
            items = rows[:, 1].view(np.int64)
            yield Repeats(items[at], items[firsts[firsts.searchsorted(at) - 1]], items[at - 1])
            known = rows[is_first | np.roll(is_first, -1)]
        partitions.remove(number)


def sorted_hashes(scratch: Path, entries: Iterable[Array], count: int) -> Iterator[Array]:
    """Sorts at most `count` numbers whose high bits are a hash, and yields each once."""
    partitions = Partitions(scratch, -(-count // PARTITION_SIZE))
    for own in entries:
        partitions.add(own, (own >> np.uint64(32)) * np.uint64(partitions.count) >> np.uint64(32))
    for number in range(partitions.count):
        found = np.empty(0, np.uint64)
        for own in partitions.read(number):
            found = np.sort(np.concatenate([found, own]))
            found = np.append(found[:1], found[1:][found[1:] != found[:-1]])
        partitions.remove(number)
        yield found

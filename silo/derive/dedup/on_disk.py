"""What grows with the data during a search, and so lies in files."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from silo.arrays import Array, narrowest, offsets_of
from silo.store.local.durable import temporary_name

PARTITION_SIZE = 2**20
"""It decides which keys meet by chance, so it must not depend on the memory."""


def zeros(scratch: Path, count: int, dtype: Any) -> Array:
    with tempfile.TemporaryFile(dir=scratch) as file:
        # Reserved now: a full disk is an error here, and would be a bus error when a page is written.
        os.posix_fallocate(file.fileno(), 0, max(1, count) * np.dtype(dtype).itemsize)
        return np.asarray(np.memmap(file, dtype, shape=max(1, count)))


class Partitions:
    """Numbers of 64 bits that are dealt into files, and keep their order in each."""

    def __init__(self, scratch: Path, count: int) -> None:
        self.count, self._name = max(1, count), temporary_name(scratch, "")
        self._waiting: list[tuple[Array, Array]] = []
        self._held = 0

    def add(self, values: Array, partitions: Array) -> None:
        self._waiting.append((values, partitions.astype(narrowest(0, self.count))))
        self._held += len(values)
        if self._held >= PARTITION_SIZE:
            self._flush()

    def read(self, number: int) -> Iterator[Array]:
        """In pieces, since one key may be that of any number of records."""
        self._flush()
        if (path := self._path(number)).exists():
            with path.open("rb") as file:
                while len(values := np.fromfile(file, np.uint64, PARTITION_SIZE * 5 // 4)):
                    yield values

    def remove(self, number: int) -> None:
        self._path(number).unlink(missing_ok=True)

    def _path(self, number: int) -> Path:
        return self._name.with_suffix(f".{number}")

    def _flush(self) -> None:
        if not self._waiting:
            return
        values, partitions = map(np.concatenate, zip(*self._waiting, strict=True))
        self._waiting, self._held = [], 0
        values, bounds = values[np.argsort(partitions, kind="stable")], offsets_of(np.bincount(partitions))
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            with self._path(number).open("ab") as file:
                file.write(values[bounds[number] : bounds[number + 1]].data)

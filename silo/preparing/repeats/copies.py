"""Sorts the hashes of all lines on the disk, and tells for any part of the input which of its lines are copies."""

from bisect import bisect_left
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from silo.arrays import Array, offsets_of
from silo.files.on_disk import PARTITION_SIZE, Partitions, zeros
from silo.files.paths import Folder
from silo.filters.repeated_lines import packed
from silo.preparing.gaps import Position
from silo.preparing.repeats.hashing import HashFile

_LINES_A_PARTITION = PARTITION_SIZE // 4


class Copies:
    """Knows for each long line of the input whether it is a copy of an earlier one."""

    def __init__(self, scratch: Path, paths: list[Folder]) -> None:
        """`paths` are the files of the first reading, in the order of the input."""
        files = list(map(HashFile, paths))
        self._parts = np.concatenate([file.parts for file in files])
        self._first_lines = offsets_of(self._parts[:, 2])
        self._is_copy = zeros(scratch, int(self._first_lines[-1]), bool)
        partitions = Partitions(scratch, -(-len(self._is_copy) // _LINES_A_PARTITION), width=2)
        count = 0
        for hashes in (hashes for file in files for hashes in file.hashes()):
            # One half of a hash chooses the partition, so two lines meet by chance no more often in a larger input.
            numbers = np.arange(count, count := count + len(hashes), dtype=np.uint64)
            partitions.add(np.column_stack([hashes[:, 0], numbers]), hashes[:, 1] % np.uint64(partitions.count))
        for number in range(partitions.count):
            self._mark(partitions.read(number))
            partitions.remove(number)

    def starts(self) -> Iterator[Position]:
        """Yields the positions from which the lines are known: where the parts of the first reading begin."""
        return ((int(number), int(start)) for number, start, _ in self._parts)

    def in_range(self, number: int, start: int, end: int | None) -> bytes:
        """Gives a bit for each long line of an input between two of those positions. None stands for its end."""
        stop = (number + 1, 0) if end is None else (number, end)
        first, last = (bisect_left(self._parts, at, key=lambda row: (row[0], row[1])) for at in ((number, start), stop))
        return packed(self._is_copy[self._first_lines[first] : self._first_lines[last]])

    def _mark(self, pieces: Iterator[Array]) -> None:
        """Marks the copies in one partition, whose rows are a hash and a line's number, in the order of the lines."""
        seen = np.empty(0, np.uint64)
        for rows in filter(len, pieces):
            hashes = np.concatenate([seen, rows[:, 0]])
            order = hashes.argsort()
            groups = np.flatnonzero(np.diff(hashes[order], prepend=hashes[order[:1]] ^ np.uint64(1)))
            is_copy = np.ones(len(hashes), bool)
            is_copy[np.minimum.reduceat(order, groups)] = False
            self._is_copy[rows[is_copy[len(seen) :], 1]] = True
            seen = hashes[order[groups]]

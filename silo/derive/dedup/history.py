"""The verdicts of an earlier run. One on a record depends only on the records before it, so many still hold."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise, takewhile
from operator import eq
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from silo.arrays import Array, slices
from silo.derive.dedup.candidates import Member, first_origins, first_records
from silo.derive.dedup.grouping import SoughtKeys
from silo.derive.kept_files import CHECKSUM_BYTES, is_whole, writing_kept
from silo.derive.removals import largest
from silo.derive.scan import Scan
from silo.files.on_disk import Growing, zeros
from silo.files.paths import file_blocks
from silo.format.layout import KEYS
from silo.output.base import Output

VERDICT = np.dtype(
    [
        *((name, np.int64) for name in ("record", "origin", "matched", "matched_origin", "conflict")),
        ("similarity", np.float64),
        ("goes", np.int64),
    ]
)
"""What was found for one record. Numbers count through all members, and -1 stands for no record."""
_NAME = f"{KEYS}verdicts"


class History:
    """Its file has the number of shards, a hash of each, and then the verdicts in the order of their records."""

    def __init__(self, members: list[Member], scans: list[Scan], outputs: Iterable[Output[Any]], scratch: Path) -> None:
        views = [member.view for member in members]
        self._scans, self._scratch, self._firsts = scans, scratch, first_records(views)
        self._hashes, starts = list[int](), list[int]()
        for member, scan, first, first_origin in zip(members, scans, self._firsts, first_origins(views), strict=False):
            for name, record, origin in scan.files():
                described = f"{name} {first + record} {first_origin + origin} {member.removals is None}"
                self._hashes.append(xxh3_64_intdigest(described.encode()))
                starts.append(first + record)
        found = [(self._shards_in_common(output), output) for output in outputs if is_whole(output, _NAME)]
        common, output = max(found, key=lambda each: each[0], default=(0, None))
        self.known = [*starts, self._firsts[-1]][common] if common else 0
        """The records below this number are as they were, and so are their verdicts."""
        verdicts = self._read(output) if output and common else np.empty(0, VERDICT)
        self._old = verdicts[: bisect_left(verdicts["record"], self.known)]
        self._new = Growing(scratch, VERDICT)

    def verdicts(self, start: int, stop: int) -> Iterator[Array]:
        """Yields those on a range of records that still hold, some at a time."""
        records = self._old["record"]
        own = self._old[bisect_left(records, start) : bisect_left(records, stop)]
        return (own[part] for part in slices(len(own), 2**14))

    def keys(self) -> Iterator[Array]:
        """Yields the keys that the search needs: all of the new records', and the known records' that may equal one."""
        if not self.known:
            yield from self._rows()
            return
        sought = SoughtKeys()
        for rows in self._rows(self.known):
            sought.add(rows)
        was_matched = zeros(self._scratch, self.known, bool)
        for some in self.verdicts(0, self.known):
            was_matched[some["record"]] = some["matched"] >= 0
        for rows in filter(len, self._rows()):
            if rows[0, 0] < self.known:
                rows = sought.only_in(rows)
                rows = rows[~was_matched[rows[:, 0]]]
            yield rows

    def records_to_show(self) -> Iterator[Any]:
        """Yields the known records whose text or label the findings may need."""
        for start, stop in pairwise(self._firsts) if self.known else ():
            counts = zeros(self._scratch, min(stop, self.known), np.int64)
            for some in self.verdicts(start, stop):
                np.add.at(counts, some["matched"][some["goes"] != 0], 1)
                conflicts = some[some["conflict"] >= 0]
                yield from (conflicts["record"], conflicts["conflict"])
            yield largest(counts)

    def add(self, verdicts: Array) -> None:
        self._new.append(verdicts)

    def store(self, output: Output[Any]) -> None:
        with writing_kept(output.path / _NAME) as write:
            write(np.array([len(self._hashes), *self._hashes], np.uint64).tobytes())
            for verdicts in (self._old, self._new.array()):
                for part in slices(len(verdicts), 2**14):
                    write(verdicts[part].tobytes())
        output.kept.add(_NAME)

    def _rows(self, passed_over: int = 0) -> Iterator[Array]:
        for scan, first in zip(self._scans, self._firsts, strict=False):
            yield from scan.rows(first, passed_over)

    def _shards_in_common(self, output: Output[Any]) -> int:
        path = str(output.path / _NAME)
        hashes = np.frombuffer(b"".join(file_blocks(path, 8, _start_of_verdicts(path))), np.uint64).tolist()
        return len(list(takewhile(bool, map(eq, hashes, self._hashes))))

    def _read(self, output: Output[Any]) -> Array:
        path, content = str(output.path / _NAME), Growing(self._scratch, np.uint8)
        start, end = _start_of_verdicts(path), (output.size_of(_NAME) or 0) - CHECKSUM_BYTES
        for block in file_blocks(path, start, end) if end > start else ():
            content.append(np.frombuffer(block, np.uint8))
        return content.array().view(VERDICT)


def _start_of_verdicts(path: str) -> int:
    return 8 + 8 * int.from_bytes(b"".join(file_blocks(path, 0, 8)), "little")

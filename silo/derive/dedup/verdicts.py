"""Goes through the candidates in order, compares their ids, and keeps the account of what goes."""

import struct
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from silo import loops
from silo.arrays import Array, slices
from silo.dataset.tables import StoredRows, tables
from silo.dataset.view import View
from silo.derive.dedup.grouping import Buckets
from silo.derive.dedup.keys import BYTES_AN_ID, RUN_LENGTH
from silo.derive.dedup.on_disk import Shelf, zeros
from silo.derive.records import RecordReader, Records
from silo.phrases import MIB
from silo.resources.limits import require_memory
from silo.store.columns import arrow_and_hashes, arrow_numbers
from silo.store.manifest import Duplicates, Group
from silo.store.reader import values_of

COMPARED_IN_A_BUCKET = 32
"""With the latest so many that stay. Without a limit, a million records of one template would take quadratic time."""
_GROUPS_SHOWN, _IDS_SHOWN = 5, 48
_HEADER = struct.Struct("qqQ")
_LARGE_BYTES = 2 * MIB

Origin = tuple[str, int]


class Record(NamedTuple):
    origin: int
    shape: int
    label: int
    """A hash."""
    ids: bytes


def each_record(view: View, reader: RecordReader, wanted: Array | None = None) -> Iterator[tuple[int, Record]]:
    """With its number. `wanted` tells by that which to give."""
    labels = view.schema.names("label", "word_label", "position")

    def chosen(rows: StoredRows) -> StoredRows:
        at = np.arange(len(rows.records)) if wanted is None else np.flatnonzero(wanted[rows.records])
        return StoredRows(rows.table.take(arrow_numbers(at)), rows.records[at], rows.origins[at])

    for records in reader.read(
        rows for rows in map(chosen, tables(view, reader.columns + labels)) if len(rows.records)
    ):
        facts = records.numbers, records.rows.origins[records.bounds[:-1]], records.shapes, _labels(records, labels)
        for at, (number, *known) in enumerate(zip(*(each.tolist() for each in facts), strict=True)):
            yield number, Record(*known, records.ids[at].tobytes())  # type: ignore[call-arg]


def _labels(records: Records, columns: list[str]) -> Array:
    hashes = np.zeros(len(records.rows.records), np.uint64)
    for name in columns:
        hashes = hashes * np.uint64(31) + arrow_and_hashes(values_of(records.rows.table[name]))[1]
    return np.add.reduceat(hashes, records.bounds[:-1])


def similarity(record: Record, other: Record) -> float:
    if record.ids == other.ids:
        return float(len(record.ids) >= 4 * RUN_LENGTH or record.shape == other.shape)
    shared, either = _compared(record, other, RUN_LENGTH)
    return shared / max(1, either)


def _compared(record: Record, other: Record, length: int) -> tuple[int, int]:
    if (size := len(record.ids) + len(other.ids)) > _LARGE_BYTES:
        require_memory(size * BYTES_AN_ID // 4, f"comparing two records of {size // 4:,} ids in all")
    return loops.compare_runs(record.ids, other.ids, length)


class Verdicts(ExitStack):
    def __init__(self, scratch: Path, view: View, others: int, origin_of_other: Callable[[int, int], Origin]) -> None:
        """The records that may be matched have numbers below `others`. Their origin follows from both of theirs."""
        super().__init__()
        self.removed = self._different_labels = 0
        self.is_removed = zeros(scratch, view.stores[0].record_count, bool)
        self._scratch, self._view, self._origin_of_other = scratch, view, origin_of_other
        self._shelf, self._matches = Shelf(scratch, others), zeros(scratch, others, np.int64)
        self._lines = self.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115
        self._has_record_labels = bool(view.schema.label_kind)
        self.callback(self._shelf.close)

    def shelve(self, number: int, record: Record) -> None:
        self._shelf[number] = _HEADER.pack(*record[:3]) + record.ids

    def judge_duplicates(self, reader: RecordReader, buckets: Buckets, threshold: float | None) -> None:
        """Without a `threshold`, only equal ones go. Each bucket has a chain of the records in it that stay."""
        latest = zeros(self._scratch, buckets.count, np.int64).data
        links, used = zeros(self._scratch, 2 * buckets.memberships + 2, np.int64).data, 0
        members = each_record(self._view, reader, buckets.is_member)
        for (number, record), own in zip(members, buckets.of_members(), strict=True):
            candidates = set()
            for link in filter(None, map(latest.__getitem__, own)):
                for _ in range(COMPARED_IN_A_BUCKET):
                    candidates.add(links[link])
                    if not (link := links[link + 1]):
                        break
            for candidate in sorted(candidates):
                other = self._shelved(candidate)
                is_equal = (record.ids, record.shape) == (other.ids, other.shape)
                if (found := similarity(record, other) if threshold else float(is_equal)) >= (threshold or 1):
                    self._remove(number, record, candidate, other, found)
                    # Words' labels cannot agree where the words differ.
                    self._different_labels += record.label != other.label and (is_equal or self._has_record_labels)
                    break
            else:
                self.shelve(number, record)
                for bucket in own:
                    used += 2
                    links[used], links[used + 1], latest[bucket] = number, latest[bucket], used

    def judge_leaks(self, reader: RecordReader, pairs: Callable[[], Iterable[Array]], run_length: int) -> None:
        """`pairs` gives rows of a record and a shelved one, in order."""
        wanted = zeros(self._scratch, len(self.is_removed), bool)
        for rows in pairs():
            wanted[rows[:, 0]] = True
        grouped = groupby((row for rows in pairs() for row in rows.tolist()), itemgetter(0))
        for (number, record), (_, own) in zip(each_record(self._view, reader, wanted), grouped, strict=True):
            others = ((candidate, self._shelved(candidate)) for _, candidate in islice(own, COMPARED_IN_A_BUCKET))
            leaked = (
                (1.0 if record.ids == other.ids else similarity(record, other), -candidate, other)
                for candidate, other in others
                if record.ids == other.ids or _compared(record, other, run_length)[0]
            )
            if best := max(leaked, default=None):
                self._remove(number, record, -best[1], best[2], best[0])

    def findings(self) -> Duplicates:
        largest: list[tuple[int, int]] = []
        for part in slices(len(self._matches)):
            matched = part.start + np.flatnonzero(self._matches[part])
            best = matched[np.argsort(-self._matches[matched], kind="stable")[:_GROUPS_SHOWN]].tolist()
            largest = sorted([*largest, *((-int(self._matches[at]), at) for at in best)])[:_GROUPS_SHOWN]
        groups = []
        for count, number in largest:
            first_ids = np.frombuffer((record := self._shelved(number)).ids, np.uint32)[:_IDS_SHOWN].tolist()
            groups.append(Group(self._origin_of_other(number, record.origin), -count, first_ids))
        return Duplicates(self._different_labels, groups)

    def lines(self) -> Iterator[bytes]:
        self._lines.seek(0)
        return iter(partial(self._lines.read, MIB), b"")

    def _shelved(self, number: int) -> Record:
        content = self._shelf[number]
        return Record(*_HEADER.unpack_from(content), content[_HEADER.size :])  # type: ignore[call-arg]

    def _remove(self, number: int, record: Record, matched: int, other: Record, found: float) -> None:
        self.is_removed[number], self.removed = True, self.removed + 1
        self._matches[matched] += 1
        origins = self._view.stores[0].origin(record.origin), self._origin_of_other(matched, other.origin)
        self._lines.write(
            msgspec.json.encode({"origin": origins[0], "matched": origins[1], "similarity": found}) + b"\n"
        )

"""The stage that gives records their keys, or finds them among those of an evaluation set."""

import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from silo import loops
from silo.arrays import Array, slices
from silo.dataset.randomness import hashed, key_of
from silo.derive.records import RecordReader, Records
from silo.derive.source import Source
from silo.errors import ResourceError
from silo.loops import RUN_LENGTH
from silo.phrases import MIB
from silo.store.files import Folder
from silo.store.plain_files import new_file, open_locally
from silo.worker.memory import MemoryGuard, OutOfRoom
from silo.worker.protocol import SPAN_START, Order, Report, Stage, Stopped

BYTES_AN_ID = 40
"""What hashing or comparing a record takes."""
_HASHES = 128
_FOUND_AT_THRESHOLD = 0.98
_FILTER_BITS = 23


class Bands(NamedTuple):
    """Two records of similarity s share a key with the probability 1 - (1 - s ** rows) ** count."""

    count: int  # type: ignore[assignment]
    rows: int

    @classmethod
    def for_threshold(cls, threshold: float) -> "Bands":
        """As many rows as can be, since those keep dissimilar records apart."""
        return next(
            cls(count, rows)
            for rows in range(_HASHES, 0, -1)
            for count in range(1, _HASHES // rows + 1)
            if 1 - (1 - threshold**rows) ** count >= _FOUND_AT_THRESHOLD
        )


class Table(NamedTuple):
    """A sorted file of an evaluation set's keys. The low `bits` of each hold the number of its record instead."""

    path: Folder
    bits: int
    run_length: int


@dataclass(frozen=True)
class KeyStage(Stage):
    """Writes a file for each piece: rows of uint64 that start with a record's number."""

    runner: ClassVar[str] = "silo.derive.dedup.keys:KeyWriter"

    source: Source
    reader: RecordReader
    out: Folder
    stem: str
    bands: Bands | None
    """None if only equal records are sought."""
    against: Table | None

    @property
    def width(self) -> int:
        return 1 + (self.bands.count if self.bands else 1)

    def name_of(self, piece: int) -> str:
        return f"{self.stem}-{piece}"


def run_keys(records: Records, length: int) -> tuple[Array, Array]:
    """A hash of each run, or of all the ids of a record that is shorter; and the record that each is from."""
    hashes = np.frombuffer(loops.hash_runs(records.ids.values, length), np.uint64)
    owners = np.arange(len(records.ids), dtype=np.int32).repeat(records.ids.lengths)
    is_inside = owners[: len(hashes)] == owners[len(owners) - len(hashes) :]
    short = np.flatnonzero(records.ids.lengths < length)
    return np.append(hashes[is_inside], records.hashes(short)), np.append(
        owners[: len(hashes)][is_inside], short.astype(np.int32)
    )


class KeyWriter:
    def __init__(self, stage: KeyStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self._stage, self._memory, self._view = stage, memory, stage.source.open()
        if stage.against:
            with open_locally(stage.against.path) as file:
                self._table = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint64)
            # Most runs are not in the table, and this tells so without a search.
            self._may_hold = np.zeros(2**_FILTER_BITS, bool)
            for part in slices(len(self._table)):
                self._may_hold[self._table[part] >> np.uint64(64 - _FILTER_BITS)] = True

    def __call__(self, order: Order, staged: int | None, report: Report) -> None:
        stage, (piece,) = self._stage, order.stretches
        with new_file(stage.out / stage.name_of(piece.number), self._memory.heartbeat) as file:
            for records in stage.reader.read(piece.tables(self._view, stage.reader.columns)):
                try:
                    self._memory.checkpoint(
                        needed if (needed := BYTES_AN_ID * len(records.ids.values)) > 24 * MIB else 0
                    )
                except OutOfRoom as short:
                    what = f"hashing a record of {records.ids.lengths.max():,} ids"
                    raise Stopped(SPAN_START, ResourceError, what, short.needs_bytes) from None
                owners, values = self._found(records, stage.against) if stage.against else self._keys(records)
                file.write(np.column_stack([records.numbers[owners].astype(np.uint64), values]).tobytes())

    def _keys(self, records: Records) -> tuple[Array, Array]:
        """0 stands for no key."""
        keys, lengths = np.zeros((len(records.ids), self._stage.width - 1), np.uint64), records.ids.lengths
        is_short = np.ones(len(keys), bool)
        if bands := self._stage.bands:
            is_short = lengths < RUN_LENGTH
            factors = hashed(key_of("MinHash"), np.arange(bands.count * bands.rows)).astype(np.uint32) | np.uint32(1)
            stretches = records.ids.offsets[:-1][~is_short], lengths[~is_short] - (RUN_LENGTH - 1)
            found = loops.band_keys(loops.hash_runs(records.ids.values, RUN_LENGTH), *stretches, factors, bands.rows)
            keys[~is_short] = np.frombuffer(found, np.uint64).reshape(-1, bands.count)
        short = np.flatnonzero(is_short)
        keys[short, 0] = hashed(records.hashes(short), records.shapes[short])
        return np.arange(len(keys)), keys

    def _found(self, records: Records, table: Table) -> tuple[Array, Array]:
        """Pairs of a record and one of the evaluation set."""
        keys, owners = run_keys(records, table.run_length)
        likely = np.flatnonzero(self._may_hold[keys >> np.uint64(64 - _FILTER_BITS)])
        likely, low = likely[np.argsort(keys[likely])], np.uint64(2**table.bits - 1)
        entries = self._table[np.minimum(self._table.searchsorted(keys[likely] & ~low), len(self._table) - 1)]
        is_found = (entries ^ keys[likely]) <= low
        pairs = np.sort(owners[likely[is_found]].astype(np.uint64) << np.uint64(table.bits) | entries[is_found] & low)
        pairs = np.append(pairs[:1], pairs[1:][pairs[1:] != pairs[:-1]])
        return (pairs >> np.uint64(table.bits)).astype(np.int64), pairs & low

"""The records that are compared, where any of them is quickly read again."""

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from silo import loops
from silo.arrays import Array
from silo.dataset.tables import StoredRows, tables
from silo.dataset.view import View
from silo.derive.dedup.keys import BYTES_AN_ID
from silo.derive.dedup.on_disk import zeros
from silo.derive.records import RecordReader, Records
from silo.phrases import MIB
from silo.resources.limits import require_memory
from silo.schema import Role
from silo.store.columns import arrow_and_hashes, arrow_numbers
from silo.store.reader import values_of

_LABEL_ROLES: tuple[Role, ...] = "label", "word_label", "position"


def records_of(view: View, wanted: Array | None = None) -> Iterator[Records]:
    """With their labels. `wanted` tells by their numbers which to give."""

    def chosen(rows: StoredRows) -> StoredRows:
        if wanted is None or len(at := np.flatnonzero(wanted[rows.records])) == len(rows.records):
            return rows
        return StoredRows(rows.table.take(arrow_numbers(at)), rows.records[at], rows.origins[at])

    reader = RecordReader.of(view)
    blocks = map(chosen, tables(view, reader.columns + view.schema.names(*_LABEL_ROLES)))
    return reader.read(rows for rows in blocks if len(rows.records))


class Shelf:
    """Its entries have numbers from 1 to `count`."""

    def __init__(self, scratch: Path, view: View, count: int, bands: int = 1) -> None:
        self.entries = zeros(scratch, count + 1, loops.entry_type(bands))
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._labels, self._longest = view.schema.names(*_LABEL_ROLES), 0

    def put(self, numbers: Array, records: Records) -> None:
        self.make_room_to_compare(records)
        entries, labels = np.zeros(len(numbers), self.entries.dtype), np.zeros(len(records.rows.records), np.uint64)
        for name in set(records.rows.table.schema.names).intersection(self._labels):
            labels += arrow_and_hashes(values_of(records.rows.table[name]))[1] * np.uint64(self._labels.index(name) + 1)
        entries["start"], entries["size"] = self.file.tell() + 4 * records.ids.offsets[:-1], 4 * records.ids.lengths
        entries["shape"], entries["origin"] = records.shapes, records.origins
        entries["label"] = np.add.reduceat(labels, records.bounds[:-1]).view(np.int64)
        self.entries[numbers] = entries
        self.file.write(records.ids.values.data)
        self.file.flush()

    def make_room_to_compare(self, records: Records) -> None:
        self._longest = max(self._longest, own := int(records.ids.lengths.max()))
        if (count := own + self._longest) > MIB // 2:
            require_memory(count * BYTES_AN_ID, f"comparing records of {self._longest:,} ids")

    def ids(self, number: int) -> bytes:
        return os.pread(self.file.fileno(), self.entries[number]["size"], self.entries[number]["start"])

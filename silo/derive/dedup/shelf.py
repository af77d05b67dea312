"""The records that are compared, where any of them is quickly read again."""

import os
import tempfile
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from silo import run_loops
from silo.arrays import Array, Ragged, offsets_of
from silo.derive.scan import BYTES_AN_ID
from silo.files.on_disk import zeros
from silo.phrases import MIB
from silo.resources.limits import require_memory


class Shelf:
    """Its entries have numbers from 1 to `count`."""

    def __init__(self, scratch: Path, count: int, bands: int) -> None:
        self.entries = zeros(scratch, count + 1, run_loops.entry_type(bands))
        self.file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._longest = 0

    def put(self, numbers: Array, ids: Ragged, labels: list[bytes], origins: Array) -> None:
        """Fills some entries. `labels` may be empty."""
        self._make_room_to_compare(int(ids.lengths.max()))
        entries = np.zeros(len(numbers), self.entries.dtype)
        entries["origin"] = origins
        entries["start"] = self.file.tell() + 4 * ids.offsets[:-1]
        entries["size"] = 4 * ids.lengths
        self.file.write(ids.values.data)
        if labels:
            entries["label"] = np.array(list(map(xxh3_64_intdigest, labels)), np.uint64).view(np.int64)
            entries["label_size"] = list(map(len, labels))
            entries["label_start"] = self.file.tell() + offsets_of(entries["label_size"])[:-1]
            self.file.write(b"".join(labels))
        self.file.flush()
        self.entries[numbers] = entries

    def ids(self, number: int) -> Array:
        entry = self.entries[number]
        return np.frombuffer(os.pread(self.file.fileno(), entry["size"], entry["start"]), np.uint32)

    def label(self, number: int) -> bytes:
        entry = self.entries[number]
        return os.pread(self.file.fileno(), entry["label_size"], entry["label_start"])

    def _make_room_to_compare(self, length: int) -> None:
        self._longest = max(self._longest, length)
        if length + self._longest > MIB // 2:
            require_memory((length + self._longest) * BYTES_AN_ID, f"comparing records of {self._longest:,} ids")

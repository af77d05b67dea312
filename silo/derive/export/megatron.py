"""Megatron's indexed dataset. Each record is one sequence, and one document."""

import struct
from typing import Any

import numpy as np

from silo.arrays import offsets_of
from silo.derive.export.base import Exported
from silo.derive.export.flat import Flat
from silo.files.paths import Folder
from silo.output.exported_files import ExportedFiles

_HEADER = struct.Struct("<9sQBQQ")
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LEAST_WIDE_VOCABULARY = 65_500
_CACHED_INDICES = "cache/GPTDataset_indices", "*-GPTDataset-*"
"""Megatron names them by its options and the export's path, so it would take those of other data for its own."""


class Megatron(Flat):
    def __init__(self, exported: Exported) -> None:
        super().__init__(exported)
        is_narrow = exported.views[0].manifest.tokenizers[0].vocab_size < _LEAST_WIDE_VOCABULARY
        self._dtype = "uint16" if is_narrow else "int32"

    def names(self) -> list[str]:
        return [f"{self._stem}.bin", f"{self._stem}.idx"]

    def join(self, pieces: list[Folder], files: ExportedFiles) -> dict[str, Any]:
        total, documents, tokens = len(self._stream), 0, 0
        with files.create() as ids, files.create() as index:

            def put(place: int, values: Any) -> None:
                index.seek(_HEADER.size + place)
                index.write(values.data)

            # The index has all lengths, then all starts, then the first sequence of each document and the end.
            index.write(_HEADER.pack(b"MMIDIDX", 1, _TYPE_CODES[self._dtype], total, total + 1))
            for lengths in self._join_ids(pieces, ids):
                starts = tokens + offsets_of(lengths)
                put(4 * documents, lengths.astype(np.int32))
                put(4 * total + 8 * documents, starts[:-1] * np.dtype(self._dtype).itemsize)
                put(12 * total + 8 * documents, documents + np.arange(len(starts), dtype=np.int64))
                documents += len(lengths)
                tokens = int(starts[-1])
        folder, pattern = _CACHED_INDICES
        files.outdate(f"{self._stem}/{folder}", pattern)
        return self._summary(tokens)

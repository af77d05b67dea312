"""Megatron's indexed dataset. Each record is one sequence, and one document."""

import struct
from typing import Any

import numpy as np

from silo.arrays import offsets_of
from silo.derive.export.flat import write_ids
from silo.derive.export.stream import Stream
from silo.output.exported_files import ExportedFiles

_HEADER = struct.Struct("<9sQBQQ")
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LEAST_WIDE_VOCABULARY = 65_500
_CACHED_INDICES = "cache/GPTDataset_indices", "*-GPTDataset-*"
"""Megatron names them by its options and the export's path, so it would take those of other data for its own."""


def names(stem: str, count: int = 2) -> list[str]:
    return [f"{stem}.bin", f"{stem}.idx"]


def write(files: ExportedFiles, stream: Stream, stem: str) -> dict[str, Any]:
    dtype = "uint16" if stream.views[0].manifest.tokenizers[0].vocab_size < _LEAST_WIDE_VOCABULARY else "int32"
    total, documents, tokens = sum(stream.counts()), 0, 0
    with files.create() as ids, files.create() as index:

        def put(place: int, values: Any) -> None:
            index.seek(_HEADER.size + place)
            index.write(values.data)

        # The index has all lengths, then all starts, then the first sequence of each document and the end.
        index.write(_HEADER.pack(b"MMIDIDX", 1, _TYPE_CODES[dtype], total, total + 1))
        for lengths in write_ids(ids, stream, dtype):
            starts = tokens + offsets_of(lengths)
            put(4 * documents, lengths.astype(np.int32))
            put(4 * total + 8 * documents, starts[:-1] * np.dtype(dtype).itemsize)
            put(12 * total + 8 * documents, documents + np.arange(len(starts), dtype=np.int64))
            documents, tokens = documents + len(lengths), int(starts[-1])
    folder, pattern = _CACHED_INDICES
    files.outdate(f"{stem}/{folder}", pattern)
    return {"documents": documents, "tokens": tokens, "dtype": dtype}

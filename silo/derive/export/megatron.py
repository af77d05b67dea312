"""Megatron's indexed dataset. A row is a sequence, and a record a document."""

import struct
from typing import Any

import numpy as np

from silo.arrays import offsets_of
from silo.dataset.view import View
from silo.derive.export.flat import write_ids
from silo.store.plain_files import ExportedFiles

_HEADER = struct.Struct("<9sQBQQ")
_TYPE_CODES = {"uint16": 8, "int32": 4}
_LEAST_WIDE_VOCABULARY = 65_500


def names(stem: str, count: int = 2) -> list[str]:
    return [f"{stem}.bin", f"{stem}.idx"]


def write(files: ExportedFiles, views: list[View], eos: int | None, stem: str) -> dict[str, Any]:
    dtype = "uint16" if views[0].manifest.tokenizers[0].vocab_size < _LEAST_WIDE_VOCABULARY else "int32"
    total, rows, tokens, documents = sum(map(len, views)), 0, 0, 0
    with files.create() as ids, files.create() as index:

        def put(place: int, values: Any) -> None:
            index.seek(_HEADER.size + place)
            index.write(values.data)

        # The index has all lengths, then all starts, then the first sequence of each document and the end.
        put(12 * total, np.zeros(1, np.int64))
        for lengths, is_last in write_ids(ids, views, eos, dtype):
            starts, ends = tokens + offsets_of(lengths), rows + 1 + np.flatnonzero(is_last)
            put(4 * rows, lengths.astype(np.int32))
            put(4 * total + 8 * rows, starts[:-1] * np.dtype(dtype).itemsize)
            put(12 * total + 8 * (documents + 1), ends)
            rows, tokens, documents = rows + len(lengths), int(starts[-1]), documents + len(ends)
        index.seek(0)
        index.write(_HEADER.pack(b"MMIDIDX", 1, _TYPE_CODES[dtype], rows, documents + 1))
    return {"documents": documents, "tokens": tokens, "dtype": dtype}

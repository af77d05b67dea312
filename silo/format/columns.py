"""Columns on their way to a shard: as Arrow arrays, and as a hash for each row.

Arrays are built from buffers because `pyarrow.array` imports pandas, at 55 MiB a worker.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from silo.arrays import Array, Lists, Ragged, Values, offsets_of
from silo.errors import InputError
from silo.format import digest
from silo.phrases import flag


def arrow_and_hashes(column: Values) -> tuple[Any, Array]:
    if isinstance(column, np.ndarray):
        return arrow_numbers(column), column.astype(np.float64).view(np.uint64)
    if isinstance(column, Ragged):
        return arrow_lists(arrow_numbers(column.values), column.offsets), _hash_runs(column.values, column.offsets)
    if isinstance(column, Lists):
        items, hashes = arrow_and_hashes(column.items)
        hashes = _hash_runs(hashes, column.offsets)
        if column.present is not None:
            hashes *= np.array(column.present, bool)
        return arrow_lists(items, column.offsets, column.present), hashes
    encoded = [b"" if text is None else text.encode() for text in column]
    present = [text is not None for text in column] if None in column else None
    hashes = np.fromiter(map(xxh3_64_intdigest, encoded), np.uint64, len(encoded))
    if present is not None:
        hashes *= np.array(present, bool)
    offsets = offsets_of(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    buffers = [_validity(present), _narrow(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers), hashes


def digest_of(column_hashes: Sequence[Array]) -> int:
    rows = np.zeros(len(column_hashes[0]), np.uint64)
    for hashes in column_hashes:
        rows = (rows ^ hashes) * np.uint64(0xD6E8FEB86659FD93)
        rows ^= rows >> np.uint64(32)
    powers = np.full(len(rows), digest.BASE, np.uint64)
    powers[:1] = 1
    return int((rows[::-1] * np.cumprod(powers)).sum())


def _hash_runs(values: Array, offsets: Array) -> Array:
    data = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8).data
    hashes = [xxh3_64_intdigest(data[start:end]) for start, end in pairwise((offsets * values.itemsize).tolist())]
    return np.array(hashes, np.uint64)


def arrow_numbers(values: Array) -> Any:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def arrow_lists(items: Any, offsets: Array, present: Sequence[bool] | None = None) -> Any:
    buffers = [_validity(present), _narrow(offsets)]
    return pa.Array.from_buffers(pa.list_(items.type), len(offsets) - 1, buffers, children=[items])


def _narrow(offsets: Array) -> Any:
    if offsets[-1] >= 2**31:
        raise InputError(f"expected under 2**31 ids in one row, got more. Cut or window it with {flag('max_length')}.")
    return pa.py_buffer(offsets.astype(np.int32))


def _validity(present: Sequence[bool] | None) -> Any:
    return None if present is None else pa.py_buffer(np.packbits(np.array(present, bool), bitorder="little"))

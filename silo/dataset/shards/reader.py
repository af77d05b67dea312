"""Memory-mapped shards as NumPy views.

Views are made from Arrow's buffers because `to_numpy` imports pandas.
"""

from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from silo.arrays import Array, Lists, Ragged, Values, narrowest, offsets_of
from silo.dataset.shards.checked_file import CheckedFile
from silo.dataset.shards.resident import resident_pages
from silo.format.columns import arrow_and_hashes
from silo.format.manifest import Shard
from silo.schema import NO_LABEL, ORIGIN_COLUMN, RECORD_COLUMN

_DTYPES = {pa.from_numpy_dtype(dtype): np.dtype(dtype) for dtype in ("u1", "u2", "u4", "i4", "i8", "f4", "f8")}
_READS_TO_OPEN = 16
"""How many reads a first look at a block counts as, since it may touch many pages."""


class LabelIndex:
    """Turns stored label names into their ids."""

    def __init__(self, names: list[str]) -> None:
        self._listed, self._names = names, arrow_and_hashes(list(names))[0]
        self.dtype = narrowest(NO_LABEL, len(names))

    def ids(self, strings: Any) -> Array:
        if 0 < len(strings) < len(self._listed):  # Arrow would index all the names again for each call.
            _, bounds, content = strings.buffers()
            offsets = np.frombuffer(bounds, np.int32, len(strings) + 1, 4 * strings.offset)
            return self.ids_of(Ragged(np.frombuffer(content or b"", np.uint8), offsets))
        import pyarrow.compute as pc

        found = pc.index_in(strings, value_set=self._names)
        return np.where(_is_present(found), _numbers(found), np.int32(NO_LABEL))

    def ids_of(self, names: Ragged) -> Array:
        """Looks up the ids of a few class names, which are given as bytes. An empty name is no label."""
        find, content, bounds = self._by_name.get, names.values.tobytes(), pairwise(names.offsets.tolist())
        return np.array([find(content[start:stop], NO_LABEL) for start, stop in bounds], np.int32)

    @cached_property
    def _by_name(self) -> dict[bytes, int]:
        return {name.encode(): number for number, name in enumerate(self._listed) if name}


class Block:
    """One record batch of a shard. Whatever it gives has been checked."""

    def __init__(self, batch: Any, shard: "MappedShard", first_row: int) -> None:
        self._batch, self.file = batch, shard.file
        self.first_record, self._first_origin = shard.first_record, shard.first_origin
        self.record_of_first_row = shard.first_record + first_row if shard.has_a_row_a_record else None
        """The number of the first row's record, or None unless each record of the shard became one row."""
        # These close over the batch and not over the block, so that a shard is unmapped as soon as it is let go.
        columns = _Columns(batch, shard.file, shard.labels)
        self._column = columns.checked
        self.lists: dict[str, tuple[Array, memoryview]] = _Lazy(columns.lists)
        """A list column's values and offsets. For label names, the values are their ids."""
        self.values: dict[str, Array] = _Lazy(columns.values)
        """A column with one number or label in each row."""
        self.passages: dict[str, tuple[Ragged, Array]] = _Lazy(columns.passages)
        """A column of lists of lists: the inner lists, and each row's offsets among them."""

    def __len__(self) -> int:
        return int(self._batch.num_rows)

    def __contains__(self, column: str) -> bool:
        return column in self._batch.schema.names

    def ragged(self, column: str) -> Ragged:
        values, offsets = self.lists[column]
        return Ragged(values, np.asarray(offsets))

    def records(self) -> Array:
        """Gives the number of each row's record, counted through the whole dataset."""
        return self.values[RECORD_COLUMN] + np.int64(self.first_record)

    def origins(self, rows: int | slice = slice(None)) -> Array:
        """Gives the number of the input record that each row came from, counted through all inputs."""
        column = ORIGIN_COLUMN if ORIGIN_COLUMN in self._batch.schema.names else RECORD_COLUMN
        return self.values[column][rows] + np.int64(self._first_origin)

    def offsets(self, column: str) -> list[Array]:
        """Gives the offsets of each level of a column's lists, from the outermost, without reading the values."""
        lists = _levels(self._batch.column(column))[:-1]
        self.file.check_buffers([array.buffers()[1] for array in lists])
        return [_offsets(array) for array in lists]

    def layout(self, column: str) -> tuple[list[int], np.dtype]:
        """Gives where in the file a column has each level of its offsets and then its values, and the type of those."""
        *lists, leaf = _levels(self._batch.column(column))
        buffers = [*(array.buffers()[1] for array in lists), *leaf.buffers()[1:]]
        return list(map(self.file.place_of, buffers)), _DTYPES.get(leaf.type, np.dtype(np.uint8))

    def is_present(self, column: str) -> Array:
        return _is_present(self._column(column))

    def table(self, columns: list[str]) -> Any:
        return pa.RecordBatch.from_arrays(list(map(self._column, columns)), columns)

    def python(self, column: str, row: int) -> Any:
        return self._column(column)[row].as_py()


class _Columns:
    def __init__(self, batch: Any, file: CheckedFile, labels: dict[str, LabelIndex]) -> None:
        self._batch, self._file, self._labels = batch, file, labels
        self._checked: set[str] = set()

    def checked(self, column: str) -> Any:
        array = self._batch.column(column)
        if column not in self._checked:
            resident_pages.count_reads(_READS_TO_OPEN)
            self._file.check_buffers(array.buffers())
            self._checked.add(column)
        return array

    def values(self, column: str) -> Array:
        array, labels = self.checked(column), self._labels.get(column)
        return labels.ids(array).astype(labels.dtype) if labels else _numbers(array)

    def lists(self, column: str) -> tuple[Array, memoryview]:
        array, labels = self.checked(column), self._labels.get(column)
        # Indexing a memoryview gives Python ints, several times as fast as NumPy gives its own.
        return labels.ids(array.values) if labels else _numbers(array.values), _offsets(array).data

    def passages(self, column: str) -> tuple[Ragged, Array]:
        outer, inner, ids = _levels(self.checked(column))
        return Ragged(_numbers(ids), _offsets(inner)), _offsets(outer)


class _Lazy(dict[str, Any]):
    def __init__(self, make: Any) -> None:
        self._make = make

    def __missing__(self, key: str) -> Any:
        self[key] = value = self._make(key)
        return value


class MappedShard:
    """One shard's file, mapped into memory. A block is opened when it is first needed."""

    def __init__(self, file: CheckedFile, shard: Shard, firsts: tuple[int, int], labels: dict[str, LabelIndex]) -> None:
        self.file, (self.first_record, self.first_origin), self.labels = file, firsts, labels
        self.has_a_row_a_record = shard.has_a_row_a_record
        resident_pages.watch(file)
        file.check(0, 8)
        self._reader = pa.ipc.open_file(file.buffer, options=pa.ipc.IpcReadOptions(use_threads=False))
        self.schema = self._reader.schema
        numbers = range(self._reader.num_record_batches)
        rows = file.block_table[1::2].tolist() or [self._reader.get_batch(number).num_rows for number in numbers]
        self.starts: list[int] = offsets_of(rows).tolist()
        self.opened: dict[int, Block] = {}
        if self.starts[-1] != shard.rows:
            raise file.damaged(f"expected {shard.rows:,} rows, found {self.starts[-1]:,}")

    def block(self, number: int) -> Block:
        resident_pages.count_reads(_READS_TO_OPEN)
        if self.file.block_table:
            self.file.check_message(self.file.block_table[2 * number])
        return Block(self._reader.get_batch(number), self, self.starts[number])


def values_of(array: Any) -> Values:
    """Gives a column as a task gave it to the writer."""
    if not pa.types.is_list(array.type):
        return array.to_pylist() if pa.types.is_string(array.type) else _numbers(array)
    items, offsets = values_of(array.values), _offsets(array).astype(np.int64)
    if isinstance(items, np.ndarray):
        return Ragged(items, offsets)
    return Lists(items, offsets, _is_present(array).tolist() if array.null_count else None)


def ragged_of(array: Any) -> Ragged:
    found = values_of(array)
    assert isinstance(found, Ragged)
    return found


def _levels(array: Any) -> list[Any]:
    """Gives a column, and the arrays inside its lists."""
    return [array, *_levels(array.values)] if pa.types.is_list(array.type) else [array]


def _offsets(lists: Any) -> Array:
    return _numbers(lists.offsets) if len(lists) else np.zeros(1, np.int32)


def _numbers(array: Any) -> Array:
    if pa.types.is_null(array.type):  # The ids of an outline.
        return np.empty(0, np.uint16)
    dtype = _DTYPES[array.type]
    if not len(array):
        return np.empty(0, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def _is_present(array: Any) -> Array:
    if not array.null_count:
        return np.ones(len(array), bool)
    bits = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].astype(bool)

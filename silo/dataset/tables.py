"""A view's rows as they are stored, many at a time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from silo.arrays import Array, join, ranges, runs_within
from silo.dataset.shards.reader import ragged_of
from silo.dataset.shards.stored import StoredDataset
from silo.dataset.subset import Subset
from silo.dataset.view import View
from silo.format.columns import arrow_lists, arrow_numbers
from silo.phrases import NO_LIMIT

_IDS_AT_ONCE = 2**19


class StoredRows(NamedTuple):
    table: Any
    """An Arrow record batch."""
    records: Array
    origins: Array

    def take(self, rows: Array) -> "StoredRows":
        """Gives only the rows at these indices, which must be rising."""
        if len(rows) == len(self.records):
            return self
        return StoredRows(take_rows(self.table, rows), self.records[rows], self.origins[rows])


def tables(view: View, columns: list[str], start: int = 0, stop: int = NO_LIMIT) -> Iterator[StoredRows]:
    """Yields some columns of a view's rows as Arrow tables, in the view's order: all, or those of a range."""
    if not view.is_in_order:
        lengths = view.lengths(view.schema.names("ids")[0])
        for rows in (start + some for some in ranges(min(stop, len(view)) - start)):
            sizes = lengths[rows].astype(np.int64) + 256
            yield from (gathered(view, rows[run], columns) for run in runs_within(sizes, _IDS_AT_ONCE))
        return
    passed = 0
    for shard in shard_masks(view):
        own = np.flatnonzero(shard.mask)
        shard.mask[own[: max(0, start - passed)]] = False
        shard.mask[own[max(0, stop - passed) :]] = False
        for found in shard_tables(shard.store, shard.number, shard.mask, columns) if shard.mask.any() else ():
            yield found._replace(records=found.records + shard.first_record) if shard.first_record else found
        passed += len(own)
        if passed >= stop:
            return


class ShardRows(NamedTuple):
    """The rows that a view has of one shard."""

    store: StoredDataset
    first_record: int
    """The number of the store's first record among those of all the view's stores."""
    number: int
    mask: Array


def shard_masks(view: View) -> Iterator[ShardRows]:
    """Yields each shard that an ordered view has rows of."""
    for store, first_row, first_record in view.each_store():
        for number, shard in enumerate(store.manifest.shards):
            start = first_row + store.row_starts[number]
            is_subset = isinstance(view.index, Subset)
            mask = view.index.mask(start, start + shard.rows) if is_subset else np.ones(shard.rows, bool)  # type: ignore[union-attr]
            if mask.any():
                yield ShardRows(store, first_record, number, mask)


def shard_tables(
    store: StoredDataset, number: int, mask: Array, columns: list[str], wanted: Array | None = None
) -> Iterator[StoredRows]:
    """Yields the rows of a shard that are in a `mask`, and whose records are `wanted` if that is given."""
    start = 0
    for block in store.blocks_of(number):
        own = mask[start : (start := start + len(block))]
        if len(rows := np.flatnonzero(own if wanted is None else own & wanted[block.records()])):
            yield StoredRows(block.table(columns), block.records(), block.origins()).take(rows)


def gathered(view: View, rows: Array, columns: list[str]) -> StoredRows:
    fetched = view.fetch(rows)
    whole = {block: block.table(columns) for block in {block for block, _ in fetched.places}}
    arrays = [pa.concat_arrays([whole[block][name].slice(at, 1) for block, at in fetched.places]) for name in columns]
    return StoredRows(pa.RecordBatch.from_arrays(arrays, columns), fetched.records(), fetched.origins())


def take_rows(table: Any, rows: Array) -> Any:
    return pa.RecordBatch.from_arrays([_take(column, rows) for column in table.columns], table.schema.names)


def concatenated(parts: list[Any]) -> Any:
    """Copies record batches into one, whose lists start at their first value."""
    names = parts[0].schema.names
    return pa.RecordBatch.from_arrays([pa.concat_arrays([part[name] for part in parts]) for name in names], names)


def _take(column: Any, rows: Array) -> Any:
    """Gives some rows of an Arrow column.

    It copies a list of numbers in one piece, which is ten times as fast as Arrow's way of one number at a time.
    """
    if not (pa.types.is_list(column.type) and pa.types.is_integer(column.type.value_type)) or column.null_count:
        return column.take(arrow_numbers(rows))
    lists = ragged_of(column)
    taken = join([lists.segments().take(rows)], lists.values.dtype)
    return arrow_lists(arrow_numbers(taken.values), taken.offsets)

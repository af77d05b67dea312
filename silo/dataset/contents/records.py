"""Stored rows, taken a whole record at a time."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from silo.arrays import Array
from silo.dataset.tables import StoredRows, shard_masks, shard_tables, tables
from silo.dataset.view import View


class Records(NamedTuple):
    rows: StoredRows
    bounds: Array
    """The index of each record's first row, followed by the end of the last."""

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    @property
    def numbers(self) -> Array:
        return self.rows.records[self.bounds[:-1]]

    @property
    def origins(self) -> Array:
        return self.rows.origins[self.bounds[:-1]]

    @property
    def has_windows(self) -> bool:
        return self.size < len(self.rows.records)

    def values(self, column: str) -> list[list[Any]]:
        """Gives a column as Python values: for each record, those of its rows."""
        found, bounds = self.rows.table[column].to_pylist(), self.bounds.tolist()
        return [found[bounds[at] : bounds[at + 1]] for at in range(self.size)]


def records_in(view: View, blocks: Iterable[StoredRows]) -> Iterator[Records]:
    """Groups blocks of a view's rows into whole records. The rows must be in their stored order."""
    for rows in _with_whole_records(blocks) if view.has_windows else blocks:
        yield Records(rows, np.append(np.flatnonzero(np.diff(rows.records, prepend=-1)), len(rows.records)))


def records_of(view: View, columns: list[str], wanted: Array | None = None) -> Iterator[Records]:
    """Reads the records of a view that is in order. Of a single dataset, `wanted` tells by number which to give."""
    if wanted is None:
        return records_in(view, tables(view, columns))
    blocks = (
        rows
        for store, _, number, mask in shard_masks(view)
        if wanted[store.record_starts[number] : store.record_starts[number + 1]].any()
        for rows in shard_tables(store, number, mask, columns, wanted)
    )
    return records_in(view, blocks)


def with_all_windows(view: View) -> View:
    """Gives the view that has every window of the same records, in their stored order."""
    if view.index is None or (view.is_in_order and not view.has_windows):
        return view
    is_wanted = np.zeros(view.record_count, bool)
    for records in (rows.records for rows in tables(view, [])) if view.is_in_order else [view.all_records()]:
        is_wanted[records] = True
    return view.whole.where(np.concatenate([is_wanted[rows.records] for rows in tables(view.whole, [])]))


def _with_whole_records(blocks: Iterable[StoredRows]) -> Iterator[StoredRows]:
    """Divides blocks of rows anew so that each has whole records, since a record's windows may lie in several."""
    waiting: list[StoredRows] = []
    for rows in blocks:
        last = int(rows.records.searchsorted(rows.records[-1]))
        if last or (waiting and waiting[0].records[0] != rows.records[0]):
            yield _joined([*waiting, StoredRows(*(part[:last] for part in rows))])
            waiting = []
        waiting.append(StoredRows(*(part[last:] for part in rows)))
    if waiting:
        yield _joined(waiting)


def _joined(parts: list[StoredRows]) -> StoredRows:
    batches, records, origins = zip(*parts, strict=True)
    columns = [pa.concat_arrays(list(own)) for own in zip(*(batch.columns for batch in batches), strict=True)]
    table = pa.RecordBatch.from_arrays(columns, batches[0].schema.names)
    return StoredRows(table, np.concatenate(records), np.concatenate(origins))

"""Reads a range of a Parquet file's rows, in batches of a bounded size."""

from collections.abc import Callable, Generator, Hashable, Iterator
from typing import Any

from silo.files.paths import arrow_file, file_stamp
from silo.phrases import MIB, NO_LIMIT
from silo.sources.formats.arrow_sizes import BATCH_BYTES, longest_in_dictionary, written_out

ChooseColumns = Callable[[list[str]], list[str]]
_MOST_ROWS = 256


class _Reading:
    """A pass through a file's rows, from the start of the group that holds some row."""

    def __init__(self, path: str, choose: ChooseColumns, row: int) -> None:
        self.group = range(0)
        """The rows of the group in hand."""
        self.row = 0
        """The number of the first row that has been neither given nor passed over."""
        self._batches = self._read(path, choose, row)
        self._rest: Any = None

    def between(self, start: int, end: int) -> Iterator[Any]:
        while self.row < end:
            batch, self._rest = next(self._batches, None) if self._rest is None else self._rest, None
            if batch is None:
                return
            if self.row + len(batch) > end:
                batch, self._rest = batch.slice(0, end - self.row), batch.slice(end - self.row)
            skipped, self.row = max(0, start - self.row), self.row + len(batch)
            if skipped < len(batch):
                yield batch.slice(skipped)

    def close(self) -> None:
        self._batches.close()

    def _read(self, path: str, choose: ChooseColumns, row: int) -> Generator[Any, None, None]:
        import pyarrow.parquet as pq

        # With a buffer, pages are read one by one and not a whole row group at once.
        settings = {"buffer_size": MIB, "pre_buffer": False, "page_checksum_verification": True}
        with arrow_file(path) as file:
            table = pq.ParquetFile(file, **settings)
            columns = choose(table.schema_arrow.names)
            leaves = map(table.schema.column, range(len(table.schema)))
            texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY"]
            unexpanded = pq.ParquetFile(file, metadata=table.metadata, read_dictionary=texts, **settings)
            for number in range(table.num_row_groups):
                self.group = range(self.group.stop, self.group.stop + table.metadata.row_group(number).num_rows)
                self.row = self.group.start
                if self.group.stop > row:
                    yield from _batches_of(table, unexpanded, number, columns)
            self.row = self.group.stop


_paused: dict[Hashable, _Reading] = {}
"""The reading that last stopped inside a row group, if any did."""


def batches_between(path: str, choose: ChooseColumns, kind: Hashable, start: int, end: int | None) -> Iterator[Any]:
    """Yields the rows from `start` up to `end`. `kind` tells one way of choosing columns from another.

    A row group can be read only from its start. So a process that takes several ranges of one goes on where it stopped.
    """
    key = path, file_stamp(path), kind
    reading = _paused.pop(key, None)
    _paused.clear()
    if reading is None or not reading.row <= start < reading.group.stop:
        reading = _Reading(path, choose, start)
    try:
        yield from reading.between(start, NO_LIMIT if end is None else end)
        if reading.row < reading.group.stop:
            _paused[key] = reading
    finally:
        if _paused.get(key) is not reading:
            reading.close()


def _batches_of(table: Any, unexpanded: Any, group: int, columns: list[str]) -> Iterator[Any]:
    """Reads one row group. `unexpanded` is the same file, but gives its texts as dictionaries."""
    # The footer's sizes say nothing of values that a dictionary repeats, so its longest is looked up.
    first = next(unexpanded.iter_batches(4, [group], columns, use_threads=False), None)
    if first is None:
        return
    longest, of_first = max(map(longest_in_dictionary, first.columns), default=0), written_out(first)
    others = sum(column.nbytes for column in first.columns if not longest_in_dictionary(column))
    del first
    if longest > BATCH_BYTES or of_first > 4 * BATCH_BYTES:  # Each row is then measured before it is written out.
        yield from unexpanded.iter_batches(_MOST_ROWS, [group], columns, use_threads=False)
        return
    row_bytes = max(1, longest // 8, (of_first + others) // 4)
    yield from table.iter_batches(
        min(_MOST_ROWS, max(1, BATCH_BYTES // row_bytes)), [group], columns, use_threads=False
    )

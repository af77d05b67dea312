"""Reads a range of a Parquet file's rows, in batches of a bounded size."""

from collections.abc import Callable, Generator, Hashable, Iterator
from functools import lru_cache, partial
from typing import Any

from silo.files.paths import arrow_file, file_stamp
from silo.phrases import MIB, NO_LIMIT
from silo.sources.formats.arrow_sizes import BATCH_BYTES, longest_in_dictionary, written_out
from silo.sources.row_layout import leaves_of

ChooseColumns = Callable[[list[str]], list[str]]
_MOST_ROWS, _ROWS_OF_A_SMALL_GROUP = 256, 1024
_SMALL_GROUP_BYTES = 8 * MIB
"""A look at the first rows of such a group would decode most of it, so it is read without one."""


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
        with arrow_file(path) as file:
            groups = _Groups(file, choose)
            for number in range(groups.footer.num_row_groups):
                self.group = range(self.group.stop, self.group.stop + groups.footer.row_group(number).num_rows)
                self.row = self.group.start
                if self.group.stop > max(row, self.group.start):
                    yield from groups.batches(number)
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


class _Groups:
    """Reads row groups so that no batch is large, though the footer's sizes leave out what a dictionary repeats."""

    def __init__(self, file: Any, choose: ChooseColumns) -> None:
        import pyarrow.parquet as pq

        # With a buffer, pages are read one by one and not a whole row group at once.
        opened = partial(pq.ParquetFile, file, pre_buffer=False, page_checksum_verification=True)
        self._table = opened(buffer_size=MIB)
        self.footer, self._columns = self._table.metadata, choose(self._table.schema_arrow.names)
        self._leaves = leaves_of(self.footer, set(self._columns))
        self._unexpanded = lru_cache(4)(
            lambda texts, buffer: opened(metadata=self.footer, read_dictionary=list(texts), buffer_size=buffer)
        )
        """Gives the same file, with some columns of text as dictionaries."""

    def batches(self, number: int) -> Iterator[Any]:
        group = self.footer.row_group(number)
        chunks = list(map(group.column, self._leaves))
        texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
        is_small = sum(chunk.total_uncompressed_size for chunk in chunks) <= _SMALL_GROUP_BYTES
        if is_small and not any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in texts):
            repeating = tuple(chunk.path_in_schema for chunk in texts if chunk.has_dictionary_page)
            return self._read(self._unexpanded(repeating, 0), number, _ROWS_OF_A_SMALL_GROUP)
        return self._after_a_look(self._unexpanded(tuple(chunk.path_in_schema for chunk in texts), MIB), number)

    def _after_a_look(self, unexpanded: Any, number: int) -> Iterator[Any]:
        """Sizes the batches by a group's first rows and the longest value in its dictionaries."""
        first = next(self._read(unexpanded, number, 4))
        longest, of_first = max(map(longest_in_dictionary, first.columns), default=0), written_out(first)
        others = sum(column.nbytes for column in first.columns if not longest_in_dictionary(column))
        if longest > BATCH_BYTES or of_first > 4 * BATCH_BYTES:  # Each row is then measured before it is written out.
            return self._read(unexpanded, number, _MOST_ROWS)
        row_bytes = max(1, longest // 8, (of_first + others) // 4)
        return self._read(self._table, number, min(_MOST_ROWS, max(1, BATCH_BYTES // row_bytes)))

    def _read(self, table: Any, number: int, rows: int) -> Iterator[Any]:
        for batch in table.iter_batches(rows, [number], self._columns, use_threads=False):
            batch.validate(full=True)
            yield batch

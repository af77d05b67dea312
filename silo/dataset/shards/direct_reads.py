"""Scattered rows of a large dataset, read past the mapping.

A row that is read through it makes many pages resident, and giving those back costs far more than a system call.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from silo.arrays import Array, Ragged, offsets_of, rank_in_group
from silo.dataset.shards.reader import Block, MappedShard
from silo.dataset.shards.stored import StoredDataset
from silo.format.manifest import PAGE_BYTES
from silo.loops import read_ranges
from silo.schema import RECORD_COLUMN

_BOUNDS = ""
_Tables = dict[str, Array]


class DirectReader:
    """Remembers the layout of some stores' blocks, for reads past the mapping.

    It keeps that in arrays, since thousands of objects fall out of the CPU's cache.
    """

    def __init__(self, stores: list[StoredDataset]) -> None:
        self.shards = [(store, number) for store in stores for number in range(len(store.manifest.shards))]
        entries = [shard for store in stores for shard in store.manifest.shards]
        self.row_starts = offsets_of([shard.rows for shard in entries])
        self.record_starts = offsets_of([shard.counts.records for shard in entries])
        self.has_a_row_a_record = np.array([shard.has_a_row_a_record for shard in entries])
        self.page_starts = offsets_of([-(-shard.size // PAGE_BYTES) for shard in entries])
        self.is_checked = np.zeros(self.page_starts[-1], bool)
        self.leaf_types: dict[str, Any] = {}
        self.label_ids: dict[str, Array] = {}
        """The class id of every row, by column. Only the blocks that have been read are filled in."""
        self.tables: _Tables = {_BOUNDS: np.array([[-1, -1, 0]], order="F")}
        """Tables with a row for each block of the shards met so far.

        The table under _BOUNDS has the block's first row, its end and its number in the shard.
        The table under a column's name has what is known of that column in the block, or zeros.
        They are replaced together, so that threads need no lock.
        """


class DirectRows:
    def __init__(self, reader: DirectReader, rows: Array) -> None:
        """Opens the files that hold `rows`, and finds each row's block. Raises OSError if a file cannot be opened."""
        self._reader, self._rows = reader, rows
        self._shards = reader.row_starts.searchsorted(rows, "right") - 1
        numbers, self._pages = self._shards.tolist(), reader.page_starts[self._shards]
        self._mapped = {at: reader.shards[at][0].mapped(reader.shards[at][1]) for at in set(numbers)}
        self._open = {at: shard.file.descriptor() for at, shard in self._mapped.items()}
        self._descriptors = np.array([self._open[at].number for at in numbers], np.int64)
        self._tables = reader.tables
        if len(unknown := self._shards[self._find_blocks()]):
            self._learn_of(sorted(set(unknown.tolist())))
            self._find_blocks()

    def records(self) -> Array:
        reader, shards = self._reader, self._shards
        own = self._rows - reader.row_starts[shards]
        if not reader.has_a_row_a_record[shards].all():
            own = self.values(RECORD_COLUMN)
        return reader.record_starts[shards] + own

    def values(self, column: str) -> Array:
        if not (labels := self._any_shard.labels.get(column)):
            return self._descend(column)[0].values
        if labels.dtype.itemsize > 1:  # Too many classes to keep an id for every row.
            return labels.ids_of(self._descend(column)[0])
        if (ids := self._reader.label_ids.get(column)) is None:
            ids = self._reader.label_ids.setdefault(column, np.empty(self._reader.row_starts[-1], labels.dtype))

        def keep(block: Block, first_row: int) -> list[int]:
            ids[first_row : first_row + len(block)] = block.values[column]
            return []

        self._known(column, keep)
        return ids[self._rows]

    def lists(self, column: str) -> Ragged:
        """Reads a column of lists of numbers or of labels."""
        leaves, levels = self._descend(column)
        if len(levels) == 1:
            return leaves
        names, row_offsets = _inner_lists(leaves, levels[1])
        return Ragged(self._any_shard.labels[column].ids_of(names), row_offsets)

    def spans(self, column: str, starts: Array, stops: Array) -> Ragged:
        places, firsts, _, _ = self._locate(column)
        return self._read(places, firsts + starts, stops - starts, self._reader.leaf_types[column])

    def passages(self, column: str) -> tuple[Ragged, Array]:
        leaves, levels = self._descend(column)
        return _inner_lists(leaves, levels[1])

    @property
    def _any_shard(self) -> MappedShard:
        return next(iter(self._mapped.values()))

    def _find_blocks(self) -> Array:
        """Looks up each row's block, and returns a mask of the rows whose block is not known yet."""
        bounds = self._tables[_BOUNDS]
        self._blocks = bounds[:, 0].searchsorted(self._rows, "right") - 1
        return self._rows >= bounds[self._blocks, 1]

    def _learn_of(self, shards: list[int]) -> None:
        starts = [self._reader.row_starts[at] + self._mapped[at].starts for at in shards]
        bounds = np.concatenate([np.stack([own[:-1], own[1:], np.arange(len(own) - 1)], axis=1) for own in starts])
        places = self._tables[_BOUNDS][:, 0].searchsorted(bounds[:, 0])
        self._tables = self._reader.tables = {
            name: np.asfortranarray(np.insert(table, places, bounds if name == _BOUNDS else 0, axis=0))
            for name, table in self._tables.copy().items()
        }

    def _known(self, column: str, learn: Callable[[Block, int], Sequence[int]]) -> Array:
        """Gives what `learn` tells of each row's block, and asks it only once for a block."""
        table, bounds = self._tables.get(column), self._tables[_BOUNDS]
        for at in range(len(self._rows)) if table is None else np.flatnonzero(table[self._blocks, 0] == 0).tolist():
            first_row, _, number = bounds[block := self._blocks[at]].tolist()
            if table is None or not table[block, 0]:
                facts = learn(self._mapped[self._shards[at]].block(number), first_row)
                if table is None:
                    table = self._tables[column] = np.zeros((len(bounds), 1 + len(facts)), np.int64)
                table[block, 1:], table[block, 0] = facts, 1
        assert table is not None
        return table[self._blocks, 1:]

    def _descend(self, column: str) -> tuple[Ragged, list[Ragged]]:
        """Reads each row's innermost values, with the offsets that it has at each level of lists."""
        places, starts, counts, levels = self._locate(column)
        return self._read(places, starts, counts, self._reader.leaf_types[column]), levels

    def _locate(self, column: str) -> tuple[Array, Array, Array, list[Ragged]]:
        """Finds where a column's values lie in the file.

        For each row it gives the byte offset of its block's values, the index of its first value, and their count.
        Last come the rows' offsets at each level of lists.
        """

        def layout(block: Block, _: int) -> Sequence[int]:
            places, self._reader.leaf_types[column] = block.layout(column)
            return places

        *offset_places, value_places = self._known(column, layout).T
        starts, counts, levels = self._rows - self._tables[_BOUNDS][self._blocks, 0], np.ones_like(self._rows), []
        for places in offset_places:
            levels.append(level := self._read(places, starts, counts + 1, np.dtype(np.int32)))
            starts = level.values[level.offsets[:-1]].astype(np.int64)
            counts = level.values[level.offsets[1:] - 1] - starts
        return value_places, starts, counts, levels

    def _read(self, places: Array, starts: Array, counts: Array, dtype: np.dtype) -> Ragged:
        starts, sizes = (places + starts * dtype.itemsize) * (counts > 0), counts * dtype.itemsize
        content = self._bytes(slice(None), starts, sizes)
        first, last, is_checked = starts // PAGE_BYTES, (starts + sizes - 1) // PAGE_BYTES, self._reader.is_checked
        if sizes.max() > PAGE_BYTES or not (is_checked[self._pages + first] & is_checked[self._pages + last]).all():
            pages = (last + 1 - first) * (sizes > 0)
            self._check(rows := np.repeat(np.arange(len(first)), pages), first[rows] + rank_in_group(pages))
        return Ragged(np.frombuffer(content, dtype), offsets_of(counts))

    def _check(self, rows: Array, pages: Array) -> None:
        is_new = ~self._reader.is_checked[self._pages[rows] + pages]
        rows, pages = rows[is_new], pages[is_new]
        files = [self._mapped[at].file for at in self._shards[rows].tolist()]
        sizes = np.clip(np.array([file.checked_bytes for file in files], np.int64) - pages * PAGE_BYTES, 0, PAGE_BYTES)
        content = memoryview(self._bytes(rows, pages * PAGE_BYTES, sizes))
        for file, page, (start, stop) in zip(files, pages.tolist(), pairwise(offsets_of(sizes).tolist()), strict=True):
            if stop > start:
                file.check_page(page, content[start:stop])
        self._reader.is_checked[self._pages[rows] + pages] = True

    def _bytes(self, rows: Array | slice, starts: Array, sizes: Array) -> bytes:
        if isinstance(content := read_ranges(self._descriptors[rows], starts, sizes), int):
            file = self._mapped[self._shards[rows][content]].file
            raise file.damaged("it has changed since it was opened, or its disk has failed")
        return content


def _inner_lists(leaves: Ragged, level: Ragged) -> tuple[Ragged, Array]:
    """Gives the lists inside all rows, and each row's offsets among them."""
    lengths = np.delete(np.diff(level.values), level.offsets[1:-1] - 1)
    return Ragged(leaves.values, offsets_of(lengths)), offsets_of(level.lengths - 1)

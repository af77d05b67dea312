"""Some rows, found in their blocks."""

import contextlib
import json
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from silo.arrays import Array, Ragged, offsets_of
from silo.dataset.shards.direct_reads import DirectReader, DirectRows
from silo.dataset.shards.reader import Block
from silo.dataset.shards.resident import resident_pages
from silo.dataset.shards.stored import StoredDataset
from silo.schema import ORIGIN_COLUMN, RECORD_COLUMN


class Fetched:
    def __init__(
        self, rows: Array, stored: Array, stores: list[StoredDataset], starts: Array, direct: DirectReader | None
    ) -> None:
        """Notes where some rows of a view are. `stored` has their numbers among the rows of all stores.

        `starts` has the first row and the first record of each store.
        """
        self.rows, self._stored, self._stores, self._starts = rows, stored, stores, starts
        self._direct = None
        if direct and len(rows) > 1:
            with contextlib.suppress(OSError):  # A file that has left the cache, or was replaced, is still mapped.
                self._direct = DirectRows(direct, stored)

    @cached_property
    def places(self) -> list[tuple[Block, int]]:
        resident_pages.count_reads(len(self.rows))
        if len(self._stores) == 1:
            return self._stores[0].locate(self._stored.tolist())
        own = (self._stored - self._starts[0, numbers := self._store_numbers()]).tolist()
        return [self._stores[number].locate([row])[0] for number, row in zip(numbers.tolist(), own, strict=True)]

    def lists(self, column: str) -> list[Array]:
        if self._direct:
            read = self._direct.lists(column)
            return [read.values[start:stop] for start, stop in pairwise(read.offsets.tolist())]
        found = []
        for block, row in self.places:
            values, offsets = block.lists[column]
            found.append(values[offsets[row] : offsets[row + 1]])
        return found

    def spans(self, column: str, starts: Array, stops: Array) -> Ragged:
        """Reads only a stretch of each row's ids."""
        if self._direct:
            return self._direct.spans(column, starts, stops)
        bounds = zip(self.lists(column), starts.tolist(), stops.tolist(), strict=True)
        return Ragged(np.concatenate([ids[start:stop] for ids, start, stop in bounds]), offsets_of(stops - starts))

    def passages(self, column: str) -> list[tuple[Ragged, int, int]]:
        """Gives for each row the passages of its block, with the start and the end of its own among them."""
        if self._direct:
            passages, offsets = self._direct.passages(column)
            return [(passages, *bounds) for bounds in pairwise(offsets.tolist())]
        found = ((*block.passages[column], row) for block, row in self.places)
        return [(passages, int(offsets[row]), int(offsets[row + 1])) for passages, offsets, row in found]

    def kept(self, column: str) -> list[Any]:
        """Gives the values of a kept field."""
        if self._direct:
            return json.loads(b"[%s]" % b",".join(stored.tobytes() for stored in self.lists(column)))
        return [json.loads(block.python(column, row)) for block, row in self.places]

    def are_present(self, column: str) -> list[bool]:
        """Tells for each row whether a column of lists has one, which may be empty, and not null."""
        rows = zip(self.lists(column), self.places, strict=True)
        return [len(own) > 0 or block.python(column, row) is not None for own, (block, row) in rows]

    def values(self, column: str) -> Array:
        if self._direct:
            return self._direct.values(column)
        return np.array([block.values[column][row] for block, row in self.places])

    def records(self) -> Array:
        """Gives a number for each row's record, counted through all inputs."""
        if self._direct:
            return self._direct.records()
        before = self._starts[1, self._store_numbers()] if len(self._stores) > 1 else 0
        known = [first + row for block, row in self.places if (first := block.record_of_first_row) is not None]
        if len(known) == len(self.places):
            return np.array(known, np.int64) + before
        return (
            np.array([block.first_record for block, _ in self.places], np.int64) + self.values(RECORD_COLUMN) + before
        )

    def origins(self) -> Array:
        """Gives the number of each row's record among the inputs of its own store."""
        if len(self._stores) == 1 and self._stores[0].is_numbered_as_input:
            return self.records()
        if len(self._stores) == 1 and self._stores[0].derivation:
            return self.values(ORIGIN_COLUMN)
        return np.array([block.origins(row) for block, row in self.places], np.int64)

    def _store_numbers(self) -> Array:
        return self._starts[0].searchsorted(self._stored, "right") - 1

"""The records that share a key with another, gathered from one dataset or from several."""

from collections.abc import Iterator
from contextlib import ExitStack
from itertools import accumulate, groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, slices
from silo.dataset.contents.records import records_of
from silo.dataset.view import View
from silo.derive.dedup.comparisons import Comparison
from silo.derive.dedup.grouping import Chains
from silo.derive.dedup.shelf import Shelf
from silo.derive.removals import Removals
from silo.files.on_disk import zeros


class Member(NamedTuple):
    """One of the datasets of a search. The chains number its records after those of the members before it."""

    view: View
    comparison: Comparison
    removals: Removals | None = None
    """None if its records are only compared with, and all stay."""


def first_records(views: list[View]) -> list[int]:
    """Gives the number that each dataset's first record has in a search of them all, and then their count."""
    return list(accumulate((view.stores[0].record_count for view in views), initial=0))


def first_origins(views: list[View]) -> list[int]:
    """Does the same for the origins of their records."""
    return list(accumulate((int(view.stores[0].input_starts[-1]) for view in views), initial=0))


class Candidates:
    """Puts each linked record on a shelf, as an entry whose number follows the order of the records."""

    def __init__(self, members: list[Member], chains: Chains, scratch: Path, stack: ExitStack) -> None:
        self.members, self._is_linked = members, chains.is_linked
        self.first_records = first_records([member.view for member in members])
        self.first_origins = first_origins([member.view for member in members])
        self.entry_of = zeros(scratch, len(chains.is_linked) + 1, np.int64)  # The last stands for none.
        self.count = 0
        for numbers in self.linked(0, len(chains.is_linked)):
            self.entry_of[numbers] = self.count + 1 + np.arange(len(numbers))
            self.count += len(numbers)
        self.record_of = zeros(scratch, self.count + 1, np.int64)
        self.record_of[0] = -1
        for numbers in self.linked(0, len(chains.is_linked)):
            self.record_of[self.entry_of[numbers]] = numbers
        self.shelf = Shelf(scratch, self.count, chains.bands)
        stack.enter_context(self.shelf.file)
        for _, alike in groupby(range(len(members)), lambda at: id(members[at].comparison)):
            self._shelve(list(alike), scratch)

    def linked(self, start: int, stop: int) -> Iterator[Array]:
        """Yields the numbers of the linked records in a range, some at a time."""
        is_linked = self._is_linked[start:stop]
        found = (start + part.start + np.flatnonzero(is_linked[part]) for part in slices(len(is_linked), 2**14))
        return filter(len, found)

    def named(self, origins: Array) -> list[tuple[int, tuple[str, int]]]:
        """Gives for each origin the member that it belongs to, and its input and its number there."""
        members = np.searchsorted(self.first_origins, origins, "right") - 1
        named = {
            at: self.members[at].view.stores[0].named_origins(origins[members == at] - self.first_origins[at])
            for at in np.unique(members).tolist()
        }
        return [(at, next(named[at])) for at in members.tolist()]

    def _shelve(self, places: list[int], scratch: Path) -> None:
        """Reads a dataset once for all the members that it is. A record is linked in one of those at most."""
        view, comparison, _ = self.members[places[0]]
        wanted = zeros(scratch, view.stores[0].record_count, bool)
        for at in places:
            wanted |= self._is_linked[self.first_records[at] : self.first_records[at + 1]]
        columns = comparison.columns + [column.name for column in comparison.label_columns]
        for records in records_of(view, columns, wanted):
            numbers, origins = np.zeros((2, records.size), np.int64)
            for at in places:
                is_here = self._is_linked[self.first_records[at] + records.numbers]
                numbers[is_here] = self.first_records[at] + records.numbers[is_here]
                origins[is_here] = self.first_origins[at] + records.origins[is_here]
            ids = comparison.in_one_run(records, numbers)
            self.shelf.put(self.entry_of[numbers], ids, comparison.labels(records), origins)

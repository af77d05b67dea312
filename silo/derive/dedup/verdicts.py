"""Goes through the candidates in order, and compares each with the earlier ones that have stayed."""

from collections.abc import Iterator

import msgspec
import numpy as np

from silo import run_loops
from silo.arrays import Array, slices
from silo.dataset.contents.records import records_of
from silo.derive.dedup.grouping import Chains
from silo.derive.dedup.keys import Keys
from silo.derive.dedup.shelf import Shelf
from silo.derive.removals import SHOWN, Removals, largest
from silo.files.on_disk import zeros
from silo.format.manifest import Conflict, Duplicates, Excerpt, Group


class Verdicts:
    """Removes each record that is like one which stays, and to which the chains link it.

    The chains may number the records from 0, and those from `first_judged` on once more. Then the first are only
    compared with, and only the others can go.
    """

    def __init__(self, removals: Removals, keys: Keys, chains: Chains, first_judged: int = 0) -> None:
        self._removals, self._chains, self._first_judged = removals, chains, first_judged
        self._comparison, self._threshold = keys.comparison, keys.threshold
        schema = removals.view.schema
        # A page with another date is the same page, but a prompt with another question is another example.
        self._heeds_phrases = len(schema.parts) > 1 or bool(schema.names("label", "word_label"))
        self._store = removals.view.stores[0]
        self._entry_of = zeros(removals.scratch, len(chains.is_linked) + 1, np.int64)  # The last stands for none.
        count = 0
        for numbers in self._linked():
            self._entry_of[numbers] = count + 1 + np.arange(len(numbers))
            count += len(numbers)
        self._shelf = Shelf(removals.scratch, count, chains.bands)
        removals.stack.enter_context(self._shelf.file)
        self._matches = zeros(removals.scratch, count + 1, np.int64)
        self._first_conflicts: list[int] = []
        self.conflicts = removals.new_listing()
        self.conflict_count = 0

    def judge(self) -> None:
        self._shelve()
        for numbers in self._linked():
            self._shelf.entries["previous"][self._entry_of[numbers]] = self._entry_of[self._chains.previous(numbers)]
            if len(judged := numbers[numbers >= self._first_judged]):
                self._judge(judged - self._first_judged, int(self._entry_of[judged[0]]))

    def findings(self) -> Duplicates:
        groups = [
            Group(self._origin(number), int(self._matches[number]), **msgspec.structs.asdict(excerpt))
            for number in largest(self._matches)
            if (excerpt := self._excerpt(number))
        ]
        return Duplicates(groups, conflicts=list(map(self._conflict, self._first_conflicts)))

    def _linked(self) -> Iterator[Array]:
        is_linked = self._chains.is_linked
        return filter(len, (part.start + np.flatnonzero(is_linked[part]) for part in slices(len(is_linked), 2**14)))

    def _shelve(self) -> None:
        comparison, is_linked, offset = self._comparison, self._chains.is_linked, self._first_judged
        wanted = zeros(self._removals.scratch, self._store.record_count, bool)
        np.logical_or(is_linked[: len(wanted)], is_linked[offset:], out=wanted)
        columns = comparison.columns + [column.name for column in comparison.label_columns]
        for records in records_of(self._removals.view, columns, wanted):
            numbers = records.numbers + offset * is_linked[offset + records.numbers]
            ids = comparison.in_one_run(records)
            self._shelf.put(self._entry_of[numbers], ids, comparison.labels(records), records.origins)

    def _judge(self, records: Array, first: int) -> None:
        """Judges some records, whose entries follow each other from `first` on."""
        so_far = self._shelf.entries[: first + len(records)]
        rule = self._threshold, self._heeds_phrases
        run_loops.match_records(self._shelf.file.fileno(), so_far, self._chains.bands, first, *rule)
        entries = so_far[first:]
        goes = entries["matched"] != 0
        if self._comparison.spares_variants:
            goes &= entries["origin"] != so_far["origin"][entries["matched"]]
        self._remove(records[goes], entries[goes])
        self._note_conflicts(first + np.flatnonzero((entries["conflict"] != 0) & ~goes))

    def _remove(self, records: Array, entries: Array) -> None:
        np.add.at(self._matches, entries["matched"], 1)
        matched = map(self._store.origin, self._shelf.entries["origin"][entries["matched"]].tolist())
        found = zip(matched, entries["similarity"].tolist(), strict=True)
        self._removals.add(records, entries["origin"], ({"matched": other, "similarity": own} for other, own in found))

    def _note_conflicts(self, numbers: Array) -> None:
        self.conflict_count += len(numbers)
        self._first_conflicts += numbers[: SHOWN - len(self._first_conflicts)].tolist()
        self.conflicts.add(
            {
                "origin": self._origin(own),
                "label": msgspec.Raw(self._shelf.label(own)),
                "matched": self._origin(other),
                "matched_label": msgspec.Raw(self._shelf.label(other)),
            }
            for own, other in zip(numbers.tolist(), self._shelf.entries["conflict"][numbers].tolist(), strict=True)
        )

    def _conflict(self, number: int) -> Conflict:
        both = int(self._shelf.entries["conflict"][number]), number
        origins = [self._origin(each) for each in both]
        labels = [self._shelf.label(each)[:200].decode(errors="ignore") for each in both]
        return Conflict(origins, labels, **msgspec.structs.asdict(self._excerpt(number) or Excerpt()))

    def _excerpt(self, number: int) -> Excerpt | None:
        return self._comparison.excerpt(self._shelf.ids(number))

    def _origin(self, number: int) -> tuple[str, int]:
        return self._store.origin(int(self._shelf.entries["origin"][number]))

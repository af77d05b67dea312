"""Goes through the candidates in order, and compares each with the earlier ones that have stayed."""

from typing import Any

import msgspec
import numpy as np

from silo import run_loops
from silo.arrays import Array
from silo.derive.dedup.candidates import Candidates, Member
from silo.derive.dedup.grouping import Chains
from silo.derive.removals import SHOWN, largest
from silo.files.on_disk import zeros
from silo.format.manifest import Conflict, Duplicates, Excerpt, Group


def judge(members: list[Member], threshold: float, chains: Chains) -> "list[Verdicts]":
    """Removes each record that is like one which stays, and to which the chains link it.

    It gives the verdicts on each member that has removals.
    """
    removals = next(member.removals for member in members if member.removals)
    candidates, found = Candidates(members, chains, removals.scratch, removals.stack), []
    entry_of = candidates.entry_of
    for at, member in enumerate(members):
        verdicts = Verdicts(candidates, at, threshold, chains.bands) if member.removals else None
        first, stop = candidates.first_records[at : at + 2]
        for numbers in candidates.linked(first, stop):
            candidates.shelf.entries["previous"][entry_of[numbers]] = entry_of[chains.previous(numbers)]
            if verdicts:
                verdicts.judge(numbers - first, int(entry_of[numbers[0]]))
        found += [verdicts] if verdicts else []
    return found


class Verdicts:
    """What becomes of the candidates of one member."""

    def __init__(self, candidates: Candidates, member: int, threshold: float, bands: int) -> None:
        view, self._comparison, removals = candidates.members[member]
        assert removals is not None
        self.removals, self._candidates, self._member = removals, candidates, member
        self._shelf, self._threshold, self._bands = candidates.shelf, threshold, bands
        # A page with another date is the same page, but a prompt with another question is another example.
        self._heeds_phrases = len(view.schema.parts) > 1 or bool(view.schema.names("label", "word_label"))
        self._matches = zeros(removals.scratch, candidates.count + 1, np.int64)
        self._first_conflicts: list[int] = []
        self.conflicts = removals.new_listing()
        self.conflict_count = 0

    def judge(self, records: Array, first: int) -> None:
        """Judges some records, whose entries follow each other from `first` on."""
        so_far = self._shelf.entries[: first + len(records)]
        rule = self._threshold, self._heeds_phrases
        run_loops.match_records(self._shelf.file.fileno(), so_far, self._bands, first, *rule)
        entries = so_far[first:]
        goes = entries["matched"] != 0
        if self._comparison.spares_variants:
            goes &= entries["origin"] != so_far["origin"][entries["matched"]]
        self._remove(records[goes], entries[goes])
        self._note_conflicts(first + np.flatnonzero((entries["conflict"] != 0) & ~goes))

    def findings(self) -> Duplicates:
        groups = [
            Group(self._origin(number), int(self._matches[number]), **msgspec.structs.asdict(excerpt))
            for number in largest(self._matches)
            if (excerpt := self._excerpt(number))
        ]
        return Duplicates(groups, conflicts=list(map(self._conflict, self._first_conflicts)))

    def _remove(self, records: Array, entries: Array) -> None:
        np.add.at(self._matches, entries["matched"], 1)
        matched = self._candidates.named_origins(entries["matched"])
        details = map(self._describe_match, matched, entries["similarity"].tolist())
        self.removals.add(records, self._candidates.own_origins(self._member, entries), details)

    def _describe_match(self, matched: tuple[int, tuple[str, int]], similarity: float) -> dict[str, Any]:
        member, origin = matched
        details, other = {"matched": origin, "similarity": similarity}, self._candidates.members[member].view
        if other is not self.removals.view:
            details["matched_in"] = str(other.stores[0].path).encode(errors="backslashreplace").decode()
        return details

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
        return next(self._candidates.named_origins(np.array([number])))[1]

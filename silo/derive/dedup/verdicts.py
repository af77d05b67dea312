"""Goes through the candidates in order, and compares each with the earlier ones that have stayed."""

from typing import Any

import msgspec
import numpy as np

from silo import run_loops
from silo.arrays import Array
from silo.derive.dedup.candidates import Candidates, Member
from silo.derive.dedup.grouping import Chains
from silo.derive.dedup.history import VERDICT, History
from silo.derive.removals import SHOWN, largest
from silo.files.on_disk import zeros
from silo.format.manifest import Conflict, Duplicates, Excerpt, Group


def judge(members: list[Member], threshold: float, chains: Chains, history: History | None = None) -> "list[Verdicts]":
    """Removes each record that is like one which stays, and to which the chains link it.

    It gives the verdicts on each member that has removals. Those that a `history` knows are taken from it.
    """
    for numbers in history.records_to_show() if history else ():
        chains.is_linked[numbers] = True
    removals = next(member.removals for member in members if member.removals)
    candidates, found = Candidates(members, chains, removals.scratch, removals.stack), []
    entry_of, known = candidates.entry_of, history.known if history else 0
    for at, member in enumerate(members):
        verdicts = Verdicts(candidates, at, threshold, chains.bands) if member.removals else None
        first, stop = candidates.first_records[at : at + 2]
        if verdicts:
            found.append(verdicts)
            for some in history.verdicts(first, stop) if history else ():
                verdicts.carry_out(some)
        for numbers in candidates.linked(first, stop):
            candidates.shelf.entries["previous"][entry_of[numbers]] = entry_of[chains.previous(numbers)]
            if verdicts and len(new := numbers[numbers >= known]):
                verdicts.carry_out(some := verdicts.reach(new))
                if history:
                    history.add(some)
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
        self._first_conflicts: list[tuple[int, int]] = []
        self.conflicts = removals.new_listing()
        self.conflict_count = 0

    def reach(self, records: Array) -> Array:
        """Judges some records whose entries follow each other. Gives a VERDICT for each that is like another."""
        first, record_of = int(self._candidates.entry_of[records[0]]), self._candidates.record_of
        so_far = self._shelf.entries[: first + len(records)]
        rule = self._threshold, self._heeds_phrases
        run_loops.match_records(self._shelf.file.fileno(), so_far, self._bands, first, *rule)
        entries, verdicts = so_far[first:], np.zeros(len(records), VERDICT)
        verdicts["record"], verdicts["origin"], verdicts["similarity"] = (
            records,
            entries["origin"],
            entries["similarity"],
        )
        verdicts["matched"], verdicts["matched_origin"] = (
            record_of[entries["matched"]],
            so_far["origin"][entries["matched"]],
        )
        is_spared = (verdicts["origin"] == verdicts["matched_origin"]) & self._comparison.spares_variants
        verdicts["goes"] = goes = (entries["matched"] != 0) & ~is_spared
        verdicts["conflict"] = np.where(goes, -1, record_of[entries["conflict"]])
        return verdicts[(verdicts["matched"] >= 0) | (verdicts["conflict"] >= 0)]

    def carry_out(self, verdicts: Array) -> None:
        self._remove(verdicts[verdicts["goes"] != 0])
        conflicts, entry_of = verdicts[verdicts["conflict"] >= 0], self._candidates.entry_of
        self._note_conflicts(
            list(zip(*(entry_of[conflicts[name]].tolist() for name in ("record", "conflict")), strict=True))
        )

    def findings(self) -> Duplicates:
        groups = [
            Group(self._origin(number), int(self._matches[number]), **msgspec.structs.asdict(excerpt))
            for number in largest(self._matches)
            if (excerpt := self._excerpt(number))
        ]
        return Duplicates(groups, conflicts=[self._conflict(*pair) for pair in self._first_conflicts])

    def _remove(self, verdicts: Array) -> None:
        candidates = self._candidates
        np.add.at(self._matches, candidates.entry_of[verdicts["matched"]], 1)
        self._matches[0] = 0  # It has counted the groups that are neither new nor among the largest.
        matched = candidates.named(verdicts["matched_origin"])
        details = map(self._describe_match, matched, verdicts["similarity"].tolist())
        records = verdicts["record"] - candidates.first_records[self._member]
        self.removals.add(records, verdicts["origin"] - candidates.first_origins[self._member], details)

    def _describe_match(self, matched: tuple[int, tuple[str, int]], similarity: float) -> dict[str, Any]:
        member, origin = matched
        details, other = {"matched": origin, "similarity": similarity}, self._candidates.members[member].view
        if other is not self.removals.view:
            details["matched_in"] = str(other.stores[0].path).encode(errors="backslashreplace").decode()
        return details

    def _note_conflicts(self, pairs: list[tuple[int, int]]) -> None:
        """Lists the entries that equal an earlier one with another label, each with that one."""
        self.conflict_count += len(pairs)
        self._first_conflicts += pairs[: SHOWN - len(self._first_conflicts)]
        self.conflicts.add(
            {
                "origin": self._origin(own),
                "label": msgspec.Raw(self._shelf.label(own)),
                "matched": self._origin(other),
                "matched_label": msgspec.Raw(self._shelf.label(other)),
            }
            for own, other in pairs
        )

    def _conflict(self, number: int, other: int) -> Conflict:
        both = other, number
        origins = [self._origin(each) for each in both]
        labels = [self._shelf.label(each)[:200].decode(errors="ignore") for each in both]
        return Conflict(origins, labels, **msgspec.structs.asdict(self._excerpt(number) or Excerpt()))

    def _excerpt(self, number: int) -> Excerpt | None:
        return self._comparison.excerpt(self._shelf.ids(number))

    def _origin(self, number: int) -> tuple[str, int]:
        return self._candidates.named(self._shelf.entries["origin"][[number]])[0][1]

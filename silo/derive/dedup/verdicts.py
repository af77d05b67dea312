"""Goes through the candidates in order, compares their ids, and keeps the account of what goes."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import groupby, islice
from operator import itemgetter
from pathlib import Path

import msgspec
import numpy as np

from silo import loops
from silo.arrays import Array, offsets_of, slices
from silo.dataset.view import View
from silo.derive.dedup.grouping import Chains
from silo.derive.dedup.on_disk import zeros
from silo.derive.dedup.shelf import Shelf, records_of
from silo.derive.records import Records
from silo.phrases import MIB
from silo.store.manifest import Duplicates, Group

_GROUPS_SHOWN, _IDS_SHOWN = 5, 48


class Verdicts(ExitStack):
    def __init__(self, scratch: Path, view: View, against: list[View]) -> None:
        super().__init__()
        self.removed = self._different_labels = 0
        self.is_removed = zeros(scratch, view.stores[0].record_count, bool)
        self._scratch, self._view, self._others = scratch, view, against or [view]
        self._other_starts = record_starts(self._others)
        self._lines = self.enter_context(tempfile.TemporaryFile(dir=scratch))  # noqa: SIM115

    def judge_duplicates(self, chains: Chains, threshold: float) -> None:
        """At the threshold 0, only equal ones go."""
        shelf = self._open_shelf(int(np.count_nonzero(chains.is_linked)), chains.bands)
        entry_of, stop = zeros(self._scratch, len(self.is_removed) + 1, np.int64), 1
        for records in records_of(self._view, chains.is_linked):
            first, stop = stop, stop + len(records.ids)
            entry_of[records.numbers] = np.arange(first, stop)
            shelf.put(np.arange(first, stop), records)
            shelf.entries["previous"][first:stop] = entry_of[chains.previous(records.numbers)]
            loops.match_records(shelf.file.fileno(), shelf.entries[:stop], chains.bands, first, threshold)
            gone = shelf.entries[first:stop][(at := np.flatnonzero(shelf.entries["matched"][first:stop]))]
            self._remove(records, at, gone["matched"], gone["similarity"])
            # Words' labels cannot agree where the words differ.
            is_equal = (gone["similarity"] == 1) & (gone["shape"] == shelf.entries["shape"][gone["matched"]])
            differs = gone["label"] != shelf.entries["label"][gone["matched"]]
            self._different_labels += int((differs & (is_equal | bool(self._view.schema.label_kind))).sum())

    def judge_leaks(self, pairs: Callable[[], Iterable[Array]], run_length: int) -> None:
        """`pairs` gives rows of a record and one of the evaluation sets, in order."""
        shelf, wanted = self._open_shelf(int(self._other_starts[-1])), zeros(self._scratch, len(self.is_removed), bool)
        for other, start in zip(self._others, self._other_starts, strict=False):
            for records in records_of(other):
                shelf.put(start + records.numbers + 1, records)
        for rows in pairs():
            wanted[rows[:, 0]] = True
        grouped = groupby((row for rows in pairs() for row in rows.tolist()), itemgetter(0))
        for records in records_of(self._view, wanted):
            shelf.make_room_to_compare(records)
            found = np.zeros((len(records.ids), 2))
            for at, (_, own) in enumerate(islice(grouped, len(found))):
                candidates = [other + 1 for _, other in islice(own, loops.COMPARED_IN_A_BAND)]
                found[at] = self._closest_leak(records.ids[at].tobytes(), candidates, run_length)
            gone = np.flatnonzero(found[:, 0])
            self._remove(records, gone, found[gone, 0].astype(np.int64), found[gone, 1])

    def findings(self) -> Duplicates:
        largest: list[tuple[int, int]] = []
        for part in slices(len(self._matches)):
            matched = part.start + np.flatnonzero(self._matches[part])
            best = matched[np.argsort(-self._matches[matched], kind="stable")[:_GROUPS_SHOWN]].tolist()
            largest = sorted([*largest, *((-int(self._matches[at]), at) for at in best)])[:_GROUPS_SHOWN]
        origins = self._origins(np.array([number for _, number in largest], np.int64))
        groups = [
            Group(origin, -count, np.frombuffer(self._shelf.ids(number), np.uint32)[:_IDS_SHOWN].tolist())
            for origin, (count, number) in zip(origins, largest, strict=True)
        ]
        return Duplicates(self._different_labels, groups)

    def lines(self) -> Iterator[bytes]:
        self._lines.seek(0)
        return iter(partial(self._lines.read, MIB), b"")

    def _open_shelf(self, count: int, bands: int = 1) -> Shelf:
        self._shelf = Shelf(self._scratch, self._view, count, bands)
        self._matches = zeros(self._scratch, count + 1, np.int64)
        self.enter_context(self._shelf.file)
        return self._shelf

    def _closest_leak(self, ids: bytes, candidates: list[int], run_length: int) -> tuple[int, float]:
        """Its entry, or 0, and the similarity."""
        leaks = []
        for candidate in candidates:
            if ids == (other := self._shelf.ids(candidate)):
                return candidate, 1.0
            if loops.compare_runs(ids, other, run_length)[0]:
                shared, either = loops.compare_runs(ids, other, loops.RUN_LENGTH)
                leaks.append((candidate, shared / max(1, either)))
        return max(leaks, key=itemgetter(1), default=(0, 0.0))

    def _origins(self, entries: Array) -> Iterator[tuple[str, int]]:
        which = self._other_starts.searchsorted(entries) - 1
        for other, origin in zip(which.tolist(), self._shelf.entries["origin"][entries].tolist(), strict=True):
            yield self._others[other].stores[0].origin(origin)

    def _remove(self, records: Records, at: Array, matched: Array, similarities: Array) -> None:
        self.is_removed[records.numbers[at]], self.removed = True, self.removed + len(at)
        np.add.at(self._matches, matched, 1)
        origins = map(self._view.stores[0].origin, records.origins[at].tolist())
        found = zip(origins, self._origins(matched), similarities.tolist(), strict=True)
        lines = ({"origin": own, "matched": other, "similarity": similarity} for own, other, similarity in found)
        self._lines.write(msgspec.json.Encoder().encode_lines(lines))


def record_starts(views: list[View]) -> Array:
    """The records of several evaluation sets are numbered through."""
    return offsets_of([view.stores[0].record_count for view in views])

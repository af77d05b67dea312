"""Deals whole groups of records into a held-out part, or into folds."""

import numpy as np

from silo.arrays import Array, count_each, narrowest, offsets_of, ranges, slices
from silo.dataset.contents.groups import GroupRule, is_far_off, leaders_of, too_few_groups
from silo.dataset.contents.records import records_of, with_all_windows
from silo.dataset.shuffled_records import ShuffledRecords
from silo.dataset.view import View
from silo.errors import DatasetError
from silo.files.durable import writing
from silo.files.on_disk import zeros
from silo.phrases import counted

_LEFT = -1


class Groups:
    """Holds the groups of a view's records, and deals them into parts. A group is known by its first record."""

    def __init__(self, view: View, records: ShuffledRecords, field: str | None) -> None:
        self._view, self._records = view, records
        self._rule = GroupRule.of(view, field)
        with writing("the temporary folder"):
            self._leaders = leaders_of(None, *_keys_and_origins(view, self._rule, records.count))
            self._sizes = zeros(None, records.count, np.int64)
            self._is_mixed = zeros(None, records.count, bool)
            """Whether a group has records of several classes."""
        for numbers in ranges(records.count):
            leaders = self._leaders[numbers]
            np.add.at(self._sizes, leaders, 1)
            self._is_mixed[leaders[records.classes_of(numbers) != records.classes_of(leaders)]] = True
        self.count = int(np.count_nonzero(self._sizes))

    def hold_out(self, wanted: int) -> Array:
        """Tells for each record whether it is held out. About `wanted` of them are."""
        parts = np.full(self._records.count, _LEFT, np.int8)
        held = self._take(parts, 0, wanted, self.count - 1) if self.count > 1 else 0
        total = self._records.count
        if is_far_off(held, wanted) or is_far_off(total - held, total - wanted):
            raise self._refusal(f"to hold out {counted(wanted, 'record')}")
        return self._for_records(parts) == 0

    def folds(self, k: int) -> Array:
        """Gives each record's fold."""
        if self.count < k:
            raise self._refusal(f"for {counted(k, 'fold')}")
        parts = np.full(self._records.count, _LEFT, narrowest(_LEFT, k))
        records_left = self._records.count
        for fold in range(k - 1):
            groups_left = sum(len(self._left(parts, numbers)) for numbers in ranges(len(parts)))
            later_folds = k - fold - 1
            records_left -= self._take(parts, fold, round(records_left / (later_folds + 1)), groups_left - later_folds)
        parts[parts == _LEFT] = k - 1
        folds = self._for_records(parts)
        # With a fold for each group, their sizes are as the caller has asked.
        if k < self.count and any(is_far_off(size, len(folds) / k) for size in count_each(folds, k).tolist()):
            raise self._refusal(f"for {counted(k, 'fold')}")
        return folds

    def _take(self, parts: Array, part: int, wanted: int, most_groups: int) -> int:
        """Assigns to `part` at least one of the groups that are left, with about `wanted` records in all.

        It returns the number of records that it assigned.
        """
        left, mixed = self._class_counts(parts, _LEFT)
        share = wanted / left.sum()
        # Groups of several classes come first, so that the others can make up what each class then lacks.
        most_groups -= self._fill(parts, part, _shared_out(mixed, round(share * mixed.sum())), most_groups, mixed=True)
        taken = self._class_counts(parts, part)[0] if mixed.any() else np.zeros_like(left)
        rooms = _shared_out(np.maximum(0, share * left - taken), wanted - taken.sum())
        most_groups -= self._fill(parts, part, rooms, most_groups, mixed=False)
        room = np.array([rooms.sum()])
        if len(rooms) > 1:  # What one class cannot fill goes to the others.
            most_groups -= self._fill(parts, part, room, most_groups, mixed=None)
        lacking = int(room[0])
        if lacking and most_groups:
            size, group = self._smallest(parts)
            if size < 2 * lacking or lacking == wanted:
                parts[group] = part
                lacking -= size
        return wanted - lacking

    def _class_counts(self, parts: Array, part: int) -> Array:
        """Counts a part's records by class, in two rows: all of them, and those in groups of several classes.

        In the second row, a record counts under the class of its group's first record.
        """
        counts = np.zeros((2, self._records.class_count), np.int64)
        for numbers in ranges(len(parts)):
            numbers = numbers[parts[self._leaders[numbers]] == part]
            leaders = self._leaders[numbers]
            np.add.at(counts[0], self._records.classes_of(numbers), 1)
            np.add.at(counts[1], self._records.classes_of(leaders[self._is_mixed[leaders]]), 1)
        return counts

    def _fill(self, parts: Array, part: int, rooms: Array, most_groups: int, mixed: bool | None) -> int:
        """Assigns to `part` each group that still fits the room of its class, in the seeded order.

        It returns the number of groups, and subtracts their records from `rooms`.
        It looks at groups of several classes if `mixed` is true, at the others if it is false, and at all if it is
        None.
        """
        taken = 0
        for pile in self._records.by_hash() if rooms.any() else ():
            groups = self._left(parts, pile if mixed is None else pile[self._is_mixed[pile] == mixed])
            classes = self._records.classes_of(groups) if len(rooms) > 1 else np.zeros_like(groups)
            order = np.argsort(classes, kind="stable")
            groups, classes = groups[order], classes[order]
            while taken < most_groups and (may_fit := self._sizes[groups] <= rooms[classes]).any():
                groups, classes = groups[may_fit], classes[may_fit]
                totals = offsets_of(self._sizes[groups])
                so_far = totals[1:] - totals[classes.searchsorted(classes)]
                fitting = np.flatnonzero(so_far <= rooms[classes])[: most_groups - taken]
                parts[groups[fitting]] = part
                np.subtract.at(rooms, classes[fitting], self._sizes[groups[fitting]])
                taken += len(fitting)
                groups, classes = np.delete(groups, fitting), np.delete(classes, fitting)
            if not rooms.any():
                break
        return taken

    def _smallest(self, parts: Array) -> tuple[int, int]:
        """Gives the size of the smallest group that is left, and the first such group in the seeded order."""
        piles = (self._left(parts, pile) for pile in self._records.by_hash())
        smallest = [int(groups[self._sizes[groups].argmin()]) for groups in piles if len(groups)]
        group = min(smallest, key=lambda group: self._sizes[group])
        return int(self._sizes[group]), group

    def _left(self, parts: Array, records: Array) -> Array:
        return records[(self._sizes[records] > 0) & (parts[records] == _LEFT)]

    def _for_records(self, parts: Array) -> Array:
        for part in slices(len(parts)):
            parts[part] = parts[self._leaders[part]]
        return parts

    def _refusal(self, purpose: str) -> DatasetError:
        return too_few_groups(self._view, self._rule.describe(), self._sizes, purpose)


def _shared_out(weights: Array, total: int) -> Array:
    """Divides a whole number in proportion to some weights."""
    return np.diff(np.rint(np.append(0, weights.cumsum()) / (weights.sum() or 1) * total).astype(np.int64))


def _keys_and_origins(view: View, rule: GroupRule, count: int) -> tuple[Array, Array | None]:
    """Gives the group key of each of a view's `count` records, and their origins if the rule joins variants."""
    keys = zeros(None, count, np.uint64)
    origins = zeros(None, count, np.int64) if rule.joins_variants else None
    done = 0
    for records in records_of(with_all_windows(view), rule.columns):
        own = slice(done, done + records.size)
        keys[own] = rule.keys(records, 0)
        if origins is not None:
            origins[own] = records.origins
        done = own.stop
    return keys, origins

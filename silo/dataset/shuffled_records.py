"""A view's records in a seeded order that is never held whole."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from silo.arrays import Array, count_each, offsets_of, ranges, rank_in_group, slices
from silo.dataset.label_counts import row_labels
from silo.dataset.randomness import hashed, key_of
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import excerpt

_SORTED_AT_ONCE = 2**18
_MOST_PILES = 64


class ShuffledRecords:
    """Numbers a view's records from 0 in their stored order, and orders them by a hash of that number."""

    def __init__(self, view: View, seed: int, stratify: bool | str) -> None:
        if stratify and (stratify not in (True, "label") or view.schema.label_kind != "class"):
            got = f"got {excerpt(stratify)} on data without"
            raise OptionError(f"stratify: needs one class in each row, in the column 'label'; {got}")
        self._key, self.count = key_of("split", seed), len(view)
        self._record_of_row = self._starts_record = None
        first_rows: Array | slice = slice(None)
        if not view.is_in_order:
            _, first_rows, self._record_of_row = np.unique(view.all_records(), return_index=True, return_inverse=True)
            self.count = len(first_rows)
        elif view.has_windows:
            self._starts_record = first_rows = view.starts_record()
            self.count = int(np.count_nonzero(first_rows))
        self._labels = row_labels(view)[first_rows] if stratify else None
        self.class_count = 1 + len(view.manifest.labels["label"]) if stratify else 1

    def classes_of(self, records: Array) -> Array:
        """Gives each record's class, counted from 1.

        It is 0 without a label, and for all unless the split is stratified.
        """
        if self._labels is None:
            return np.zeros(len(records), np.int64)
        return np.maximum(0, self._labels[records].astype(np.int64) + 1)

    def by_rank(self, outcome: Callable[[Array], Array], dtype: Any) -> Array:
        """Gives `outcome` of each record's rank, when the records are ordered by class and then by the seeded order."""
        found = np.empty(self.count, dtype)
        for records, ranks in self._ranked():
            found[records] = outcome(ranks)
        return found

    def for_rows(self, found: Array) -> Array:
        """Gives each row the value of its record."""
        if self._starts_record is None:
            return found if self._record_of_row is None else found[self._record_of_row]
        by_row, last = np.empty(len(self._starts_record), found.dtype), -1
        for part in slices(len(by_row)):
            records = last + self._starts_record[part].cumsum()
            by_row[part], last = found[records], records[-1]
        return by_row

    def _ranked(self) -> Iterator[tuple[Array, Array]]:
        # Records without a label come first.
        sizes = np.zeros(0, np.int64) if self._labels is None else count_each(self._labels, self.class_count - 1)
        next_ranks = offsets_of([self.count - sizes.sum(), *sizes.tolist()])[:-1]
        for records in self.by_hash():
            classes = self.classes_of(records)
            if self._labels is not None:
                records = records[np.argsort(classes, kind="stable")]
            counts = np.bincount(classes, minlength=self.class_count)
            yield records, np.repeat(next_ranks, counts) + rank_in_group(counts)
            next_ranks += counts

    def by_hash(self) -> Iterator[Array]:
        """Yields all records in order. They are dealt into piles by their hash, and one pile is sorted at a time."""
        count = min(_MOST_PILES, 1 + self.count // _SORTED_AT_ONCE)
        piles = np.empty(self.count, np.uint8)
        for records in ranges(self.count):
            first_bytes = (hashed(self._key, records) >> np.uint64(56)).astype(np.int64)
            piles[records[0] : records[-1] + 1] = first_bytes * count // 256
        for pile in range(count):
            parts = (np.flatnonzero(piles[part] == pile) + part.start for part in slices(self.count, 2**20))
            records = np.concatenate(list(parts))
            yield records[np.argsort(hashed(self._key, records))]  # No two numbers have the same hash.

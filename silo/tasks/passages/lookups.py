"""The tables in which workers look up a question's passages. `preparing/by_id/` makes them on the disk."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, offsets_of, rank_in_group, sum_groups
from silo.dataset.shards.stored import StoredDataset
from silo.files.key_table import ArrayFile, KeyTable


class Pairs(NamedTuple):
    """Pairs of a question and a passage, sorted by question."""

    owners: Array
    """Which of some questions each belongs to."""
    rows: Array
    """The passage's row in the corpus, or -1 if it has none."""
    values: Array

    @classmethod
    def none(cls) -> "Pairs":
        return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))

    @property
    def keys(self) -> Array:
        return self.owners << 32 | self.rows

    def take(self, chosen: Array) -> "Pairs":
        return Pairs(*(part[chosen] for part in self))

    def followed_by(self, other: "Pairs") -> "Pairs":
        """Gives each question its own pairs and then the other's."""
        if not (len(self.rows) and len(other.rows)):
            return self if len(self.rows) else other
        both = Pairs(*map(np.concatenate, zip(self, other, strict=True)))
        return both.take(np.argsort(both.owners, kind="stable"))

    def best_first(self) -> "Pairs":
        """Sorts each question's pairs by their values. Equal ones keep their order."""
        is_sorted = (self.values[1:] <= self.values[:-1]) | (self.owners[1:] != self.owners[:-1])
        return self if is_sorted.all() else self.take(np.lexsort((-self.values, self.owners)))

    def ranks(self) -> Array:
        """Gives each pair's place among its question's, from 0."""
        return rank_in_group(np.bincount(self.owners))

    def each_once(self) -> "Pairs":
        if np.diff(np.sort(self.keys)).all():
            return self
        return self.take(np.sort(np.unique(self.keys, return_index=True)[1]))

    def without(self, other: "Pairs") -> "Pairs":
        return self.take(other.places_of(self) < 0) if len(other.rows) else self

    def places_of(self, wanted: "Pairs") -> Array:
        """Gives where each wanted pair first stands among these, or -1."""
        order = np.argsort(self.keys, kind="stable")
        keys = np.append(self.keys[order], -2)
        places = keys[:-1].searchsorted(wanted.keys)
        return np.where(keys[places] == wanted.keys, np.append(order, -1)[places], -1)


@dataclass(frozen=True)
class LinkTable:
    """The links of some files in their order. A stretch is a run of links that have one question."""

    stretches: KeyTable
    """From a question's hash to the numbers of its stretches."""
    bounds: ArrayFile
    rows: ArrayFile
    values: ArrayFile

    def counts(self, queries: Array) -> Array:
        """Counts the links of each question."""
        counts, _, lengths = self._stretches_of(queries)
        return sum_groups(lengths, offsets_of(counts))

    def pairs(self, queries: Array) -> Pairs:
        counts, starts, lengths = self._stretches_of(queries)
        places = starts.repeat(lengths) + rank_in_group(lengths)
        owners = np.arange(len(queries)).repeat(counts).repeat(lengths)
        return Pairs(owners, self.rows.array[places].astype(np.int64), self.values.array[places])

    def _stretches_of(self, queries: Array) -> tuple[Array, Array, Array]:
        """Gives how many stretches each question has, and the start and the length of each."""
        firsts, counts = self.stretches.ranges(queries)
        numbers = self.stretches.numbers.array[firsts.repeat(counts) + rank_in_group(counts)].astype(np.int64)
        return counts, self.bounds.array[numbers], self.bounds.array[numbers + 1] - self.bounds.array[numbers]


@dataclass(frozen=True)
class Lookups:
    corpus: StoredDataset
    passages: KeyTable
    """From the hash of a passage's id to its row."""
    judged: LinkTable | None
    ranked: LinkTable | None
    scored: LinkTable | None

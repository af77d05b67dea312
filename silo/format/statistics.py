"""What was seen of the text on its way into a shard or a dataset: lengths, words and odd tokens."""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, zip_longest

import msgspec

from silo.format.measures import Spread, merged

EXACT_UP_TO = 512
EDGES = [*range(EXACT_UP_TO + 1), *((64 + step) << shift for shift in range(3, 27) for step in range(1, 65))]
"""Bucket n of a histogram holds the lengths above edge n - 1, up to edge n. Edges are at most 1.6% apart."""
PERCENTILES = {"min": 0, "median": 50, "p90": 90, "p99": 99, "max": 100}
LISTED_WORDS = 10


class Histogram(msgspec.Struct, omit_defaults=True):
    counts: list[int] = []
    total: int = 0
    least: int = 0
    most: int = 0

    def add(self, other: "Histogram") -> None:
        if other.counts:
            self.least = min(self.least, other.least) if self.counts else other.least
            self.most, self.total = max(self.most, other.most), self.total + other.total
            self.counts = [ours + theirs for ours, theirs in zip_longest(self.counts, other.counts, fillvalue=0)]

    def percentiles(self) -> dict[str, int]:
        """Estimates the percentiles. Each is the edge of its bucket, and so exact or a little high."""
        below = list(accumulate(self.counts)) or [0]
        ranks = {name: (below[-1] - 1) * share // 100 + 1 for name, share in PERCENTILES.items()}
        found = {name: min(EDGES[bisect_left(below, rank)], self.most) for name, rank in ranks.items()}
        return found | {"min": self.least}

    def buckets(self) -> Iterator[tuple[float, int, int]]:
        """Yields the middle, the upper edge and the count of each that holds any."""
        for number, count in enumerate(self.counts):
            if count:
                low, high = max(self.least, EDGES[number - 1] + 1 if number else 0), min(self.most, EDGES[number])
                yield (low + high) / 2, high, count

    def beyond(self, limit: int) -> tuple[int, int]:
        """Gives how many are longer than `limit`, and by how many ids in all.

        Both are exact for a limit of 512 or less.
        """
        within = [(middle, count) for middle, edge, count in self.buckets() if edge <= limit]
        longer = sum(self.counts) - sum(count for _, count in within)
        if limit <= EXACT_UP_TO:
            return longer, self.total - round(sum(middle * count for middle, count in within)) - longer * limit
        return longer, round(sum(max(0, middle - limit) * count for middle, _, count in self.buckets()))


class Outlier(msgspec.Struct, array_like=True):
    """A word and its pieces, or a column and the ids of its longest sequence."""

    size: int
    name: str
    input: int
    """In a shard's statistics the number of its part, and `record` counts from that part's start."""
    record: int


class Statistics(msgspec.Struct, omit_defaults=True):
    before: dict[str, Histogram] = {}
    """By column: the lengths that sequences would have had with no limit, those of dropped records included."""
    after: dict[str, Histogram] = {}
    words: int = 0
    pieces: int = 0
    """Of those words, before any cap or cut."""
    unknown: int = 0
    characters: list[int] = []
    """Of each of a record's texts, in the order in which they are encoded, unless the tokenizer knows every byte."""
    lost: list[int] = []
    """Those of them that became the unknown token."""
    special: dict[str, int] = {}
    """The special tokens that stood in the text itself."""
    long_words: list[Outlier] = []
    long_sequences: list[Outlier] = []
    shards: int = 0
    spreads: list[Spread] = []
    """What the filters measured."""

    def add(self, other: "Statistics") -> None:
        for ours, theirs in ((self.before, other.before), (self.after, other.after)):
            for column, histogram in theirs.items():
                ours.setdefault(column, Histogram()).add(histogram)
        self.words, self.pieces = self.words + other.words, self.pieces + other.pieces
        self.unknown, self.shards = self.unknown + other.unknown, self.shards + other.shards
        self.characters = list(map(sum, zip_longest(self.characters, other.characters, fillvalue=0)))
        self.lost = list(map(sum, zip_longest(self.lost, other.lost, fillvalue=0)))
        for token, count in other.special.items():
            self.special[token] = self.special.get(token, 0) + count
        self.spreads = merged([*self.spreads, *other.spreads])
        self.long_words = largest([*self.long_words, *other.long_words])
        self.long_sequences = largest([*self.long_sequences, *other.long_sequences])


def largest(outliers: list[Outlier]) -> list[Outlier]:
    """Keeps the largest outliers. Each name stays once, at the first place where it was so large."""
    first: dict[str, Outlier] = {}
    for outlier in sorted(outliers, key=lambda found: (-found.size, found.name, found.input, found.record)):
        first.setdefault(outlier.name, outlier)
    return list(first.values())[:LISTED_WORDS]

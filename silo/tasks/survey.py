"""Gathers a shard's statistics from the batches that go into it."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from silo import loops
from silo.arrays import Array
from silo.encode.encoder import Encoder
from silo.encode.spec import EncodingFailed
from silo.encode.wordcap import WRITTEN_WITHOUT_SPACES
from silo.format.statistics import EDGES, EXACT_UP_TO, Histogram, Outlier, Statistics, largest
from silo.tasks.ledger import Ledger, Reading
from silo.tasks.lost_text import lost_text
from silo.texts import Texts

_SHORTEST_BYTES, _LONGEST_BYTES, _SHOWN_CHARACTERS = 8, 2000, 80
_CANDIDATES = 256
"""How many of a shard's longest words have their pieces counted."""
_NUMBERS_IN_HAND, _IDS_A_PASS = 2**16, 2**17
_EDGES = np.array(EDGES)


def histogram_of(lengths: Array) -> Histogram:
    if not len(lengths):
        return Histogram()
    buckets, is_long = lengths.copy(), lengths > EXACT_UP_TO
    buckets[is_long] = _EDGES[:-1].searchsorted(lengths[is_long])
    return Histogram(np.bincount(buckets).tolist(), int(lengths.sum()), int(lengths.min()), int(lengths.max()))


class _Lengths:
    """Gathers lengths into a histogram. Arrays wait and are counted together, since each pass has a cost of its own."""

    def __init__(self) -> None:
        self._histogram, self._count = Histogram(), 0
        self._waiting: list[Array] = []

    def add(self, lengths: Array) -> None:
        self._waiting.append(lengths)
        self._count += len(lengths) + 16
        if self._count > _NUMBERS_IN_HAND:
            self.histogram()

    def histogram(self) -> Histogram:
        if self._waiting:
            self._histogram.add(histogram_of(np.concatenate(self._waiting)))
        self._waiting, self._count = [], 0
        return self._histogram


class _Words:
    """Counts the words, pieces and unknown tokens that one tokenizer has read, and keeps the longest words."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._least_bytes = encoder, _SHORTEST_BYTES
        self._first_seen: dict[bytes, int] = {}
        self.count = self.pieces = self.unknown = 0
        self.lost = Statistics()
        roles = encoder.facts.special_ids
        # GPT-2 names its end-of-text token as the unknown one, but knows every byte.
        self._unknown_id = None if roles["unk"] == roles["eos"] else roles["unk"]

    def add(self, reading: Reading, records: Array) -> None:
        ids, times = reading.encoded.ids.values, reading.times
        self.pieces += times * (len(ids) + int(reading.encoded.capped_tokens.sum()))
        self.count += times * self._find_words(reading.texts, records[reading.items])
        for start in range(0, len(ids), _IDS_A_PASS) if self._unknown_id is not None else ():
            self.unknown += times * int(np.count_nonzero(ids[start : start + _IDS_A_PASS] == self._unknown_id))
        if self._unknown_id is not None and not self._encoder.byte_level:
            with contextlib.suppress(EncodingFailed):
                self.lost.add(lost_text(reading, self._unknown_id))

    def longest(self, place_of: Callable[[int], tuple[int, int]]) -> list[Outlier]:
        self._keep_longest()
        seen = {word.decode(errors="ignore"): record for word, record in self._first_seen.items()}
        words = [word for word in seen if word.isascii() or not re.search(WRITTEN_WITHOUT_SPACES, word)]
        with contextlib.suppress(EncodingFailed):
            encoded = self._encoder.encode([" " + word for word in words])
            pieces = (encoded.ids.lengths + encoded.capped_tokens).tolist()
            counted = zip(pieces, words, strict=True)
            return [Outlier(count, _shortened(word), *place_of(seen[word])) for count, word in counted]
        return []

    def _find_words(self, texts: Texts, records: Array) -> int:
        count, long_words = loops.find_words(texts.data, texts.bounds, self._least_bytes, _LONGEST_BYTES)
        for word, record in zip(long_words, records[list(long_words.values())].tolist(), strict=True):
            self._first_seen[word] = min(record, self._first_seen.get(word, record))
        if len(self._first_seen) > 2 * _CANDIDATES:
            self._keep_longest()
        return count

    def _keep_longest(self) -> None:
        if len(self._first_seen) > _CANDIDATES:
            kept = sorted(self._first_seen, key=len, reverse=True)[:_CANDIDATES]
            self._first_seen, self._least_bytes = {word: self._first_seen[word] for word in kept}, len(kept[-1]) + 1


class Survey:
    def __init__(self) -> None:
        self._before: dict[str, _Lengths] = defaultdict(_Lengths)
        self._after: dict[str, _Lengths] = defaultdict(_Lengths)
        self._longest: dict[str, tuple[int, int]] = {}
        self._words: dict[Encoder, _Words] = {}
        self._spelled: Counter[str] = Counter()

    def add(self, ledger: Ledger, records: Array) -> None:
        """Adds the lengths and words of a batch. `records` holds each item's number in the shard."""
        for column, lengths, items in ledger.measured:
            (self._after if items is None else self._before)[column].add(lengths)
            if items is not None and (most := lengths.max(initial=0)) > self._longest.get(column, (0, 0))[0]:
                self._longest[column] = int(most), int(records[items[lengths == most]].min())
        self._spelled += ledger.spelled
        for reading in ledger.readings:
            if reading.encoder not in self._words:
                self._words[reading.encoder] = _Words(reading.encoder)
            self._words[reading.encoder].add(reading, records)

    def finish(self, place_of: Callable[[int], tuple[int, int]]) -> Statistics:
        """Gives the shard's statistics.

        `place_of` turns a record's number in the shard into its part and its number there.
        """
        statistics = Statistics(
            before={column: lengths.histogram() for column, lengths in (self._after | self._before).items()},
            after={column: lengths.histogram() for column, lengths in self._after.items()},
            long_sequences=[Outlier(most, name, *place_of(record)) for name, (most, record) in self._longest.items()],
            special=dict(self._spelled),
            shards=1,
        )
        for words in self._words.values():
            own = Statistics(words=words.count, pieces=words.pieces, unknown=words.unknown)
            own.long_words = largest(words.longest(place_of))
            statistics.add(own)
            statistics.add(words.lost)
        return statistics


def _shortened(word: str) -> str:
    return word if len(word) <= _SHOWN_CHARACTERS else word[: _SHOWN_CHARACTERS - 1] + "…"

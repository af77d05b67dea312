"""Gathers a shard's statistics from the batches that go into it."""

import contextlib
import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from silo import loops
from silo.encode.encoder import Encoder
from silo.encode.plain import EncodingFailed
from silo.encode.ragged import Array
from silo.encode.wordcap import WRITTEN_WITHOUT_SPACES, Encoded
from silo.store.statistics import EDGES, EXACT_UP_TO, Histogram, LongWord, Statistics, longest_words

_SHORTEST_BYTES, _LONGEST_BYTES, _SHOWN_CHARACTERS = 10, 2000, 100
_CANDIDATES = 512
"""Pieces are counted for only so many of a shard's words: the longest."""
_LENGTHS_IN_HAND = 2**16
_EDGES = np.array(EDGES)


class Reading(NamedTuple):
    """Texts that were encoded together."""

    encoder: Encoder
    texts: list[str]
    encoded: Encoded
    items: Array
    """The item that each came from."""


class _Lengths:
    def __init__(self) -> None:
        self._histogram, self._count = Histogram(), 0
        self._waiting: list[Array] = []

    def add(self, lengths: Array) -> None:
        self._waiting.append(lengths)
        self._count += len(lengths) + 16
        if self._count > _LENGTHS_IN_HAND:
            self.histogram()

    def histogram(self) -> Histogram:
        if self._waiting and len(lengths := np.concatenate(self._waiting)):
            buckets, is_long = lengths.copy(), lengths > EXACT_UP_TO
            buckets[is_long] = _EDGES[:-1].searchsorted(lengths[is_long])
            self._histogram.add(
                Histogram(np.bincount(buckets).tolist(), int(lengths.sum()), int(lengths.min()), int(lengths.max()))
            )
        self._waiting, self._count = [], 0
        return self._histogram


class _Words:
    """What one tokenizer has read."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._least_bytes = encoder, _SHORTEST_BYTES
        self._first_seen: dict[bytes, int] = {}
        self.count = self.pieces = 0
        self.odd_ids: Counter[int] = Counter()
        odd = np.unique(
            [*encoder.facts.control_ids, *filter(lambda id: id is not None, [encoder.facts.special_ids["unk"]])]
        )
        self._odd = odd.astype(encoder.facts.dtype)
        self._odd_runs = [
            (run[0], run[-1] - run[0]) for run in np.split(self._odd, np.flatnonzero(np.diff(odd) > 1) + 1) if len(run)
        ]

    def add(self, reading: Reading, records: Array) -> None:
        ids = reading.encoded.ids.values
        count, long_words = loops.find_words(reading.texts, self._least_bytes, _LONGEST_BYTES)
        self.count, self.pieces = self.count + count, self.pieces + len(ids) + int(reading.encoded.capped_tokens.sum())
        for word, text in long_words.items():
            record = int(records[reading.items[text]])
            self._first_seen[word] = min(record, self._first_seen.get(word, record))
        if len(self._first_seen) > 2 * _CANDIDATES:
            self._keep_longest()
        # Special ids lie in a few runs, and a comparison for each run is much faster than a look-up for each id.
        if len(self._odd_runs) > 8:
            odd = ids[np.isin(ids, self._odd)]
        else:
            found = [
                is_odd
                for first, span in self._odd_runs
                if (is_odd := ids - first <= span if span else ids == first).any()
            ]
            odd = ids[reduce(np.logical_or, found)] if found else ids[:0]
        if len(odd):
            self.odd_ids.update(dict(zip(*(part.tolist() for part in np.unique(odd, return_counts=True)), strict=True)))

    def longest(self, place_of: Callable[[int], tuple[int, int]]) -> list[LongWord]:
        self._keep_longest()
        seen = {word.decode(errors="ignore"): record for word, record in self._first_seen.items()}
        words = [word for word in seen if word.isascii() or not re.search(WRITTEN_WITHOUT_SPACES, word)]
        with contextlib.suppress(EncodingFailed):
            encoded = self._encoder.encode([" " + word for word in words])
            pieces = (encoded.ids.lengths + encoded.capped_tokens).tolist()
            return [
                LongWord(count, _shortened(word), *place_of(seen[word]))
                for count, word in zip(pieces, words, strict=True)
            ]
        return []

    def _keep_longest(self) -> None:
        if len(self._first_seen) > _CANDIDATES:
            kept = heapq.nlargest(_CANDIDATES, self._first_seen, key=len)
            self._first_seen, self._least_bytes = {word: self._first_seen[word] for word in kept}, len(kept[-1]) + 1


class Survey:
    def __init__(self) -> None:
        self._lengths: dict[tuple[str, str], _Lengths] = defaultdict(_Lengths)
        self._words: dict[Encoder, _Words] = {}

    def add(self, lengths: list[tuple[str, str, Array]], readings: list[Reading], records: Array) -> None:
        """`records` holds each item's number in the shard."""
        for stage, column, values in lengths:
            self._lengths[stage, column].add(values)
        for reading in readings:
            if reading.encoder not in self._words:
                self._words[reading.encoder] = _Words(reading.encoder)
            self._words[reading.encoder].add(reading, records)

    def finish(self, place_of: Callable[[int], tuple[int, int]]) -> Statistics:
        """`place_of` turns a record's number in the shard into its part and its number there."""
        statistics = Statistics(shards=1)
        for (stage, column), lengths in self._lengths.items():
            getattr(statistics, stage)[column] = lengths.histogram()
        for encoder, words in self._words.items():
            roles = encoder.facts.special_ids
            # GPT-2 names its end-of-text token as the unknown one, but knows every byte.
            unknown = words.odd_ids.pop(roles["unk"], 0) if roles["unk"] not in (None, roles["eos"]) else 0
            special = {encoder.added_tokens.get(token, f"id {token}"): count for token, count in words.odd_ids.items()}
            longest = longest_words(words.longest(place_of))
            statistics.add(
                Statistics(words=words.count, pieces=words.pieces, unknown=unknown, special=special, long_words=longest)
            )
        return statistics


def _shortened(word: str) -> str:
    return word if len(word) <= _SHOWN_CHARACTERS else word[: _SHOWN_CHARACTERS - 1] + "…"

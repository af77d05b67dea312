"""Gathers a shard's statistics from the batches that go into it."""

import contextlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from functools import reduce

import numpy as np

from silo import loops
from silo.arrays import Array
from silo.encode.encoder import Encoder
from silo.encode.spec import EncodingFailed
from silo.encode.wordcap import WRITTEN_WITHOUT_SPACES
from silo.store.statistics import EDGES, EXACT_UP_TO, Histogram, Outlier, Statistics, largest
from silo.tasks.ledger import Measured, Reading
from silo.texts import Texts

_SHORTEST_BYTES, _LONGEST_BYTES, _SHOWN_CHARACTERS = 8, 2000, 80
_CANDIDATES = 256
"""Pieces are counted for only so many of a shard's words: the longest."""
_NUMBERS_IN_HAND, _IDS_A_PASS = 2**16, 2**17
_EDGES = np.array(EDGES)


def histogram_of(lengths: Array) -> Histogram:
    if not len(lengths):
        return Histogram()
    buckets, is_long = lengths.copy(), lengths > EXACT_UP_TO
    buckets[is_long] = _EDGES[:-1].searchsorted(lengths[is_long])
    return Histogram(np.bincount(buckets).tolist(), int(lengths.sum()), int(lengths.min()), int(lengths.max()))


class _Lengths:
    """Arrays wait and are counted together, since each pass has a cost of its own."""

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
    """What one tokenizer has read."""

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._least_bytes = encoder, _SHORTEST_BYTES
        self._first_seen: dict[bytes, int] = {}
        self.count = self.pieces = self.final_eos = 0
        self.odd_ids: Counter[int] = Counter()
        unknown = encoder.facts.special_ids["unk"]
        odd = sorted({*encoder.facts.control_ids, *([] if unknown is None else [unknown])})
        self._odd = np.array(odd, encoder.facts.dtype)
        runs = np.split(self._odd, np.flatnonzero(np.diff(self._odd) > 1) + 1)
        self._odd_runs = [(run[0], run[-1]) for run in runs if len(run)]

    def add(self, reading: Reading, records: Array) -> None:
        ids, times = reading.encoded.ids.values, reading.times
        self.pieces += times * (len(ids) + int(reading.encoded.capped_tokens.sum()))
        self.count += times * self._find_words(reading.texts, records[reading.items])
        has_odd = False
        for start in range(0, len(ids), _IDS_A_PASS):
            if len(odd := self._odd_among(ids[start : start + _IDS_A_PASS])):
                counts, has_odd = times * np.bincount(odd - (least := odd.min())), True
                found = np.flatnonzero(counts)
                self.odd_ids.update(dict(zip((found + least).tolist(), counts[found].tolist(), strict=True)))
        if has_odd and (eos := self._encoder.facts.special_ids["eos"]) in self._encoder.facts.control_ids:
            ends = reading.encoded.ids.offsets[1:][reading.encoded.ids.lengths > 0]
            self.final_eos += times * int(np.count_nonzero(ids[ends - 1] == eos))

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

    def _odd_among(self, ids: Array) -> Array:
        """Special ids lie in a few runs at a vocabulary's ends, so two quick passes settle most batches."""
        low, high = (ids.min(), ids.max()) if len(ids) else (1, 0)
        runs = [(first, last) for first, last in self._odd_runs if first <= high and low <= last]
        if len(runs) > 8:
            return ids[np.isin(ids, self._odd)]
        found = [ids - first <= last - first for first, last in runs]
        return ids.compress(reduce(np.logical_or, found)) if found else ids[:0]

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

    def add(self, measured: list[Measured], readings: list[Reading], records: Array) -> None:
        """`records` holds each item's number in the shard."""
        for column, lengths, items in measured:
            (self._after if items is None else self._before)[column].add(lengths)
            if items is not None and (most := lengths.max(initial=0)) > self._longest.get(column, (0, 0))[0]:
                self._longest[column] = int(most), int(records[items[lengths == most]].min())
        for reading in readings:
            if reading.encoder not in self._words:
                self._words[reading.encoder] = _Words(reading.encoder)
            self._words[reading.encoder].add(reading, records)

    def finish(self, place_of: Callable[[int], tuple[int, int]]) -> Statistics:
        """`place_of` turns a record's number in the shard into its part and its number there."""
        statistics = Statistics(
            before={column: lengths.histogram() for column, lengths in (self._after | self._before).items()},
            after={column: lengths.histogram() for column, lengths in self._after.items()},
            long_sequences=[Outlier(most, name, *place_of(record)) for name, (most, record) in self._longest.items()],
            shards=1,
        )
        for encoder, words in self._words.items():
            roles = encoder.facts.special_ids
            # GPT-2 names its end-of-text token as the unknown one, but knows every byte.
            unknown = words.odd_ids.pop(roles["unk"], 0) if roles["unk"] not in (None, roles["eos"]) else 0
            special = {encoder.added_tokens.get(token, f"id {token}"): count for token, count in words.odd_ids.items()}
            own = Statistics(words=words.count, pieces=words.pieces, unknown=unknown, special=special)
            own.final_eos = 0 if encoder.facts.single.suffix else words.final_eos
            own.long_words = largest(words.longest(place_of))
            statistics.add(own)
        return statistics


def _shortened(word: str) -> str:
    return word if len(word) <= _SHOWN_CHARACTERS else word[: _SHOWN_CHARACTERS - 1] + "…"

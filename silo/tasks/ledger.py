"""What a builder makes of a batch of items: rows, and the account of all that it dropped or cut."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from silo.arrays import Array, Ragged, Segments, Values, apply_template, runs_within
from silo.encode.encoder import Encoder
from silo.encode.spellings import Spelled
from silo.encode.wordcap import Encoded
from silo.format.counts import Counts
from silo.lazy import np
from silo.phrases import NO_LIMIT
from silo.schema import TokenizerFacts
from silo.sources.base import BadRecord
from silo.texts import Texts

BLOCK_IDS = 2**20
"""Rows are assembled this many ids at a time, since overlapping windows can be many times their text."""


class Dropped(NamedTuple):
    reason: str


EMPTY = Dropped("empty")


class Rows(NamedTuple):
    items: Array
    """The index of the item that each row was made from."""
    columns: dict[str, Values]


class Reading(NamedTuple):
    """Texts that were encoded together."""

    encoder: Encoder
    texts: Texts
    encoded: Encoded
    items: Array
    """The index of the item that each text came from."""
    place: int
    """Which of a record's texts they are, in the order in which a builder encodes them."""
    times: int = 1
    """How many items have each of these texts."""


class Measured(NamedTuple):
    column: str
    lengths: Array
    items: Array | None
    """The item that each length belongs to, for lengths before cutting. It is None for the lengths that are stored."""


@dataclass
class Ledger:
    """The account of one batch of items: its counts, the items that were rejected, and what the statistics need."""

    counts: Counts
    rejected: list[tuple[int, BadRecord]] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)
    measured: list[Measured] = field(default_factory=list)
    spelled: Counter[str] = field(default_factory=Counter)
    """How often the texts spell each special token."""
    spelling: dict[int, bool] = field(default_factory=dict)
    """For each item that spells a special token, whether one of its texts starts with one."""

    def encode(self, encoder: Encoder, texts: Sequence[str], owners: Array | None = None) -> Encoded:
        """Encodes texts, and notes them for the statistics.

        `owners` holds each text's item. It may be left out if each item has one text.
        """
        owners = np.arange(len(texts)) if owners is None else owners
        packed = encoder.pack(texts)
        self.readings.append(Reading(encoder, packed, encoder.encode(packed), owners, self._next_place()))
        for found in encoder.spellings.in_texts(packed):
            self.note_spelled(found, [int(owners[found.text])])
        return self.readings[-1].encoded

    def encode_shared(self, encoder: Encoder, texts: Sequence[str]) -> tuple[Ragged, Array, Array]:
        """Encodes each different text once.

        It gives the ids, their offsets in characters, and each item's text's number.
        """
        times = Counter(texts)
        numbers = {text: number for number, text in enumerate(sorted(times, key=times.__getitem__))}
        packed, of_items = encoder.pack(list(numbers)), np.array([numbers[text] for text in texts], np.int64)
        ids, offsets = encoder.encode_with_offsets(packed)
        place = self._next_place()
        first_items, start = np.unique(of_items, return_index=True)[1], 0
        for count, alike in sorted(Counter(times.values()).items()):
            encoded, own = Encoded.uncapped(ids.rows(start, start + alike)), slice(start, start := start + alike)
            self.readings.append(Reading(encoder, packed[own], encoded, first_items[own], place, count))
        for found in encoder.spellings.in_texts(packed):
            self.note_spelled(found, np.flatnonzero(of_items == found.text).tolist())
        return ids, offsets, of_items

    def _next_place(self) -> int:
        return self.readings[-1].place + 1 if self.readings else 0

    def note_spelled(self, found: Spelled, items: list[int]) -> None:
        self.spelled[found.token] += len(items)
        for item in items:
            self.spelling[item] = self.spelling.get(item, False) or found.opens

    def uncut(self, column: str, lengths: Array, owners: Array | None = None) -> None:
        self.measured.append(Measured(column, lengths, np.arange(len(lengths)) if owners is None else owners))

    def drop(self, kept: Array, where: Array, reason: str) -> None:
        self.counts.drop(reason, int(np.count_nonzero(kept & where)))
        kept &= ~where

    def drop_short(self, kept: Array, lengths: Array, min_length: int | None) -> None:
        if min_length:
            self.drop(kept, lengths < min_length, "too_short")

    def cut(self, lost: Array) -> None:
        """Counts what the kept items lost to a length limit. `lost` holds the number of ids for each."""
        self.counts.truncated += int(np.count_nonzero(lost))
        self.counts.tokens_cut += int(lost.sum())

    def capped(self, words: Array, tokens: Array) -> None:
        self.counts.capped_words += int(words.sum())
        self.counts.tokens_capped += int(tokens.sum())

    def framed(self, column: str, ids: Segments, tokenizer: TokenizerFacts) -> Ragged:
        """Puts the tokenizer's special tokens around each text, and counts the result as stored."""
        return self.stored(column, apply_template(tokenizer.single, [ids]), tokenizer)

    def stored(self, column: str, ids: Ragged, tokenizer: TokenizerFacts) -> Ragged:
        self.measured.append(Measured(column, ids.lengths, None))
        self.counts.tokens += len(ids.values)
        if tokenizer.model_max_length:
            self.counts.over_model_limit += int(np.count_nonzero(ids.lengths > tokenizer.model_max_length))
        if not tokenizer.single.suffix and tokenizer.special_ids["eos"] is not None:
            last_ids = ids.values[ids.offsets[1:][ids.lengths > 0] - 1]
            self.counts.ends_with_eos += int(np.count_nonzero(last_ids == tokenizer.special_ids["eos"]))
        return ids


def room_for_text(max_length: int | None, special_tokens: int) -> int:
    return NO_LIMIT if max_length is None else max_length - special_tokens


def blocks(*sides: Segments) -> list[slice]:
    return list(runs_within(np.sum([side.lengths for side in sides], axis=0) + 4, BLOCK_IDS)) or [slice(0, 0)]

"""Rendered conversations as ids, each with a mark that says whether it is trained and which turn it is of."""

from collections.abc import Collection, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, Ragged, Segments, join, offsets_of
from silo.chat.renderer import Sample
from silo.encode.encoder import Encoder
from silo.encode.guarded import GuardedEncoder


class MarkedIds(NamedTuple):
    ids: Ragged
    marks: Ragged
    """A byte for each id. Its lowest bit says whether the id is trained, and the others are its turn."""

    @property
    def trained(self) -> Ragged:
        return Ragged(self.marks.values & 1, self.marks.offsets)

    @property
    def turns(self) -> Ragged:
        return Ragged(self.marks.values >> 1, self.marks.offsets)

    def cut(self, most: int, keeps_end: bool) -> "MarkedIds":
        if self.ids.lengths.max(initial=0) <= most:
            return self
        return MarkedIds(*(join([each.segments().cut(most, keeps_end)], each.values.dtype) for each in self))

    def take(self, rows: Array) -> "MarkedIds":
        if len(rows) == len(self.ids):
            return self
        return MarkedIds(*(join([each.segments().take(rows)], each.values.dtype) for each in self))


class Marker:
    def __init__(self, encoder: Encoder, control_tokens: Collection[str]) -> None:
        self._encoder, self._control_tokens = encoder, control_tokens

    def encode(self, samples: list[Sample]) -> MarkedIds:
        ids, offsets = self._with_offsets(samples)
        self._encoder.checkpoint(4 * offsets.nbytes)
        marked = MarkedIds(ids, Ragged(_marks(samples, ids, offsets), ids.offsets))
        is_plain = np.array([sample.is_plain for sample in samples], bool)
        has_answer = np.array([bool(sample.spans) for sample in samples], bool)
        return self._framed(marked, is_plain, is_plain & has_answer) if is_plain.any() else marked

    @cached_property
    def _guarded(self) -> GuardedEncoder:
        return GuardedEncoder(self._encoder, self._control_tokens)

    def _with_offsets(self, samples: list[Sample]) -> tuple[Ragged, Array]:
        texts = [sample.text if sample.own_tokens is None else "" for sample in samples]
        ids, offsets = self._encoder.encode_with_offsets(texts)
        if all(sample.own_tokens is None for sample in samples):
            return ids, offsets
        rows = [
            (ids[at], offsets[ids.offsets[at] : ids.offsets[at + 1]])
            if sample.own_tokens is None
            else self._guarded.encode_with_offsets(sample.text, sample.own_tokens)
            for at, sample in enumerate(samples)
        ]
        values, places = (np.concatenate(column) for column in zip(*rows, strict=True))
        return Ragged(values, offsets_of([len(own) for own, _ in rows])), places

    def _framed(self, marked: MarkedIds, may_open: Array, may_close: Array) -> MarkedIds:
        """Gives plain text the tokenizer's opening tokens, and its answer one eos, unless it has them."""
        ids, facts = marked.ids, self._encoder.facts
        opening, eos = list(facts.single.prefix), facts.special_ids["eos"]
        rows = [ids[at] for at in range(len(ids))]
        opens = may_open & [row[: len(opening)].tolist() != opening for row in rows]
        closes = may_close & [row[-1:].tolist() != [eos] for row in rows]
        nowhere = np.zeros(len(ids), np.int64)

        def around(inner: Ragged, before: list[int], after: int) -> Ragged:
            first = Segments(np.array(before), nowhere, opens * len(before))
            return join([first, inner.segments(), Segments(np.array([after]), nowhere, closes * 1)], inner.values.dtype)

        return MarkedIds(around(ids, opening, eos or 0), around(marked.marks, [0] * len(opening), 1))


def _marks(samples: list[Sample], ids: Ragged, offsets: Array) -> Array:
    """Marks each token that lies at least partly in a turn or a span. All rows are searched as one text."""
    bases = offsets_of([len(sample.text) + 1 for sample in samples])
    shifts = bases[:-1].astype(np.uint32).repeat(ids.lengths)
    starts, ends = offsets[:, 0] + shifts, offsets[:, 1] + shifts

    def tokens_of(stretches: Sequence[tuple[int, ...]], counts: list[int], width: int) -> tuple[list[int], ...]:
        table = np.array(stretches, np.int64).reshape(-1, width)
        rows = np.arange(len(samples)).repeat(counts)
        lows, highs = (table[:, :2] + bases[rows, None]).astype(np.uint32).T
        return ends.searchsorted(lows, "right").tolist(), starts.searchsorted(highs).tolist(), table[:, -1].tolist()

    marks = np.zeros(len(starts), np.uint8)
    turns = [turn for sample in samples for turn in sample.turns]
    for low, high, turn in zip(*tokens_of(turns, [len(sample.turns) for sample in samples], 3), strict=True):
        marks[low:high] = turn << 1
    is_trained = np.zeros(len(starts), np.uint8)
    spans = [span for sample in samples for span in sample.spans]
    for low, high, _ in zip(*tokens_of(spans, [len(sample.spans) for sample in samples], 2), strict=True):
        is_trained[low:high] = 1
    return marks | is_trained


def start_where_they_differ(first: MarkedIds, second: MarkedIds, rows: list[int]) -> None:
    """Makes both masks of some pairs start at the first id that differs."""
    for row in rows:
        shared = min(len(first.ids[row]), len(second.ids[row]))
        start = int(np.append(first.ids[row][:shared] != second.ids[row][:shared], True).argmax())
        for marks in (first.marks[row], second.marks[row]):
            marks[:start] &= 0xFE
            marks[start:] |= 1

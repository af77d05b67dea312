"""Batches for models that read a question together with each of several texts: rerankers, and multiple choice."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from silo.arrays import Array, Ragged, Segments, apply_template, longest_first, offsets_of, type_ids
from silo.dataset.fetched import Fetched
from silo.dataset.passages import PassageLists
from silo.dataset.view import Figure, View, figure_of
from silo.errors import OptionError
from silo.loader.collators.base import Arrays, Collation, Collator, pad
from silo.loader.collators.drawing import POSITIVES, Drawing, DrawingCollation
from silo.options import Length, option
from silo.phrases import NO_LIMIT, bad_option
from silo.schema import NO_LABEL

_CHOICES = "choice_ids"


class PairMaker:
    """Joins texts that were each stored with their own special tokens, in the tokenizer's template for pairs."""

    def __init__(self, collation: Collation, max_length: int | None) -> None:
        tokenizers = collation.view.manifest.tokenizers
        if tokenizers[0].sha256 != tokenizers[-1].sha256:
            raise OptionError("a question is joined to its passages, so both need one tokenizer, but the data has two")
        self._collation, self._facts, self._max_length = collation, tokenizers[0], max_length or NO_LIMIT
        if self._max_length < self._facts.pair.added + 2:
            raise bad_option("max_length", f"{self._facts.pair.added + 2} or more", max_length)
        collation.pad_id(collation.view.columns[0])

    def length(self, first: Array, second: Array) -> Array:
        """Gives the length of a pair from those of its stored texts."""
        added = self._facts.pair.added - 2 * self._facts.single.added
        return np.minimum(first + second + added, self._max_length)

    def arrays(self, firsts: Sequence[Array], seconds: Sequence[Array]) -> Arrays:
        """Gives a padded sequence for each pair."""
        facts, sides = self._facts, [self._bare(firsts), self._bare(seconds)]
        kept = longest_first(sides[0].lengths, sides[1].lengths, self._max_length - facts.pair.added)
        sides = [side.cut(most, facts.keeps_end) for side, most in zip(sides, kept, strict=True)]
        types = _each(type_ids(facts.pair, sides)) if facts.pair.has_types else []
        return self.padded(_each(apply_template(facts.pair, sides)), types)

    def padded(self, pairs: Sequence[Array], types: Sequence[Array]) -> Arrays:
        """Pads pairs that are joined, and their types if they have any."""
        arrays = self._collation.pad_ids(pairs, self._collation.view.columns[0])
        return arrays | ({"token_type_ids": pad(types, 0, self._collation.multiple)[0]} if types else {})

    def by_question(self, questions: list[Array], texts: list[Array]) -> Arrays:
        """Gives each question's sequences, for equally many texts of each."""
        width = len(texts) // len(questions)
        flat = self.arrays([question for question in questions for _ in range(width)], texts)
        return {name: array.reshape(len(questions), width, -1) for name, array in flat.items()}

    def _bare(self, texts: Sequence[Array]) -> Segments:
        """Takes off the special tokens around each text. Those between a title and its text stay."""
        single, offsets = self._facts.single, offsets_of(list(map(len, texts)))
        lengths = np.maximum(0, np.diff(offsets) - single.added)
        return Segments(np.concatenate(texts), offsets[:-1] + len(single.prefix) * (lengths > 0), lengths)


def _each(rows: Ragged) -> list[Array]:
    return [rows.values[start:stop] for start, stop in pairwise(rows.offsets.tolist())]


@dataclass(frozen=True)
class Reranking(Drawing):
    """Joins each question to its positive and then to each negative, as [B, P, L]. So `labels` are all 0.

    Where a row has too few passages, `passage_mask` is 0, and the question stands beside an empty text.
    """

    max_length: Length | None = option(None, "The most ids in a pair. The longer side is cut first.", unset="no limit")

    def bind(self, view: View, multiple: int) -> Collation:
        self._require(view, POSITIVES, "questions with passages")
        return _Reranking(view, multiple, self)


class _Reranking(DrawingCollation):
    may_pad_left = True

    def __init__(self, view: View, multiple: int, options: Reranking) -> None:
        super().__init__(view, multiple, options)
        self._pairs = PairMaker(self, options.max_length)

    def sizes(self) -> list[Figure]:
        of_query, of_passage = super().sizes()
        return [lambda rows: self._pairs.length(of_query(rows), of_passage(rows))]

    def cells(self, sizes: Sequence[Array]) -> Array:
        return self.width * self.padded(sizes[0])

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        drawn = self.draw(fetched, key, list(map(self.relevance.judge, fetched.rows[:, None])))
        labels = np.zeros(len(fetched.rows), np.int64)
        return self._pairs.by_question(fetched.lists("query_ids"), drawn.ids) | {"labels": labels} | drawn.extras


@dataclass(frozen=True)
class EachChoice(Collator):
    """Joins each question to each of its choices, as [B, P, L]. The questions of a batch have equally many."""

    def bind(self, view: View, multiple: int) -> Collation:
        return _EachChoice(view, multiple)


class _EachChoice(Collation):
    may_pad_left = True

    def __init__(self, view: View, multiple: int) -> None:
        super().__init__(view, multiple)
        self._pairs = PairMaker(self, None)
        self._counts = view.measure("choices", lambda _, block: np.diff(block.offsets(_CHOICES)[0]))

    def kinds(self) -> Figure | None:
        return figure_of(self._counts) if self._counts.min() < self._counts.max() else None

    def sizes(self) -> list[Figure]:
        of_question, of_choice = map(self.lengths, (self.view.columns[0], _CHOICES))
        return [lambda rows: self._pairs.length(of_question(rows), of_choice(rows)), figure_of(self._counts)]

    def cells(self, sizes: Sequence[Array]) -> Array:
        return self.padded(sizes[0]) * sizes[1]

    def targets(self) -> Figure | None:
        if not self.view.schema.label_kind:
            return None
        return figure_of(self.view.measure("labelled", lambda _, block: block.values["label"] != NO_LABEL))

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        lists = PassageLists(self.view, fetched, _CHOICES)
        choices = [choice for own in lists.ids(list(map(np.arange, lists.counts))) for choice in own]
        arrays = self._pairs.by_question(fetched.lists(self.view.columns[0]), choices)
        return arrays | ({"labels": fetched.values("label").astype(np.int64)} if self.view.schema.label_kind else {})

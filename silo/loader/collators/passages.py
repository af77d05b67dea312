"""Batches for dual encoders: a question, its positive, and negatives drawn anew each epoch."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse, islice, pairwise
from typing import Literal

import numpy as np

from silo.arrays import Array, Ragged, offsets_of
from silo.dataset.fetched import Fetched
from silo.dataset.randomness import hashed, key_of, shuffled
from silo.dataset.view import Figure, View
from silo.loader.collators.base import Arrays, Collation, Collator
from silo.loader.epochs import Selection
from silo.loader.lines import Claims
from silo.loader.relevance import Relevance
from silo.options import Count, option

_POSITIVES, _HARD, _OTHERS = "positive_ids", "hard_negative_ids", "negative_ids"


@dataclass(frozen=True)
class Passages(Collator):
    """Each row's passages are its positive, then the hard negatives, then the others.

    Where a row has too few, `passage_mask` is 0. The first positive is the gold one in DPR's files.
    """

    hard_negatives: Count = option(1, "How many to draw for each row.")
    negatives: Count | None = option(
        None, "How many of the others to draw.", unset="none, but they stand in where hard ones are rare"
    )
    positive: Literal["first", "random"] = option("first", "Which positive to take.")
    distinct: bool = option(True, "Keep a question's positives out of the rest of its batch.")

    def bind(self, view: View, multiple: int) -> Collation:
        self._require(view, _POSITIVES, "questions with passages")
        return _Passages(view, multiple, self)


class _Passages(Collation):
    may_pad_left = True

    def __init__(self, view: View, multiple: int, options: Passages) -> None:
        super().__init__(view, multiple)
        counts = {_POSITIVES: 1, _HARD: options.hard_negatives, _OTHERS: options.negatives}
        self._counts = {column: count for column, count in counts.items() if count}
        self._options = options
        self._uses_others = None
        """For each row, whether its other negatives take the place of hard ones."""
        if options.hard_negatives and options.negatives is None:
            self._uses_others = _rows_with_only_others(view)
        self.pad_id("query_ids")
        self.pad_id(_POSITIVES)

    @cached_property
    def _relevance(self) -> Relevance:
        return Relevance(self.view)

    def claims(self, repeats_rows: bool) -> Claims | None:
        if self._options.distinct and (repeats_rows or self._relevance.has_rivals):
            return self._relevance.claims
        return None

    def sizes(self) -> list[Figure]:
        # By the longest that could be drawn, so that the ceiling holds in every epoch.
        longest = [self._longest(column) for column in self._counts]
        return [self.lengths("query_ids"), lambda rows: np.max([lengths(rows) for lengths in longest], axis=0)]

    def _longest(self, column: str) -> Figure:
        own = self.lengths(column)
        if column != _HARD or (uses_others := self._uses_others) is None:
            return own
        others = self.lengths(_OTHERS)
        return lambda rows: np.where(uses_others[rows], others(rows), own(rows))

    def cells(self, sizes: Sequence[Array]) -> Array:
        return self.padded(sizes[0]) + sum(self._counts.values()) * self.padded(sizes[1])

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        return self.collate(fetched, key, selection.step)

    def collate(self, fetched: Fetched, key: int, step: Array | None = None) -> Arrays:
        """Makes the arrays of a batch. `step` has the rows of its whole step.

        Ranks may gather the passages of a step, so no positive of those rows is drawn as a negative.
        """
        rows = fetched.rows if step is None else step
        is_positive = self._relevance.judge(rows) if self._options.distinct else None
        drawn = [self._draw(fetched, column, key, is_positive) for column in self._counts]
        nothing = drawn[0][0][0][:0]
        chosen: list[Array] = []
        is_real: list[int] = []
        for of_row in zip(*drawn, strict=True):
            for passages, count in zip(of_row, self._counts.values(), strict=True):
                chosen += passages + [nothing] * (count - len(passages))
                is_real += [1] * len(passages) + [0] * (count - len(passages))
        shape = (len(fetched.rows), sum(self._counts.values()))
        flat = self.pad_ids(chosen, _POSITIVES, "passage_")
        return {
            **self.pad_ids(fetched.lists("query_ids"), "query_ids", "query_"),
            **{name: array.reshape(*shape, -1) for name, array in flat.items()},
            "passage_mask": np.array(is_real, np.int64).reshape(shape),
        }

    def _draw(
        self, fetched: Fetched, column: str, key: int, is_positive: Callable[[Array], bool] | None
    ) -> list[list[Array]]:
        """Gives each row's passages of one kind. A negative that is some row's positive is passed over."""
        found = self._candidates(fetched, column)
        if column == _POSITIVES and self._options.positive == "first":
            return [[passages[start]] for passages, start, _ in found]
        drawn, row_keys = [], hashed(key_of(key, column), fetched.rows).tolist()
        for (passages, start, end), row_key in zip(found, row_keys, strict=True):
            picks: Iterable[Array] = map(passages.__getitem__, start + shuffled(row_key, end - start))
            if is_positive and column != _POSITIVES:
                picks = filterfalse(is_positive, picks)
            drawn.append(list(islice(picks, self._counts[column])))
        return drawn

    def _candidates(self, fetched: Fetched, column: str) -> list[tuple[Ragged, int, int]]:
        own = fetched.passages(column)
        if column != _HARD or self._uses_others is None:
            return own
        uses_others = self._uses_others[fetched.rows].tolist()
        return [both[uses] for *both, uses in zip(own, fetched.passages(_OTHERS), uses_others, strict=True)]


def _rows_with_only_others(view: View) -> Array | None:
    """Marks the rows that have other negatives but no hard ones, or gives None if it marks none.

    They are marked only in stores where they outnumber the rows with hard negatives.
    """

    def has_any(column: str) -> Array:
        return view.whole.measure(f"has {column}", lambda _, block: np.diff(block.offsets(column)[0]) > 0)

    has_hard, has_others = has_any(_HARD), has_any(_OTHERS)
    marked = has_others & ~has_hard
    for start, stop in pairwise(offsets_of(list(map(len, view.stores))).tolist()):
        marked[start:stop] &= marked[start:stop].sum() > has_hard[start:stop].sum()
    return marked[view.stored_rows(np.arange(len(view)))] if marked.any() else None

"""Draws each question's positive and negatives, anew in each epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from silo.arrays import Array, offsets_of
from silo.dataset.fetched import Fetched
from silo.dataset.passages import PassageLists, Picks
from silo.dataset.randomness import hashed, key_of, shuffled
from silo.dataset.view import Figure, View
from silo.loader.collators.base import Arrays, Collation, Collator
from silo.loader.relevance import Relevance
from silo.options import Count, option

POSITIVES, _HARD, _OTHERS = "positive_ids", "hard_negative_ids", "negative_ids"
Judge = Callable[[Array], bool]
"""Tells from a passage's ids whether it may not be a negative."""


@dataclass(frozen=True)
class Drawing(Collator):
    """The options of the collators that draw passages."""

    hard_negatives: Count = option(1, "How many to draw for each row.")
    negatives: Count | None = option(
        None, "How many of the others to draw.", unset="none, but they stand in where hard ones are rare"
    )
    positive: Literal["first", "random"] | None = option(
        None, "Which positive to take.", unset="a random one of a corpus, and otherwise the first"
    )


class Drawn(NamedTuple):
    """The passages of a batch, row after row. A place that a row cannot fill has no ids."""

    ids: list[Array]
    extras: Arrays
    """What a batch has beside the ids, with a row of places for each question."""


class DrawingCollation(Collation):
    def __init__(self, view: View, multiple: int, options: Drawing) -> None:
        super().__init__(view, multiple)
        counts = {POSITIVES: 1, _HARD: options.hard_negatives, _OTHERS: options.negatives}
        self._counts = {column: count for column, count in counts.items() if count}
        self.width = sum(self._counts.values())
        """The places for passages in each row."""
        self._takes_first = options.positive == "first" or not (options.positive or view.corpora)
        self._uses_others = None
        """For each row, whether its other negatives take the place of hard ones."""
        if options.hard_negatives and options.negatives is None:
            self._uses_others = _rows_with_only_others(view)

    @cached_property
    def relevance(self) -> Relevance:
        return Relevance(self.view)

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

    def draw(self, fetched: Fetched, key: int, judges: Sequence[Judge] | None) -> Drawn:
        """Draws the passages of some rows. A negative that its row's judge objects to is passed over."""
        shape, start = (len(fetched.rows), self.width), 0
        ids = [np.empty(0, self.view.tokenizer(POSITIVES).dtype)] * (shape[0] * shape[1])
        extras: Arrays = {"passage_mask": np.zeros(shape, np.int64)}
        extras |= {"passage_scores": np.zeros(shape, np.float32)} if self.view.schema.names("scores") else {}
        extras |= {"passages": np.full(shape, None, object)} if self.view.corpora else {}
        for column, count in self._counts.items():
            for lists, orders in self._candidates(fetched, column, key):
                picks, found = _first_allowed(lists, orders, count, None if column == POSITIVES else judges)
                places = np.concatenate(
                    [row * self.width + start + np.arange(len(own)) for row, own in enumerate(picks)]
                )
                for place, passage in zip(places.tolist(), _flat(found), strict=True):
                    ids[place] = passage
                extras["passage_mask"].flat[places] = 1
                if "passage_scores" in extras:
                    extras["passage_scores"].flat[places] = np.concatenate(lists.scores(picks))
                if "passages" in extras:
                    extras["passages"].flat[places] = np.array(_flat(lists.names(picks)), object)
            start += count
        return Drawn(ids, extras | ({"queries": fetched.kept("query_id")} if self.view.corpora else {}))

    def _candidates(self, fetched: Fetched, column: str, key: int) -> list[tuple[PassageLists, Picks]]:
        """Gives the lists that rows draw one kind of passage from, each with the order in which every row tries it."""
        own = PassageLists(self.view, fetched, column)
        if column == POSITIVES and self._takes_first:
            return [(own, [np.zeros(1, np.int64)] * len(fetched.rows))]
        row_keys = hashed(key_of(key, column), fetched.rows).tolist()

        def orders(lists: PassageLists, is_used: Any) -> Picks:
            return list(map(shuffled, row_keys, (np.array(lists.counts) * is_used).tolist()))

        if column != _HARD or self._uses_others is None:
            return [(own, orders(own, True))]
        others, uses_others = PassageLists(self.view, fetched, _OTHERS), self._uses_others[fetched.rows]
        return [(own, orders(own, ~uses_others)), (others, orders(others, uses_others))]


def _first_allowed(
    lists: PassageLists, orders: Picks, count: int, judges: Sequence[Judge] | None
) -> tuple[Picks, list[list[Array]]]:
    """Takes for each row the first `count` passages that its judge allows, and gives their places and their ids."""
    if judges is None:
        return (picks := [order[:count] for order in orders]), lists.ids(picks)
    taken: list[dict[int, Array]] = [{} for _ in orders]
    while any(map(len, tried := [order[: count - len(own)] for order, own in zip(orders, taken, strict=True)])):
        for own, places, passages, objects in zip(taken, tried, lists.ids(tried), judges, strict=True):
            own.update((at, ids) for at, ids in zip(places.tolist(), passages, strict=True) if not objects(ids))
        orders = [order[len(places) :] for order, places in zip(orders, tried, strict=True)]
    return [np.fromiter(own, np.int64) for own in taken], [list(own.values()) for own in taken]


def _flat(lists: list[list[Any]]) -> list[Any]:
    return [item for own in lists for item in own]


def _rows_with_only_others(view: View) -> Array | None:
    """Marks the rows that have other negatives but no hard ones, or gives None if it marks none.

    They are marked only in stores where they outnumber the rows with hard negatives.
    """

    def has_any(name: str) -> Array:
        column = view.schema[name].name
        return view.whole.measure(f"has {column}", lambda _, block: np.diff(block.offsets(column)[0]) > 0)

    has_hard, has_others = has_any(_HARD), has_any(_OTHERS)
    marked = has_others & ~has_hard
    for start, stop in pairwise(offsets_of(list(map(len, view.stores))).tolist()):
        marked[start:stop] &= marked[start:stop].sum() > has_hard[start:stop].sum()
    return marked[view.stored_rows(np.arange(len(view)))] if marked.any() else None

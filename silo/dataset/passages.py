"""The passages of some rows, whether the rows hold them or refer to a corpus."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from silo.arrays import Array, offsets_of
from silo.dataset.fetched import Fetched
from silo.dataset.view import View
from silo.schema import scores_of
from silo.sources.ids import OWN_IDS, PASSAGE_IDS, QUERY_IDS

Picks = list[Array]
"""For each row, the places of some passages in its list."""


def id_column(view: View) -> str | None:
    """Names the kept field that has each row's id: one with a usual name, or else the only one."""
    kept = view.schema.names("kept")
    usual = (*OWN_IDS, *PASSAGE_IDS) if "query_ids" not in view.columns else (*QUERY_IDS, *OWN_IDS)
    return next((name for name in usual if name in kept), kept[0] if len(kept) == 1 else None)


class PassageLists:
    """One list of passages for each fetched row."""

    def __init__(self, view: View, fetched: Fetched, name: str) -> None:
        self._view, self._fetched, self._name = view, fetched, name
        self._references = fetched.lists(view.schema[name].name) if view.corpora else []
        self._stored = [] if view.corpora else fetched.passages(name)
        self.counts = [*map(len, self._references), *(stop - start for _, start, stop in self._stored)]

    def ids(self, picks: Picks) -> list[list[Array]]:
        if self._references:
            return self._from_corpus(picks, lambda corpus, fetched: fetched.lists(corpus.columns[0]))
        return [
            [passages[start + at] for at in own.tolist()]
            for (passages, start, _), own in zip(self._stored, picks, strict=True)
        ]

    def names(self, picks: Picks) -> list[list[Any]]:
        """Gives the ids by which the corpus knows the passages."""
        return self._from_corpus(picks, lambda corpus, fetched: fetched.kept(id_column(corpus) or ""))

    def scores(self, picks: Picks) -> list[Array]:
        return [scores[own] for scores, own in zip(self._fetched.lists(scores_of(self._name)), picks, strict=True)]

    def _from_corpus(self, picks: Picks, read: Callable[[View, Fetched], list[Any]]) -> list[list[Any]]:
        rows = np.concatenate([own[at] for own, at in zip(self._references, picks, strict=True)], dtype=np.int64)
        counts, found = list(map(len, picks)), dict[int, Any]()
        stores = self._view.store_numbers(self._fetched.rows).repeat(counts)
        for number in set(stores.tolist()):
            corpus, places = self._view.corpora[number], np.flatnonzero(stores == number)
            found.update(zip(places.tolist(), read(corpus, corpus.fetch(rows[places])), strict=True))
        return [[found[at] for at in range(start, stop)] for start, stop in pairwise(offsets_of(counts).tolist())]

"""Which passages the rows of a retrieval dataset name as positives of which questions."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise

import numpy as np
from xxhash import xxh3_64_intdigest

from silo.arrays import Array, Ragged, narrowest, offsets_of, rank_in_group
from silo.dataset.view import View
from silo.schema import RELEVANT


class Relevance:
    """Knows which passages are positives of which questions.

    It tells texts apart by the hashes of their ids. Rows that ask the same question share their positives.
    """

    def __init__(self, view: View) -> None:
        asked, hashes, counts = _hash_rows(view)
        questions = np.unique(asked, return_inverse=True)[1]
        self._questions = questions.astype(narrowest(0, len(questions)))
        self._question_count = int(questions.max()) + 1
        del asked, questions
        self._hashes, self._owners = _distinct_pairs(hashes, np.repeat(self._questions, counts))
        """The hash and the question of each distinct pair of a positive and its question, sorted by both."""
        is_as_before = self._hashes[1:] == self._hashes[:-1]
        shared = np.flatnonzero(np.append(is_as_before, False) | np.append(False, is_as_before))
        shared = shared[np.argsort(self._owners[shared], kind="stable")]
        self._sharers, self._shared = self._owners[shared], self._hashes[shared]
        """The question and the hash of each such pair whose positive another question has too, sorted by question."""

    @property
    def has_rivals(self) -> bool:
        """Whether any two rows have their question or a positive in common."""
        return len(self._shared) > 0 or self._question_count < len(self._questions)

    def claims(self, rows: Array) -> list[tuple[int, ...]]:
        """Gives each row's claims: its question, and those of its positives that another question has too."""
        questions = self._questions[rows]
        starts, stops = (self._sharers.searchsorted(questions, side).tolist() for side in ("left", "right"))
        shared = self._shared.data
        claims_of = lru_cache(None)(lambda question, start, stop: (question, *shared[start:stop]))
        return list(map(claims_of, questions.tolist(), starts, stops))

    def judge(self, rows: Array) -> Callable[[Array], bool]:
        """Gives a function that tells whether a passage is a positive of any of these rows' questions."""
        questions, hashes = self._questions[rows], self._hashes.data

        def is_positive(ids: Array) -> bool:
            start = bisect_left(hashes, own := xxh3_64_intdigest(ids.data))
            if start == len(hashes) or hashes[start] != own:
                return False
            owners = self._owners[start : bisect_right(hashes, own, start)]
            return bool((owners.take(owners.searchsorted(questions), mode="clip") == questions).any())

        return is_positive


def _hash_rows(view: View) -> tuple[Array, Array, Array]:
    """Gives the hash of each row's question, those of all rows' positives, and how many positives each row has."""
    found = []
    for _, block in (each for store in view.stores for each in store.blocks(needs_ids=lambda _: True)):
        if view.corpora:
            relevant = block.ragged(RELEVANT.name)
            hashes, offsets = relevant.values.view(np.uint64).copy(), relevant.offsets
        else:
            positives, offsets = block.passages["positive_ids"]
            hashes = _hashes(positives)
        found.append((_hashes(block.ragged("query_ids")), hashes, np.diff(offsets)))
    asked, hashes, counts = map(np.concatenate, zip(*found, strict=True))
    if view.index is None:
        return asked, hashes, counts
    rows = view.stored_rows(np.arange(len(view)))
    places = np.repeat(offsets_of(counts)[rows], counts[rows]) + rank_in_group(counts[rows])
    return asked[rows], hashes[places], counts[rows]


def _hashes(texts: Ragged) -> Array:
    ids = texts.values.data
    each = (xxh3_64_intdigest(ids[start:stop]) for start, stop in pairwise(texts.offsets.tolist()))
    return np.fromiter(each, np.uint64, len(texts))


def _distinct_pairs(first: Array, second: Array) -> tuple[Array, Array]:
    order = np.lexsort((second, first))
    first, second = first[order], second[order]
    is_new = np.append(True, (first[1:] != first[:-1]) | (second[1:] != second[:-1]))
    return first[is_new], second[is_new]

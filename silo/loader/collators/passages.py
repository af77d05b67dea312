"""Batches for dual encoders: a question, its positive, and negatives drawn anew each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from silo.arrays import Array
from silo.dataset.fetched import Fetched
from silo.dataset.randomness import hashed, key_of, shuffled
from silo.dataset.view import Figure, View
from silo.loader.collators.base import Arrays, Collation, Collator
from silo.options import Count, option


@dataclass(frozen=True)
class Passages(Collator):
    """Each row's passages are its positive, then the hard negatives, then the others.

    Where a row has too few, `passage_mask` is 0. The first positive is the gold one in DPR's files.
    """

    hard_negatives: Count = option(1, "How many to draw for each row.")
    negatives: Count = option(0, "How many of the others to draw.")
    positive: Literal["first", "random"] = option("first", "Which positive to take.")

    def bind(self, view: View, multiple: int) -> Collation:
        self._require(view, "positive_ids", "questions with passages")
        return _Passages(view, multiple, self)


class _Passages(Collation):
    may_pad_left = True

    def __init__(self, view: View, multiple: int, options: Passages) -> None:
        super().__init__(view, multiple)
        counts = zip(view.schema.names("id_lists"), (1, options.hard_negatives, options.negatives), strict=True)
        self._counts = {column: count for column, count in counts if count}
        self._draws_positive = options.positive == "random"
        self.pad_id("query_ids")
        self.pad_id("positive_ids")

    def sizes(self) -> list[Figure]:
        # By the longest that could be drawn, so that the ceiling holds in every epoch.
        longest = list(map(self.lengths, self._counts))
        return [self.lengths("query_ids"), lambda rows: np.max([lengths(rows) for lengths in longest], axis=0)]

    def cells(self, sizes: Sequence[Array]) -> Array:
        return self.padded(sizes[0]) + sum(self._counts.values()) * self.padded(sizes[1])

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        row_keys = {column: hashed(key_of(key, column), fetched.rows).tolist() for column in self._counts}
        chosen: list[Array] = []
        is_real: list[int] = []
        found = {column: fetched.passages(column) for column in self._counts}
        for number in range(len(fetched.rows)):
            for column, count in self._counts.items():
                passages, start, end = found[column][number]
                is_drawn = column != "positive_ids" or self._draws_positive
                picks = shuffled(row_keys[column][number], end - start)[:count].tolist() if is_drawn else [0]
                chosen += [passages[start + pick] for pick in picks] + [passages.values[:0]] * (count - len(picks))
                is_real += [1] * len(picks) + [0] * (count - len(picks))
        shape = (len(fetched.rows), sum(self._counts.values()))
        flat = self.pad_ids(chosen, "positive_ids", "passage_")
        return {
            **self.pad_ids(fetched.lists("query_ids"), "query_ids", "query_"),
            **{name: array.reshape(*shape, -1) for name, array in flat.items()},
            "passage_mask": np.array(is_real, np.int64).reshape(shape),
        }

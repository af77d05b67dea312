"""Batches for dual encoders: a question, its positive, and negatives drawn anew each epoch."""

from collections.abc import Sequence
from dataclasses import dataclass

from silo.arrays import Array
from silo.dataset.fetched import Fetched
from silo.dataset.view import View
from silo.loader.collators.base import Arrays, Collation
from silo.loader.collators.drawing import POSITIVES, Drawing, DrawingCollation
from silo.loader.epochs import Selection
from silo.loader.lines import Claims
from silo.options import option


@dataclass(frozen=True)
class Passages(Drawing):
    """Each row's passages are its positive, then the hard negatives, then the others.

    Where a row has too few, `passage_mask` is 0. The first positive is the gold one in DPR's files.
    """

    distinct: bool = option(True, "Keep a question's positives out of the rest of its batch.")

    def bind(self, view: View, multiple: int) -> Collation:
        self._require(view, POSITIVES, "questions with passages")
        return _Passages(view, multiple, self)


class _Passages(DrawingCollation):
    may_pad_left = True

    def __init__(self, view: View, multiple: int, options: Passages) -> None:
        super().__init__(view, multiple, options)
        self._is_distinct = options.distinct
        self.pad_id("query_ids")
        self.pad_id(POSITIVES)

    def claims(self, repeats_rows: bool) -> Claims | None:
        if self._is_distinct and (repeats_rows or self.relevance.has_rivals):
            return self.relevance.claims
        return None

    def cells(self, sizes: Sequence[Array]) -> Array:
        return self.padded(sizes[0]) + self.width * self.padded(sizes[1])

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        return self.collate(fetched, key, selection.step)

    def collate(self, fetched: Fetched, key: int, step: Array | None = None) -> Arrays:
        """Makes the arrays of a batch. `step` has the rows of its whole step.

        Ranks may gather the passages of a step, so no positive of those rows is drawn as a negative.
        """
        count, rows = len(fetched.rows), fetched.rows if step is None else step
        drawn = self.draw(fetched, key, [self.relevance.judge(rows)] * count if self._is_distinct else None)
        flat = self.pad_ids(drawn.ids, POSITIVES, "passage_")
        return {
            **self.pad_ids(fetched.lists("query_ids"), "query_ids", "query_"),
            **{name: array.reshape(count, self.width, -1) for name, array in flat.items()},
            **drawn.extras,
        }

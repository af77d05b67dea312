"""A job as a contributor would add it."""

from dataclasses import KW_ONLY, dataclass

import numpy as np

from silo.derive.job import Derive
from silo.derive.source import step_of, view_of
from silo.derive.subset import Chosen, Wish, write_subsets
from silo.options import Positive, option


@dataclass(frozen=True)
class Head(Derive):
    """Copy the first rows of a dataset.

    They keep their order.
    """

    name = "head"
    example = "prepared -o first --rows 100"

    _: KW_ONLY
    rows: Positive = option(10, "How many rows to keep.")

    def perform(self, reporter, host):
        view = view_of(self.data)
        wishes = {"": Wish(view, step_of(self, {"rows": self.rows}, [view]))}
        chosen = Chosen(view.select(np.arange(min(self.rows, len(view)))))
        return write_subsets(self, wishes, lambda _: [chosen], reporter, host)

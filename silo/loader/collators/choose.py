"""The collator that a loader was given, or else the dataset's default, or one around the user's own function."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from silo.dataset.fetched import Fetched
from silo.dataset.randomness import key_of
from silo.dataset.view import Figure, View
from silo.errors import DatasetError
from silo.loader.collators.base import Arrays, Collation, Collator
from silo.loader.collators.causal import Causal
from silo.loader.collators.filling import FillInMiddle
from silo.loader.collators.masked import Masked
from silo.loader.collators.packed import Packed
from silo.loader.collators.padded import Padded
from silo.loader.collators.passages import Passages
from silo.loader.collators.preferred import Preferred
from silo.loader.collators.reranking import EachChoice, Reranking
from silo.loader.collators.span_corruption import SpanCorruption
from silo.loader.collators.words import TokenIds, TokenLabels, WordGrid, WordLabels
from silo.loader.epochs import Selection
from silo.options import Count, checked, option
from silo.phrases import bad_option, excerpt

_DEFAULTS = {kind.__name__: kind for kind in (Causal, EachChoice, Padded, Passages, Preferred, WordLabels)}
"""The default collators, by the name that a task gives and its datasets store."""


def collator_named(identity: Mapping[str, Any]) -> Collator:
    """Makes a collator again from what a state has of it. A user's function is not there, and is never called."""
    others = (FillInMiddle, Masked, Packed, Reranking, SpanCorruption, TokenIds, TokenLabels, WordGrid)
    kind = (_DEFAULTS | {kind.__name__: kind for kind in others}).get(identity["name"])
    return kind(**{name: value for name, value in identity.items() if name != "name"}) if kind else Custom(dict)


def choose_collator(collate: Any, view: View) -> Collator:
    if isinstance(collate, Collator):
        return collate
    if collate is None:
        if (name := view.schema.collator) not in _DEFAULTS:
            raise DatasetError(f"this silo lacks the data's collator, {excerpt(name)}. Upgrade silo-prep.")
        return _DEFAULTS[name]()
    if isinstance(collate, type) or not callable(collate):
        raise bad_option("collate", "a collator such as silo.Causal(), or a function of a list of rows", collate)
    return Custom(collate)


@dataclass(frozen=True)
class Custom(Collator):
    """Your own `function` from a list of rows to a dict of arrays.

    If it has a parameter `rng`, that gets a NumPy generator which depends on the seed, the epoch and the batch.
    """

    function: Callable[..., Mapping[str, Any]]
    targets: Callable[[dict[str, Any]], int] | None = option(
        None, "Tells how many terms a row adds to the mean loss, for `batch.weight`.", unset="one for each"
    )

    def identity(self) -> dict[str, Any]:
        return {"name": f"the function {getattr(self.function, '__qualname__', type(self.function).__name__)}"}

    def bind(self, view: View, multiple: int) -> Collation:
        return CustomRows(view, multiple, self)


class CustomRows(Collation):
    """Makes batches with the user's function. Rows are grouped as the task's default batches would group them."""

    def __init__(self, view: View, multiple: int, options: Custom) -> None:
        super().__init__(view, multiple)
        self._options, self._takes_rng = options, _takes_rng(options.function)

    def sizes(self) -> list[Figure]:
        return choose_collator(None, self.view).bind(self.view, self.multiple).sizes()

    def targets(self) -> Figure | None:
        if (count := self._options.targets) is None:
            return None
        return lambda rows: np.array([checked("targets", count(self.view.row(row)), Count) for row in rows.tolist()])

    def add_stand_in_target(self, arrays: Arrays) -> None:
        if "labels" in arrays:
            super().add_stand_in_target(arrays)

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        return self.collate(fetched, key_of(key, "batch", number))

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        keywords = {"rng": np.random.default_rng(key)} if self._takes_rng else {}
        try:
            return dict(self._options.function(self.rows(fetched), **keywords))
        except StopIteration as error:  # It would pass for the end of the epoch.
            raise RuntimeError("the collate function raised StopIteration") from error

    def rows(self, fetched: Fetched) -> list[dict[str, Any]]:
        return [self.view.row(row) for row in fetched.rows.tolist()]


def _takes_rng(function: Callable[..., Any]) -> bool:
    """Tells whether to pass a generator as `rng`. A function that already has a generator of its own keeps it."""
    try:
        parameter = inspect.signature(function).parameters.get("rng")
    except ValueError:  # Some compiled functions have no signature.
        return False
    return parameter is not None and (parameter.default is None or parameter.default is parameter.empty)

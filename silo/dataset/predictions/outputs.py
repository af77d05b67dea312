"""What all kinds of prediction share: a model's outputs by row, and the names of its classes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import counted, excerpt
from silo.schema import NO_LABEL


class Joiner(ABC):
    """Pairs each record's gold with what the model predicted for it."""

    @abstractmethod
    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        """Gives one record's gold and prediction from its rows.

        `gold` comes from the record itself, and is given where the rows may lack some of it.
        """

    @abstractmethod
    def of_dropped(self, record: Original) -> Fields:
        """Gives the gold of a dropped record, with a prediction that a scorer counts as missed."""


def by_row(view: View, outputs: Any) -> Sequence[Any]:
    if isinstance(outputs, Mapping | str) or not hasattr(outputs, "__len__") or len(outputs) != len(view):
        got = f"{len(outputs):,}" if isinstance(outputs, Sequence | np.ndarray) else excerpt(outputs)
        raise OptionError(f"expected an output for each of {counted(len(view), 'row')}, in their order, got {got}")
    return outputs.tolist() if hasattr(outputs, "iloc") else outputs


def misfit(view: View, row: int, expected: str, value: Array) -> OptionError:
    return OptionError(
        f"{view.name_row(row)}: expected {expected}, got {excerpt(value.tolist())} of the shape {value.shape}"
    )


def softmax(logits: Array) -> Array:
    """Turns the logits along the last axis into probabilities."""
    powers = np.exp(logits.astype(np.float64) - logits.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def name_of(names: list[str], value: Any) -> str | None:
    """Gives the name of a class or of its id, and None for no label. Raises ValueError for anything else."""
    if isinstance(value, str):
        return names[names.index(value)]
    if value not in (NO_LABEL, None) and (isinstance(value, float) or value not in range(len(names))):
        raise ValueError(value)
    return None if value in (NO_LABEL, None) else names[value]

"""What all kinds of prediction share: a model's outputs by row, and the names of its classes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from silo.arrays import Array, as_array
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.view import View
from silo.errors import OptionError
from silo.options import Count, Options, Positive, option
from silo.phrases import counted, excerpt
from silo.schema import NO_LABEL


@dataclass(frozen=True, kw_only=True)
class Wishes(Options):
    """How a model's outputs become predictions."""

    probabilities: bool | None = option(None, "The outputs are probabilities, and not logits.", unset="logits")
    threshold: float = option(0.5, "The probability that one of several labels needs.")
    all_scores: bool = option(False, "Also give every class's probability, as `scores`.")
    entities: bool | None = option(None, "Also give the spans that words' tags make.", unset="if the records are texts")
    n_best: Count = option(0, "Also give so many of a question's best spans.")
    max_answer_length: Positive = option(30, "The most tokens in an answer.")
    may_be_empty: bool | None = option(None, "An answer may be none.", unset="if the training data had such questions")
    null_threshold: float | None = option(
        None, "The answer is none if its logit is this far above the best span's.", unset="0"
    )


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


def unwrapped(outputs: Any) -> Any:
    """Takes the logits or the generated ids out of what a model of transformers returns, and makes tensors arrays."""
    if isinstance(outputs, Mapping):
        if "start_logits" in outputs:
            return as_array(outputs["start_logits"]), as_array(outputs["end_logits"])
        if name := next((name for name in ("sequences", "logits") if name in outputs), None):
            return unwrapped(outputs[name])
        return {name: unwrapped(own) if hasattr(own, "shape") else own for name, own in outputs.items()}
    if isinstance(outputs, tuple):
        return tuple(map(unwrapped, outputs))
    return as_array(outputs) if hasattr(outputs, "detach") or hasattr(outputs, "devices") else outputs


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

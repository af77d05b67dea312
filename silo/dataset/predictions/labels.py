"""Predictions of a record's class, classes or number."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from silo.arrays import Array, as_array
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.predictions.outputs import Joiner, misfit, name_of
from silo.dataset.view import View
from silo.phrases import counted
from silo.schema import NO_LABEL


class Labels(Joiner):
    def __init__(
        self, view: View, outputs: Sequence[Any], names: list[str], threshold: float, probabilities: bool
    ) -> None:
        """Takes an output for each row. `names` are the classes in the order of the outputs."""
        self._view, self._outputs, self._names = view, outputs, names
        self._threshold, self._are_logits = threshold, not probabilities
        self._kind = view.schema.label_kind or "class"

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        given = [as_array(self._outputs[row]) for row in rows]
        predict = {"number": self._number, "class": self._one, "multi": self._several}[self._kind]
        try:
            predicted = predict(given)
        except (TypeError, ValueError):
            what = "a logit" if self._are_logits else "a probability"
            scores = f"{what} for each of {counted(len(self._names), 'label')}, or "
            expected = {"number": "a number", "class": f"{scores}one's id or name", "multi": f"{scores}a list of names"}
            raise misfit(self._view, rows[0], expected[self._kind], given[0]) from None
        stored = self._stored(rows[0])
        return {"label": gold["label"] if gold and (stored is None or self._kind == "multi") else stored} | predicted

    def of_dropped(self, record: Original) -> Fields:
        has_scores = self._kind == "class" and len(self._outputs) and as_array(self._outputs[0]).ndim
        return (
            record.gold
            | {"prediction": [] if self._kind == "multi" else None}
            | ({"score": None} if has_scores else {})
        )

    def _stored(self, row: int) -> Any:
        label, names = self._view.row(row).get("label", NO_LABEL), self._view.manifest.labels.get("label", [])
        if self._kind == "multi":
            return None if NO_LABEL in label else [names[at] for at in label]
        if self._kind == "class":
            return name_of(names, label)
        return label if label != NO_LABEL or self._view.cell(row, "label") == NO_LABEL else None

    def _number(self, given: list[Array]) -> Fields:
        return {"prediction": float(np.mean([float(own.item()) for own in given]))}

    def _one(self, given: list[Array]) -> Fields:
        if not given[0].ndim:
            return {"prediction": Counter(name_of(self._names, own.item()) for own in given).most_common(1)[0][0]}
        if len(self._names) == 2 and given[0].shape == (1,):  # One score, for the second class.
            given = [np.append(0 if self._are_logits else 1 - own, own) for own in given]
        scores = self._scores(given).mean(axis=0)
        if self._are_logits:
            scores = (powers := np.exp(scores - scores.max())) / powers.sum()
        return {"prediction": self._names[scores.argmax()], "score": round(float(scores.max()), 6)}

    def _several(self, given: list[Array]) -> Fields:
        if all(own.dtype.kind == "U" or not own.size for own in given):
            found = {name_of(self._names, name) for own in given for name in own.ravel().tolist()}
        else:
            scores, are_decisions = self._scores(given).max(axis=0), given[0].dtype.kind != "f"
            if are_decisions and not {*scores} <= {0, 1}:
                raise ValueError(scores)
            if self._are_logits and not are_decisions:
                scores = (1 + np.tanh(scores / 2)) / 2
            found = {self._names[at] for at in np.flatnonzero(scores > self._threshold)}
        # In the order of the gold labels, so that equal sets are equal lists.
        order = dict.fromkeys([*self._view.manifest.labels["label"], *self._names])
        return {"prediction": [name for name in order if name in found]}

    def _scores(self, given: list[Array]) -> Array:
        scores = np.array(given, np.float64).reshape(len(given), len(self._names))
        if np.isnan(scores).any() or not (self._are_logits or 0 <= scores.min() <= scores.max() <= 1):
            raise ValueError(scores)
        return scores

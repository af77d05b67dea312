"""Predictions of a record's class, classes or number."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from silo.arrays import Array, as_array
from silo.dataset.class_order import ClassNames
from silo.dataset.held import HeldRows
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.predictions.outputs import Joiner, Wishes, by_row, misfit, name_of, softmax
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import counted, excerpt, listing
from silo.schema import NO_LABEL, SHARES

_BEYOND_CHANCE = 64
"""Fewer logits of one batch may all lie between 0 and 1 by chance."""


class Labels(Joiner):
    def __init__(
        self, view: View, outputs: Sequence[Any], names: list[str], wishes: Wishes, column: str = "label"
    ) -> None:
        """Takes an output for each row. `names` are the classes in the order of the outputs."""
        self._view, self._outputs, self._names, self._column = view, outputs, names, column
        self._threshold, self._are_logits = wishes.threshold, not wishes.probabilities
        self._own_names, self._has_labels = view.manifest.labels.get(column, []), column in view.columns
        self._is_soft = view.options.get("label_kind") == "soft"
        self._kind = label_kinds(view).get(column, "class")
        self._gives_all = wishes.all_scores and self._kind != "number"
        self._best = self._best_of_each() if self._kind == "class" and not self._gives_all else None
        if self._kind == "multi" and wishes.probabilities is None and _may_be_probabilities(view, outputs):
            raise OptionError(
                "the outputs all lie between 0 and 1, so as logits they would predict every label for every record. "
                "Pass probabilities=True, or probabilities=False if they are logits."
            )

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        stored = self._stored(rows[0])
        label = gold[self._column] if gold and (stored is None or self._kind == "multi") else stored
        if self._best and len(rows) == 1:
            return {"label": label, "prediction": self._names[self._best[0][rows[0]]], "score": self._best[1][rows[0]]}
        given = [as_array(self._outputs[row]) for row in rows]
        predict = {"number": self._number, "class": self._one, "multi": self._several}[self._kind]
        try:
            return {"label": label} | predict(given)
        except (TypeError, ValueError):
            what = "a logit" if self._are_logits else "a probability"
            scores = f"{what} for each of {counted(len(self._names), 'label')}, or "
            expected = {"number": "a number", "class": f"{scores}one's id or name", "multi": f"{scores}a list of names"}
            raise misfit(self._view, rows[0], expected[self._kind], given[0]) from None

    def of_dropped(self, record: Original) -> Fields:
        has_scores = len(self._outputs) and as_array(self._outputs[0]).ndim
        return (
            {"label": record.gold[self._column], "prediction": [] if self._kind == "multi" else None}
            | ({"score": None} if has_scores and self._kind == "class" else {})
            | ({"scores": None} if has_scores and self._gives_all else {})
        )

    def _best_of_each(self) -> tuple[list[int], list[float]] | None:
        """Works out each row's class and its score at once, if the outputs are a batch of sound logits."""
        logits = self._outputs
        is_batch = isinstance(logits, np.ndarray) and logits.shape[1:] == (len(self._names),) and logits.size < 2**20
        if not (isinstance(logits, np.ndarray) and is_batch and self._are_logits and np.isfinite(logits).all()):
            return None
        scores = softmax(np.asarray(logits, np.float64))
        return scores.argmax(axis=1).tolist(), [round(score, 6) for score in scores.max(axis=1).tolist()]

    def _stored(self, row: int) -> Any:
        if not self._has_labels:
            return None
        label, names = self._view.value(row, self._column), self._own_names
        if self._kind == "multi" or self._is_soft:
            classes = None if NO_LABEL in label else [names[at] for at in label]
            if not (self._is_soft and classes):
                return classes
            shares = dict(zip(classes, self._view.value(row, SHARES.name).tolist(), strict=True))
            return {name: round(shares.get(name, 0.0), 6) for name in names}
        if self._kind == "class":
            return None if label == NO_LABEL else names[label]
        return label if label != NO_LABEL or self._view.cell(row, self._column) == NO_LABEL else None

    def _all(self, scores: Array) -> Fields:
        return {"scores": dict(zip(self._names, scores.round(6).tolist(), strict=True))} if self._gives_all else {}

    def _number(self, given: list[Array]) -> Fields:
        return {"prediction": float(np.mean([float(own.item()) for own in given]))}

    def _one(self, given: list[Array]) -> Fields:
        if not given[0].ndim:
            return {"prediction": Counter(name_of(self._names, own.item()) for own in given).most_common(1)[0][0]}
        if len(self._names) == 2 and given[0].shape == (1,):  # One score, for the second class.
            given = [np.append(0 if self._are_logits else 1 - own, own) for own in given]
        scores = self._scores(given).mean(axis=0)
        scores = softmax(scores) if self._are_logits else scores
        return {"prediction": self._names[scores.argmax()], "score": round(float(scores.max()), 6)} | self._all(scores)

    def _several(self, given: list[Array]) -> Fields:
        scores = None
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
        order = dict.fromkeys([*self._own_names, *self._names])
        return {"prediction": [name for name in order if name in found]} | ({} if scores is None else self._all(scores))

    def _scores(self, given: list[Array]) -> Array:
        scores = np.array(given, np.float64).reshape(len(given), len(self._names))
        if np.isnan(scores).any() or not (self._are_logits or 0 <= scores.min() <= scores.max() <= 1):
            raise ValueError(scores)
        return scores


def _may_be_probabilities(view: View, outputs: Sequence[Any]) -> bool:
    count = 0
    for own in map(as_array, outputs):
        if own.dtype.kind != "f" or not ((own >= 0) & (own <= 1)).all():
            return False
        count += own.size
    return count >= (_BEYOND_CHANCE if isinstance(view, HeldRows) else 1)


class SeveralLabels(Joiner):
    """Predictions for each of several columns of labels, whose outputs come by name or in the columns' order."""

    def __init__(self, view: View, outputs: Any, of_model: ClassNames, wishes: Wishes) -> None:
        columns, names = list(label_kinds(view)), view.manifest.labels | of_model
        if isinstance(outputs, tuple) and len(outputs) == len(columns):
            outputs = dict(zip(columns, outputs, strict=True))
        if not isinstance(outputs, Mapping) or not outputs.keys() <= {*columns}:
            raise OptionError(
                f"expected a dict with the outputs for some of {listing(columns)}, got {excerpt(outputs)}"
            )
        self._heads = {
            column: Labels(view, by_row(view, own), names.get(column, []), wishes, column)
            for column, own in outputs.items()
        }

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        return _named({column: head.of_rows(rows, gold) for column, head in self._heads.items()})

    def of_dropped(self, record: Original) -> Fields:
        return _named({column: head.of_dropped(record) for column, head in self._heads.items()})


def _named(heads: dict[str, Fields]) -> Fields:
    keys = {"label": "{}", "prediction": "predicted_{}", "score": "{}_score", "scores": "{}_scores"}
    return {keys[key].format(column): value for column, own in heads.items() for key, value in own.items()}


def label_kinds(view: View) -> dict[str, str]:
    """Tells for each column of labels what is predicted: a class, several, or a number.

    It goes by the dataset's own schema, since the rows that a view holds in memory may have no labels.
    """
    schema, is_soft = view.stores[0].schema, view.options.get("label_kind") == "soft"
    return {name: "class" if is_soft else schema[name].kind or "class" for name in schema.names("label")}

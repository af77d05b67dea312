"""Predictions of the right one among a question's choices."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from silo.arrays import as_array
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.predictions.outputs import Joiner, Wishes, misfit, softmax
from silo.dataset.view import View
from silo.phrases import counted
from silo.schema import NO_LABEL


class ChoiceJoiner(Joiner):
    def __init__(self, view: View, outputs: Sequence[Any], wishes: Wishes) -> None:
        self._view, self._outputs, self._are_logits = view, outputs, not wishes.probabilities
        self._gives_all = wishes.all_scores

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        row, given = self._view.row(rows[0]), as_array(self._outputs[rows[0]])
        count, label = len(row["choice_ids"]), None if row.get("label", NO_LABEL) == NO_LABEL else row["label"]
        if not given.ndim and given.dtype.kind in "iu" and 0 <= given < count:
            return {"label": label, "prediction": int(given)}
        scores = given.ravel()[:count]  # Trainer pads the scores of questions that have fewer choices than others.
        if given.dtype.kind not in "fiu" or len(scores) < count or np.isnan(scores).any():
            raise misfit(self._view, rows[0], f"a score for each of {counted(count, 'choice')}, or one's place", given)
        scores = softmax(scores) if self._are_logits else scores
        best = {"label": label, "prediction": int(scores.argmax()), "score": round(float(scores.max()), 6)}
        return best | ({"scores": scores.round(6).tolist()} if self._gives_all else {})

    def of_dropped(self, record: Original) -> Fields:
        has_scores = len(self._outputs) and as_array(self._outputs[0]).ndim
        return (
            record.gold
            | {"prediction": None}
            | dict.fromkeys(["score", "scores"][: bool(has_scores) + self._gives_all])
        )

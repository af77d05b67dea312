"""Predictions that are texts: generated targets, and answers to questions."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from silo.arrays import Array, as_array
from silo.dataset.decoder import Decoder
from silo.dataset.predictions import answers
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.predictions.outputs import Joiner, Wishes, misfit
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import excerpt, listing
from silo.schema import TARGET_TEXT

_TARGET = "target_ids"


class TargetJoiner(Joiner):
    def __init__(self, view: View, outputs: Sequence[Any]) -> None:
        self._view, self._outputs = view, outputs
        self._decoder = view.tool("decoder of targets", lambda: Decoder(view, _TARGET))

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        row = rows[0]
        return (gold or {"target": self._target(row)}) | {"prediction": self._text(row, self._outputs[row])}

    def of_dropped(self, record: Original) -> Fields:
        return record.gold | {"prediction": ""}

    def _target(self, row: int) -> str | None:
        if TARGET_TEXT in self._view.schema.columns:
            return self._view.cell(row, TARGET_TEXT.name)
        return self._text(row, self._view.value(row, _TARGET)) if _TARGET in self._view.columns else None

    def _text(self, row: int, given: Any) -> str:
        if isinstance(given, str):
            return given
        if (ids := as_array(given)).dtype.kind not in "iu" or ids.ndim != 1:
            raise misfit(self._view, row, "a text, or the ids that generate gave", ids)
        return self._decoder.text(ids, skip_special_tokens=True)


class Continuations(Joiner):
    """What a model without classes gives: the text that it wrote after a prompt, or else its numbers."""

    def __init__(self, view: View, outputs: Sequence[Any], prompts: Array) -> None:
        """`prompts` are the padded ids that the model was given."""
        self._view, self._outputs, self._prompts = view, outputs, prompts

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        view, given, prompt = self._view, as_array(self._outputs[rows[-1]]), self._prompts[rows[-1]]
        if given.dtype.kind == "U" or (given.dtype.kind == "f" and given.ndim <= 1):
            return {"prediction": given.item() if given.size == 1 else given.tolist()}
        if given.dtype.kind not in "iu" or given.ndim != 1:
            raise misfit(view, rows[0], "the ids that generate gave, a score or a vector", given)
        written = given[len(prompt) :] if np.array_equal(given[: len(prompt)], prompt) else given
        decoder = view.tool("decoder", lambda: Decoder(view, view.columns[0]))
        return {"prediction": decoder.text(written, skip_special_tokens=True)}

    def of_dropped(self, record: Original) -> Fields:
        return {"prediction": None}


class Answers(Joiner):
    """Answers that are given as texts, by each question's id."""

    def __init__(self, view: View, answers_by_id: Mapping[Any, str]) -> None:
        self._view, self._answers = view, answers_by_id
        self._keys = {rows[0]: key for key, rows in answers.questions(view)}
        if lacking := [key for key in self._keys.values() if key not in answers_by_id]:
            raise OptionError(f"expected an answer to every question, got none to {listing(lacking, 3)}")

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        return {"answers": self._view.cell(rows[0], "trace_answers"), "prediction": self._answers[self._keys[rows[0]]]}

    def of_dropped(self, record: Original) -> Fields:
        return {"answers": record.gold["answers"], "prediction": self._answers.get(answers.key_of(record), "")}


class AnswersFromLogits(Joiner):
    def __init__(self, view: View, logits: Any, wishes: Wishes) -> None:
        if not (isinstance(logits, Sequence) and len(logits) == 2):
            raise OptionError(f"expected the answers by id, or the start and the end logits, got {excerpt(logits)}")
        self._view, self._finder, self._has_n_best = view, answers.AnswerFinder(view, logits, wishes), wishes.n_best

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        return {"answers": self._view.cell(rows[0], "trace_answers")} | self._finder.answer(rows)

    def of_dropped(self, record: Original) -> Fields:
        unknown = dict.fromkeys(["score", "start", "end", *["null_margin"] * self._finder.may_be_empty])
        others: Fields = unknown | ({"n_best": []} if self._has_n_best else {})
        return {"answers": record.gold["answers"], "prediction": ""} | others

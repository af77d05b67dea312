"""Predictions that are texts: generated targets, and answers to questions."""

from collections.abc import Mapping, Sequence
from typing import Any

from silo.arrays import as_array
from silo.dataset.decoder import Decoder
from silo.dataset.predictions import answers
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.predictions.outputs import Joiner, misfit
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import excerpt, listing
from silo.schema import TARGET_TEXT


class TargetJoiner(Joiner):
    def __init__(self, view: View, outputs: Sequence[Any], column: str) -> None:
        self._view, self._outputs, self._column = view, outputs, column
        self._decoder = Decoder(view, column)

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        row = rows[0]
        return (gold or {"target": self._target(row)}) | {"prediction": self._text(row, self._outputs[row])}

    def of_dropped(self, record: Original) -> Fields:
        return record.gold | {"prediction": ""}

    def _target(self, row: int) -> str:
        if TARGET_TEXT in self._view.schema.columns:
            return self._view.cell(row, TARGET_TEXT.name)
        return self._text(row, self._view.row(row)[self._column])

    def _text(self, row: int, given: Any) -> str:
        if isinstance(given, str):
            return given
        if (ids := as_array(given)).dtype.kind not in "iu" or ids.ndim != 1:
            raise misfit(self._view, row, "a text, or the ids that generate gave", ids)
        return self._decoder.text(ids, skip_special_tokens=True)


class Answers(Joiner):
    def __init__(self, view: View, outputs: Any) -> None:
        if not isinstance(outputs, Mapping):
            if not (isinstance(outputs, Sequence) and len(outputs) == 2):
                expected = "the answers by id, or the start and the end logits"
                raise OptionError(f"expected {expected}, got {excerpt(outputs)}")
            outputs = answers.best_answers(view, (outputs[0], outputs[1]), 30, None)
        self._view, self._answers = view, outputs
        self._keys = {rows[0]: key for key, rows in answers.questions(view)}
        if lacking := [key for key in self._keys.values() if key not in outputs]:
            raise OptionError(f"expected an answer to every question, got none to {listing(lacking, 3)}")

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        return {"answers": self._view.cell(rows[0], "trace_answers"), "prediction": self._answers[self._keys[rows[0]]]}

    def of_dropped(self, record: Original) -> Fields:
        return {"answers": record.gold["answers"], "prediction": self._answers.get(answers.key_of(record), "")}

"""A model's outputs, one for each row, as a prediction for each record."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from silo.arrays import Array, as_array
from silo.dataset import answers
from silo.dataset.decoder import Decoder
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import counted, excerpt, listing, warn
from silo.schema import NO_LABEL

Fields = dict[str, Any]
Join = Callable[[list[int]], Fields]
"""From the rows of one record to what is said of it."""


def predictions(view: View, outputs: Any, threshold: float) -> Iterator[Fields]:
    """It checks what it can before the first is asked for."""
    schema, summary = view.schema, view.manifest.summary
    if schema.names("position"):
        join = _of_questions(view, outputs)
    elif schema.names("words"):
        join = _Words(view, outputs)
    elif targets := [name for name in schema.names("ids") if schema[name].batch_name == "labels"]:
        join = _of_targets(view, _by_row(view, outputs), targets[0])
    elif schema.label_kind:
        join = _Labels(view, _by_row(view, outputs), threshold)
    else:
        raise OptionError(
            "predictions need data with labels, answers or targets. Prepare a test file like= the training data, "
            "with keep_unlabelled=True."
        )
    if view.index is None and (lacking := summary.records - summary.kept):
        warn(f"no prediction for {counted(lacking, 'record')} that the data left out. The others have their numbers.")
    if summary.truncated and schema.names("words"):
        warn(f"no prediction for the words that were cut off {counted(summary.truncated, 'sentence')}.")
    return (_with_origin(view, rows[0], join(rows)) for rows in view.rows_by_record())


def _with_origin(view: View, row: int, said: Fields) -> Fields:
    values = view.row(row)
    kept, (file, record) = {name: values[name] for name in view.schema.names("kept")}, view.origin(row)
    place = {f"silo_{name}" if name in kept else name: value for name, value in (("file", file), ("record", record))}
    return place | {f"kept_{name}" if name in said else name: value for name, value in kept.items()} | said


def _by_row(view: View, outputs: Any) -> Sequence[Any]:
    if isinstance(outputs, Mapping | str) or not hasattr(outputs, "__len__") or len(outputs) != len(view):
        got = f"{len(outputs):,}" if isinstance(outputs, Sequence | np.ndarray) else excerpt(outputs)
        raise OptionError(f"expected an output for each of {counted(len(view), 'row')}, in their order, got {got}")
    return outputs.tolist() if hasattr(outputs, "iloc") else outputs


def _misfit(view: View, row: int, expected: str, value: Array) -> OptionError:
    return OptionError(
        f"{view.name_row(row)}: expected {expected}, got {excerpt(value.tolist())} of the shape {value.shape}"
    )


def _name(names: list[str], value: Any) -> str | None:
    """Raises ValueError for what is neither a class nor its id."""
    if isinstance(value, str):
        return names[names.index(value)]
    if value not in (NO_LABEL, None) and (isinstance(value, float) or value not in range(len(names))):
        raise ValueError(value)
    return None if value in (NO_LABEL, None) else names[value]


def _of_questions(view: View, outputs: Any) -> Join:
    if not isinstance(outputs, Mapping):
        if not (isinstance(outputs, Sequence) and len(outputs) == 2):
            raise OptionError(f"expected the answers by id, or the start and the end logits, got {excerpt(outputs)}")
        outputs = answers.best_answers(view, (outputs[0], outputs[1]), 30, None)
    keys = {rows[0]: key for key, rows in answers.questions(view)}
    if lacking := [key for key in keys.values() if key not in outputs]:
        raise OptionError(f"expected an answer to every question, got none to {listing(lacking, 3)}")
    return lambda rows: {"answers": view.cell(rows[0], "trace_answers"), "prediction": outputs[keys[rows[0]]]}


def _of_targets(view: View, outputs: Sequence[Any], column: str) -> Join:
    decoder = Decoder(view, column)

    def text(row: int, given: Any) -> str:
        if isinstance(given, str):
            return given
        if (ids := as_array(given)).dtype.kind not in "iu" or ids.ndim != 1:
            raise _misfit(view, row, "a text, or the ids that generate gave", ids)
        return decoder.text(ids, skip_special_tokens=True)

    return lambda rows: {
        "target": text(rows[0], view.row(rows[0])[column]),
        "prediction": text(rows[0], outputs[rows[0]]),
    }


class _Labels:
    def __init__(self, view: View, outputs: Sequence[Any], threshold: float) -> None:
        self._view, self._outputs, self._threshold = view, outputs, threshold
        self._names, self._kind = view.manifest.labels.get("label", []), view.schema.label_kind
        scores = (own for own in map(as_array, outputs) if own.dtype.kind == "f" and own.size)
        self._are_logits = any(own.min() < 0 or own.max() > 1 for own in scores)

    def __call__(self, rows: list[int]) -> Fields:
        gold, given = self._view.row(rows[0])["label"], [as_array(self._outputs[row]) for row in rows]
        try:
            if self._kind == "number":
                mean = float(np.mean([float(own.item()) for own in given]))
                return {"label": None if gold == NO_LABEL else gold, "prediction": mean}
            return self._several(gold, given) if self._kind == "multi" else self._one(gold, given)
        except (TypeError, ValueError):
            scores = f"a score for each of {counted(len(self._names), 'label')}, or "
            expected = {"number": "a number", "class": f"{scores}one's id or name", "multi": f"{scores}a list of names"}
            raise _misfit(self._view, rows[0], expected[self._kind or ""], given[0]) from None

    def _scores(self, given: list[Array]) -> Array:
        if np.isnan(scores := np.array(given, np.float64).reshape(len(given), len(self._names))).any():
            raise ValueError(scores)
        return scores

    def _one(self, gold: int, given: list[Array]) -> Fields:
        said: Fields = {"label": _name(self._names, gold)}
        if not given[0].ndim:
            return said | {"prediction": Counter(_name(self._names, own.item()) for own in given).most_common(1)[0][0]}
        scores = self._scores(given).mean(axis=0)
        if self._are_logits:
            scores = (powers := np.exp(scores - scores.max())) / powers.sum()
        return said | {"prediction": self._names[scores.argmax()], "score": round(float(scores.max()), 6)}

    def _several(self, gold: Array, given: list[Array]) -> Fields:
        if all(own.dtype.kind == "U" or not own.size for own in given):
            found = {_name(self._names, name) for own in given for name in own.ravel().tolist()}
        else:
            scores = self._scores(given).max(axis=0)
            if given[0].dtype.kind != "f" and not {*scores} <= {0, 1}:
                raise ValueError(scores)
            scores = (1 + np.tanh(scores / 2)) / 2 if self._are_logits else scores
            found = {self._names[at] for at in np.flatnonzero(scores > self._threshold)}
        names = None if NO_LABEL in gold else [self._names[at] for at in gold]
        return {"label": names, "prediction": [name for name in self._names if name in found]}


class _Words:
    def __init__(self, view: View, outputs: Any) -> None:
        self._view, self._names = view, view.manifest.training_labels | view.manifest.labels
        known = [
            *dict.fromkeys([*view.schema.names("word_label"), *self._names, *["head"] * ("deprel" in self._names)])
        ]
        if not known:
            raise OptionError("the data has no labels. Prepare it like= the training data, whose labels it then knows.")
        if not isinstance(outputs, Mapping) and len(known) == 1:
            outputs = {known[0]: outputs}
        if not isinstance(outputs, Mapping) or not outputs.keys() <= {*known}:
            raise OptionError(f"expected a dict with the outputs for some of {listing(known)}, got {excerpt(outputs)}")
        self._outputs = {column: _by_row(view, own) for column, own in outputs.items()}
        counts, facts = view.lengths("word_lengths").tolist(), view.tokenizer("input_ids")
        # Decided for all rows at once: words that are padded could pass for pieces in a short row.
        self._are_words = {name: list(map(len, own)) == counts for name, own in self._outputs.items()}
        self._opening = len(facts.single.prefix)

    def __call__(self, rows: list[int]) -> Fields:
        said: Fields = {}
        windows = list(map(self._view.row, rows))
        for at, (row, window) in enumerate(zip(rows, windows, strict=True)):
            fields = {"words": window["words"]}
            for column in self._outputs:
                if column in window:
                    fields[column] = self._named(column, window[column].tolist())
                name = "prediction" if len(self._outputs) == 1 else f"predicted_{column}"
                fields[name] = self._predicted(column, row, window)
            repeated = self._repeated(windows[at - 1], window) if at else 0
            for name, values in fields.items():
                said.setdefault(name, []).extend(values[repeated:])
        return said

    def _named(self, column: str, values: list[Any]) -> list[Any]:
        if column == "head":
            return [None if value == NO_LABEL else int(value) for value in values]
        return [_name(self._names[column], value) for value in values]

    def _predicted(self, column: str, row: int, window: Fields) -> list[Any]:
        given, lengths = as_array(self._outputs[column][row]), window["word_lengths"]
        classes = len(self._names.get(column, ()))
        has_scores = given.ndim == 2 and (column == "head" or given.shape[1] == classes)
        with contextlib.suppress(TypeError, ValueError):
            if (has_scores or given.ndim == 1) and (self._are_words[column] or len(given) >= len(window["input_ids"])):
                own = given if self._are_words[column] else given[self._opening + lengths.cumsum() - lengths]
                return self._named(column, (own.argmax(axis=1) if has_scores else own).tolist())
        sizes = f"for each of its {len(window['input_ids'])} ids, or in every row for each word ({len(lengths)} here)"
        raise _misfit(self._view, row, f"a label or {counted(classes, 'score')} {sizes}", given)

    def _repeated(self, before: Fields, window: Fields) -> int:
        """A window repeats as many words as fit in the overlap, and leave room for one more."""
        ends = window["word_lengths"].cumsum()
        for count in range(min(len(ends) - 1, ends.searchsorted(self._view.options["overlap"], "right")), 0, -1):
            if before["words"][-count:] == window["words"][:count]:
                return count
        return 0

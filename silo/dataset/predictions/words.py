"""Predictions of each word's labels."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from silo.arrays import as_array
from silo.dataset.class_order import ClassNames
from silo.dataset.predictions.coverage import Fields, Original
from silo.dataset.predictions.entities import are_entity_tags, entities
from silo.dataset.predictions.outputs import Joiner, Wishes, by_row, misfit, name_of, softmax
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import counted, excerpt, listing
from silo.schema import NO_LABEL, WHOLE_TEXT


class WordJoiner(Joiner):
    def __init__(self, view: View, outputs: Any, of_model: ClassNames, wishes: Wishes) -> None:
        """Checks the outputs, and sorts them by the column of labels that they predict.

        `of_model` has the model's classes for the columns where it numbers them otherwise than the data does.
        """
        self._view, self._own_names = view, view.manifest.training_labels | view.manifest.labels
        self._names = self._own_names | of_model
        heads = ["head"] * ("deprel" in self._names)
        known = list(dict.fromkeys([*view.schema.names("word_label"), *self._names, *heads]))
        if not known:
            raise OptionError("the data has no labels. Prepare it like= the training data, or pass labels=.")
        if not isinstance(outputs, Mapping) and len(meant := list(of_model) or known) == 1:
            outputs = {meant[0]: outputs}
        if not isinstance(outputs, Mapping) or not outputs.keys() <= {*known}:
            raise OptionError(f"expected a dict with the outputs for some of {listing(known)}, got {excerpt(outputs)}")
        self._outputs = {column: by_row(view, own) for column, own in outputs.items()}
        counts, facts = view.lengths("word_lengths").tolist(), view.tokenizer("input_ids")
        # Decided for all rows at once: words that are padded could pass for pieces in a short row.
        self._are_words = {name: list(map(len, own)) == counts for name, own in self._outputs.items()}
        self._opening, self._keeps_end = len(facts.single.prefix), facts.keeps_end
        self._has_texts, self._are_logits = WHOLE_TEXT in view.schema.columns, not wishes.probabilities
        tagged = (column for column in self._outputs if are_entity_tags(self._names.get(column, ())))
        wants_entities = self._has_texts if wishes.entities is None else wishes.entities
        self._of_entities = next(tagged, None) if wants_entities else None

    def of_rows(self, rows: list[int], gold: Fields | None) -> Fields:
        stored: Fields = {name: [] for name in ("words", *self._outputs) if name in self._view.columns}
        predicted: Fields = {column: [] for column in self._outputs}
        scores: list[float] = []
        for row, window, repeated in windows_of(self._view, rows):
            for name, values in stored.items():
                own = window[name] if name == "words" else _named(self._own_names.get(name), window[name].tolist())
                values.extend(own[repeated:])
            for column, values in predicted.items():
                own, of_words = self._predicted(column, row, window)
                values.extend(own[repeated:])
                scores += of_words[repeated:] if column == self._of_entities else []
        fields = self._fields(gold if gold and self._has_all_windows(gold, stored) else stored, predicted)
        if not self._of_entities:
            return fields
        tags, words = predicted[self._of_entities], fields["words"]
        text = self._view.cell(rows[0], WHOLE_TEXT.name) if self._has_texts else None
        unseen = (len(words) - len(tags)) * self._keeps_end
        scores = [0] * unseen + scores if scores else []
        found = entities(text or " ".join(words), words, [None] * unseen + tags, scores or None)
        return fields | {"entities": found}

    def of_dropped(self, record: Original) -> Fields:
        fields = self._fields(record.gold, {column: [] for column in self._outputs})
        return fields | ({"entities": []} if self._of_entities else {})

    def _has_all_windows(self, gold: Fields, stored: Fields) -> bool:
        return not self._view.has_windows or len(gold["words"]) == len(stored["words"])

    def _fields(self, gold: Fields, predicted: Fields) -> Fields:
        """Joins a sentence's gold and predicted labels.

        A word that the model never saw is in no entity, and has no other label.
        """
        fields = {"words": gold["words"]}
        for column, values in predicted.items():
            if column in gold:
                fields[column] = _named(None, gold[column]) if column == "head" else gold[column]
            unseen = ["O" if "O" in self._names.get(column, ()) else None] * (len(gold["words"]) - len(values))
            name = "prediction" if len(predicted) == 1 else f"predicted_{column}"
            fields[name] = unseen + values if self._keeps_end else values + unseen
        return fields

    def _predicted(self, column: str, row: int, window: Fields) -> tuple[list[Any], list[float]]:
        """Gives the label of each word of a row, and its probability if there are scores and entities need them."""
        given, lengths = as_array(self._outputs[column][row]), window["word_lengths"]
        classes = len(self._names.get(column, ()))
        has_scores = given.ndim == 2 and (
            column == "head" or given.shape[1] in (classes, len(self._view.trained_labels(column)))
        )
        with contextlib.suppress(TypeError, ValueError):
            if (has_scores or given.ndim == 1) and (self._are_words[column] or len(given) >= len(window["input_ids"])):
                own = given if self._are_words[column] else given[self._opening + lengths.cumsum() - lengths]
                labels = _named(self._names.get(column), (own.argmax(axis=1) if has_scores else own).tolist())
                if not (has_scores and column == self._of_entities):
                    return labels, []
                return labels, (softmax(own) if self._are_logits else own).max(axis=1).tolist()
        sizes = f"for each of its {len(window['input_ids'])} ids, or in every row for each word ({len(lengths)} here)"
        raise misfit(self._view, row, f"a label or {counted(classes, 'score')} {sizes}", given)


def windows_of(view: View, rows: list[int]) -> Iterator[tuple[int, Fields, int]]:
    """Yields each row of a sentence with its values, and how many of its first words the row before it had too."""
    before = None
    for row, window in zip(rows, map(view.row, rows), strict=True):
        yield row, window, _repeated(before, window, view.options["overlap"]) if before else 0
        before = window


def _repeated(before: Fields, window: Fields, overlap: int) -> int:
    """Counts the words that a window repeats: as many as fit in the overlap and leave room for one more."""
    ends = window["word_lengths"].cumsum()
    for count in range(min(len(ends) - 1, ends.searchsorted(overlap, "right")), 0, -1):
        if before["words"][-count:] == window["words"][:count]:
            return count
    return 0


def _named(names: list[str] | None, values: list[Any]) -> list[Any]:
    """Turns label ids into their names. Without `names`, as for heads, the values stay numbers."""
    if names is None:
        return [None if value in (NO_LABEL, None) else int(value) for value in values]
    return [name_of(names, value) for value in values]

"""A model's outputs, one for each row, as a prediction for each record."""

import heapq
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

from silo.arrays import as_array
from silo.dataset import class_order
from silo.dataset.class_order import ClassNames
from silo.dataset.for_models import class_column
from silo.dataset.predictions import coverage
from silo.dataset.predictions.choices import ChoiceJoiner
from silo.dataset.predictions.coverage import Fields
from silo.dataset.predictions.labels import Labels
from silo.dataset.predictions.outputs import Joiner, by_row
from silo.dataset.predictions.texts import Answers, TargetJoiner
from silo.dataset.predictions.words import WordJoiner
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import listing


def predictions(
    view: View, outputs: Any, of_model: ClassNames, threshold: float, probabilities: bool, transform: Any
) -> Iterator[Fields]:
    """Joins a model's outputs to their records. It checks what it can before the first record is asked for."""
    joiner = _joiner(view, outputs, of_model, threshold, probabilities)
    records, origins = view.rows_by_record(), view.all_origins()
    golds = coverage.uncut_gold(view, [rows[0] for rows in records], transform)
    with_rows = (
        (int(origins[rows[0]]), _kept(view, rows[0]), joiner.of_rows(rows, gold))
        for rows, gold in zip(records, golds, strict=False)
    )
    without = [(each.origin, each.kept, joiner.of_dropped(each)) for each in coverage.dropped(view, transform)]
    return (_line(view, *parts) for parts in heapq.merge(with_rows, without, key=itemgetter(0)))


def classes_of(view: View, outputs: Any, labels: Any) -> ClassNames:
    """Gives the classes in the order that the outputs number them, by column.

    It may be empty if that is the data's order.
    """
    if labels is not None:
        column = class_column(view)
        own = view.trained_labels(column)
        return {column: class_order.matched(own, class_order.in_order(labels), "labels=")}
    parts = list(outputs.values()) if isinstance(outputs, Mapping) else [outputs]
    rows = [part[0] for part in parts if isinstance(part, list) and part]
    if known := next((part.classes for part in parts + rows if getattr(part, "classes", None)), None):
        return {
            column: class_order.matched(view.trained_labels(column), known[column], "the model") for column in known
        }
    of_trainer = view.stores[0].classes_of_trainer
    for column, names in of_trainer.items():
        own = view.manifest.labels.get(column, [])
        first = as_array(next(iter(by_row(view, parts[0]))))
        if own == names[: len(own)] or (first.dtype.kind == "f" and first.shape[-1:] == (len(names),) != (len(own),)):
            return of_trainer
        if first.dtype.kind != "U":
            raise OptionError(
                f"the outputs may number the classes as the model does ({listing(names)}), or as the data does "
                f"({listing(own)}). Pass labels=model.config.id2label, or labels=data.labels[{column!r}]."
            )
    return of_trainer


def _joiner(view: View, outputs: Any, of_model: ClassNames, threshold: float, probabilities: bool) -> Joiner:
    schema = view.schema
    if schema.names("position"):
        return Answers(view, outputs)
    if schema.label_kind == "choice":
        return ChoiceJoiner(view, by_row(view, outputs), probabilities)
    if schema.names("words"):
        return WordJoiner(view, outputs, of_model)
    if targets := [name for name in schema.names("ids") if schema[name].batch_name == "labels"]:
        return TargetJoiner(view, by_row(view, outputs), targets[0])
    if schema.label_kind or of_model:
        names = (view.manifest.labels | of_model).get("label", [])
        return Labels(view, by_row(view, outputs), names, threshold, probabilities)
    raise OptionError(
        "predictions need data with labels, answers or targets. Prepare a test file like= the training data, "
        "with keep_unlabelled=True, or pass the model's classes as labels=."
    )


def _kept(view: View, row: int) -> Fields:
    values = view.row(row)
    return {name: values[name] for name in view.schema.names("kept")}


def _line(view: View, origin: int, kept: Fields, said: Fields) -> Fields:
    place = zip(("file", "record"), view.stores[0].origin(origin), strict=True)
    fields = {f"silo_{name}" if name in kept else name: value for name, value in place}
    return fields | {f"kept_{name}" if name in said else name: value for name, value in kept.items()} | said

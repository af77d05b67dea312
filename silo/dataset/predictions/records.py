"""A model's outputs, one for each row, as a prediction for each record."""

import heapq
from collections.abc import Iterator, Mapping
from operator import itemgetter
from typing import Any

from silo.arrays import Array, as_array
from silo.dataset import class_order
from silo.dataset.class_order import ClassNames
from silo.dataset.documents import is_chat
from silo.dataset.for_models import class_column
from silo.dataset.predictions import coverage
from silo.dataset.predictions.choices import ChoiceJoiner
from silo.dataset.predictions.coverage import Fields
from silo.dataset.predictions.labels import Labels, SeveralLabels
from silo.dataset.predictions.outputs import Joiner, Wishes, by_row, unwrapped
from silo.dataset.predictions.texts import Answers, AnswersFromLogits, Continuations, TargetJoiner
from silo.dataset.predictions.words import WordJoiner
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import listing


def predictions(view: View, outputs: Any, of_model: ClassNames, wishes: Wishes, transform: Any) -> Iterator[Fields]:
    """Joins a model's outputs to their records. It checks what it can before the first record is asked for."""
    joiner = joiner_for(view, outputs, of_model, wishes)
    records, origins, kept = view.rows_by_record(), view.all_origins(), view.schema.names("kept")
    golds = coverage.uncut_gold(view, [rows[0] for rows in records], transform)
    with_rows = (
        (int(origins[rows[0]]), {name: view.value(rows[0], name) for name in kept}, joiner.of_rows(rows, gold))
        for rows, gold in zip(records, golds, strict=False)
    )
    without = [(each.origin, each.kept, joiner.of_dropped(each)) for each in coverage.dropped(view, transform)]
    merged = heapq.merge(with_rows, without, key=itemgetter(0))
    return (line_of(view.stores[0].origin(origin), *parts) for origin, *parts in merged)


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


def joiner_for(view: View, outputs: Any, of_model: ClassNames, wishes: Wishes, prompts: Array | None = None) -> Joiner:
    """Chooses how outputs become predictions. With the `prompts` of a batch, they may be what a model wrote on."""
    schema = view.stores[0].schema
    if schema.names("position"):
        return Answers(view, outputs) if isinstance(outputs, Mapping) else AnswersFromLogits(view, outputs, wishes)
    if schema.label_kind == "choice":
        return ChoiceJoiner(view, by_row(view, outputs), wishes)
    if schema.names("words"):
        return WordJoiner(view, outputs, of_model, wishes)
    if "source_ids" in view.columns:
        return TargetJoiner(view, by_row(view, outputs))
    if schema.names("label") and not schema.label_kind:
        return SeveralLabels(view, outputs, of_model, wishes)
    if (schema.label_kind and (prompts is None or not is_chat(view))) or of_model:
        return Labels(view, by_row(view, outputs), (view.manifest.labels | of_model).get("label", []), wishes)
    if prompts is not None:
        return Continuations(view, by_row(view, outputs), prompts)
    raise OptionError(
        "predictions need data with labels, answers or targets. Prepare a test file like= the training data, or pass "
        "the model's classes as labels=."
    )


def joiner_of_batch(rows: View, batch: Mapping[str, Any], outputs: Any, of_model: ClassNames, wishes: Wishes) -> Joiner:
    """Does what `joiner_for` does, for what a model has returned for one batch of these rows."""
    outputs, ids = unwrapped(outputs), next((own for name, own in batch.items() if name.endswith("input_ids")), None)
    if ids is None:  # A collate function may give its arrays any names.
        return joiner_for(rows, outputs, of_model, wishes)
    if "word_mask" in batch:
        counts, width = rows.lengths("word_lengths").tolist(), batch["word_mask"].shape[1]
        has_root = len(ids.shape) == 3

        def of_words(own: Any) -> Any:
            is_by_word = getattr(own, "shape", ())[1:2] == (width,) and (has_root or width != ids.shape[1])
            return [row[has_root:][:count] for row, count in zip(own, counts, strict=True)] if is_by_word else own

        outputs = (
            {name: of_words(own) for name, own in outputs.items()} if isinstance(outputs, dict) else of_words(outputs)
        )
    return joiner_for(rows, outputs, of_model, wishes, as_array(ids))


def line_of(origin: tuple[str | None, int], kept: Fields, said: Fields) -> Fields:
    """Joins a record's place, its kept fields and its prediction. Where two have one name, neither is lost."""
    place = {"record": origin[1]} if origin[0] is None else {"file": origin[0], "record": origin[1]}
    if not kept:
        return place | said
    fields = {f"silo_{name}" if name in kept else name: value for name, value in place.items()}
    return fields | {f"kept_{name}" if name in said else name: value for name, value in kept.items()} | said

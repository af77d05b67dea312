"""The ids that a model gives its classes, and data whose labels have those ids."""

import re
from typing import Any

from silo.dataset import class_order
from silo.dataset.class_order import ClassNames
from silo.dataset.dataset import Dataset
from silo.dataset.for_models import class_column
from silo.dataset.mixes.mix import Mix
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.loader.collators.words import TokenLabels
from silo.phrases import counted, flag, listing
from silo.transformers import models

_UNNAMED = re.compile(r"LABEL_\d+")


def classes_for(view: View, model: Any, training: View | None, collate: Any) -> ClassNames:
    """Numbers the data's classes as the model's head names them, or else as the training set does."""
    column = collate.column if isinstance(collate, TokenLabels) else class_column(view)
    own, of_training = view.manifest.labels, training.manifest.labels if training else {}
    try:
        head = _of_head(view, model, column, of_training.get(column))
        theirs = {name: (names, "the training set") for name, names in of_training.items() if name in own}
        theirs |= {column: (head, "the model")} if head else {}
        return {name: class_order.matched(view.trained_labels(name), *theirs[name]) for name in theirs}
    except OptionError as error:
        raise DatasetError(
            f"{view.stores[0].path}: {error} If they mean the same, rename the data's in a transform. "
            "To train on other classes, load the model with "
            f"id2label=dict(enumerate(data.labels[{column!r}])). To leave a dev set's own classes out, prepare it with "
            f"{flag('like')} and {flag('unknown_labels', 'ignore')}."
        ) from None


def with_classes(data: Dataset, classes: ClassNames) -> Dataset:
    """Gives the data with its labels numbered as in `classes`, or the data itself if its ids are right already."""
    own, is_multi = data.labels, data._view.schema.label_kind == "multi"
    changed = {
        column: names
        for column, names in classes.items()
        if column in own and own[column] != (names if is_multi else names[: len(own[column])])
    }
    if not changed:
        return data
    if isinstance(data, Mix):
        return data._with_parts({name: _renumbered(part, changed) for name, part in data.parts.items()})
    return _renumbered(data, changed)


def name_head(model: Any, view: View, classes: ClassNames, collate: Any) -> None:
    """Writes the classes into a head that has no names, so that the saved model knows them."""
    names = classes.get(collate.column if isinstance(collate, TokenLabels) else class_column(view), [])
    if models.is_a(model, "Classification") and len(names) == models.setting(model, "num_labels"):
        names = _named_classes(model) or names
        model.config.id2label = dict(enumerate(names))
        model.config.label2id = {name: number for number, name in enumerate(names)}


def _renumbered(data: Dataset, classes: ClassNames) -> Dataset:
    return Dataset(class_order.renumbered(data._view, classes), data._run)


def _named_classes(model: Any) -> list[str] | None:
    """Gives the class names in a model's configuration, or None if it does not name all of its outputs.

    It prefers id2label, since a model that was loaded with a new one keeps its old label2id.
    """
    for mapping in filter(None, (models.setting(model, "id2label"), models.setting(model, "label2id"))):
        if not all(map(_UNNAMED.fullmatch, names := class_order.in_order(mapping))):
            return names if len(names) == models.setting(model, "num_labels") else None
    return None


def _of_head(view: View, model: Any, column: str, trained: list[str] | None) -> list[str] | None:
    """Gives the classes of the model's outputs, or None if it has no head that tells."""
    own, named, count = view.trained_labels(column), _named_classes(model), models.setting(model, "num_labels")
    if not models.is_a(model, "Classification"):  # Its configuration may be left over from another task.
        return named if named and own and {*own} <= {*named} else None
    if view.schema.label_kind == "number":
        if count != 1:
            raise DatasetError(f"{view.stores[0].path}: it needs num_labels=1, but the model has {count}.")
        return None
    names = trained or own
    if count == 1 and len(names) <= 2 and view.schema.label_kind != "multi":
        return None  # One logit tells two classes apart.
    if named or not names:
        return named
    if len(names) == count:
        return names
    if all(name.isdecimal() and int(name) < count for name in names):
        return list(map(str, range(count)))
    if trained and len(names) < count:
        return [*names, *(f"LABEL_{number}" for number in range(len(names), count))]
    raise DatasetError(
        f"{view.stores[0].path}: it needs num_labels={len(names)} for {listing(names)}, but the model has "
        f"{counted(count, 'output')} without names. Load it with an id2label that has these classes."
    )

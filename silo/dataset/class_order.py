"""Data and outputs whose classes are numbered as a model numbers them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import bad_option, listing

ClassNames = dict[str, list[str]]
"""For each column of labels, the classes in the order of their ids."""


class ClassScores(np.ndarray[Any, Any]):
    """An array of a model's outputs that remembers the model's classes, as do the arrays that NumPy makes of it."""

    classes: ClassNames | None

    def __array_finalize__(self, source: Any) -> None:
        self.classes = getattr(source, "classes", None)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return with_classes, (np.asarray(self), self.classes)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        """Keeps the classes on a result that is an array. A mean or a sum of everything is a plain number."""
        return super().__array_wrap__(array, context) if array.ndim else array[()]


def with_classes(outputs: Any, classes: ClassNames) -> ClassScores:
    scores: ClassScores = outputs.view(ClassScores)
    scores.classes = classes
    return scores


def renumbered(view: View, classes: ClassNames) -> View:
    """Gives the same rows with other ids for their labels, which are stored by name."""
    return View([store.with_labels(classes) for store in view.stores], view.index)


def in_order(names: Sequence[str] | Mapping[Any, Any]) -> list[str]:
    """Reads a list of classes, or a model's `id2label` or `label2id`."""
    if not isinstance(names, Mapping):
        return list(map(str, names))
    is_by_name = all(isinstance(name, str) and isinstance(at, int) for name, at in names.items())
    by_id = {at: name for name, at in names.items()} if is_by_name else names
    if sorted(map(str, by_id)) != sorted(map(str, range(len(names)))):
        raise bad_option("labels", "a list of classes, or a model's id2label", names)
    return [str(by_id[at]) for at in sorted(by_id, key=int)]


def matched(own: Sequence[str], theirs: Sequence[str], whose: str) -> list[str]:
    """Gives `theirs` in the data's own spelling. Raises OptionError if they lack one of the data's classes.

    Names match if they differ only in case. If a model's classes are no numbers and the data's are, those are ids.
    """
    folded = [name.casefold() for name in theirs]
    places = {name: at for at, name in enumerate(theirs)}
    if len({*folded}) == len(folded) and len({name.casefold() for name in own}) == len(own):
        places |= {name: folded.index(name.casefold()) for name in own if name.casefold() in folded}
    # Beside "1 star", a 1 is an id only if there is a 0.
    has_numbers = any(name.isdecimal() or ("0" not in own and re.search(r"\b\d", name)) for name in theirs)
    if own and all(map(str.isdecimal, own)) and not has_numbers:
        places = {str(at): at for at in range(len(theirs))}
    if lacking := [name for name in own if name not in places]:
        raise OptionError(
            f"the data has classes that {whose} lacks: {listing(lacking)}. Those of {whose} are {listing(theirs)}."
        )
    spelling = {places[name]: name for name in own}
    return [spelling.get(at, name) for at, name in enumerate(theirs)]

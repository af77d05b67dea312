"""How a run differs from an earlier one: in its recipe, and in which input is which."""

import json
from array import array
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise
from operator import attrgetter
from typing import Any

from silo.files.paged import Paged, in_order
from silo.format.manifest import InputInfo, Provenance, Settings, StoredFilter
from silo.phrases import excerpt, flag, listing

REMOVED = -1


def follow_inputs(old: Paged[InputInfo], new: Paged[InputInfo]) -> Sequence[int]:
    """Gives the new number of each old input: untouched ones first, then moved ones, then edited ones."""
    if old == new and all(info.location or info.likeness for info in old):
        return range(len(old))
    numbers, is_taken = array("i", [REMOVED]) * len(old), bytearray(len(new))
    for key in (attrgetter("location", "likeness"), lambda info: (info.likeness,), lambda info: (info.location,)):
        if REMOVED not in numbers or 0 not in is_taken:
            break
        free = in_order((key(info), number) for number, info in enumerate(new) if not is_taken[number])
        candidate = next(free, None)
        for wanted, number in in_order((key(info), at) for at, info in enumerate(old) if numbers[at] == REMOVED):
            while candidate and candidate[0] < wanted:
                candidate = next(free, None)
            if candidate and candidate[0] == wanted and any(wanted):
                numbers[number], is_taken[candidate[1]], candidate = candidate[1], True, next(free, None)
    return numbers


def differences(old: Provenance, new: Provenance) -> Iterator[str]:
    if old.derivation:
        yield f"it was made by {old.derivation.steps[-1].name}"
    yield from recipe_differences(old.recipe, new.recipe)
    numbers = follow_inputs(old.inputs, new.inputs)
    if removed := numbers.count(REMOVED):
        names = islice((info.name for info, number in zip(old.inputs, numbers, strict=True) if number == REMOVED), 3)
        yield f"the input {', '.join(names)}{f' and {removed - 3:,} more' if removed > 3 else ''} was removed"
    order = array("i", filter(REMOVED.__ne__, numbers))
    if any(before > after for before, after in pairwise(order)):
        first = next(now for now, place in zip(order, in_order(order), strict=True) if now != place)
        yield f"the inputs were reordered ({new.inputs[first].name} now comes later)"


def recipe_differences(old: Settings, new: Settings) -> Iterator[str]:
    if old.task != new.task:
        yield f"the task was {old.task}, now {new.task}"
        return
    if old.tokenizers != new.tokenizers:
        yield "the tokenizer's content differs"
    if old.chat != new.chat and old.options.get("template") == new.options.get("template"):
        yield "the tokenizer's chat template, or a token that it names, differs"
    if old.keeps_end != new.keeps_end:
        yield "the side on which the tokenizer truncates differs"
    yield from _differences_in_filters(old.filters, new.filters)
    before, after = _settings(old), _settings(new)
    for name, now in after.items():
        if name in new.found and old.found.get(name) == new.found[name]:
            continue  # Its file has only moved.
        if name not in before or _exactly(before[name]) != _exactly(now):
            was = _shown(before[name]) if name in before else "not recorded"
            yield f"{name if ' ' in name else flag(name).rstrip('=')} was {was}, now {_shown(now)}"


def _differences_in_filters(old: list[StoredFilter], new: list[StoredFilter]) -> Iterator[str]:
    names_before, names_now = ([each.name for each in filters] for filters in (old, new))
    if names_before != names_now:
        yield f"the filters were {listing(names_before)}, now {listing(names_now)}"
        return
    for before, after in zip(old, new, strict=True):
        for name, now in after.effect.items():
            if (was := before.effect.get(name)) != now:
                change = "names other content" if name in after.contents else f"was {_shown(was)}, now {_shown(now)}"
                yield f"{name} of the filter {after.name} {change}"


def _settings(recipe: Settings) -> dict[str, Any]:
    """Lists what a recipe holds, under the names by which a message calls it."""
    return {
        **recipe.options,
        **recipe.reading,
        "special": recipe.special,
        "transform": recipe.transform,
        "the word fields": recipe.word_columns,
        "the fixed label ids": recipe.known_labels,
        "the declared class names": recipe.class_names,
    }


def _exactly(value: Any) -> Any:
    """Keeps 0 and false apart inside an object, as a template that gets it does."""
    return json.dumps(value, sort_keys=True) if isinstance(value, dict) else value


def _shown(value: Any) -> str:
    return "not given" if value in (None, (), {}) else excerpt(value)

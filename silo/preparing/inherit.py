"""Joins a request with what `like=` passes on from an earlier run."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

from silo.errors import OptionError
from silo.files.paths import folder_at, may_exist
from silo.format.health import stored_tokenizer
from silo.format.layout import CORPUS
from silo.format.manifest import Manifest
from silo.format.opening import preparation_in, read_manifest, require_ids
from silo.phrases import flag, listing
from silo.preparing.intake import NO_FILTER
from silo.preparing.request import Request
from silo.sources.base import Record
from silo.sources.options import ReadOptions
from silo.sources.resolve import Paths
from silo.tasks import task_class
from silo.tasks.base import Task
from silo.tasks.fields import MISSING, lookup


class Choices(NamedTuple):
    """What decides the rows, whether it was given or inherited."""

    task: Task
    tokenizers: list[object]
    special: dict[str, str]
    reading: ReadOptions
    labels: dict[str, list[str]]
    earlier: Manifest | None = None
    inherits_kept: bool = False


def choose(request: Request) -> Choices:
    reading = replace(ReadOptions(**request.as_stored()), no_header=bool(request.no_header))
    special = dict(request.special or {})
    if request.like is None:
        task = request.task or task_class("text")()
        return Choices(task, _present(request.tokenizer, task.second_tokenizer), special, reading, {})

    folder = preparation_in(folder_at(getattr(request.like, "path", request.like)))
    earlier = read_manifest(folder)
    require_ids(folder, earlier)
    recipe = earlier.provenance.recipe
    kind = type(request.task) if request.task else task_class(recipe.task)
    if kind.name != recipe.task and not (recipe.chat and "template" in kind.declared):
        problem = f"expected a dataset of the {kind.name} task, got one of {recipe.task}"
        raise OptionError(f"{flag('like', str(folder))}: {problem}")
    given = request.task.given() if request.task else {}
    inherited = {name: value for name, value in recipe.options.items() if name in kind.declared}
    inherited = kind.passed_on(inherited, given, recipe.word_columns)
    if given.get("overflow") in ("truncate", "drop"):
        inherited.pop("overlap", None)
    if given.get("specials_as_text") or given.get("no_special_tokens"):
        del inherited["specials_as_tokens"]
    if given.get("template") or given.get("plain"):
        inherited |= {"template": None, "plain": False}
    if "field" in given or "fields" in given:
        inherited = {name: value for name, value in inherited.items() if name not in ("field", "fields")}
    # Another field may hold the same labels under another name. Only another kind means other labels.
    labels = earlier.labels
    if given.get("label_kind", inherited.get("label_kind")) != inherited.get("label_kind") or given.get("label") == "":
        labels = {}
        inherited |= {"labels": None, "label_kind": None}
    task = kind(**(inherited | given))
    stored = [stored_tokenizer(folder, earlier, number) for number in range(len(earlier.tokenizers))]
    tokenizers = _present(request.tokenizer or stored[0], task.second_tokenizer or (stored[1] if stored[1:] else None))
    # How a file is read belongs to that file, except that columns without a header go by number in both.
    if request.no_header is None:
        reading = replace(reading, no_header=recipe.reading["no_header"])
    inherited_special = recipe.special if request.tokenizer is None else {}
    return Choices(task, tokenizers, inherited_special | special, reading, labels, earlier, "keep" not in given)


def task_with(task: Task | None, like: Any, options: dict[str, Any]) -> Task:
    """Gives the task of a request, with some more options."""
    if task is not None:
        return type(task)(**task.given() | options)
    earlier = like is not None and read_manifest(preparation_in(folder_at(getattr(like, "path", like))))
    return task_class(earlier.provenance.recipe.task if earlier else "text")(**options)


def with_files_found(request: Request, choices: Choices) -> tuple[Any, Choices]:
    """Gives the inputs, and a task that names its other files.

    It finds those in a folder whose layout it knows. Only failing that does it take the corpus of `like`.
    """
    inputs, task = request.inputs, choices.task
    only = inputs[0] if isinstance(inputs, list | tuple) and len(inputs) == 1 else inputs
    is_path = isinstance(only, str | os.PathLike) and may_exist(os.fspath(only))
    if is_path and (found := task.with_files_of(os.fspath(only))):
        return Paths([found[1]]), choices._replace(task=found[0])
    if choices.earlier and choices.earlier.corpus:
        task = task.with_corpus(str(folder_at(getattr(request.like, "path", request.like)) / CORPUS))
    return inputs, choices._replace(task=task)


def with_present_fields(choices: Choices, first: Callable[[], list[Record]]) -> Choices:
    """Leaves out the inherited kept fields that none of the first records has."""
    task = choices.task
    if not (choices.inherits_kept and task.keep and (records := first())):
        return choices
    keep = [name for name in task.keep if any(lookup(record, name) is not MISSING for record in records)]
    return choices._replace(task=replace(task, keep=keep))


def check_cleaning(request: Request, earlier: Manifest | None) -> None:
    """Refuses to go on without the transform or the filters of the `like` dataset. Such data may only look right."""
    if earlier and earlier.provenance.recipe.filters and not request.filter:
        names = listing(each.name for each in earlier.provenance.recipe.filters)
        raise OptionError(
            f"the {flag('like')} dataset was made with the filters {names}. Pass those that these records need with "
            f"{flag('filter')}, or pass {flag('filter', NO_FILTER)}. A test set should lose no records."
        )
    if earlier and (name := earlier.provenance.recipe.transform) and not (request.transform or request.no_transform):
        raise OptionError(
            f"the {flag('like')} dataset was made with the transform {name}. Pass it again with {flag('transform')}, "
            f"or pass {flag('no_transform', True)} if these records need none."
        )


def _present(*values: object) -> list[object]:
    return [value for value in values if value is not None]

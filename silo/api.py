"""The command line's jobs from Python."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, cast, overload

from silo.derive.requests import Dedup, Export, Save, Split
from silo.engine.pool.process import Host, fill_standard_streams
from silo.jobs import Job, outputs, perform
from silo.options import takes_the_fields_of
from silo.preparing.request import Request
from silo.report.progress import Reporter
from silo.report.terminal import TerminalReporter

if TYPE_CHECKING:
    from silo.dataset.dataset import Dataset

Fields = ParamSpec("Fields")


class _Prepare(Protocol[Fields]):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, inputs: Any, out: Any, task: Any = None, *, dry_run: Literal[True], **options: Any
    ) -> dict[str, Any]: ...
    @overload
    def __call__(self, *arguments: Fields.args, **options: Fields.kwargs) -> "Dataset": ...


def _typed_by_dry_run(function: Callable[Fields, Any]) -> _Prepare[Fields]:
    return cast(Any, function)


@_typed_by_dry_run
@takes_the_fields_of(Request)
def prepare(request: Request) -> Any:
    summary = _perform(request)
    if request.dry_run:
        return summary
    data = _opened(request.out, summary)
    data._view.stores[0].transform = request.transform
    return data


@takes_the_fields_of(Dedup)
def dedup(request: Dedup) -> "Dataset":
    return _opened(request.out, _perform(request))


@takes_the_fields_of(Split)
def split(request: Split) -> dict[str, "Dataset"]:
    summaries = _perform(request)["parts"]
    return {name: _opened(path, summaries[name]) for name, path in outputs(request).items()}


@takes_the_fields_of(Save)
def save(request: Save) -> "Dataset":
    return _opened(request.out, _perform(request))


@takes_the_fields_of(Export)
def export(request: Export) -> dict[str, Any]:
    return _perform(request)


def run(
    recipe: str | os.PathLike[str] = "silo.toml", names: Sequence[str] = (), *, quiet: bool = True
) -> dict[str, Any]:
    """Runs the steps of a recipe, or those that `names` need, and returns each one's summary.

    During a step, the working directory is the recipe's folder.
    """
    from silo.recipe import Recipe

    steps = Recipe(recipe, {})
    chosen = steps.chosen([names] if isinstance(names, str) else names)
    return {name: outcome.summary for name, outcome in steps.run(chosen, _reporter(quiet), Host([]))}


def _reporter(quiet: bool) -> Reporter:
    fill_standard_streams()
    return Reporter() if quiet else TerminalReporter(quiet=False)


def _perform(job: Job) -> dict[str, Any]:
    return perform(job, _reporter(job.quiet), Host([])).summary


def _opened(folder: Any, summary: dict[str, Any]) -> "Dataset":
    from silo.dataset.dataset import Dataset, open_dataset

    return Dataset(open_dataset(folder)._view, summary)

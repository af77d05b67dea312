"""The command line's jobs from Python."""

import functools
import inspect
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, Protocol, cast, overload

from silo.derive.dedup.job import Dedup
from silo.derive.export.job import Export
from silo.derive.job import Save
from silo.derive.split.job import Split
from silo.engine.job import Job
from silo.engine.pool.process import Host, fill_standard_streams
from silo.jobs import job_class
from silo.options import takes_the_fields_of
from silo.preparing.clean import Clean
from silo.preparing.inherit import task_with
from silo.preparing.request import Request
from silo.report.progress import Reporter
from silo.report.terminal import TerminalReporter
from silo.tasks.base import Task

if TYPE_CHECKING:
    from silo.dataset.dataset import Dataset

Fields = ParamSpec("Fields")


class _Prepare(Protocol[Fields]):
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, inputs: Any, out: Any, task: Any = None, *, dry_run: Literal[True], **options: Any
    ) -> dict[str, Any]: ...
    @overload
    def __call__(  # type: ignore[overload-overlap]
        self, inputs: Any, out: Any, task: Any = None, *, slice: str, **options: Any
    ) -> dict[str, Any]: ...
    @overload
    def __call__(self, *arguments: Fields.args, **options: Fields.kwargs) -> "Dataset": ...


def _typed_by_dry_run(function: Callable[Fields, Any]) -> _Prepare[Fields]:
    return cast(Any, function)


def _with_options_of_every_task(function: Callable[Fields, Any]) -> Callable[Fields, Any]:
    """Hands the options that every task has, such as `keep`, on to the task."""

    @functools.wraps(function)
    def call(*arguments: Fields.args, **options: Fields.kwargs) -> Any:
        if not (own := {name: options.pop(name) for name in Task.declared if name in options}):
            return function(*arguments, **options)
        given = inspect.signature(function).bind(*arguments, **options).arguments
        return cast(Any, function)(**given | {"task": task_with(given.get("task"), given.get("like"), own)})

    return call


@_typed_by_dry_run
@_with_options_of_every_task
@takes_the_fields_of(Request)
def prepare(request: Request) -> Any:
    if request.dry_run or request.slice:
        return _summary_of(request)
    data = _result_of(request)
    data._view.stores[0].transform = request.transform
    return data


@takes_the_fields_of(Clean)
def clean(job: Clean) -> dict[str, Any]:
    return _result_of(job)


@takes_the_fields_of(Dedup)
def dedup(job: Dedup) -> Any:
    return _result_of(job)


@takes_the_fields_of(Split)
def split(job: Split) -> dict[str, "Dataset"]:
    return _result_of(job)


@takes_the_fields_of(Save)
def save(job: Save) -> "Dataset":
    return _result_of(job)


@takes_the_fields_of(Export)
def export(job: Export) -> dict[str, Any]:
    return _result_of(job)


def function_of(name: str) -> Callable[..., Any]:
    """Gives the function of any job. Those above are written out only so that type checkers know them."""
    return takes_the_fields_of(job_class(name))(_result_of)


def run(
    recipe: str | os.PathLike[str] = "silo.toml",
    names: Sequence[str] = (),
    *,
    quiet: bool = True,
    dry_run: bool = False,
    slice: str | None = None,
) -> dict[str, Any]:
    """Runs the steps of a recipe, or those that `names` need, and returns each one's summary.

    During a step, the working directory is the recipe's folder. With `dry_run=True` it checks the steps, and returns
    what each would read and write. `slice=` divides the first step among the processes of a job array.
    """
    from silo.recipe import Recipe

    steps = Recipe(recipe, {})
    chosen = steps.chosen([names] if isinstance(names, str) else names)
    outcomes = steps.run(chosen, _reporter(quiet), Host([]), is_dry=dry_run, slice=slice)
    return {name: outcome.summary for name, outcome in outcomes}


def _reporter(quiet: bool) -> Reporter:
    fill_standard_streams()
    return Reporter() if quiet else TerminalReporter(quiet=False)


def _summary_of(job: Job) -> dict[str, Any]:
    return job.perform(_reporter(job.quiet), Host([])).summary


def _result_of(job: Job) -> Any:
    """Performs a job. Gives its dataset, or its datasets by name, or its summary if it writes none."""
    summary, outputs = _summary_of(job), job.outputs()
    if not job.writes_datasets:
        return summary
    if "" in outputs:
        return _opened(job.out, summary)
    return {name: _opened(path, summary["parts"][name]) for name, path in outputs.items()}


def _opened(folder: Any, summary: dict[str, Any]) -> "Dataset":
    from silo.dataset.dataset import Dataset, open_dataset

    return Dataset(open_dataset(folder)._view, summary)

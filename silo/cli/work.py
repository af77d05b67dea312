"""The commands that do work, made from the declarations of their options."""

import contextlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import click

from silo.cli.entrypoint import DEFAULT_VARIABLE, Handover
from silo.cli.head_start import early_workers
from silo.cli.options import Flag, GroupedCommand, flags_of
from silo.cli.output import only_results_on_stdout, show_table
from silo.engine.handover import variables_of
from silo.engine.job import Job
from silo.engine.options import RunOptions
from silo.engine.pool.process import Host
from silo.jobs import JOBS, job_class
from silo.options import option
from silo.preparing.request import Request
from silo.report.terminal import TerminalReporter
from silo.sources.readers import READERS
from silo.sources.resolve import Paths
from silo.tasks import TASKS, task_class
from silo.tasks.base import Task

_OF_TABLES = {"no_header", "quoting", "delimiter", "sheet"}
_OUT = option(
    None,
    "Where to write: a path, or an s3:// or gs:// address.",
    group="Basics",
    short="-o",
    required=True,
    metavar="OUT",
)
_JSON = option(False, "Print the summary as JSON.", group="Running")
_DRY_RUN = option(False, "Check the steps, and show what each would read and write.", group="Running")
_SLICE = option(
    None,
    "Do share I of N of the first step. The slice that publishes it does the others.",
    group="Running",
    metavar="I/N",
)
_ENV = option(DEFAULT_VARIABLE, "The variable that tells COMMAND the output's path.", group="Running", metavar="NAME")
_THEN = "With '-- COMMAND...' at the end, silo-prep becomes that command when the data is ready."


def work_command(name: str) -> click.Command:
    if name in TASKS:
        return _task_command(name)
    if name in JOBS:
        return _job_command(job_class(name))
    return _run_command()


def _task_command(name: str) -> click.Command:
    task = task_class(name)
    useless = set() if "csv" in task.formats else _OF_TABLES
    flags = {flag.name: flag for flag in (*flags_of(task), *flags_of(Request)) if flag.name not in useless}
    formats = [name for name, reader in READERS.items() if name in task.formats or not reader.is_for_some_tasks]
    flags["format"].type = click.Choice(formats)
    about = "Inputs are files, folders or globs, also under s3://, gs:// and hf://, or - for standard input."
    example = f"{task.example} -o prepared -t {task.example_tokenizer}"
    return _command(
        name, task.__doc__.partition("\n\n")[0], about, example, _inputs(), flags.values(), partial(_prepare, task)
    )


def _job_command(kind: type[Job]) -> click.Command:
    summary, about, *_ = (kind.__doc__ or "").replace("`out`", "OUT").split("\n\n")
    if kind.takes_several:
        argument = click.Argument(["data"], nargs=-1, required=True, metavar="DIR...")
        return _command(
            kind.name, summary, about, kind.example, argument, flags_of(kind), partial(_with_datasets, kind)
        )
    if kind.source_name == "data":
        argument = click.Argument(["data"], metavar="DIR")
        return _command(kind.name, summary, about, kind.example, argument, flags_of(kind), kind)
    return _command(kind.name, summary, about, kind.example, _inputs(), flags_of(kind), partial(_with_paths, kind))


def _inputs() -> click.Argument:
    return click.Argument(["inputs"], nargs=-1, required=True, metavar="INPUT...")


def _with_paths(kind: Callable[..., Job], /, inputs: tuple[str, ...], **given: Any) -> Job:
    return kind(Paths(inputs), **given)


def _with_datasets(kind: Callable[..., Job], /, data: tuple[str, ...], **given: Any) -> Job:
    return kind(data if len(data) > 1 else data[0], **given)


def _command(
    name: str,
    summary: str,
    about: str,
    example: str,
    argument: click.Argument,
    flags: Iterable[Flag],
    make: Callable[..., Job],
) -> click.Command:
    return GroupedCommand(
        name,
        params=[argument, Flag("out", str, _OUT), *flags, Flag("json", bool, _JSON), Flag("env", str, _ENV)],
        callback=partial(_perform, make),
        help=f"{summary}\n\n{about} {_THEN}",
        short_help=summary,
        epilog=f"\b\nExample:\n  silo-prep {name} {example}",
    )


def _run_command() -> click.Command:
    summary = "Run the steps of a recipe, as far as they are not up to date."
    return GroupedCommand(
        "run",
        params=[
            click.Argument(["names"], nargs=-1, metavar="[silo.toml] [NAME...]"),
            *flags_of(RunOptions),
            Flag("slice", str, _SLICE),
            Flag("dry_run", bool, _DRY_RUN),
            Flag("json", bool, _JSON),
        ],
        callback=_run,
        help=f"{summary}\n\nWith names, it runs those steps and the ones that they refer to. {_THEN}",
        short_help=summary,
        epilog="\b\nExample:\n  silo-prep run silo.toml -- python train.py",
    )


def _prepare(kind: type[Task], /, inputs: tuple[str, ...], **given: Any) -> Request:
    task = kind(**{name: given.pop(name) for name in kind.declared if name in given})
    return Request(Paths(inputs), task=task, **given)


def _perform(make: Callable[..., Job], /, **values: Any) -> None:
    given = _given(values)
    prints_json, variable = given.pop("json", False), given.pop("env", DEFAULT_VARIABLE)
    job = make(**given)
    reporter, is_dry = TerminalReporter(job.quiet), getattr(job, "dry_run", False)
    handover = _handover(variables_of(job, variable), reporter)
    with _hosting([job]) as host:
        outcome = job.perform(reporter, host)
    if prints_json:
        click.echo(json.dumps(outcome.summary))
    elif is_dry or not job.quiet:
        show_table(outcome.lines)
    if handover and outcome.goes_on and not is_dry:
        handover.become_command()


def _run(names: tuple[str, ...], **values: Any) -> None:
    from silo.recipe import Recipe

    given = _given(values)
    prints_json, reporter = given.pop("json", False), TerminalReporter(given["quiet"])
    is_dry, share = given.pop("dry_run", False), given.pop("slice", None)
    has_file = bool(names) and (names[0].endswith(".toml") or "/" in names[0])
    recipe = Recipe(names[0] if has_file else "silo.toml", given)
    steps = {name: recipe.steps[name] for name in recipe.chosen(names[has_file:])}
    handover = _handover({name: path for step in steps.values() for name, path in step.variables.items()}, reporter)
    with _hosting([step.job for step in steps.values()]) as host:
        outcomes = dict(recipe.run(list(steps), reporter, host, is_dry=is_dry, slice=share))
    if prints_json:
        click.echo(json.dumps({name: outcome.summary for name, outcome in outcomes.items()}))
    elif is_dry or not given["quiet"]:
        show_table(line for name, outcome in outcomes.items() for line in [(f"[{name}]", ""), *outcome.lines])
    if handover and all(outcome.goes_on for outcome in outcomes.values()) and not is_dry:
        handover.become_command()


def _given(values: dict[str, Any]) -> dict[str, Any]:
    source_of, unset = click.get_current_context().get_parameter_source, click.core.ParameterSource.DEFAULT
    return {"quiet": False} | {name: value for name, value in values.items() if source_of(name) != unset}


def _handover(variables: dict[str, str], reporter: TerminalReporter) -> Handover | None:
    command = click.get_current_context().obj
    handover = Handover(command, variables) if command else None
    for warning in handover.check() if handover else ():
        reporter.warn(warning)
    return handover


@contextlib.contextmanager
def _hosting(planned: list[Job]) -> Iterator[Host]:
    uses_ray = any(job.executor == "ray" for job in planned)
    with early_workers(planned[0]) as workers, only_results_on_stdout() if uses_ray else contextlib.nullcontext():
        yield Host(workers, is_init=os.getpid() == 1)

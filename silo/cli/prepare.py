"""A command for each task, made from the task's own declarations."""

import contextlib
import json
import os
from functools import partial
from typing import Any

import click

from silo.cli.entrypoint import DEFAULT_VARIABLE, Handover
from silo.cli.options import Flag, GroupedCommand, flags_of
from silo.cli.output import only_results_on_stdout, show_table
from silo.executors.pool.process import Host
from silo.options import option
from silo.pipeline.request import Request
from silo.pipeline.run import as_json, run
from silo.report.account import summary_lines
from silo.report.terminal import TerminalReporter
from silo.resources.planner import Plan
from silo.sources.resolve import Paths
from silo.store.files import folder_at, location_of
from silo.tasks import task_class
from silo.tasks.base import Task

_OF_TABLES = {"no_header", "quoting", "delimiter", "sheet"}
_OUT = option(None, "A folder, or an s3:// or gs:// prefix.", group="Basics", short="-o", required=True, metavar="DIR")
_JSON = option(False, "Print the summary as JSON.", group="Running")
_ENV = option(DEFAULT_VARIABLE, "The variable that tells COMMAND the output's path.", group="Running", metavar="NAME")


def task_command(name: str) -> click.Command:
    task = task_class(name)
    about = task.__doc__.partition("\n\n")[0]
    inputs = click.Argument(["inputs"], nargs=-1, required=True, metavar="INPUT...")
    useless = set() if "csv" in task.formats else _OF_TABLES
    flags = {flag.name: flag for flag in (*flags_of(task), *flags_of(Request)) if flag.name not in useless}
    formats = ["jsonl", "json", *task.formats, "parquet", "arrow", "fasttext", "xlsx", "squad"]
    flags["format"].type = click.Choice(formats)
    return GroupedCommand(
        name,
        params=[inputs, Flag("out", str, _OUT), *flags.values(), Flag("json", bool, _JSON), Flag("env", str, _ENV)],
        callback=partial(_prepare, task),
        help=f"{about}\n\nInputs are files, folders or globs, also under "
        "s3://, gs:// and hf://, or - for standard input. With '-- COMMAND...' at the end, silo-prep becomes that "
        "command when the data is ready.",
        short_help=about,
        epilog=f"\b\nExample:\n  silo-prep {name} {task.example} -o prepared -t {task.example_tokenizer}",
    )


def _prepare(kind: type[Task], /, **values: Any) -> None:
    context = click.get_current_context()
    command, head_start = context.obj
    unset = click.core.ParameterSource.DEFAULT
    given = {name: value for name, value in values.items() if context.get_parameter_source(name) != unset}
    prints_json, variable = given.pop("json", False), given.pop("env", DEFAULT_VARIABLE)
    task = kind(**{name: given.pop(name) for name in kind.declared if name in given})
    request = Request(Paths(given.pop("inputs")), task=task, quiet=given.pop("quiet", False), **given)
    reporter = TerminalReporter(request.quiet)
    location = location_of(str(folder_at(request.out)), os.path.normpath)
    handover = Handover(command, variable, location) if command else None
    if handover and (warning := handover.check()):
        reporter.warn(warning)

    with head_start, only_results_on_stdout() if request.executor == "ray" else contextlib.nullcontext():
        result = run(request, reporter, Host(head_start.workers, is_init=os.getpid() == 1))
    if prints_json:
        click.echo(json.dumps(as_json(result)))
    elif isinstance(result, Plan):
        show_table([("plan", result.describe())])
    elif not request.quiet:
        show_table([("prepared", str(request.out)), *summary_lines(result)])
    if handover and not request.dry_run:
        handover.become_command()

"""The text of docs/reference.md, from the declarations in the source. What has no description is an error."""

import ast
import inspect
import re
from dataclasses import MISSING, fields
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import click

import silo
from silo.cli.main import command
from silo.dataset.model_outputs import ModelOutputs
from silo.dataset.predictions.outputs import Wishes
from silo.engine.options import RunOptions
from silo.filters import FILTERS, filter_class
from silo.format import counts
from silo.options import Options, essence
from silo.preparing.request import Request
from silo.tasks import TASKS
from silo.variables import Variable

SOURCE = Path(silo.__file__).parent
INTRODUCTION = """# Reference

This page is written by `scripts/update_docs.py` from the source. It lists the [commands](#commands), the
[filters](#filters), the [Python API](#python), the keys of [the summary](#the-summary) and the
[environment variables](#environment-variables)."""


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(
        "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in line) + " |" for line in lines
    )


def described(name, text):
    if not text:
        raise ValueError(f"{name} is public, so it needs a docstring")
    return inspect.cleandoc(text)


def without_options(text):
    """`Options` appends the help of its fields to a docstring."""
    return re.split(r"\n\n(?=  \w+: |$)", text)[0]


def flag_rows(flags):
    for flag in flags:
        is_choice = isinstance(flag.type, click.Choice)
        value = "" if flag.is_flag else "|".join(flag.type.choices) if is_choice else flag.metavar or flag.name.upper()
        meaning, _, default = flag.help.removesuffix("]").partition(" [default: ")
        yield f"`{', '.join(flag.opts)} {value}".strip() + "`", meaning, "required" if flag.required else default


def flag_table(rows):
    return table(["flag", "meaning", "default"], rows)


def commands():
    context = click.Context(command)
    every = {name: command.get_command(context, name) for name in command.list_commands(context)}
    rows = {
        name: list(flag_rows(flag for flag in each.params if isinstance(flag, click.Option)))
        for name, each in every.items()
    }
    of_tasks = [row for row in rows["text"] if all(row in rows[name] for name in TASKS)]
    of_jobs = [row for row in of_tasks if row in rows["dedup"]]
    of_tables = [
        row for row in rows["text"] if row[0].startswith(("`--no-header", "`--quoting", "`--delim", "`--sheet"))
    ]
    yield "## Commands"
    yield "In Python and in a recipe, an option has the name of its flag, with underscores."
    yield from (
        "### Every job",
        "These are flags of the tasks, `clean`, `dedup`, `split`, `mix` and `export`.",
        flag_table(of_jobs),
    )
    yield from ("### Every task", flag_table(row for row in of_tasks if row not in of_jobs))
    yield from ("Tasks that read tables also have these:", flag_table(of_tables))
    for name, each in every.items():
        arguments = (argument.metavar for argument in each.params if isinstance(argument, click.Argument))
        shared = of_tasks + of_tables if name in TASKS else of_jobs * (name != "run")
        yield f"### silo-prep {name}"
        yield f"`{' '.join(['silo-prep', name, *arguments])}`: {each.help.splitlines()[0]}"
        if own := [row for row in rows[name] if row not in shared]:
            yield flag_table(own)


def filters():
    yield "## Filters"
    yield "Write `--filter NAME` or `--filter NAME:OPTION=VALUE,OPTION=VALUE`. [The manual](filters.md) explains them."
    for name in FILTERS:
        kind = filter_class(name)
        yield from (f"### {name}", without_options(kind.__doc__))
        parts = [base for base in kind.__bases__ if getattr(base, "name", None) in FILTERS]
        if parts:
            yield "It has the options and the reasons of all four, but `filter_no_terminal_punct` is false by default."
            continue
        yield table(["option", "meaning", "default"], option_rows(kind))
        if kind.reasons:
            yield table(["reason", "meaning"], ((f"`{reason}`", text) for reason, text in kind.reasons.items()))


def call(name, function):
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return f"`{name}{inspect.Signature([each for each in parameters if each.name != 'self'])}`"


def attribute_docs(kind):
    """The strings that follow the declarations of its attributes."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    for field, after in pairwise([*body, None]):
        if isinstance(field, ast.AnnAssign) and field.target.id[0] != "_":
            yield field.target.id, described(field.target.id, isinstance(after, ast.Expr) and after.value.value)


def members(kind):
    yield from ((f"`{name}`", text) for name, text in attribute_docs(kind))
    inherited = vars(ModelOutputs) if kind is silo.Dataset else {}
    for name, member in (vars(kind) | inherited).items():
        if name[0] != "_" and isinstance(member, property | cached_property):
            yield f"`{name}`", described(name, member.__doc__)
        elif name[0] != "_" and inspect.isfunction(member):
            yield call(name, member), described(name, member.__doc__)


def option_rows(kind):
    for field in fields(kind):
        if declared := kind.declared.get(field.name):
            choices = " or ".join(f"`{choice!r}`" for choice in essence(field.type)[1])
            default = declared.unset or ("" if declared.default is MISSING else f"`{declared.default!r}`")
            yield f"`{field.name}`", declared.help + f" It is {choices}." * bool(choices), default


def public(name, thing):
    yield f"### silo.{name}"
    request = next(iter(getattr(inspect.unwrap(thing), "__annotations__", {}).values()), None)
    if getattr(thing, "name", None) in TASKS:
        yield without_options(thing.__doc__)
        listed = ", ".join(f"`{name}`" for name, each in thing.declared.items() if "hidden" not in each.flag)
        yield f"It takes these options of [`{thing.name}`](#silo-prep-{thing.name}): {listed}."
    elif inspect.isfunction(thing) and isinstance(request, type) and issubclass(request, RunOptions):
        own = [field.name for field in fields(request) if not field.kw_only]
        place = "every-task" if request is Request else "every-job" if name == "save" else f"silo-prep-{name}"
        yield f"`{name}({', '.join(own)}, **options)`, with [these options](#{place})."
        yield without_options(thing.__doc__)
    else:
        if thing not in (silo.Dataset, silo.Mix, silo.Batch, silo.Processor):  # Users do not make these themselves.
            yield call(name, thing)
        yield described(name, without_options(thing.__doc__ or ""))
        if isinstance(thing, type) and issubclass(thing, Options):
            yield from [table(["option", "meaning", "default"], rows)] if (rows := [*option_rows(thing)]) else []
        elif isinstance(thing, type):
            yield table(["member", "meaning"], members(thing))


def adapters():
    """From their source, so that neither torch nor transformers is needed."""
    for module, path in (
        ("torch", "torch.py"),
        ("transformers", "transformers/trainer.py"),
        ("sentence_transformers", "sentence_transformers/trainers.py"),
        ("lightning", "lightning.py"),
    ):
        for kind in ast.parse((SOURCE / path).read_text()).body:
            if isinstance(kind, ast.ClassDef) and kind.name[0] != "_":
                yield f"### silo.{module}.{kind.name}"
                for method in (each for each in kind.body if getattr(each, "name", "") == "__init__"):
                    for node in ast.walk(method.args):
                        node.annotation = None
                    yield f"`{kind.name}({ast.unparse(method.args).removeprefix('self, ')})`"
                yield described(kind.name, ast.get_docstring(kind))


def python():
    things = {name: getattr(silo, name) for name in silo.__all__}
    errors = {name: each for name, each in things.items() if isinstance(each, type) and issubclass(each, Exception)}
    yield "## Python"
    for name in (name for name in things if name not in errors):
        yield from public(name, things[name])
    yield from ("### Options of predictions", table(["option", "meaning", "default"], option_rows(Wishes)))
    yield from adapters()
    yield "### Errors and warnings"
    yield table(["class", "meaning"], ((f"`{name}`", described(name, each.__doc__)) for name, each in errors.items()))


def summary():
    keys = (pair for kind in (counts.Summary.__base__, counts.Summary) for pair in attribute_docs(kind))
    yield "## The summary"
    yield (
        "`--json` prints these keys, and `data.summary` has them. A job with several outputs gives a summary for each "
        "under `parts`, and `run` gives one under each step's name. A slice gives its own counts under `slice`, and "
        "`published`. Once that is true, it has these keys too."
    )
    yield table(["key", "meaning"], ((f"`{name}`", text) for name, text in keys))
    yield "### Reasons for dropping a record"
    yield table(["reason", "meaning"], ((f"`{name}`", text) for name, text in counts.DROP_REASONS.items()))


def variables():
    yield "## Environment variables"
    yield (
        "A command takes each flag of a job from `SILO_` and the flag's name, as in `SILO_MAX_LENGTH`. "
        "Python programs and commands both read the variables below. Those of other libraries apply too: "
        "the hub's, [AWS's](scaling.md#buckets) and [Ray's](scaling.md#ray)."
    )
    yield table(["variable", "meaning"], ((f"`{each.name}`", each.value) for each in Variable))


def reference():
    return "\n\n".join([INTRODUCTION, *commands(), *filters(), *python(), *summary(), *variables()]) + "\n"

"""Flags from the declarations of options. Each can also be set as SILO_ and its name."""

from dataclasses import fields
from itertools import takewhile
from typing import Any

import click

from silo.options import Option, essence, help_of

_GROUPS = ("Basics", "Rows", "Labels", "By id", "Reading", "Cleaning", "Bad records", "Running")
_BY_TYPE: dict[Any, dict[str, Any]] = {
    bool: {"is_flag": True},
    int: {"type": int, "metavar": "N"},
    float: {"type": float},
}


class Flag(click.Option):
    def __init__(self, name: str, kind: Any, declared: Option) -> None:
        """Its default is None, so that the declared one applies, or under --like the earlier run's."""
        bare, choices, _ = essence(kind)
        by_type = {"type": click.Choice(choices)} if choices else _BY_TYPE.get(bare, {})
        settings: dict[str, Any] = by_type | declared.flag
        names = [*filter(None, [settings.pop("short", None)]), "--" + name.replace("_", "-")]
        self.takes_paths, self.most_values = settings.pop("takes_paths", False), settings.pop("most_values", 1)
        self._takes_whole_variable = settings.pop("whole_variable", self.takes_paths)
        unless_required: dict[str, Any] = {} if settings.get("required") else {"default": None}
        super().__init__(names, help=help_of(declared), envvar=f"SILO_{name.upper()}", **settings | unless_required)
        self.group = declared.group or "Rows"

    def value_from_envvar(self, context: click.Context) -> Any:
        """Click splits that of a repeated flag at spaces."""
        whole = self.resolve_envvar_value(context) if self._takes_whole_variable else None
        return [whole] if whole else super().value_from_envvar(context)


def flags_of(options: Any) -> list[Flag]:
    kinds = {field.name: field.type for field in fields(options)}
    return [Flag(name, kinds[name], each) for name, each in options.declared.items() if "hidden" not in each.flag]


class GroupedCommand(click.Command):
    def parse_args(self, context: click.Context, arguments: list[str]) -> list[str]:
        """Click has no flag for two or three values, so it is given the flag once for each."""
        arguments = self._with_globs_taken(arguments)
        for flag in (flag for flag in self.params if isinstance(flag, Flag) and flag.opts[-1] in arguments):
            at = arguments.index(name := flag.opts[-1])
            values = list(takewhile(lambda value: value[:1] != "-", arguments[at + 1 : at + 1 + flag.most_values]))
            # The last is the input, if there is no other.
            for count in range(len(values), 1, -1):
                own = [f"{name}={value}" for value in values[:count]]
                if self._has_inputs(context, repeated := [*arguments[:at], *own, *arguments[at + 1 + count :]]):
                    arguments = repeated
                    break
        return super().parse_args(context, arguments)

    def _with_globs_taken(self, arguments: list[str]) -> list[str]:
        """Gives a flag for paths all those that follow it, as a shell's glob makes them, if the data came before."""
        if not arguments or arguments[0].startswith("-"):
            return arguments
        for_paths = {flag.opts[-1] for flag in self.params if isinstance(flag, Flag) and flag.takes_paths}
        taken, flag = list[str](), ""
        for argument in arguments:
            if argument.startswith("-"):
                flag = argument if argument in for_paths else ""
            elif flag and taken[-1] != flag:
                taken.append(flag)
            taken.append(argument)
        return taken

    def _has_inputs(self, context: click.Context, arguments: list[str]) -> bool:
        inputs = self.make_parser(context).parse_args(list(arguments))[0].get("inputs")
        return isinstance(inputs, tuple) and len(inputs) > 0

    def format_options(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        flags = [flag for flag in self.get_params(context) if isinstance(flag, click.Option)]
        for group in _GROUPS:
            own = [flag for flag in flags if getattr(flag, "group", "Running") == group]
            if records := list(filter(None, (flag.get_help_record(context) for flag in own))):
                with formatter.section(group):
                    formatter.write_dl(records)

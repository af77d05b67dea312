"""Results on standard output."""

from collections.abc import Iterable

import click

from silo.report.terminal import printable


def show_table(rows: Iterable[tuple[str, str]]) -> None:
    lines = list(rows)
    width = max(len(name) for name, _ in lines)
    for name, text in lines:
        click.echo(printable(f"{name:<{width}}  {text}").replace("\n", "\\n"))

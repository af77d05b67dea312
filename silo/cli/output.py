"""Results on standard output."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator

import click

from silo.report.terminal import printable

AS_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def show_table(rows: Iterable[tuple[str, str]]) -> None:
    lines = list(rows)
    width = max((len(name) for name, _ in lines), default=0)
    for name, text in lines:
        click.echo(printable(f"{name:<{width}}  {text}").replace("\n", "\\n").rstrip(" "))


@contextlib.contextmanager
def only_results_on_stdout() -> Iterator[None]:
    """Sends what libraries print meanwhile to standard error. Ray tells of a lost node on standard output."""
    sys.stdout.flush()
    results = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(results, 1)
        os.close(results)

"""The commands that find records: grep by their text, and batch by the step that trained on them."""

import json
import os
import sys
from pathlib import Path

import click

from silo.cli.output import AS_JSON, show_table
from silo.phrases import counted

_SHOWN = 20


@click.command(epilog='\b\nExample:\n  silo-prep grep prepared "lorem ipsum"')
@click.argument("folder", metavar="DIR")
@click.argument("text", metavar="TEXT")
@click.option("--limit", type=click.IntRange(0), metavar="N", help="Show so many. [default: 20, or with --json all]")
@click.option("--memory", metavar="SIZE", help="The memory to stay inside. [default: what is available]")
@click.option("--workers", metavar="N", help="How many processes. [default: as CPUs and memory allow]")
@AS_JSON
def grep(folder: str, text: str, limit: int | None, memory: str | None, workers: str | None, as_json: bool) -> None:
    """Find the records of a dataset or a mix that have some text."""
    from silo.derive.grep import Search
    from silo.engine.options import RunOptions
    from silo.engine.pool.process import Host
    from silo.report.terminal import TerminalReporter

    limit = _SHOWN if limit is None and not as_json else limit
    options, host = RunOptions(memory=memory, workers=workers), Host([], is_init=os.getpid() == 1)
    with Search(folder, text, limit, options, TerminalReporter(quiet=False), host) as search:
        if as_json:
            click.echo(f'{{"count": {search.count}, "matches": [', nl=False)
            sys.stdout.writelines(", " * bool(at) + json.dumps(match) for at, match in enumerate(search.matches()))
            click.echo("]}")
            return
        lines = []
        for match in search.matches():
            part = f" ({match['part']})" if "part" in match else ""
            lines += [(f"row {match['row']}", "record {1:,} of {0}".format(*match["origin"]) + part)]
            lines += [("", match["excerpt"])]
        more = "; --limit N shows more" * (search.count > len(lines) // 2)
        show_table([*lines, ("found", f"in {counted(search.count, 'record')}{more}")])


@click.command(epilog="\b\nExample:\n  silo-prep batch runs/checkpoint-500 --step 412")
@click.argument("checkpoint", metavar="CHECKPOINT", type=click.Path(path_type=Path))
@click.option("--step", type=click.IntRange(1), metavar="N", help="As the log counts, from 1. [default: its last]")
@click.option("--rows", type=click.IntRange(0), default=_SHOWN, metavar="N", help="Show so many. [default: 20]")
@click.option("--data", metavar="DIR", multiple=True, help="Where a dataset of the run is now, if it has moved.")
@AS_JSON
def batch(checkpoint: Path, step: int | None, rows: int, data: tuple[str, ...], as_json: bool) -> None:
    """Show the records of one step of a Trainer's run, with the most repetitive first."""
    from silo.loader.checkpoint import loader_of
    from silo.report.steps import describe_step, step_lines

    loader, taken = loader_of(checkpoint, data)
    description = describe_step(loader, step or max(1, taken), taken)
    if as_json:
        click.echo(json.dumps(description))
    else:
        show_table(step_lines(description, rows))

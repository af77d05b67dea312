"""The commands that describe: doctor, filters, inspect and verify."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from silo.cli.output import AS_JSON, show_table
from silo.errors import DatasetError
from silo.filters import FILTERS, filter_class
from silo.phrases import counted, size_text

if TYPE_CHECKING:
    from silo.files.paths import Folder

_ROWS_SHOWN = 5
_FOLDER = click.argument("folder", metavar="DIR")
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(epilog="\b\nExample:\n  silo-prep doctor --json")
@AS_JSON
def doctor(as_json: bool) -> None:
    """Show the limits that silo sees, and where each came from."""
    import importlib.metadata
    import importlib.util

    from silo.resources.limits import detect_limits

    limits = detect_limits()
    has_kernel = importlib.util.find_spec("silo.encode._kernel") is not None
    version = importlib.metadata.version("tokenizers")
    if as_json:
        click.echo(json.dumps(vars(limits) | {"kernel": has_kernel, "tokenizers": version}))
        return
    show_table([
        ("container", f"{limits.container} ({limits.sources['container']})"),
        ("memory", f"{size_text(limits.memory_bytes)} available ({limits.sources['memory']})"),
        ("out of memory", "kills every process" if limits.oom_group else "kills one process"),
        ("CPUs", f"{limits.cpus:g} ({limits.sources['cpus']})"),
        ("/dev/shm", f"{size_text(limits.shm_bytes)} free ({limits.sources['shm']})"),
        ("encoder", "compiled" if has_kernel else "not compiled, so slower. Install a C compiler, then silo again"),
        ("tokenizers", version),
    ])  # fmt: skip


@click.command(epilog="\b\nExample:\n  silo-prep filters gopher-quality")
@click.argument("name", metavar="[NAME]", required=False, type=click.Choice(list(FILTERS)))
def filters(name: str | None) -> None:
    """List the filters, or show the options and the reasons of one."""
    from silo.filters.specs import described
    from silo.options import help_of

    if name is None:
        show_table((each, described(filter_class(each))) for each in FILTERS)
        return
    kind = filter_class(name)
    show_table([(name, described(kind)), ("example", f"--filter {name}:{kind.example}".removesuffix(":"))])
    show_table([("[options]", ""), *((f"{option}=", help_of(each)) for option, each in kind.declared.items())])
    show_table([("[reasons]", ""), *kind.reasons.items()] if kind.reasons else [])


@click.command(epilog="\b\nExample:\n  silo-prep inspect prepared --rows 3 --html report.html")
@_FOLDER
@click.option("--rows", type=click.IntRange(0), metavar="N", help="Show the first N rows, as text and as pieces.")
@click.option("--dropped", metavar="REASON", help="Show instead the first records that were dropped for this reason.")
@click.option("--html", metavar="FILE", type=_FILE, help="Write a page with charts.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is no such page.")
@AS_JSON
def inspect(
    folder: str, rows: int | None, dropped: str | None, html: Path | None, overwrite: bool, as_json: bool
) -> None:
    """Show what a prepared dataset, a cleaned corpus or a mix holds, and what was dropped from it."""
    from silo.cli.inspecting import Inspection, MixInspection
    from silo.files.paths import folder_at
    from silo.format.mix_file import is_mix_file

    if dropped and html:
        raise click.UsageError("expected --dropped or --html, got both")
    if rows and is_mix_file(folder_at(folder)):
        raise click.UsageError("--rows shows a dataset's rows, so name one of the mix's parts")
    inspection = MixInspection(folder) if is_mix_file(folder_at(folder)) else Inspection(folder)
    if dropped:
        description, lines = inspection.dropped(dropped, _ROWS_SHOWN if rows is None else rows)
    else:
        description, lines = inspection.described(rows if rows is not None else _ROWS_SHOWN if html else 0)
    if html:
        inspection.write_page(html, description, overwrite)
    if as_json:
        click.echo(json.dumps(description))
    else:
        show_table([("written", str(html))] if html else lines)


@click.command(epilog="\b\nExample:\n  silo-prep verify prepared")
@_FOLDER
def verify(folder: str) -> None:
    """Check every shard against its checksum."""
    from silo.files.paths import folder_at

    show_table(list(_verified(folder_at(folder))))


def _verified(path: "Folder") -> Iterator[tuple[str, str]]:
    """Checks a dataset, and then the corpus that its rows refer to."""
    from silo.format import health
    from silo.format.layout import CORPUS
    from silo.format.manifest import RERUN
    from silo.format.opening import read_manifest
    from silo.report.terminal import TerminalReporter

    manifest, reporter = read_manifest(path, with_lists=True), TerminalReporter(quiet=False)
    size = sum(shard.size for shard in manifest.shards)
    with reporter.progress(size):
        faults, are_noted = health.verify(path, manifest, reporter.advance)
    if faults:
        listed = "".join(f"{path / name} {fault}\n  " for name, fault in faults.items())
        remedy = "" if are_noted else "This could not be noted in the folder, so delete those files. "
        raise DatasetError(f"{listed}{remedy}{RERUN}; only those files are rebuilt.")
    yield "verified", f"{counted(len(manifest.shards), 'shard')}, {size_text(size)}: all whole"
    if manifest.corpus:
        yield from (("its corpus", line) for _, line in _verified(path / CORPUS))

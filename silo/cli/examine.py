"""The commands that only look: doctor, inspect and verify."""

import json
from pathlib import Path

import click

from silo.cli.output import show_table
from silo.errors import DatasetError, OutputError
from silo.phrases import counted, size_text

_ROWS_ON_A_PAGE = 5
_JSON = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_FOLDER = click.argument("folder", metavar="DIR")
_FILE = click.Path(dir_okay=False, path_type=Path)


@click.command(epilog="\b\nExample:\n  silo-prep doctor --json")
@_JSON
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


@click.command(epilog="\b\nExample:\n  silo-prep inspect prepared --rows 3 --html report.html")
@_FOLDER
@click.option("--rows", type=click.IntRange(0), metavar="N", help="Show the first N rows, as text and as pieces.")
@click.option("--html", metavar="FILE", type=_FILE, help="Write a page with charts.")
@click.option("--overwrite", is_flag=True, help="Replace a file that is no such page.")
@_JSON
def inspect(folder: str, rows: int | None, html: Path | None, overwrite: bool, as_json: bool) -> None:
    """Show what a prepared dataset holds."""
    from silo.dataset.dataset import open_dataset
    from silo.report.inspection import describe, description_lines

    data = open_dataset(folder)
    description = describe(data, rows if rows is not None else _ROWS_ON_A_PAGE if html else 0)
    if html:
        from silo.output.own_files import refuse_if_read, write_own
        from silo.report.page import page

        try:
            refuse_if_read(html, [data._view.manifest])
            write_own(html, [page(data, description).encode()], "charts", overwrite)
        except OutputError as error:
            raise OutputError(f"--html {error}") from error
    if as_json:
        click.echo(json.dumps(description))
    else:
        show_table([("written", str(html))] if html else description_lines(data, description))


@click.command(epilog="\b\nExample:\n  silo-prep verify prepared")
@_FOLDER
def verify(folder: str) -> None:
    """Check every shard against its checksum."""
    from silo.files.paths import folder_at
    from silo.format import health
    from silo.format.manifest import RERUN
    from silo.format.opening import read_manifest
    from silo.report.terminal import TerminalReporter

    path = folder_at(folder)
    manifest, reporter = read_manifest(path, with_lists=True), TerminalReporter(quiet=False)
    size = sum(shard.size for shard in manifest.shards)
    with reporter.progress(size):
        faults, are_noted = health.verify(path, manifest, reporter.advance)
    if faults:
        listed = "".join(f"{path / name} {fault}\n  " for name, fault in faults.items())
        remedy = "" if are_noted else "This could not be noted in the folder, so delete those files. "
        raise DatasetError(f"{listed}{remedy}{RERUN}; only those files are rebuilt.")
    show_table([("verified", f"{counted(len(manifest.shards), 'shard')}, {size_text(size)}: all whole")])

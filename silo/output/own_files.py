"""The rule for every file that a user names: silo replaces only what it wrote, and never what it reads."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from silo.errors import OutputError
from silo.files import durable
from silo.files.paths import Folder, location_of, path_at
from silo.format.health import checksum_of
from silo.format.layout import MANIFEST, is_datasets_own
from silo.format.manifest import Manifest
from silo.phrases import flag


def refuse_if_read(path: Folder, manifests: Iterable[Manifest], others: Iterable[str] = ()) -> None:
    """Refuses a dataset or a file of one, what these datasets were made from or a folder with it, and the `others`."""
    location = location_of(str(path))
    real = path_at(location)
    if (is_datasets_own(real.name) and real.with_name(MANIFEST).exists()) or (real / MANIFEST).is_file():
        raise OutputError(f"{path}: belongs to a prepared dataset. Choose another name.")
    for read in chain(*map(_files_read_for, manifests), map(location_of, others)):
        if location in (read, read.rpartition("/")[0]):
            verb = "is" if location == read else "holds"
            raise OutputError(f"{path}: {verb} an input of the data, and is never written. Choose another name.")


def _files_read_for(manifest: Manifest) -> Iterator[str]:
    for info in manifest.provenance.inputs:
        yield from info.locations
    used = {file.path for shard in manifest.shards for file in shard.used_files or ()}
    yield from map(location_of, filter(os.path.isfile, used))


def write_own(path: Path, blocks: Iterable[bytes], kind: str, overwrite: bool) -> None:
    """Writes a file of some `kind`. A hidden file beside it tells the next run that it is silo's, and unchanged."""
    with durable.writing(path):
        if path.exists() and not (path.is_file() or path.is_dir()):  # A pipe or a device is written to, and stays.
            with path.open("wb") as file:
                file.writelines(blocks)
            return
        known = require_replaceable(path, kind, overwrite)
        path.resolve().parent.mkdir(parents=True, exist_ok=True)
        put_in_place(durable.synced_file(blocks, path.resolve().parent), path, kind, known)


def require_replaceable(path: Path, kind: str, overwrite: bool) -> list[str]:
    """Raises OutputError if `path` is a file that may not be replaced. Gives what `put_in_place` must know of it."""
    path = path.resolve()
    known = [f"{kind} {checksum_of(path)}"] if path.is_file() else []
    if known and not (overwrite or known[0] in _lines(_receipt_of(path)) or not path.stat().st_size):
        remedy = f"Pass {flag('overwrite', True)} to replace it, or choose another name."
        raise OutputError(f"{path}: is there already, and does not hold {kind} as silo wrote them. {remedy}")
    return known


def put_in_place(finished: Path, path: Path, kind: str, known: list[str]) -> None:
    path = path.resolve()
    try:
        # Both, so that the file is known whenever the process is killed.
        _receipt_of(path).write_text("\n".join([*known, f"{kind} {checksum_of(finished)}"]))
        finished.replace(path)
    finally:
        finished.unlink(missing_ok=True)
    durable.sync(path.parent)


def _receipt_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.written")


def _lines(path: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return path.read_text(errors="replace").splitlines()
    return []

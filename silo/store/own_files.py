"""The rule for every file that a user names: silo replaces only what it wrote, and never what it reads."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from silo.errors import OutputError
from silo.phrases import flag
from silo.store.files import Folder, location_of, path_at
from silo.store.health import checksum_of
from silo.store.layout import MANIFEST, is_datasets_own
from silo.store.local import durable
from silo.store.manifest import Manifest


def refuse_if_read(path: Folder, manifests: Iterable[Manifest], others: Iterable[str] = ()) -> None:
    """Refuses a file of any dataset, an input of these datasets, and the `others`."""
    location = location_of(str(path))
    real = path_at(location)
    if is_datasets_own(real.name) and real.with_name(MANIFEST).exists():
        raise OutputError(f"{path}: is a file of a prepared dataset. Choose another name.")
    inputs = (
        each for manifest in manifests for info in manifest.provenance.inputs for each in info.location.split(" + ")
    )
    if location in inputs or location in map(location_of, others):
        raise OutputError(f"{path}: is an input of the data, and is never replaced. Choose another name.")


def write_own(path: Path, blocks: Iterable[bytes], kind: str, overwrite: bool) -> None:
    """Writes a file of some `kind`. A hidden file beside it tells the next run that it is silo's, and unchanged."""
    with durable.writing(path):
        if path.exists() and not (path.is_file() or path.is_dir()):  # A pipe or a device is written to, and stays.
            with path.open("wb") as file:
                file.writelines(blocks)
            return
        path = path.resolve()
        receipt = path.with_name(f".{path.name}.written")
        known = [f"{kind} {checksum_of(path)}"] if path.is_file() else []
        if known and not (overwrite or known[0] in _lines(receipt) or not path.stat().st_size):
            remedy = f"Pass {flag('overwrite', True)} to replace it, or choose another name."
            raise OutputError(f"{path}: is there already, and does not hold {kind} as silo wrote them. {remedy}")
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary = durable.synced_file(blocks, path.parent)
        try:
            # Both, so that the file is known whenever the process is killed.
            receipt.write_text("\n".join([*known, f"{kind} {checksum_of(temporary)}"]))
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)
        durable.sync(path.parent)


def _lines(path: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        return path.read_text(errors="replace").splitlines()
    return []

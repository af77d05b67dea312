"""Whether shards are as the manifest says."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

import xxhash

from silo.errors import DatasetError, InputError, StorageError
from silo.files.paths import Folder, file_blocks
from silo.format.layout import DAMAGED, TOKENIZER_FILES
from silo.format.manifest import RERUN, Manifest, Shard


def known_damage(folder: Folder, shards: list[Shard]) -> set[str]:
    """Gives the shards that `verify` or a loader found damaged, unless they have been put right since."""
    noted = _noted(folder)
    return {shard.file for shard in shards if shard.file in noted and _content_fault(folder, shard, lambda _: None)}


def _noted(folder: Folder) -> set[str]:
    try:
        return set((folder / DAMAGED).read_bytes().decode(errors="replace").split())
    except OSError:
        return set()


def damage_in(folder: Path, name: str, cause: str) -> DatasetError:
    """Notes it for the next preparation, where the folder can be written."""
    with contextlib.suppress(OSError):
        (folder / DAMAGED).parent.mkdir(exist_ok=True)
        with (folder / DAMAGED).open("a") as file:
            file.write(f"\n{name}")
    remedy = RERUN if name in _noted(folder) else f"Delete it, and {RERUN.lower()}"
    return DatasetError(f"{folder / name} is damaged: {cause}. {remedy}; only such shards are rebuilt.")


def size_on_disk(folder: Path, name: str) -> int | None:
    try:
        return os.stat(f"{folder}/{name}").st_size  # Three times as fast as pathlib, which counts with many shards.
    except OSError:
        return None


def visible_fault(shard: Shard, size: int | None, damaged: set[str]) -> str | None:
    """Gives what is wrong with a shard, as far as shows without reading it."""
    if size is None:
        return "is missing, or cannot be read"
    if size != shard.size:
        return f"is {'cut short' if size < shard.size else 'too long'}: expected {shard.size:,} bytes, found {size:,}"
    return "is damaged: its checksum differs" if shard.file in damaged else None


def require_whole(folder: Path, manifest: Manifest) -> None:
    damaged = known_damage(folder, manifest.shards)
    for shard in manifest.shards:
        if fault := visible_fault(shard, size_on_disk(folder, shard.file), damaged):
            raise DatasetError(f"{folder / shard.file} {fault}. {RERUN}; only such shards are rebuilt.")


def tokenizer_faults(folder: Folder, manifest: Manifest) -> dict[str, str]:
    faults = {}
    for name, facts in zip(TOKENIZER_FILES, manifest.tokenizers, strict=False):
        try:
            if hashlib.sha256((folder / name).read_bytes()).hexdigest() != facts.sha256:
                faults[name] = "is not the tokenizer that the dataset was prepared with"
        except OSError as error:
            faults[name] = f"cannot be read ({error.strerror})"
    return faults


def faults_beside_shards(folder: Folder, manifest: Manifest) -> dict[str, str]:
    """Checks the tokenizers and the lists of records."""
    faults = tokenizer_faults(folder, manifest)
    for name, checksum in manifest.checksums.items():
        try:
            if checksum_of(folder / name) != checksum:
                faults[name] = "is damaged: its checksum differs"
        except InputError:
            faults[name] = "is missing, or cannot be read"
    return faults


def stored_tokenizer(folder: Folder, manifest: Manifest, number: int) -> Folder:
    if fault := tokenizer_faults(folder, manifest).get(TOKENIZER_FILES[number]):
        raise DatasetError(f"{folder / TOKENIZER_FILES[number]} {fault}. {RERUN}.")
    return folder / TOKENIZER_FILES[number]


def verify(folder: Folder, manifest: Manifest, advance: Callable[[int], None]) -> tuple[dict[str, str], bool]:
    """Checks every shard. It gives each fault, and whether they could be noted for the next run to mend."""
    faults = faults_beside_shards(folder, manifest)
    size_of = partial(size_on_disk, folder) if isinstance(folder, Path) else folder.sizes().get
    for shard in manifest.shards:
        if fault := visible_fault(shard, size_of(shard.file), set()) or _content_fault(folder, shard, advance):
            faults[shard.file] = fault
    with contextlib.suppress(OSError, StorageError):
        if faults:
            if isinstance(folder, Path):
                (folder / DAMAGED).parent.mkdir(exist_ok=True)
            (folder / DAMAGED).write_bytes("\n".join(faults).encode())
        else:
            (folder / DAMAGED).unlink(missing_ok=True)
    return faults, _noted(folder) >= set(faults)


def checksum_of(path: Folder, advance: Callable[[int], None] = lambda count: None) -> str:
    checksum = xxhash.xxh3_128()
    for block in file_blocks(str(path)):
        checksum.update(block)
        advance(len(block))
    return checksum.hexdigest()


def _content_fault(folder: Folder, shard: Shard, advance: Callable[[int], None]) -> str | None:
    try:
        if checksum_of(folder / shard.file, advance) != shard.checksum:
            return "is damaged: its checksum differs"
        if not isinstance(folder, Path) and shard.outline and checksum_of(folder / shard.outline_file) != shard.outline:
            return "has a damaged outline"
    except InputError as error:
        return f"cannot be read ({getattr(error.__cause__, 'strerror', error)})"
    return None

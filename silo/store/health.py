"""Whether shards are as the manifest says."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path

import xxhash

from silo.errors import DatasetError
from silo.phrases import MIB
from silo.store.manifest import DAMAGED, RERUN, TOKENIZER_FILES, Manifest, Shard


def known_damage(folder: Path) -> set[str]:
    """The shards that `verify` found damaged."""
    try:
        return set((folder / DAMAGED).read_text(errors="replace").split())
    except OSError:
        return set()


def visible_fault(folder: Path, shard: Shard, damaged: set[str]) -> str | None:
    """What is wrong with a shard, as far as shows without reading it."""
    try:
        size = (folder / shard.file).stat().st_size
    except FileNotFoundError:
        return "is missing"
    except OSError as error:
        return f"cannot be read ({error.strerror})"
    if size != shard.size:
        return f"is {'cut short' if size < shard.size else 'too long'}: expected {shard.size:,} bytes, found {size:,}"
    return "was found damaged by silo-prep verify" if shard.file in damaged else None


def require_whole(folder: Path, manifest: Manifest) -> None:
    damaged = known_damage(folder)
    for shard in manifest.shards:
        if fault := visible_fault(folder, shard, damaged):
            raise DatasetError(f"{folder / shard.file} {fault}. {RERUN}; only such shards are rebuilt.")


def tokenizer_faults(folder: Path, manifest: Manifest) -> dict[str, str]:
    faults = {}
    for name, facts in zip(TOKENIZER_FILES, manifest.tokenizers, strict=False):
        try:
            if hashlib.sha256((folder / name).read_bytes()).hexdigest() != facts.sha256:
                faults[name] = "is not the tokenizer that the dataset was prepared with"
        except OSError as error:
            faults[name] = f"cannot be read ({error.strerror})"
    return faults


def stored_tokenizer(folder: Path, manifest: Manifest, number: int) -> Path:
    if fault := tokenizer_faults(folder, manifest).get(TOKENIZER_FILES[number]):
        raise DatasetError(f"{folder / TOKENIZER_FILES[number]} {fault}. {RERUN}.")
    return folder / TOKENIZER_FILES[number]


def verify(folder: Path, manifest: Manifest, advance: Callable[[int], None]) -> tuple[dict[str, str], bool]:
    """The fault of each bad shard, and whether they could be noted for the next preparation to rebuild."""
    faults = tokenizer_faults(folder, manifest)
    for shard in manifest.shards:
        if fault := visible_fault(folder, shard, set()) or _content_fault(folder, shard, advance):
            faults[shard.file] = fault
    with contextlib.suppress(OSError):
        if faults:
            (folder / DAMAGED).parent.mkdir(exist_ok=True)
            (folder / DAMAGED).write_text("\n".join(faults))
        else:
            (folder / DAMAGED).unlink(missing_ok=True)
    return faults, known_damage(folder) >= set(faults)


def checksum_of(path: Path, advance: Callable[[int], None] = lambda count: None) -> str:
    checksum = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(MIB):
            checksum.update(block)
            advance(len(block))
    return checksum.hexdigest()


def _content_fault(folder: Path, shard: Shard, advance: Callable[[int], None]) -> str | None:
    try:
        return (
            None if checksum_of(folder / shard.file, advance) == shard.checksum else "is damaged: its checksum differs"
        )
    except OSError as error:
        return f"cannot be read ({error.strerror})"

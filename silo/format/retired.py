"""Keeps an earlier version of a dataset for as long as some process reads it.

A reader holds a shared lock on the manifest's file. A run that replaces that manifest gives the files that it would
delete another name, and a later run deletes them once the lock is free.
"""

import contextlib
import ctypes
import fcntl
import mmap
import os
import weakref
from pathlib import Path

from silo.format.layout import MANIFEST, RETIRED, WORK_FOLDER, retired_name
from silo.format.manifest import Manifest

_LIST = "-files"
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_void_p
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]


def manifest_name(digest: str) -> str:
    return retired_name(f"manifest-{digest}")


def hold(reader: object, manifest: Path) -> None:
    """Locks a manifest while `reader` lives. A mapping keeps the lock, so that no file stays open."""
    with contextlib.suppress(OSError), manifest.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        address = _libc.mmap(None, 1, mmap.PROT_READ, mmap.MAP_SHARED, file.fileno(), 0)
        weakref.finalize(reader, _libc.munmap, ctypes.c_void_p(address), ctypes.c_size_t(1))


def retire(folder: Path, old: Manifest) -> None:
    """Notes the version that is about to be replaced, if it is being read."""
    if _is_held(folder / MANIFEST):
        name = manifest_name(old.summary.digest)
        with contextlib.suppress(OSError):  # The file system has no links, or this version is noted already.
            os.link(folder / MANIFEST, folder / name)
        (folder / f"{name}{_LIST}").write_text("\n".join(old.files()))


def keep_what_is_read(folder: Path, going: set[str]) -> None:
    """Renames those of the `going` files that a reader needs, and deletes the retired ones that none does."""
    present = {f"{WORK_FOLDER}/{name}" for name in os.listdir(folder / WORK_FOLDER)}
    held = [name for name in present if f"{name}{_LIST}" in present and _is_held(folder / name)]
    needed = {file for name in held for file in (folder / f"{name}{_LIST}").read_text().splitlines()}
    for name in going & needed:
        with contextlib.suppress(FileNotFoundError):
            (folder / name).replace(folder / retired_name(name))
    for name in present - {*held, *(f"{name}{_LIST}" for name in held), *map(retired_name, needed)}:
        if name.startswith(RETIRED):
            (folder / name).unlink(missing_ok=True)


def _is_held(manifest: Path) -> bool:
    try:
        with manifest.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False

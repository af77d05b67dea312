"""Files by name, on a disk or in a bucket. With these, no other part has to know which."""

import functools
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import xxhash

from silo.errors import InputError, OptionError
from silo.files.bucket.client import CLIENT_BYTES
from silo.files.bucket.path import RemotePath, is_remote
from silo.files.bucket.reading import RemoteFile, remote_blocks
from silo.files.bucket.side_by_side import Item, Result, for_each
from silo.files.paged import batches
from silo.files.reading import BLOCK_BYTES, descriptor_blocks
from silo.phrases import KIB

Folder = Path | RemotePath


def path_at(name: str) -> Folder:
    return RemotePath.typed(name) if is_remote(name) else Path(os.path.expanduser(name))


def folder_at(name: str | os.PathLike[str]) -> Folder:
    """Turns a name into a folder or an address that is the same from any working directory."""
    text = os.fspath(name)
    if (other := re.match(r"[A-Za-z][\w+.-]*://", text)) and not is_remote(text):
        raise OptionError(f"expected a folder, or an address that starts with s3:// or gs://, got one with {other[0]}")
    return path_at(text).absolute()


def subfolders(folder: Folder) -> list[Folder]:
    """Lists the folders directly inside one, without links. One that is missing or unreadable has none."""
    if not isinstance(folder, Path):
        return [folder / name for name, is_object in sorted(folder.children().items()) if not is_object]
    try:
        return [path for path in sorted(folder.iterdir()) if path.is_dir() and not path.is_symlink()]
    except OSError:
        return []


def names_in(folder: Folder) -> list[str]:
    """Lists what is directly inside a folder. One that is missing has nothing."""
    if isinstance(folder, Path):
        return sorted(os.listdir(folder)) if folder.is_dir() else []
    return sorted(folder.children())


class RealPaths:
    """As `os.path.realpath`, for files that mostly stand in the same folder as the one before."""

    def __init__(self) -> None:
        self._real_folder = functools.lru_cache(16)(os.path.realpath)

    def __call__(self, name: str) -> str:
        folder, file = os.path.split(name)
        return os.path.realpath(name) if os.path.islink(name) else os.path.join(self._real_folder(folder), file)


def location_of(name: str, resolve: Callable[[str], str] = os.path.realpath) -> str:
    return name if is_remote(name) else resolve(name)


def may_exist(name: str) -> bool:
    """Asks no server."""
    has_bucket = is_remote(name) and not re.search(r"\s", name.partition("://")[2].partition("/")[0])
    return has_bucket or os.path.exists(name)


def is_pipe(name: str) -> bool:
    return name == "-" or not (is_remote(name) or stat.S_ISREG(os.stat(name).st_mode))


def client_bytes(names: Iterable[str]) -> int:
    """Gives the memory that it takes to reach these files."""
    return CLIENT_BYTES * any(map(is_remote, names))


def each_file(action: Callable[[Item], Result], items: Iterable[Item], name: Callable[[Item], str]) -> Iterator[Result]:
    """Calls `action` on each file in order. In a bucket each call is a round trip, so there they run side by side."""
    for batch in batches(items):
        yield from for_each(action, batch) if any(map(is_remote, map(name, batch))) else map(action, batch)


def is_far(name: str) -> bool:
    """Tells whether each look at it is a round trip."""
    return is_remote(name)


def unreadable(name: str, error: OSError) -> InputError:
    return InputError(f"{name}: cannot be read: {error.strerror or error}")


def file_stamp(path: str) -> str:
    try:
        if is_remote(path):
            return RemotePath.parse(path).stamp()
        found = os.stat(path)
    except OSError as error:
        raise unreadable(path, error) from error
    return f"{found.st_size}:{found.st_mtime_ns}:{found.st_ctime_ns}:{found.st_ino}"


def file_size(path: str) -> int:
    return int(file_stamp(path).partition(":")[0])


def file_blocks(path: str, start: int = 0, end: int | None = None, *, drop_cache: bool = False) -> Iterator[bytes]:
    try:
        if is_remote(path):
            yield from remote_blocks(RemotePath.parse(path), BLOCK_BYTES, start, end)
            return
        with open(path, "rb", buffering=0) as file:
            yield from descriptor_blocks(file.fileno(), start, end, drop_cache=drop_cache)
    except OSError as error:
        raise unreadable(path, error) from error


def file_lines(path: Folder) -> Iterator[bytes]:
    """Yields a file's lines without their line feeds."""
    begun: list[bytes] = []
    for block in file_blocks(str(path)):
        *ended, rest = block.split(b"\n")
        for end in ended:
            yield b"".join([*begun, end])
            begun = []
        begun.append(rest)
    yield from filter(None, [b"".join(begun)])


def likeness_of(path: str, stamp: str) -> str:
    """Gives a cheap signature of a file's content, which it keeps when it is moved."""
    if is_remote(path):
        return stamp
    size = int(stamp.split(":")[0])
    ends = [*file_blocks(path, 0, 4 * KIB), *file_blocks(path, max(0, size - 4 * KIB))]
    return f"{size}:{xxhash.xxh3_64_hexdigest(b''.join(ends))}"


def open_file(path: str) -> Any:
    """Opens a file for a reader that moves about in it."""
    return RemoteFile(RemotePath.parse(path)) if is_remote(path) else open(path, "rb")


def arrow_file(path: str, mapped: bool = False) -> Any:
    import pyarrow as pa

    if is_remote(path):
        return pa.PythonFile(RemoteFile(RemotePath.parse(path)), "r")
    return (pa.memory_map if mapped else pa.OSFile)(os.fsencode(path))

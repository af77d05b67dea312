"""Writes and opens large files, on a disk or in a bucket."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from silo.files import durable
from silo.files.paths import Folder, file_blocks
from silo.files.reading import drop_page_cache

_CACHED_BYTES = 2**23


@contextlib.contextmanager
def new_file(path: Folder, heartbeat: Callable[[], None] = lambda: None) -> Iterator[IO[bytes]]:
    with durable.writing(path), durable.replacing(path) if isinstance(path, Path) else tempfile.TemporaryFile() as file:
        yield file
        if not isinstance(path, Path):
            path.upload(file, heartbeat)


def append(file: IO[bytes], data: Any) -> None:
    """Writes to a large file, whose earlier pages leave the cache so that they do not count as memory."""
    before = file.tell()
    file.write(data)
    if file.tell() // _CACHED_BYTES > before // _CACHED_BYTES:
        drop_page_cache(file.fileno(), max(0, before - 8 * _CACHED_BYTES), file.tell())


def open_locally(path: Folder) -> IO[bytes]:
    """Opens a file so that it can be mapped. One in a bucket is copied to this machine first."""
    if isinstance(path, Path) and path.exists():
        return path.open("rb")
    with durable.writing(tempfile.gettempdir()):
        (file := tempfile.TemporaryFile()).writelines(file_blocks(str(path)))  # noqa: SIM115
        file.flush()
    return file

"""The files in a tar or a zip archive, each as its name and its bytes."""

import contextlib
import io
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from silo.errors import InputError
from silo.files.paths import file_blocks, open_file
from silo.files.reading import BLOCK_BYTES
from silo.phrases import MIB
from silo.sources import compression
from silo.sources.base import ByteStream, peek

Members = Iterator[tuple[str, ByteStream]]
READER_BYTES = 8 * MIB
_FAULTS = (
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    ValueError,
    RuntimeError,
)
"""Python's readers raise all of these for an archive that is damaged, or has a password."""


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except _FAULTS as error:
        raise InputError(f"{name}: expected a whole archive ({error}). Fetch it again, or unpack it first.") from error


def _blocks_of(open_member: Callable[[], Any], name: str) -> ByteStream:
    with _reading(name), open_member() as file:
        yield from iter(partial(file.read, BLOCK_BYTES), b"")


def _of_zip(path: str, name: str) -> Members:
    """Yields them in the order of their names, as a folder's come."""
    with _reading(name):
        file = open_file(path)
    with file:
        with _reading(name):
            archive = zipfile.ZipFile(file)
        if "[Content_Types].xml" in archive.NameToInfo:
            raise InputError(f"{name}: is an Office file. A workbook's name must end with .xlsx; save others as text.")
        for entry in sorted(archive.infolist(), key=lambda entry: entry.filename.split("/")):
            if not entry.filename.endswith("/"):
                yield _plain(entry.filename), _blocks_of(partial(archive.open, entry), name)


def _of_tar(path: str, name: str) -> Members:
    """Yields them as they are stored, since a compressed archive cannot be read in another order."""
    head, _, blocks = peek(file_blocks(path), 1024)
    if kind := compression.compression_of(head):
        blocks = compression.decompress(blocks, kind, name, compression.window_bytes(kind, head))
    stream = _Stream(blocks)
    with _reading(name):
        archive = tarfile.open(fileobj=io.BufferedReader(stream), mode="r|", bufsize=BLOCK_BYTES)  # noqa: SIM115
    while True:
        with _reading(name):
            entry = archive.next()
        if entry is None:
            break
        archive.members.clear()  # type: ignore[attr-defined]
        if entry.isfile():
            yield _plain(entry.name), _blocks_of(partial(archive.extractfile, entry), name)
        elif entry.islnk() or entry.issym():
            yield _plain(entry.name), _link(f"{name}/{entry.name}")
    # Python takes a header that is damaged or missing for the end.
    if not stream.has_only_zeros_from(archive.offset):
        raise InputError(f"{name}: the archive is damaged or cut off at byte {archive.offset:,}. Fetch it again.")


def _link(name: str) -> ByteStream:
    yield from ()
    raise InputError(f"{name}: is a link, which cannot be followed inside an archive. Unpack the archive first.")


def _plain(name: str) -> str:
    """Gives a member's name without ./ and with forward slashes, as text that any file can hold."""
    return posixpath.normpath(name.replace("\\", "/")).lstrip("/").encode(errors="backslashreplace").decode()


class _Stream(io.RawIOBase):
    """Blocks of bytes as a file that can be read once."""

    def __init__(self, blocks: ByteStream) -> None:
        self._blocks, self._rest = filter(None, blocks), memoryview(b"")
        self._size = self._end_of_content = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(self._next_block())
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count

    def has_only_zeros_from(self, offset: int) -> bool:
        """Reads to the end, and tells whether there are zeros from an offset on, and nothing else."""
        while self._next_block():
            pass
        return self._end_of_content <= offset < self._size

    def _next_block(self) -> bytes:
        block = next(self._blocks, b"")
        if content := len(block.rstrip(b"\0")):
            self._end_of_content = self._size + content
        self._size += len(block)
        return block


OPENERS: dict[str, Callable[[str, str], Members]] = {"zip": _of_zip, "tar": _of_tar}

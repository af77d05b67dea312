"""The files that a search leaves in its output for the next run. Each ends with the checksum of its content."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import xxhash

from silo.files.large import new_file
from silo.files.paths import Folder, file_blocks
from silo.output.base import Output

CHECKSUM_BYTES = 8


@contextlib.contextmanager
def writing_kept(path: Folder, heartbeat: Callable[[], None] = lambda: None) -> Iterator[Callable[[bytes], int]]:
    """Gives a function that appends to a new file, and tells the size that the file would have if it ended there."""
    checksum = xxhash.xxh3_64()
    with new_file(path, heartbeat) as file:

        def write(content: bytes) -> int:
            checksum.update(content)
            file.write(content)
            return file.tell() + CHECKSUM_BYTES

        yield write
        file.write(checksum.digest())


def is_whole(output: Output[Any], name: str) -> bool:
    """Tells whether an earlier run has left a file, and it is undamaged."""
    end, path, checksum = (output.size_of(name) or 0) - CHECKSUM_BYTES, str(output.path / name), xxhash.xxh3_64()
    if end < 0:
        return False
    for block in file_blocks(path, 0, end) if end else ():
        checksum.update(block)
    return b"".join(file_blocks(path, end)) == checksum.digest()

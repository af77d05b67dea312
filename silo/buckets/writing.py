"""Uploads of local files."""

from collections.abc import Callable, Iterator
from typing import IO

from silo.buckets.path import RemotePath
from silo.phrases import MIB

_UPLOAD_BYTES = 8 * MIB


def upload(file: IO[bytes], target: RemotePath, heartbeat: Callable[[], None] = lambda: None) -> None:
    def blocks() -> Iterator[bytes]:
        file.seek(0)
        while block := file.read(_UPLOAD_BYTES):
            heartbeat()
            yield block

    target.write(blocks)

"""Ranged reads of one object. A request that fails is repeated by itself, so a long read survives an outage."""

import io
from collections.abc import Iterator
from typing import Any

from silo.errors import StorageError
from silo.files.bucket.path import RemotePath
from silo.phrases import KIB, MIB

_FIRST_RANGE, _LARGEST_RANGE = 256 * KIB, 8 * MIB


class RemoteFile(io.RawIOBase):
    def __init__(self, path: RemotePath) -> None:
        self._path, self._position = path, 0
        self._file = path.request(lambda system, name: system.open_input_file(name))
        self.size: int = self._file.size()

    def read_at(self, start: int, count: int) -> bytes:
        count = min(count, self.size - start)
        data: bytes = self._path.request(lambda *_: self._file.read_at(count, start)) if count > 0 else b""
        if len(data) < count:
            raise StorageError(f"{self._path}: became shorter while it was being read. Run the same command again.")
        return data

    def read(self, count: int = -1) -> bytes:
        data = self.read_at(self._position, self.size if count < 0 else count)
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readable(self) -> bool:
        return True

    seekable = readable


def remote_blocks(path: RemotePath, block_bytes: int, start: int = 0, end: int | None = None) -> Iterator[bytes]:
    """Ranges start small, since many readers want only a little. Once they are large, the next is read ahead."""
    from concurrent.futures import ThreadPoolExecutor

    file = RemoteFile(path)
    end = file.size if end is None else min(end, file.size)
    size = _FIRST_RANGE
    ahead: Any = None
    thread = ThreadPoolExecutor(1, "silo-read-ahead")
    try:
        while start < end:
            data = ahead.result() if ahead else file.read_at(start, min(size, end - start))
            start, size = start + len(data), min(_LARGEST_RANGE, 4 * size)
            if size == _LARGEST_RANGE:
                ahead = thread.submit(file.read_at, start, min(size, end - start))
            for at in range(0, len(data), block_bytes):
                yield data[at : at + block_bytes]
    finally:
        thread.shutdown(wait=False, cancel_futures=True)

"""Unnamed temporary files that carry a span from the parent to a worker. They vanish with their last holder."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from silo.files.durable import writing
from silo.files.reading import descriptor_blocks, drop_page_cache
from silo.phrases import MIB

SHM = "/dev/shm"
_SLACK = MIB // 2
"""A span runs on to the end of its last record."""


class StagedFile:
    def __init__(self, work: Path, shm_bytes: int, drop_cache: bool, on_fallback: Callable[[], None]) -> None:
        """It starts in /dev/shm if `shm_bytes` can be reserved there, and moves to `work` if it outgrows them."""
        self._work, self._drop_cache = work, drop_cache
        self.size = self.shm_bytes = 0
        file = _reserve_shm(shm_bytes + _SLACK) if shm_bytes else None
        if file:
            self.shm_bytes = shm_bytes + _SLACK
        elif shm_bytes:
            on_fallback()
        self._file = file or self._on_disk()

    def fileno(self) -> int:
        return self._file.fileno()

    def write(self, block: bytes) -> None:
        # Plain writes, never a mapping: a full file system then gives an error and not a bus error.
        with writing(self._work):
            if self.shm_bytes and self.size + len(block) > self.shm_bytes:
                self._file.flush()
                with self._file as in_shm:
                    self._file, self.shm_bytes = self._on_disk(), 0
                    self._file.writelines(descriptor_blocks(in_shm.fileno(), 0, self.size))
            self.size += self._file.write(block)

    def finish(self) -> None:
        with writing(self._work):
            self._file.flush()
            if self.shm_bytes:
                self._file.truncate(self.size)
                self.shm_bytes = self.size
            elif self._drop_cache and self.size:
                drop_page_cache(self.fileno(), 0, self.size)

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self._file.close()

    def _on_disk(self) -> BinaryIO:
        with writing(self._work):
            return tempfile.TemporaryFile(dir=self._work)


def _reserve_shm(size: int) -> BinaryIO | None:
    with contextlib.suppress(OSError, AttributeError), contextlib.ExitStack() as stack:
        file = stack.enter_context(open(os.open(SHM, os.O_TMPFILE | os.O_RDWR, 0o600), "r+b"))
        os.posix_fallocate(file.fileno(), 0, size)
        stack.pop_all()
        return file
    return None

"""A shard's file, whose pages are each checked against their checksum when they are first read."""

import ctypes
import mmap
import os
import resource
import weakref
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa
from xxhash import xxh3_64_intdigest

from silo.errors import DatasetError
from silo.format.manifest import PAGE_BYTES, PageChecks


class Descriptor:
    """An open file descriptor. It is closed when nothing refers to it, so that no thread can close it under another."""

    in_use: ClassVar[weakref.WeakSet["Descriptor"]] = weakref.WeakSet()

    def __init__(self, path: Path) -> None:
        self.number = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self.number)
        self.in_use.add(self)
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(self.number, 0, 0, os.POSIX_FADV_RANDOM)


class CheckedFile:
    def __init__(
        self, path: Path, size: int, checks: PageChecks | None, damaged: Callable[[str], DatasetError]
    ) -> None:
        """Maps a file, and checks its size and its table of checksums.

        Without `checks`, the caller has checked all of it. `damaged` makes the error for a fault.
        """
        self.path, self.damaged = path, damaged
        with pa.memory_map(os.fsencode(path)) as file:
            self.buffer = file.read_buffer()
        if self.buffer.size != size:
            raise damaged(f"expected {size:,} bytes, found {self.buffer.size:,}")
        self._content = memoryview(self.buffer)
        self._descriptor: Descriptor | None = None
        self.checked_bytes = checks.start if checks else 0
        """How many bytes from the file's start are covered by the checksums of pages."""
        self._is_unchecked = bytearray([1]) * -(-self.checked_bytes // PAGE_BYTES)
        self.block_table = array("Q")
        """The byte offset and the row count of each record batch, in turn."""
        if checks:
            tail, pages = self._content[checks.start :], len(self._is_unchecked)
            if xxh3_64_intdigest(tail) != int(checks.checksum, 16):
                raise damaged("the checksum of its end differs")
            table = array("Q", bytes(tail[: 8 * (pages + 2 * checks.blocks)]))
            self._hashes, self.block_table = table[:pages], table[pages:]

    def check(self, start: int, stop: int) -> None:
        page, end, content = start // PAGE_BYTES, -(-stop // PAGE_BYTES), self._content[: self.checked_bytes]
        while (page := self._is_unchecked.find(1, page, end)) >= 0:
            self.check_page(page, content[page * PAGE_BYTES : (page + 1) * PAGE_BYTES])

    def check_page(self, page: int, content: memoryview) -> None:
        if xxh3_64_intdigest(content) != self._hashes[page]:
            raise self.damaged(f"the checksum of the bytes from {page * PAGE_BYTES:,} differs")
        self._is_unchecked[page] = 0

    def check_buffers(self, buffers: list[Any]) -> None:
        for buffer in filter(None, buffers):
            self.check(start := self.place_of(buffer), start + buffer.size)

    def check_message(self, start: int) -> None:
        """Checks the header of a record batch, which Arrow must be able to trust."""
        self.check(start, start + 8)
        self.check(start, start + 8 + int.from_bytes(self._content[start + 4 : start + 8], "little"))

    def place_of(self, buffer: Any) -> int:
        return buffer.address - self.buffer.address if buffer else 0

    def descriptor(self) -> Descriptor:
        """Gives an open descriptor of the file.

        It is kept open while silo uses under a quarter of the process's allowance.
        """
        found = self._descriptor or Descriptor(self.path)
        if not self._descriptor and len(Descriptor.in_use) <= resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4:
            self._descriptor = found
        return found

    def release_pages(self) -> None:
        """Releases the file's resident pages. They stay in the file cache, but no longer count as this process's."""
        pages = ctypes.c_void_p(self.buffer.address), ctypes.c_size_t(self.buffer.size)
        _madvise(*pages, mmap.MADV_DONTNEED)


_madvise = ctypes.CDLL(None).madvise

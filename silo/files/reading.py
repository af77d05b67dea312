"""Reads from an open file without filling the page cache."""

import os
from collections.abc import Iterator

BLOCK_BYTES = 256 * 1024


def descriptor_blocks(descriptor: int, start: int, end: int | None, *, drop_cache: bool = False) -> Iterator[bytes]:
    dropped = start
    while block := os.pread(descriptor, BLOCK_BYTES if end is None else min(BLOCK_BYTES, end - start), start):
        start += len(block)
        if drop_cache and start - dropped >= 32 * BLOCK_BYTES:
            drop_page_cache(descriptor, dropped, start)
            dropped = start
        yield block
    if drop_cache and start > dropped:
        drop_page_cache(descriptor, dropped, start)


def drop_page_cache(descriptor: int, start: int, end: int) -> None:
    """A container is charged for the pages that it has read or written, until it says that it is done with them."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_DONTNEED)

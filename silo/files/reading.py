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
    """Drops some of a file from the page cache, for which a container is charged."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, end - start, os.POSIX_FADV_DONTNEED)

"""Iterators of byte blocks: from files, and turned into UTF-8 with line feeds."""

import codecs
import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from silo.errors import InputError
from silo.files.paths import file_blocks
from silo.phrases import excerpt, flag
from silo.sources.base import ByteStream
from silo.sources.compression import decompress

_MARKED = ("utf-8-sig", "utf-16", "utf-32")
"""What Python's detection gives for a byte order mark. Its other answers are guesses."""


def encoding_of(head: bytes, given: str | None, name: str) -> str | None:
    """Gives what to transcode from, or None for UTF-8. A byte order mark outranks the option."""
    marked = json.detect_encoding(head)
    encoding = marked if marked in _MARKED else given
    if encoding is None and _is_too_wide(head[:2000]):
        remedy = f"If it is UTF-16, pass {flag('encoding', 'utf-16-le')}, or else utf-16-be."
        raise InputError(f"{name}: expected UTF-8 text, got many zero bytes. {remedy}")
    return None if encoding in ("utf-8", "utf-8-sig") else encoding


def _is_too_wide(start: bytes) -> bool:
    """Tells whether bytes have the zeros of UTF-16, which is often valid as UTF-8 and would be misread in silence."""
    line_feeds = start.count(b"\n")
    has_wide_line_feeds = line_feeds > 1 and line_feeds in (start.count(b"\n\0"), start.count(b"\0\n"))
    return has_wide_line_feeds or start.count(0) * 4 > max(8, len(start))


def transcode(blocks: ByteStream, encoding: str, name: str) -> ByteStream:
    try:
        yield from map(str.encode, codecs.iterdecode(blocks, encoding))
    except UnicodeError as error:
        near = error.object[max(0, error.start - 40) : error.start] if isinstance(error, UnicodeDecodeError) else b""
        after = f" after {excerpt(near.decode(encoding, 'replace'))}" if near else ""
        remedy = f"Name the encoding with {flag('encoding')}."
        raise InputError(f"{name}: expected {encoding} text, but it is not so{after} ({error}). {remedy}") from error


class Conversion(NamedTuple):
    """A reader's function that gives blocks of bytes, with its further arguments."""

    function: Callable[..., ByteStream]
    arguments: tuple[Any, ...] = ()

    def of(self, source: ByteStream | str, name: str, *bounds: int | None) -> ByteStream:
        """Calls it on a stream or a path. `name` is for its messages."""
        return self.function(source, name, *self.arguments, *bounds)


@dataclass(frozen=True)
class Decoding:
    """The steps from a file's bytes to those that its format reads. Small enough to send to a worker."""

    compression: str | None = None
    window: int = 0
    encoding: str | None = None
    carriage_returns: bool = False
    """Lines end with CR alone, as old Mac spreadsheets write them."""
    conversions: tuple[Conversion, ...] = ()
    """The steps that the reader has added after those."""
    of_path: Conversion | None = None
    """The only step, for a file that is not read as a stream of bytes."""
    counts_rows: bool = False
    """Whether that step reads a range of rows, so that offsets in the file count rows and not bytes."""

    def read(
        self, path: str, name: str, start: int = 0, end: int | None = None, *, drop_cache: bool = False
    ) -> ByteStream:
        if self.of_path:
            return self.of_path.of(path, name, *((start, end) if self.counts_rows else ()))
        return self.apply(file_blocks(path, start, end, drop_cache=drop_cache), name)

    def apply(self, blocks: ByteStream, name: str) -> ByteStream:
        if self.compression:
            blocks = decompress(blocks, self.compression, name, self.window)
        if self.encoding:
            blocks = transcode(blocks, self.encoding, name)
        if self.carriage_returns:
            blocks = (block.replace(b"\r", b"\n") for block in blocks)
        for conversion in self.conversions:
            blocks = conversion.of(blocks, name)
        return blocks

"""Iterators of byte blocks: from files, looked ahead in, and turned into UTF-8 with line feeds."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from silo.errors import InputError
from silo.files.paths import file_blocks
from silo.phrases import flag
from silo.sources.base import ByteStream
from silo.sources.compression import decompress

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def encoding_of(head: bytes, given: str | None, name: str) -> str | None:
    """Gives what to transcode from, or None for UTF-8. A byte order mark outranks the option."""
    encoding = next((encoding for mark, encoding in _MARKS if head.startswith(mark)), given)
    start = head[:2000]
    line_feeds = start.count(b"\n")
    every_line_feed_is_wide = line_feeds > 1 and line_feeds == max(start.count(b"\n\0"), start.count(b"\0\n"))
    if encoding is None and (start.count(0) * 4 > max(8, len(start)) or every_line_feed_is_wide):
        likely = "utf-16-be" if start[::2].count(0) > start[1::2].count(0) else "utf-16-le"
        remedy = f"If it is UTF-16, pass {flag('encoding', likely)}."
        raise InputError(f"{name}: expected UTF-8 text, got many zero bytes. {remedy}")
    return None if encoding in ("utf-8", "utf-8-sig") else encoding


def transcode(blocks: ByteStream, encoding: str, name: str) -> ByteStream:
    decoder, lines = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for block in chain(filter(None, blocks), [b""]):
            text = decoder.decode(block, final=not block)
            lines += text.count("\n")
            yield text.encode()
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError):
            lines += error.object[: error.start].decode(encoding, "replace").count("\n")
        remedy = f"Name the encoding with {flag('encoding')}."
        raise InputError(f"{name}, line {lines}: expected {encoding} text ({error}). {remedy}") from error


class Conversion(NamedTuple):
    """A reader's function that gives blocks of bytes, with its further arguments."""

    function: Callable[..., ByteStream]
    arguments: tuple[Any, ...] = ()

    def of(self, source: ByteStream | str, name: str) -> ByteStream:
        """Calls it on a stream or a path. `name` is for its messages."""
        return self.function(source, name, *self.arguments)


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

    def read(
        self, path: str, name: str, start: int = 0, end: int | None = None, *, drop_cache: bool = False
    ) -> ByteStream:
        if self.of_path:
            return self.of_path.of(path, name)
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

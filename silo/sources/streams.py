"""Iterators of byte blocks: from files, looked ahead in, and turned into UTF-8 with line feeds."""

import codecs
from dataclasses import dataclass
from itertools import chain
from typing import Literal

from silo.errors import InputError
from silo.files.paths import file_blocks
from silo.phrases import flag
from silo.sources.base import ByteStream, Expectation
from silo.sources.compression import decompress
from silo.sources.formats import columnar
from silo.sources.formats.json_array import array_under_key
from silo.sources.formats.objects import json_lines
from silo.sources.formats.squad import paragraph_lines

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def encoding_of(head: bytes, given: str | None, name: str) -> str | None:
    """What to transcode from, or None for UTF-8. A byte order mark outranks the option."""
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


@dataclass(frozen=True)
class Decoding:
    """The steps from a file's bytes to those that its format reads. Small enough to send to a worker."""

    compression: str | None = None
    window: int = 0
    encoding: str | None = None
    carriage_returns: bool = False
    """Lines end with CR alone, as old Mac spreadsheets write them."""
    json_key: str | None = None
    key_is_guessed: bool = False
    articles: Literal["with titles", "without titles"] | None = None
    """The array holds SQuAD's articles, which become a line for each paragraph."""
    is_wet: bool = False
    table: tuple[str, Expectation] | None = None
    """Parquet or Arrow, and the columns that are wanted. Such a file is not read as a stream of bytes."""
    sheet: str | None = None
    """Nor is a workbook. Empty for its only sheet."""

    def read(
        self, path: str, name: str, start: int = 0, end: int | None = None, *, drop_cache: bool = False
    ) -> ByteStream:
        if self.sheet is not None:
            from silo.sources.formats.xlsx import sheet_lines

            return sheet_lines(path, self.sheet)
        if self.table:
            return json_lines(columnar.file_rows(path, *self.table), name)
        return self.apply(file_blocks(path, start, end, drop_cache=drop_cache), name)

    def apply(self, blocks: ByteStream, name: str) -> ByteStream:
        if self.compression:
            blocks = decompress(blocks, self.compression, name, self.window)
        if self.encoding:
            blocks = transcode(blocks, self.encoding, name)
        if self.carriage_returns:
            blocks = (block.replace(b"\r", b"\n") for block in blocks)
        if self.json_key is not None:
            blocks = array_under_key(blocks, self.json_key, name, self.key_is_guessed)
        if self.articles:
            blocks = paragraph_lines(blocks, name, self.articles == "with titles")
        if self.is_wet:
            from silo.sources.formats.wet import page_lines

            blocks = page_lines(blocks, name)
        return blocks

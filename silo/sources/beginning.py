"""The start of a stream of text, from which a reader decides how to read all of it."""

import codecs
from dataclasses import replace

from silo.phrases import KIB
from silo.sources.base import ByteStream, Expectation, peek
from silo.sources.options import ReadOptions
from silo.sources.streams import Conversion, Decoding

HEAD_BYTES = 256 * KIB


class Beginning:
    def __init__(
        self, name: str, decoding: Decoding, blocks: ByteStream, options: ReadOptions, wanted: Expectation
    ) -> None:
        self.name, self.options, self.wanted = name, options, wanted
        self.decoding, self.blocks = decoding, blocks
        self.kind = ""
        """The name of its reader, once that is chosen."""
        self.look(HEAD_BYTES)
        self.start = len(codecs.BOM_UTF8) if self.head.startswith(codecs.BOM_UTF8) else 0
        self.body = self.head[self.start :].lstrip()
        """The first bytes without a byte order mark and white space, before any conversion."""

    @property
    def text_field(self) -> str:
        """The field that gets a record which is only a text."""
        return "text" if self.wanted.open_ended else self.wanted.required[0][0]

    def look(self, size: int) -> None:
        """Puts the first `size` bytes in `head`, and notes in `is_whole` whether they are all."""
        self.head, self.is_whole, self.blocks = peek(self.blocks, size)

    def convert(self, conversion: Conversion) -> None:
        """Passes the stream through a further step, now and whenever it is read again. `head` is then empty."""
        self.decoding = replace(self.decoding, conversions=(*self.decoding.conversions, conversion))
        self.blocks = conversion.of(self.blocks, self.name)
        self.head, self.is_whole = b"", False

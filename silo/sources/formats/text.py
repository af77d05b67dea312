"""Plain text: a record is a line, a paragraph or the whole file."""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from silo.sources.base import BadRecord, Format, Parsed, Record, Scanner, not_utf8
from silo.sources.beginning import Beginning

_BLANK_LINE = re.compile(rb"\n[ \t\r\f\v]*\n")
LATER_MARK = b"\n" + codecs.BOM_UTF8


def scan_lines(block: bytes) -> tuple[int, int] | None:
    first = block.find(b"\n")
    return None if first < 0 else (first + 1, block.rfind(b"\n") + 1)


class ParagraphScanner:
    """A paragraph ends after a blank line."""

    def __init__(self) -> None:
        self._line_is_blank = False

    def __call__(self, block: bytes) -> tuple[int, int] | None:
        carried = b"\n" if self._line_is_blank else b""
        text = carried + block
        line_start = text.rfind(b"\n")
        self._line_is_blank = line_start >= 0 and not text[line_start:].strip()
        if not (first := _BLANK_LINE.search(text)):
            return None
        end = line_start
        while text[(previous := text.rfind(b"\n", 0, end)) : end].strip():
            end = previous
        return first.end() - len(carried), end + 1 - len(carried)


def paragraphs(chunk: bytes) -> Iterator[tuple[int, list[bytes]]]:
    """Yields each run of lines that are not blank, without their endings, with the number of its first line."""
    lines: list[bytes] = []
    first = 0
    for number, line in enumerate(io.BytesIO(chunk)):
        if not line.isspace():
            first = first if lines else number
            lines.append(without_ending(line))
        elif lines:
            yield first, lines
            lines = []
    if lines:
        yield first, lines


def without_ending(line: bytes) -> bytes:
    return line.rstrip(b"\r\n")


def without_later_marks(chunk: bytes) -> bytes:
    """Files that were joined keep their byte order marks."""
    return chunk.replace(LATER_MARK, b"\n").removeprefix(codecs.BOM_UTF8)


@dataclass(frozen=True, kw_only=True)
class PlainText(Format):
    record: str = "line"
    field: str = "text"

    @property
    def file_names(self) -> Literal["if_named", "always"]:
        return "always" if self.record == "file" else "if_named"

    def scanner(self) -> Scanner:
        if self.record == "file":
            return lambda block: None
        return scan_lines if self.record == "line" else ParagraphScanner()

    def records(self, chunk: bytes, last: bool) -> Parsed:
        chunk = chunk if self.record == "file" else without_later_marks(chunk)
        if self.record == "line":
            for number, line in enumerate(io.BytesIO(chunk)):
                if not line.isspace():
                    yield number, self._record(without_ending(line))
        elif self.record == "paragraph":
            for number, lines in paragraphs(chunk):
                yield number, self._record(b"\n".join(lines))
        else:
            yield 0, self._record(chunk.replace(b"\r\n", b"\n"))

    def _record(self, text: bytes) -> Record | BadRecord:
        try:
            return {self.field: text.decode()}
        except UnicodeDecodeError as error:
            return not_utf8(error)


def open_text(file: Beginning) -> Format:
    return PlainText(start=file.start, record=file.wanted.record, field=file.text_field)

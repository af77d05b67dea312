"""CSV and TSV rows, in a dialect that `dialect.py` has decided."""

import codecs
import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, Literal

from silo import loops
from silo.phrases import counted, excerpt, flag
from silo.sources.base import BadRecord, Format, Parsed, Record, Scanner, ends_of, not_utf8
from silo.sources.formats.text import scan_lines, without_ending

QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')


Guess = Literal["", "from quotes", "for want of quotes"]


class QuotedScanner:
    def __init__(self, delimiter: str) -> None:
        self._delimiter, self._state = delimiter.encode(), loops.CELL_START

    def ends(self, block: bytes) -> list[int]:
        ends, self._state = loops.scan_csv(block, self._delimiter, self._state)
        return loops.offsets(ends)

    def __call__(self, block: bytes) -> tuple[int, int] | None:
        return ends_of(self.ends(block))


def raw_rows(chunk: bytes, delimiter: str, quoted: bool) -> Iterator[bytes]:
    """Yields each row's bytes, with its line ending."""
    if not quoted or b'"' not in chunk:
        return io.BytesIO(chunk)
    ends = [0, *QuotedScanner(delimiter).ends(chunk), len(chunk)]
    return (chunk[start:end] for start, end in pairwise(ends) if start < end)


def split_row(row: str, delimiter: str, quoted: bool) -> list[str]:
    """Splits a row into cells. Raises csv.Error for a quote that is not closed, or is followed by more of its cell."""
    if not quoted or not (row.startswith('"') or delimiter + '"' in row):
        return row.split(delimiter)
    # The limit belongs to the whole process, so it is put back.
    limit = csv.field_size_limit(max(csv.field_size_limit(), len(row)))
    try:
        return next(csv.reader([row], delimiter=delimiter, strict=True))
    finally:
        csv.field_size_limit(limit)


@dataclass(frozen=True, kw_only=True)
class Delimited(Format):
    columns: tuple[str, ...]
    delimiter: str
    header: tuple[str, ...] = ()
    title_lines: int = 0
    guessed: Guess = ""
    """How `--quoting auto` decided, where it did."""
    extra_cells: Literal["text", "ignore"] | None = "ignore"
    """What they are in a row without a header or quotes. With None, such a row is bad."""

    quoted: ClassVar[bool] = False

    def scanner(self) -> Scanner:
        return scan_lines

    def records(self, chunk: bytes, last: bool) -> Parsed:
        line = 0
        for row in raw_rows(chunk, self.delimiter, self.quoted):
            if (record := self._record(row)) is not None:
                yield line, record
            line += row.count(b"\n") if self.quoted else 1

    def _record(self, row: bytes) -> Record | BadRecord | None:
        try:
            text = without_ending(row).removeprefix(codecs.BOM_UTF8).decode()
            cells = split_row(text, self.delimiter, self.quoted)
        except UnicodeDecodeError as error:
            return not_utf8(error)
        except csv.Error:
            problem = (
                f"expected each quoted cell to end with its closing quote, got {excerpt(text[:200])}. "
                f"If quotes in this file are ordinary text, pass {flag('quoting', 'none')}"
            )
            return BadRecord(problem, fatal=bool(self.guessed) or "\n" in text)
        if not any(map(str.strip, cells)):
            return None
        if self.guessed and not self.quoted and '"' in text and (doubt := self._quoting_doubt(cells)):
            return doubt
        width = len(self.columns)
        if len(cells) > width and not (self.header or self.quoted):
            return self._with_extra_cells(cells)
        if len(cells) < width or any(map(str.strip, cells[width:])):
            problem = f"expected {counted(width, 'cell')} separated by {self.delimiter!r}, got {len(cells)}: "
            return BadRecord(problem + excerpt(text[:200]))
        if width > 1 and self.header and cells[-1] == self.header[-1] and tuple(cells) == self.header:
            return BadRecord("expected a record, got the header again. Give joined files as separate inputs")
        return dict(zip(self.columns, cells, strict=False))

    def _with_extra_cells(self, cells: list[str]) -> Record | BadRecord:
        width = len(self.columns)
        if self.extra_cells == "text":
            cells = [*cells[: width - 1], self.delimiter.join(cells[width - 1 :])]
        elif self.extra_cells is None and any(map(str.strip, cells[width:])):
            return BadRecord(
                f"expected {counted(width, 'cell')} separated by {self.delimiter!r}, got {len(cells)}. "
                f"If that sign is part of the last text, pass {flag('extra_cells', 'text')}. "
                f"If the cells after it are not needed, pass {flag('extra_cells', 'ignore')}"
            )
        return {str(number): cell for number, cell in enumerate(cells, 1)}

    def _quoting_doubt(self, cells: list[str]) -> BadRecord | None:
        for cell in cells:
            if not cell.startswith('"'):
                continue
            is_whole = QUOTED_CELL.fullmatch(cell) and ('""' in cell[1:-1] or self.guessed == "for want of quotes")
            if is_whole or (len(cells) != len(self.columns) and cell.count('"') % 2):
                problem = (
                    f"the start of this file has no CSV quoting, but the cell {excerpt(cell)} looks quoted. "
                    f"Settle it with {flag('quoting', 'csv')} or {flag('quoting', 'none')}"
                )
                return BadRecord(problem, fatal=True)
        return None


@dataclass(frozen=True, kw_only=True)
class QuotedDelimited(Delimited):
    quoted: ClassVar[bool] = True
    scans_from_anywhere: ClassVar[bool] = False

    def scanner(self) -> Scanner:
        return QuotedScanner(self.delimiter)

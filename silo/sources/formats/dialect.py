"""Decides a table's delimiter, header and quoting from its first bytes."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import Any

from silo.errors import InputError
from silo.phrases import excerpt, flag, listing
from silo.sources.base import Expectation
from silo.sources.beginning import Beginning
from silo.sources.formats.delimited import QUOTED_CELL, Delimited, Guess, QuotedDelimited, raw_rows, split_row
from silo.sources.formats.text import without_ending
from silo.sources.options import ReadOptions

DELIMITERS = ("\t", ",", ";", "|")
HEADER_WITHIN_ROWS = 30


@dataclass(frozen=True)
class _Row:
    start: int
    end: int
    cells: list[str]

    @property
    def reach(self) -> int:
        """Up to the last cell with anything in it. A spreadsheet pads a title with empty ones."""
        return max(at for at, cell in enumerate(self.cells, 1) if cell.strip())


def open_table(file: Beginning) -> Delimited:
    usual = "," if file.kind == "csv" else "\t"
    return sniff_table(file.name, file.head, file.start, file.is_whole, usual, file.options, file.wanted)


def sniff_table(
    name: str, head: bytes, start: int, whole: bool, usual: str, options: ReadOptions, wanted: Expectation
) -> Delimited:
    """Finds a table's delimiter, header and quoting from its start.

    `whole` says that `head` is all of the file; `usual` is the delimiter that its suffix suggests.
    """
    delimiters = [options.delimiter] if options.delimiter else sorted(DELIMITERS, key=lambda mark: mark != usual)
    rows = {mark: _first_rows(head, start, mark, mark != "\t" and options.quoting != "none") for mark in delimiters}
    found = None if options.no_header else _named_header(rows, wanted)
    is_bare = not (found or options.no_header) and wanted.may_lack_header and _has_ids_and_texts(rows.get("\t", []))
    if found:
        delimiter, first = found
    elif is_bare:
        delimiter, first = "\t", _Row(start, start, ["id", "text"])
    else:
        delimiter = max(delimiters, key=lambda mark: _regularity(rows[mark]))
        width = _usual_width(rows[delimiter])
        if options.no_header and delimiter == "\t":
            width = _least_width(rows[delimiter], width, wanted)
        first = _Row(start, start, [""] * width * bool(options.no_header))
        if rows[delimiter] and not options.no_header:
            reaches = [row.reach for row in rows[delimiter]]
            reach = min(width, max(sorted(reaches), key=reaches.count))
            first = next((row for row in rows[delimiter] if reach <= row.reach <= width), rows[delimiter][0])
    columns = _column_names(name, first.cells, wanted)
    if columns and not (found or is_bare or options.no_header or wanted.open_ended):
        expected = " and ".join(map(excerpt, wanted.required[0])) + (" or the like" if wanted.required[1:] else "")
        if wanted.shape == "words":
            raise InputError(
                f"{name}: expected CoNLL or JSON, got a table. If a word is a line, pass {flag('format', 'conll')}."
            )
        may_be_text = wanted.shape == "text" or (wanted.named_by == "field" and not wanted.explicit)
        as_text = f"; if the file is plain text, pass {flag('format', 'text')}" * may_be_text
        raise InputError(
            f"{name}: expected a header with {expected}, found {listing(columns)}. Name the right columns with "
            f"{flag(wanted.named_by)}. If the first row is a record, pass {flag('no_header', True)} and give them by "
            f"number{as_text}."
        )
    quoted = options.quoting == "csv" or (options.quoting == "auto" and delimiter != "\t")
    guessed: Guess = ""
    if options.quoting == "auto" and delimiter == "\t":
        body = head[first.start :] if whole else head[first.start : head.rfind(b"\n") + 1]
        quoted, guessed = _guess_quoting(name, body, whole, len(columns))
    header = () if options.no_header or is_bare else tuple(first.cells)
    table = QuotedDelimited if quoted else Delimited
    shape: dict[str, Any] = {"columns": columns, "header": header, "title_lines": head.count(b"\n", 0, first.start)}
    # Where a row may end with a text that is read, a further cell may be the rest of that text.
    ends_with_text = is_bare or wanted.open_ended or str(len(columns)) in wanted.required[0]
    shape["extra_cells"] = options.extra_cells or (None if ends_with_text else "ignore")
    return table(start=first.end, delimiter=delimiter, guessed=guessed, **shape)


def names_wanted_columns(head: bytes, start: int, wanted: Expectation) -> bool:
    """Tells whether the file opens with a header of several columns that has the task's fields, over rows as wide."""
    for mark in DELIMITERS:
        rows = _first_rows(head, start, mark, mark != "\t")
        is_table = len(rows) > 1 and _usual_width(rows[1:]) == len(rows[0].cells) > 1
        if is_table and _named_header({mark: rows[:1]}, wanted):
            return True
    return False


def _has_ids_and_texts(rows: list[_Row]) -> bool:
    """Tells whether the rows have two cells, of which the first is one word with a digit, in the first row too."""
    return _usual_width(rows) == 2 and all(re.fullmatch(r"\S*\d\S*", row.cells[0]) for row in rows)


def _first_rows(head: bytes, start: int, delimiter: str, quoted: bool) -> list[_Row]:
    rows = []
    for raw in islice(raw_rows(head[start:], delimiter, quoted), 2 * HEADER_WITHIN_ROWS):
        text = without_ending(raw).decode(errors="replace")
        try:
            cells = split_row(text, delimiter, True)
        except csv.Error:
            cells = text.split(delimiter)
        if any(map(str.strip, cells)):
            rows.append(_Row(start, start + len(raw), cells))
        start += len(raw)
    return rows


def _plain(name: str) -> str:
    return name.strip().strip("\ufeff").casefold()


def _named_header(rows: dict[str, list[_Row]], wanted: Expectation) -> tuple[str, _Row] | None:
    """Gives the row that names the task's fields, and its delimiter.

    One with several columns goes before a lone word.
    """
    found = [
        (mark, row)
        for mark, candidates in rows.items()
        for at, row in enumerate(candidates[:HEADER_WITHIN_ROWS])
        if any(set(map(_plain, fields)) <= set(map(_plain, row.cells)) for fields in wanted.required)
        and _stands_as_header(row, candidates[:at], wanted)
    ]
    return min(found, key=lambda header: (header[1].reach == 1, header[1].start), default=None)


def _stands_as_header(row: _Row, above: list[_Row], wanted: Expectation) -> bool:
    """Below rows as wide it is a record that happens to hold a field's name, unless something else tells."""
    as_wide = sum(other.reach >= row.reach for other in above)
    if not as_wide:
        return True
    names_several = len(set(map(_plain, row.cells)) & set(map(_plain, wanted.names))) > 1
    has_numbers = any(cell.strip().replace(".", "").isdecimal() for cell in row.cells)
    follows_a_gap = above[-1].end < row.start and not (has_numbers or wanted.open_ended)
    return as_wide <= 3 and (names_several or follows_a_gap or above[-1].cells[0].startswith("sep="))


def _usual_width(rows: list[_Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _least_width(rows: list[_Row], usual: int, wanted: Expectation) -> int:
    """Gives the fewest cells that a row of a table without a header may have.

    Rows may end sooner than most do, if many of them do and they have the cells in use.
    """
    used = usual if wanted.open_ended else max((int(name) for name in wanted.names if name.isdecimal()), default=usual)
    widths = Counter(len(row.cells) for row in rows)
    return min(
        (width for width, count in widths.items() if used <= width < usual and 10 * count > len(rows)), default=usual
    )


def _regularity(rows: list[_Row]) -> float:
    width = _usual_width(rows)
    return round(sum(len(row.cells) == width for row in rows) / len(rows), 1) if width > 1 else 0


def _column_names(name: str, cells: list[str], wanted: Expectation) -> tuple[str, ...]:
    """Gives the header in the task's own spelling. A column without a name goes by its number."""
    stripped = [cell.strip() for cell in cells]
    spelling = {_plain(field): field for field in wanted.names if field not in stripped}
    names = [spelling.get(_plain(cell), cell) or str(number) for number, cell in enumerate(stripped, 1)]
    for column, count in Counter(names).items():
        if count > 1 and column in wanted.names:
            raise InputError(f"{name}: expected one column named {excerpt(column)}, found {count}. Rename the others.")
    seen: Counter[str] = Counter()
    for at, column in enumerate(names):
        names[at] = f"{column}.{seen[column]}" if seen[column] else column
        seen[column] += 1
    return tuple(names)


def _guess_quoting(name: str, body: bytes, whole: bool, width: int) -> tuple[bool, Guess]:
    """Tells whether tab-separated rows are CSV-quoted, or their quotes are text."""
    if b'"' not in body:
        return False, "for want of quotes"
    lines = [line.rstrip("\r").split("\t") for line in body.decode(errors="replace").split("\n") if line.strip()]
    opening = [cell for cells in lines for cell in cells if cell.startswith('"')]
    if not opening:
        return False, "from quotes"
    if all(len(cells) == width for cells in lines):
        if width == 1 and (cell := re.search(rb'(?m)^"(?:[^"\n]|"")*\n(?:[^"]|"")*"\r?$', body)):
            shown = excerpt(cell[0].decode(errors="replace"))
            remedy = f"Pass {flag('quoting', 'csv')} or {flag('quoting', 'none')}."
            raise InputError(f"{name}: {shown} may be one quoted cell or several rows. {remedy}")
        # No quote is needed to hold the rows together, so only the look of the cells can tell.
        if not all(map(QUOTED_CELL.fullmatch, opening)):
            return False, "from quotes"
        # A CSV writer doubles inner quotes, and leaves no cell with a quote unquoted.
        strays = any('"' in cell and not cell.startswith('"') for cells in lines for cell in cells)
        return any('""' in cell[1:-1] for cell in opening) or not strays, "from quotes"
    misfits, rows = 0, list(raw_rows(body, "\t", True))
    for row in rows if whole else rows[:-1]:
        try:
            cells = split_row(without_ending(row).decode(errors="replace"), "\t", True)
            misfits += bool(row.strip()) and len(cells) != width
        except csv.Error:
            return False, "from quotes"
    return misfits < sum(len(cells) != width for cells in lines), "from quotes"

"""A sheet of an Excel workbook, as a table in which a line is a row."""

import contextlib
import datetime
import importlib.util
import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from silo.errors import InputError, OptionError, SiloError
from silo.files.paths import arrow_file
from silo.phrases import MIB, excerpt, flag, listing, size_text
from silo.resources.limits import require_memory
from silo.sources.base import BadRecord, ByteStream, Record, in_blocks
from silo.sources.formats.delimited import Delimited

# XML cannot hold these four, so no cell does.
BETWEEN_CELLS, _NO_RESULT = "\x1f", "\x1c"
_FORMULA = f"{_NO_RESULT}="
_LINE_BREAKS = str.maketrans({"\n": "\x1e", "\r": "\x1d", BETWEEN_CELLS: " ", _NO_RESULT: " "})
_BACK = str.maketrans("\x1e\x1d", "\n\r")
_LIBRARY_BYTES = 64 * MIB
_MOST_EMPTY_ROWS = 2**20
"""A sheet has no more rows than this."""
_COPIES_OF_A_CELL = 8
# openpyxl has taken x005F_ out of shared texts already, so what else looks escaped there may be the text itself.
_ESCAPED = re.compile(r"_x(00[01][0-9A-F]|005F|D[89A-F][0-9A-F]{2}|FFF[EF])_", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class Sheet(Delimited):
    used: tuple[str, ...] | None = None
    """The columns that are read, unless any may be."""

    def _record(self, row: bytes) -> Record | BadRecord | None:
        # A row ends at its last cell that has anything.
        missing = max(0, len(self.columns) - 1 - row.count(BETWEEN_CELLS.encode()))
        record = Delimited._record(self, row.rstrip(b"\n") + BETWEEN_CELLS.encode() * missing)
        if not isinstance(record, dict):
            return record
        for name in (name for name, cell in record.items() if cell == _FORMULA and name in (self.used or record)):
            problem = f"column {excerpt(name)}: expected a formula's result, but none was saved"
            return BadRecord(f"{problem}. Open the workbook in a spreadsheet program, and save it")
        return {name: cell.translate(_BACK) for name, cell in record.items()}


def reader_bytes(path: str, name: str) -> int:
    """Estimates the memory to read a workbook.

    All the texts of a workbook stand in one table, which is held while it is read.
    """
    with _reading(name), arrow_file(path) as file, zipfile.ZipFile(file) as archive:
        return _LIBRARY_BYTES + 4 * sum(one.file_size for one in archive.infolist() if "sharedStrings" in one.filename)


def sheet_lines(path: str, name: str, title: str) -> ByteStream:
    """Yields a sheet's rows as lines. Without a `title`, the workbook must have one sheet with anything in it."""
    if importlib.util.find_spec("openpyxl") is None:
        raise OptionError(f"{name}: reading a workbook needs openpyxl: pip install openpyxl")
    import openpyxl

    require_memory(reader_bytes(path, name), f"{name}: reading this workbook")
    with _reading(name), arrow_file(path) as file:
        sheet = _chosen(name, openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets, title)
        yield from in_blocks(_lines(name, sheet))


def _lines(name: str, sheet: Any) -> ByteStream:
    width, last = min(sheet.max_column or 0, 1000), 0
    for number, cells in _rows(name, sheet):
        if number - last > _MOST_EMPTY_ROWS:
            raise ValueError(f"it has a row with the number {number:,}")
        yield b"\n" * (number - last - 1)
        yield BETWEEN_CELLS.join([*cells, *[""] * (width - len(cells))]).encode(errors="surrogatepass") + b"\n"
        last = max(last + 1, number)


def _rows(name: str, sheet: Any) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that a sheet stores, with their numbers. Its own `iter_rows` would keep each one's attributes."""
    from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

    class Parser(WorkSheetParser):  # type: ignore[misc]
        def parse_cell(self, element: Any) -> dict[str, Any]:
            cell = super().parse_cell(element)
            has_no_result = (
                cell["value"] is None and element.get("t") != "str" and element.find(FORMULA_TAG) is not None
            )
            text = _FORMULA if has_no_result else "" if cell["data_type"] == "e" else _as_text(cell["value"])
            return cell | {"value": text}

    book = sheet.parent
    dates = {"epoch": book.epoch, "date_formats": book._date_formats, "timedelta_formats": book._timedelta_formats}
    with sheet._get_source() as file:
        source = _WithinMemory(file, name)
        parser = Parser(source, sheet._shared_strings, data_only=True, **dates)
        for number, cells in parser.parse():
            parser.row_dimensions.clear()
            source.row_bytes = 0
            texts = {cell["column"]: cell["value"] for cell in cells if cell["value"]}
            yield number, [texts.get(column, "") for column in range(1, max(texts, default=0) + 1)]


class _WithinMemory:
    """A sheet's XML. It stops at a row that would not fit, since the parser holds a row whole."""

    def __init__(self, file: Any, name: str) -> None:
        self._file, self._name, self.row_bytes = file, name, 0

    def read(self, size: int) -> bytes:
        before, self.row_bytes = self.row_bytes, self.row_bytes + size
        if self.row_bytes // MIB > before // MIB:
            what = f"{self._name}: a row of over {size_text(self.row_bytes)}"
            require_memory(_COPIES_OF_A_CELL * self.row_bytes, what)
        return self._file.read(size)


def _chosen(name: str, sheets: list[Any], title: str) -> Any:
    if title:
        found = [sheet for sheet in sheets if sheet.title == title]
    else:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        found = [sheet for sheet in visible if any(cells for _, cells in _rows(name, sheet))] or visible[:1]
    if len(found) != 1:
        titles = listing(sheet.title for sheet in found or sheets)
        raise InputError(f"{name}: expected one sheet to read, found {titles}. Choose with {flag('sheet')}.")
    return found[0]


def _as_text(value: Any) -> str:
    """Spells a cell as a CSV file would, but with every digit."""
    if isinstance(value, str):
        return _ESCAPED.sub(lambda found: chr(int(found[1], 16)), value).translate(_LINE_BREAKS)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value).removesuffix(".0")


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (SiloError, MemoryError):
        raise
    except Exception as error:  # The zip and XML libraries' own come through.
        raise InputError(f"{name}: expected a whole .xlsx workbook ({error}). Save it again, or as CSV.") from error

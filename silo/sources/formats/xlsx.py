"""A sheet of an Excel workbook, as a table in which a line is a row."""

import contextlib
import datetime
import importlib.util
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from silo.errors import InputError, OptionError, SiloError
from silo.phrases import MIB, flag, listing
from silo.resources.limits import require_memory
from silo.sources.base import BadRecord, ByteStream, Record
from silo.sources.formats.delimited import Delimited
from silo.store.files import arrow_file
from silo.store.local.reading import BLOCK_BYTES

# XML cannot hold these three, so no cell does.
BETWEEN_CELLS = "\x1f"
_LINE_BREAKS = str.maketrans("\n\r", "\x1e\x1d")
_BACK = str.maketrans("\x1e\x1d", "\n\r")
_LIBRARY_BYTES = 64 * MIB
_ERRORS = ("#N/A", "#NAME?", "#VALUE!", "#REF!", "#DIV/0!", "#NUM!", "#NULL!")


@dataclass(frozen=True, kw_only=True)
class Sheet(Delimited):
    def _record(self, row: bytes) -> Record | BadRecord | None:
        # A row ends at its last cell that has anything.
        missing = max(0, len(self.columns) - 1 - row.count(BETWEEN_CELLS.encode()))
        record = Delimited._record(self, row.rstrip(b"\n") + BETWEEN_CELLS.encode() * missing)
        return {name: cell.translate(_BACK) for name, cell in record.items()} if isinstance(record, dict) else record


def reader_bytes(path: str) -> int:
    """All the texts of a workbook stand in one table, which is held while it is read."""
    with _reading(path), arrow_file(path) as file, zipfile.ZipFile(file) as archive:
        return _LIBRARY_BYTES + 4 * sum(one.file_size for one in archive.infolist() if "sharedStrings" in one.filename)


def sheet_lines(path: str, name: str) -> ByteStream:
    """Without a `name`, the workbook must have one sheet with anything in it."""
    if importlib.util.find_spec("openpyxl") is None:
        raise OptionError(f"{path}: reading a workbook needs openpyxl: pip install openpyxl")
    import openpyxl

    require_memory(reader_bytes(path), f"{path}: reading this workbook")
    with _reading(path), arrow_file(path) as file:
        sheet = _chosen(path, openpyxl.load_workbook(file, read_only=True, data_only=True).worksheets, name)
        width, lines = min(sheet.max_column or 0, 1000), bytearray()
        sheet.reset_dimensions()  # Some writers state too few rows.
        for row in sheet.iter_rows(values_only=True):
            cells = [*map(_as_text, row), *[""] * (width - len(row))]
            lines += BETWEEN_CELLS.join(cells).encode(errors="surrogatepass") + b"\n"
            if len(lines) >= BLOCK_BYTES:
                yield bytes(lines)
                lines.clear()
        yield bytes(lines)


def _chosen(path: str, sheets: list[Any], name: str) -> Any:
    if name:
        found = [sheet for sheet in sheets if sheet.title == name]
    else:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        found = [sheet for sheet in visible if any(map(any, sheet.iter_rows(values_only=True)))] or visible[:1]
    if len(found) != 1:
        titles = listing(sheet.title for sheet in found or sheets)
        raise InputError(f"{path}: expected one sheet to read, found {titles}. Choose with {flag('sheet')}.")
    return found[0]


def _as_text(value: Any) -> str:
    """As a CSV file would have it, but with every digit."""
    from openpyxl.utils.escape import unescape

    if value in _ERRORS:
        return ""
    if isinstance(value, str):
        return unescape(value).replace(BETWEEN_CELLS, " ").translate(_LINE_BREAKS)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else str(value).upper() if isinstance(value, bool) else str(value).removesuffix(".0")


@contextlib.contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except (SiloError, MemoryError):
        raise
    except Exception as error:  # The zip and XML libraries' own come through.
        raise InputError(f"{path}: expected a whole .xlsx workbook ({error}). Save it again, or as CSV.") from error

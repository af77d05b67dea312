"""The options that say how to read a file."""

import codecs
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from silo.options import Options, option
from silo.phrases import MIB, bad_option
from silo.sources.readers import READERS

if TYPE_CHECKING:
    FormatName = str
else:
    FormatName = Literal[tuple(READERS)]
RecordKind = Literal["line", "paragraph", "file"]
RECORD = option("line", "What a record is in plain text.", group="Reading")
MAX_RECORD_BYTES = option(256 * MIB, "A larger record is bad.", unset="256M", group="Bad records", metavar="SIZE")
MERGE_SPLITS = option(False, "Read files that are named for different splits as one dataset.", group="Reading")
_reading = partial(option, group="Reading")


def _delimiter(given: Any) -> Any:
    if given in ("tab", "\\t"):
        return "\t"
    if not isinstance(given, str) or len(given.encode()) != 1 or given in '"\r\n':
        raise bad_option("delimiter", "one ASCII character or 'tab'", given)
    return given


def _encoding(given: Any) -> str:
    try:
        "".encode(given)
        return codecs.lookup(given).name
    except (LookupError, TypeError, UnicodeError):
        raise bad_option("encoding", "a name such as cp1252", given) from None


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    format: FormatName | None = _reading(None, "The files' format.", unset="detected")
    encoding: str | None = _reading(
        None, "The files' encoding.", unset="UTF-8, or what a byte order mark says", read=_encoding, metavar="E"
    )
    no_header: bool | None = _reading(False, "The first row is a record; columns go by number, from 1.")
    quoting: Literal["auto", "csv", "none"] = _reading("auto", "Whether quotes enclose cells.")
    delimiter: str | None = _reading(
        None,
        "What separates cells.",
        unset="detected among tab, comma, semicolon and bar",
        read=_delimiter,
        metavar="C",
    )
    extra_cells: Literal["text", "ignore"] | None = _reading(
        None, "Without a header: whether cells after the last text belong to it.", unset="they make a bad record"
    )
    json_key: str | None = _reading(None, "The key of the array of records in a JSON object.", metavar="KEY")
    sheet: str | None = _reading(None, "The sheet to read, where a workbook has several.", metavar="NAME")
    members: str | None = _reading(
        None, "The files to read in an archive, such as train*.", unset="all", metavar="GLOB"
    )

    def as_stored(self) -> dict[str, Any]:
        """Gives the options of reading alone, as a manifest stores them."""
        return {name: getattr(self, name) for name in ReadOptions.declared}

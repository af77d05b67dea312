"""The table of readers. One file and one line here give a format its name, its suffixes and its flag."""

import os
import pkgutil
import re
from typing import Any, NamedTuple

from silo.errors import InputError
from silo.sources import compression


class Reader(NamedTuple):
    """Where a format's code is, and how its files are known. The code is imported when a file needs it."""

    home: str
    """A function of `formats/` that takes a `Beginning` and returns a `Format`, or else a kind of `File`."""
    suffixes: tuple[str, ...] = ()
    magic: bytes | None = None
    """A pattern for the start of its files."""
    opens_file: bool = False
    """Whether it is a `File`, which opens its path itself and so cannot read a pipe."""
    is_for_some_tasks: bool = False
    """Whether a task must list it in `formats`. What the task expects then outranks the file's suffix."""

    is_archive: bool = False
    """Whether it holds other files. An option that names a format is then about those."""

    def load(self) -> Any:
        return pkgutil.resolve_name(f"silo.sources.formats.{self.home}")


_TAR_SUFFIXES = (".tar", ".tgz", ".tbz2", ".txz", ".tzst")
_TAR_MAGIC = rb"(?s).{257}ustar(\x0000|  \0)"
READERS = {
    "jsonl": Reader("json_layouts:open_json", (".jsonl", ".ndjson")),
    "json": Reader("json_layouts:open_json", (".json",)),
    "text": Reader("text:open_text", (".txt",), is_for_some_tasks=True),
    "csv": Reader("dialect:open_table", (".csv",), is_for_some_tasks=True),
    "tsv": Reader("dialect:open_table", (".tsv", ".tab"), is_for_some_tasks=True),
    "conll": Reader("conll:open_conll", (".conll", ".iob", ".bio"), is_for_some_tasks=True),
    "conllu": Reader("conll:open_conll", (".conllu",), is_for_some_tasks=True),
    "parquet": Reader("columnar_file:ParquetFile", (".parquet",), rb"PAR1\x15", opens_file=True),
    "arrow": Reader(
        "columnar_file:ArrowFile", (".arrow", ".arrows", ".feather"), rb"ARROW1\0\0|\xff{4}", opens_file=True
    ),
    "fasttext": Reader("fasttext:open_fasttext"),
    "xlsx": Reader("workbook:Workbook", (".xlsx",), opens_file=True),
    "squad": Reader("json_layouts:open_json"),
    "warc": Reader("warc:open_crawl", (".warc",), rb"WARC/\d\.\d+\r?\n"),
    "wet": Reader("warc:open_crawl", (".wet",)),
    "html": Reader("html:open_page", (".html", ".htm", ".xhtml")),
    "zip": Reader("archives:Archive", (".zip",), rb"PK\x03\x04", opens_file=True, is_archive=True),
    "tar": Reader("archives:Archive", _TAR_SUFFIXES, _TAR_MAGIC, opens_file=True, is_archive=True),
}
MAGIC_BYTES = 512
_BY_SUFFIX = {suffix: name for name, reader in READERS.items() for suffix in reader.suffixes}


def format_by_suffix(name: str) -> str | None:
    """Names the format that a file's name suggests, behind any suffix of compression."""
    name = name.lower().rstrip("/")
    stem, suffix = os.path.splitext(name)  # pathlib takes ten times as long.
    if suffix in compression.SUFFIXES:
        name = stem
    return "conll" if name.endswith(".conll.txt") else _BY_SUFFIX.get(os.path.splitext(name)[1])


def format_by_magic(head: bytes, *, opens_file: bool) -> str | None:
    """Names the format that starts with these bytes: of the file as it is stored, or else of its decoded text."""
    for name, reader in READERS.items():
        if reader.magic and reader.opens_file == opens_file and re.match(reader.magic, head):
            return name
    return None


def reader_of_file(name: str, head: bytes, given: str | None) -> str | None:
    """Names the reader of a file as far as its stored start, its name or the `given` format tells."""
    by_magic, by_suffix = format_by_magic(head, opens_file=True), format_by_suffix(name)
    if by_magic == "zip" and "xlsx" in (by_suffix, given):
        return "xlsx"
    found = by_magic or by_suffix
    kind = found if not given or (found and READERS[found].is_archive and not READERS[given].is_archive) else given
    must_seek = kind and READERS[kind].opens_file and kind != "tar"  # A tar archive is read from start to end.
    if must_seek and (wrapper := compression.compression_of(head)):
        raise InputError(f"{name}: expected {kind}, got a file that is compressed with {wrapper}. Decompress it first.")
    return kind

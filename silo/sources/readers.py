"""The table of readers. One file and one line here give a format its name, its suffixes and its flag."""

import os
import pkgutil
import re
from typing import Any, NamedTuple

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

    def load(self) -> Any:
        return pkgutil.resolve_name(f"silo.sources.formats.{self.home}")


READERS = {
    "jsonl": Reader("json_layouts:open_json", (".jsonl", ".ndjson")),
    "json": Reader("json_layouts:open_json", (".json",)),
    "text": Reader("text:open_text", (".txt",), is_for_some_tasks=True),
    "csv": Reader("dialect:open_table", (".csv",), is_for_some_tasks=True),
    "tsv": Reader("dialect:open_table", (".tsv", ".tab"), is_for_some_tasks=True),
    "conll": Reader("conll:open_conll", (".conll", ".iob", ".bio"), is_for_some_tasks=True),
    "conllu": Reader("conll:open_conll", (".conllu",), is_for_some_tasks=True),
    "parquet": Reader("columnar_file:ColumnarFile", (".parquet",), rb"PAR1\x15", opens_file=True),
    "arrow": Reader(
        "columnar_file:ColumnarFile", (".arrow", ".arrows", ".feather"), rb"ARROW1\0\0|\xff{4}", opens_file=True
    ),
    "fasttext": Reader("fasttext:open_fasttext"),
    "xlsx": Reader("workbook:Workbook", (".xlsx",), opens_file=True),
    "squad": Reader("json_layouts:open_json"),
    "wet": Reader("wet:open_pages", (".wet",), rb"WARC/\d\.\d+\r?\n"),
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

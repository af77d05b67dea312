"""Predictions as JSON Lines, CSV, Parquet or CoNLL columns."""

import contextlib
import csv
import io
import json
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from silo.dataset.arrow import LARGE_INTEGER
from silo.dataset.predictions.coverage import Fields
from silo.errors import OptionError
from silo.files.durable import writing
from silo.output.own_files import require_replaceable, write_own
from silo.phrases import MIB, bad_option

_as_json = json.JSONEncoder(ensure_ascii=False).encode
_FORMULA = re.compile(r"(?!-[0-9.]+$)(\s*[-=+@＝＋－＠]|[\t\r])")


def _json_line(record: Fields) -> str:
    return _as_json(record) + "\n"


def _table_line(cells: Iterable[Any]) -> str:
    csv.writer(line := io.StringIO()).writerow(map(_cell, cells))
    return line.getvalue()


def _cell(value: Any) -> Any:
    """Spells a value for a CSV cell. An apostrophe keeps a spreadsheet from running a text as a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _columns(record: Fields) -> str:
    """Gives CoNLL's lines: the word, then the gold and the predicted label of each kind."""
    if "words" not in record:
        raise OptionError("CoNLL columns need a dataset of the words task. Write .jsonl or .csv instead.")
    names = [name for name in list(record)[list(record).index("words") :] if name != "entities"]
    words = zip(*(record[name] for name in names), strict=True)
    return "".join("\t".join(map(_column_cell, cells)) + "\n" for cells in words) + "\n"


def _column_cell(cell: Any) -> str:
    return "_" if cell is None else " ".join(str(cell).split()) or "_"


class Format(NamedTuple):
    """How predictions are written. Parquet is made of JSON Lines at the end, when the type of every field is known."""

    name: str
    line: Callable[[Fields], str]

    @classmethod
    def of(cls, path: Path, given: str | None) -> "Format":
        if (name := given or path.suffix[1:].lower()) not in _LINES:
            expected = "jsonl, csv, parquet or conll, as the suffix or as format="
            raise bad_option("write_predictions", expected, given or path.name)
        return cls(name, _LINES[name])

    def header(self, record: Fields) -> str:
        """Without its first character, Excel does not take a table for UTF-8."""
        return "\ufeff" + _table_line(record) if self.name == "csv" else ""


_LINES: dict[str, Callable[[Fields], str]] = {
    "jsonl": _json_line,
    "csv": lambda record: _table_line(record.values()),
    "parquet": _json_line,
    "conll": _columns,
}


def write_predictions(path: Path, records: Iterable[Fields], format: Format, overwrite: bool) -> None:
    lines = (((format.header(each) if not at else "") + format.line(each)).encode() for at, each in enumerate(records))
    if format.name != "parquet":
        write_own(path, lines, "predictions", overwrite)
        return
    require_replaceable(path, "predictions", overwrite)
    with writing(path), tempfile.TemporaryFile() as spool, tempfile.TemporaryFile() as table:
        spool.writelines(lines)
        lines_to_parquet(spool, table)
        table.seek(0)
        write_own(path, iter(partial(table.read, MIB), b""), "predictions", overwrite)


def lines_to_parquet(lines: IO[bytes], file: IO[bytes]) -> None:
    """Converts JSON Lines. A field whose values have no one type holds them as JSON text."""
    kinds: dict[str, Any] = {}
    with_large_integers = set()
    for columns in _groups(lines):
        for name, values in columns.items():
            kinds[name] = _common_type(kinds.get(name, pa.null()), values)
            if "int64" in str(kinds[name]) and re.search(LARGE_INTEGER, json.dumps(values, separators=(",", ":"))):
                with_large_integers.add(name)
    kinds |= {name: None for name in with_large_integers if "double" in str(kinds[name])}
    schema = pa.schema([(name, pa.string() if kind is None else kind) for name, kind in kinds.items()])
    with pq.ParquetWriter(file, schema) as writer:
        for columns in _groups(lines):
            for name in (name for name in columns if kinds[name] is None):
                columns[name] = [each if isinstance(each, str | None) else _as_json(each) for each in columns[name]]
            writer.write_table(pa.table(columns, schema))


def _groups(lines: IO[bytes]) -> Iterator[dict[str, list[Any]]]:
    lines.seek(0)
    while some := lines.readlines(2 * MIB):
        records = json.loads(b"[%s]" % b",".join(some))
        yield {name: [record.get(name) for record in records] for name in records[0]}


def _common_type(known: Any, values: list[Any]) -> Any:
    """Gives the Arrow type that holds the values so far and these, or None if there is none."""
    with contextlib.suppress(pa.ArrowException, OverflowError, TypeError):
        both = [pa.schema([("value", kind)]) for kind in (known, pa.array(values).type)]
        kind = pa.unify_schemas(both, promote_options="permissive").field(0).type
        return None if "struct<>" in str(kind) else kind
    return None

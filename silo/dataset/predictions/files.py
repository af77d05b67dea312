"""Predictions as JSON Lines, CSV or CoNLL columns."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from silo.errors import OptionError
from silo.output.own_files import write_own
from silo.phrases import bad_option

_Records = Iterable[dict[str, Any]]
_FORMULA = re.compile(r"(?!-[0-9.]+$)(\s*[-=+@＝＋－＠]|[\t\r])")


def _json_lines(records: _Records) -> Iterator[str]:
    return (json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def _table(records: _Records) -> Iterator[str]:
    yield "\ufeff"  # Without it, Excel does not take the file for UTF-8.
    for number, record in enumerate(records):
        lines = io.StringIO()
        csv.writer(lines).writerows(map(_cell, row) for row in ([] if number else [record]) + [record.values()])
        yield lines.getvalue()


def _cell(value: Any) -> Any:
    """Spells a value for a CSV cell. An apostrophe keeps a spreadsheet from running a text as a formula."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def _columns(records: _Records) -> Iterator[str]:
    """Yields CoNLL's lines: the word, then the gold and the predicted label of each kind."""
    for record in records:
        if "words" not in record:
            raise OptionError("CoNLL columns need a dataset of the words task. Write .jsonl or .csv instead.")
        for cells in zip(*list(record.values())[list(record).index("words") :], strict=True):
            yield "\t".join("_" if cell is None else " ".join(str(cell).split()) or "_" for cell in cells) + "\n"
        yield "\n"


_WRITERS = {"jsonl": _json_lines, "csv": _table, "conll": _columns}


def write_predictions(path: Path, records: _Records, format: str | None, overwrite: bool) -> None:
    if (kind := format or path.suffix[1:].lower()) not in _WRITERS:
        raise bad_option("write_predictions", "jsonl, csv or conll, as the suffix or as format=", format or path.name)
    write_own(path, map(str.encode, _WRITERS[kind](records)), "predictions", overwrite)

"""Links in columns without a header, as TREC and MS MARCO write them. A run may have billions of such lines."""

import codecs
import contextlib
import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv

from silo.arrays import Array
from silo.errors import InputError
from silo.loops import count_lines
from silo.phrases import MIB, counted, excerpt, flag
from silo.sources.base import ByteStream
from silo.sources.formats.arrow_sizes import offsets_of_texts
from silo.sources.ids import hashes_in, id_hashes
from silo.sources.links.base import LISTED_NEGATIVE, Kind, Links

_LONGEST_LINE = MIB
_HIGHEST_GRADE = 10
_MOST_GRADES = 5
_LAYOUTS = {
    "qrels": "QUERY 0 PASSAGE GRADE, or QUERY PASSAGE [GRADE]",
    "triples": "QUERY POSITIVE NEGATIVE",
    "run": "QUERY Q0 PASSAGE RANK SCORE TAG, or QUERY PASSAGE [RANK] [SCORE]",
    "scores": "QUERY PASSAGE SCORE, or a TREC run",
}
_PLACES: dict[str, dict[int, tuple[int, int | None]]] = {
    "qrels": {2: (1, None), 3: (1, 2), 4: (2, 3)},
    "triples": {3: (1, None)},
    "run": {2: (1, None), 3: (1, 2), 4: (1, 3), 6: (2, 4)},
    "scores": {3: (1, 2), 4: (1, 3), 6: (2, 4)},
}
"""For each kind and each number of columns, which has the passage and which the value. The first has the question."""


class _Layout(NamedTuple):
    kind: Kind
    delimiter: str
    width: int
    passages: tuple[int, ...]
    value: int | None
    sign: int

    def cells(self, line: str) -> list[str]:
        return _cells(line, self.delimiter)


def links_in_columns(blocks: ByteStream, name: str, kind: Kind) -> Iterator[Links]:
    layout, lines_before = None, 0
    for block in _whole_lines(blocks, name):
        if not block.isspace():
            layout = layout or _layout_of(block, name, kind)
            yield _Block(block, name, lines_before, layout).links()
        lines_before += count_lines(block)


def _whole_lines(blocks: ByteStream, name: str) -> Iterator[bytes]:
    rest = b""
    for block in blocks:
        whole, line_feed, rest = (rest + block).rpartition(b"\n")
        if len(rest) > _LONGEST_LINE:
            raise InputError(f"{name}: expected a few ids on each line, got {excerpt(rest[:80])} and over a MiB more.")
        if line_feed:
            yield whole.replace(codecs.BOM_UTF8, b"") + line_feed
    if rest := rest.replace(codecs.BOM_UTF8, b""):
        yield rest + b"\n"


def _cells(line: str, delimiter: str) -> list[str]:
    return line.split() if delimiter == " " else [cell.strip() for cell in line.strip().split(delimiter)]


def _layout_of(block: bytes, name: str, kind: Kind) -> _Layout:
    lines = [line.strip() for line in block.decode(errors="replace").split("\n") if line.strip()]
    delimiter = "\t" if "\t" in lines[0] else " " if " " in lines[0] else ";" if ";" in lines[0] else ","
    if len(lines[0].split()) in (4, 6) and lines[0].split()[1] in ("0", "Q0") and " " in lines[0]:
        delimiter = " "  # TREC's tools take any white space.
    width = len(_cells(lines[0], delimiter))
    if width not in _PLACES[kind]:
        raise InputError(f"{name}: expected lines of {_LAYOUTS[kind]} for {flag(kind)}, got {excerpt(lines[0])}.")
    rows = [cells for line in lines if len(cells := _cells(line, delimiter)) == width]
    if kind == "triples" or (kind == "qrels" and width == 3 and not _are_grades([row[2] for row in rows])):
        return _Layout("triples", delimiter, width, (1, 2), None, 1)
    passage, value = _PLACES[kind][width]
    has_ranks = kind == "run" and width == 3 and _are_ranks(rows)
    return _Layout(kind, delimiter, width, (passage,), value, -1 if has_ranks else 1)


def _are_grades(cells: list[str]) -> bool:
    """Tells a third column of grades from one of negatives' ids."""
    numbers = [number for number in map(_number, cells) if number is not None]
    if 2 * len(numbers) <= len(cells):
        return False
    are_few = len({*numbers}) <= _MOST_GRADES and len(numbers) >= 10 * _MOST_GRADES
    return are_few or max(numbers) <= _HIGHEST_GRADE or any(number % 1 for number in numbers)


def _are_ranks(rows: list[list[str]]) -> bool:
    """Tells a run's ranks from its scores: they are whole numbers from 0 or 1 on, and mostly rise within a question."""
    if not all(row[2].isdecimal() for row in rows):
        return False
    steps = [int(row[2]) - int(before[2]) for before, row in pairwise(rows) if row[0] == before[0]]
    return min(int(row[2]) for row in rows) <= 1 and sum(step < 0 for step in steps) <= 0.9 * len(steps)


def _number(cell: str) -> float | None:
    with contextlib.suppress(ValueError):
        return number if math.isfinite(number := float(cell)) else None
    return None


class _Block(NamedTuple):
    """Whole lines."""

    content: bytes
    name: str
    lines_before: int
    layout: _Layout

    def links(self) -> Links:
        (queries, *passages), values = self._by_arrow() or self._line_by_line()
        if len(passages) == 2:
            grades = np.tile(np.array([1, LISTED_NEGATIVE], np.float32), len(queries))
            return Links(queries.repeat(2), np.column_stack(passages).ravel(), grades, self._place_of)
        values = np.ones(len(queries)) if values is None else values * self.layout.sign
        return Links(queries, passages[0], values.astype(np.float32), self._place_of)

    def _by_arrow(self) -> tuple[list[Array], Array | None] | None:
        """Gives the hashes of each column of ids, and the values. It gives None if any line is irregular."""
        layout, content = self.layout, self.content
        if layout.delimiter != " " and b" " in content:
            return None
        names = list(map(str, range(layout.width)))
        types = dict.fromkeys(map(str, (0, *layout.passages)), pa.binary())
        types |= {} if layout.value is None else {str(layout.value): pa.float64()}
        try:
            table = csv.read_csv(
                pa.py_buffer(content),
                csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names),
                csv.ParseOptions(delimiter=layout.delimiter, quote_char=False),
                csv.ConvertOptions(column_types=types, include_columns=list(types), null_values=[]),
            )
        except pa.ArrowInvalid:
            return None
        (batch,), hashes = table.combine_chunks().to_batches(), []
        for ids in batch.columns[: 1 + len(layout.passages)]:
            bounds = np.asarray(offsets_of_texts(ids))
            if not np.diff(bounds).all():
                return None
            hashes.append(hashes_in(ids.buffers()[2], bounds[:-1], bounds[1:]))
        if layout.value is None:
            return hashes, None
        values = np.frombuffer(batch.columns[-1].buffers()[1], np.float64, len(batch))
        return (hashes, values) if np.isfinite(values).all() else None

    def _line_by_line(self) -> tuple[list[Array], Array | None]:
        layout, rows, values = self.layout, [], []
        for place, line in self._lines():
            rows.append(cells := layout.cells(line))
            if len(cells) != layout.width or not all(cells):
                expected = f"{counted(layout.width, 'column')}, as the first line has"
                raise InputError(f"{place}: expected {expected}, got {excerpt(line)}. Mend or remove the line.")
            values.append(0 if layout.value is None else _number(cells[layout.value]))
            if values[-1] is None:
                expected = f"a number in column {(layout.value or 0) + 1} of {_LAYOUTS[layout.kind]}"
                raise InputError(f"{place}: expected {expected}, got {excerpt(line)}. Mend or remove the line.")
        hashes = [id_hashes([row[at] for row in rows]) for at in (0, *layout.passages)]
        return hashes, None if layout.value is None else np.array(values)

    def _lines(self) -> Iterator[tuple[str, str]]:
        for number, line in enumerate(self.content.decode(errors="replace").split("\n"), self.lines_before + 1):
            if line.strip():
                yield f"{self.name}, line {number}", line

    def _place_of(self, link: int) -> tuple[str, str]:
        number, side = divmod(link, len(self.layout.passages))
        place, line = list(self._lines())[number]
        return place, self.layout.cells(line)[self.layout.passages[side]]

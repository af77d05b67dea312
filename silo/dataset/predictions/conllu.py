"""Writes predictions into a copy of the CoNLL-U file that a dataset came from."""

import codecs
import io
import os
from collections.abc import Iterator, Sequence
from itertools import chain, repeat, takewhile
from pathlib import Path
from typing import Any

from silo.dataset.predictions.words import windows_of
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.phrases import MIB, NO_LIMIT, bad_option, counted, excerpt
from silo.schema import NO_LABEL
from silo.sources.base import BadRecord, Expectation, Record
from silo.sources.chunks import Chunker
from silo.sources.formats.conll import CONLLU_COLUMNS, Conllu
from silo.sources.inputs import TextFile
from silo.sources.options import ReadOptions
from silo.store.local.durable import write_file

Predictions = dict[str, Sequence[Any]]


def write_conllu(view: View, path: Path, predictions: Predictions, source: str | os.PathLike[str] | None) -> None:
    provenance = view.manifest.provenance
    if not view.schema.names("words"):
        raise OptionError("write_conllu: needs a dataset of the words task")
    for column, rows in predictions.items():
        if len(rows) != len(view):
            raise OptionError(f"write_conllu: expected {column} for {counted(len(view), 'row')}, got {len(rows):,}")
    if source is not None and len(provenance.inputs) > 1:
        raise OptionError("write_conllu: source= names one file, but the dataset has several inputs")
    locations = [os.fspath(source)] if source else [info.location for info in provenance.inputs]
    if missing := next((location for location in locations if not os.path.isfile(location)), None):
        raise DatasetError(f"write_conllu: the source {missing} is not there. Name the file with source=.")
    options = ReadOptions(encoding=provenance.recipe.reading.get("encoding"), format="conllu")
    wanted = Expectation(shape="words", word_column=view.options["word_column"])
    files = [TextFile(location, options, wanted) for location in locations]
    blocks = _Rewriter(view, predictions).blocks(files)
    if encoding := files[0].decoding.encoding:
        encoder = codecs.getincrementalencoder(encoding)()
        blocks = (encoder.encode(block.decode()) for block in blocks)
    write_file(path, blocks)


class _Rewriter:
    def __init__(self, view: View, predictions: Predictions) -> None:
        self._view, self._predictions = view, predictions
        origins = view.all_origins()
        self._rows = {int(origins[rows[0]]): rows for rows in view.rows_by_record()}

    def blocks(self, files: list[TextFile]) -> Iterator[bytes]:
        number = 0
        for file in files:
            format, tail = file.format, b""
            assert isinstance(format, Conllu)
            yield file.head(format.start)[0]
            chunker = Chunker(format, lambda: MIB, lambda size: True, NO_LIMIT)
            for chunk in chunker.chunks(file.blocks(), format.start, True):
                lines = io.BytesIO(chunk.data or b"").readlines()
                for first, record in format.records(chunk.data or b"", chunk.last):
                    where = f"{file.name}, line {chunk.line + first + 1}"
                    self._fill(lines, first, self._sentence(record, self._rows.get(number, []), where))
                    number += 1
                yield (text := b"".join(lines))
                tail = (tail + text)[-8:]
            if file is not files[-1] and tail.strip():
                yield b"\n" * (2 - min(2, tail[len(tail.rstrip()) :].count(b"\n")))  # Or two sentences would join.
        if number != (expected := int(self._view.stores[0].input_starts[-1])):
            problem = f"expected {counted(expected, 'sentence')} in the source, found {number:,}"
            raise DatasetError(f"write_conllu: {problem}. It has changed.")

    def _sentence(self, record: Record | BadRecord, rows: list[int], where: str) -> dict[str, Iterator[bytes]]:
        """Gives each column's cells. A word without a prediction gets none, since its gold would be scored as right."""
        words: list[str] = []
        cells: dict[str, list[bytes]] = {column: [] for column in self._predictions}
        for row, window, repeated in windows_of(self._view, rows):
            words += window["words"][repeated:]
            for column, own in cells.items():
                own += self._cells(column, row, len(window["words"]))[repeated:]
        source = [] if isinstance(record, BadRecord) else record["words"]
        start = len(source) - len(words) if self._view.tokenizer("input_ids").keeps_end else 0
        if source[start : start + len(words)] != words:
            problem = f"expected the sentence {excerpt(' '.join(words))}"
            raise DatasetError(f"{where}: {problem}. The file has changed since it was prepared.")
        return {column: chain([b"_"] * start, own, repeat(b"_")) for column, own in cells.items()}

    @staticmethod
    def _fill(lines: list[bytes], first: int, columns: dict[str, Iterator[bytes]]) -> None:
        for at in takewhile(lambda at: lines[at].strip(), range(first, len(lines))):
            cells = lines[at].split(b"\t")
            if cells[0].isdigit() and len(cells) > CONLLU_COLUMNS.index("deprel") + 1:
                for column, own in columns.items():
                    cells[CONLLU_COLUMNS.index(column)] = next(own)
                lines[at] = b"\t".join(cells)

    def _cells(self, column: str, row: int, words: int) -> list[bytes]:
        values = self._predictions[column][row]
        values = values.tolist() if hasattr(values, "tolist") else list(values)
        if len(values) != words:
            raise OptionError(
                f"write_conllu: expected {counted(words, 'value')} of {column} for {self._view.name_row(row)}, got "
                f"{len(values)}. Leave out the root and the padding."
            )
        labels = self._view.manifest.labels | (getattr(self._predictions[column], "classes", None) or {})
        classes = labels.get(column, labels.get("tag", []))
        names = [str(head) for head in range(words + 1)] if column == "head" else classes
        cells = []
        for value in values:
            if isinstance(value, str) and value.split() == [value]:
                cells.append(value)
            elif value is None or (hasattr(value, "__index__") and (value == NO_LABEL or 0 <= value < len(names))):
                cells.append("_" if value in (None, NO_LABEL) else names[value])
            else:
                expected = f"a name or an id below {len(names)} in {column} of row {row:,}"
                raise bad_option("write_conllu", expected, value)
        return [cell.encode() for cell in cells]

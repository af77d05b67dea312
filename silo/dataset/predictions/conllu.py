"""Writes predictions into a copy of the CoNLL-U file that a dataset came from."""

import codecs
import io
import os
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from pathlib import Path
from typing import Any

import numpy as np

from silo.dataset.predictions.coverage import is_whole
from silo.dataset.predictions.words import windows_of
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.output.own_files import refuse_if_read, write_own
from silo.phrases import MIB, NO_LIMIT, bad_option, counted, excerpt
from silo.schema import NO_LABEL
from silo.sources.base import BadRecord, Expectation, Record
from silo.sources.chunks import Chunker
from silo.sources.formats.conll import CONLLU_COLUMNS, Conllu
from silo.sources.inputs import TextFile
from silo.sources.options import ReadOptions

Predictions = dict[str, Sequence[Any]]


def write_conllu(
    view: View, path: Path, predictions: Predictions, source: str | os.PathLike[str] | None, overwrite: bool
) -> None:
    provenance = view.manifest.provenance
    if not view.schema.names("words"):
        raise OptionError("write_conllu: needs a dataset of the words task")
    for column, rows in predictions.items():
        if len(rows) != len(view):
            raise OptionError(f"write_conllu: expected {column} for {counted(len(view), 'row')}, got {len(rows):,}")
    numbers = np.unique(view.stores[0].inputs_of(view.all_origins())).tolist()
    numbers = list(range(len(provenance.inputs))) if is_whole(view) or not numbers else numbers
    if source is not None and len(numbers) > 1:
        raise OptionError("write_conllu: source= names one file, but the dataset has several inputs")
    locations = [os.fspath(source)] if source else [provenance.inputs[number].location for number in numbers]
    if missing := next((location for location in locations if not os.path.isfile(location)), None):
        raise DatasetError(f"write_conllu: the source {missing} is not there. Name the file with source=.")
    options = ReadOptions(encoding=provenance.recipe.reading.get("encoding"), format="conllu")
    wanted = Expectation(shape="words", word_column=view.options["word_column"])
    files = [TextFile(location, options, wanted) for location in locations]
    blocks = _Rewriter(view, predictions).blocks(dict(zip(numbers, files, strict=True)))
    if encoding := files[0].decoding.encoding:
        encoder = codecs.getincrementalencoder(encoding)()
        blocks = (encoder.encode(block.decode()) for block in blocks)
    refuse_if_read(path, [view.manifest], locations)
    write_own(path, blocks, "predictions", overwrite)


class _Rewriter:
    def __init__(self, view: View, predictions: Predictions) -> None:
        self._view, self._predictions = view, predictions
        origins = view.all_origins()
        self._rows = {int(origins[rows[0]]): rows for rows in view.rows_by_record()}

    def blocks(self, files: dict[int, TextFile]) -> Iterator[bytes]:
        """Yields the source files with the predictions written in. `files` are the inputs, by their numbers."""
        tail = b""
        for number, file in files.items():
            if tail.strip():
                yield b"\n" * (2 - min(2, tail[len(tail.rstrip()) :].count(b"\n")))  # Or two sentences would join.
            yield file.head(file.format.start)[0]
            for text in self._rewritten(file, *self._view.stores[0].input_starts[number : number + 2].tolist()):
                tail = (tail + text)[-8:]
                yield text

    def _rewritten(self, file: TextFile, first_record: int, end: int) -> Iterator[bytes]:
        """Yields one source file with its predictions. A part of a dataset gives only its own sentences."""
        format, number = file.format, first_record
        assert isinstance(format, Conllu)
        for chunk in Chunker(format, lambda: MIB, lambda size: True, NO_LIMIT).chunks(
            file.blocks(), format.start, True
        ):
            lines, own = io.BytesIO(chunk.data or b"").readlines(), []
            for first, record in format.records(chunk.data or b"", chunk.last):
                rows, number = self._rows.get(number, []), number + 1
                stop = self._fill(
                    lines, first, self._sentence(record, rows, f"{file.name}, line {chunk.line + first + 1}")
                )
                own += lines[first : stop + 1] if rows else []
            yield b"".join(lines if is_whole(self._view) else own)
        if number != end:
            problem = (
                f"expected {counted(end - first_record, 'sentence')} in {file.name}, found {number - first_record:,}"
            )
            raise DatasetError(f"write_conllu: {problem}. It has changed.")

    def _sentence(self, record: Record | BadRecord, rows: list[int], where: str) -> dict[str, Iterator[bytes]]:
        """Gives the predicted cells of one sentence, by column, after checking that its words are unchanged.

        A word without a prediction gets `_`, since its gold would be scored as right.
        """
        words: list[str] = []
        cells: dict[str, list[bytes]] = {column: [] for column in self._predictions}
        for row, window, repeated in windows_of(self._view, rows):
            words += window["words"][repeated:]
            for column, own in cells.items():
                own += self._cells(column, row, len(window["words"]))[repeated:]
        source = [] if isinstance(record, BadRecord) else record["words"]
        start = len(source) - len(words) if self._view.tokenizer("input_ids").keeps_end else 0
        found = source[start : start + len(words)]
        if len(found) != len(words) or (found != words and not self._view.manifest.provenance.recipe.transform):
            problem = f"expected the sentence {excerpt(' '.join(words))}"
            raise DatasetError(f"{where}: {problem}. The file has changed since it was prepared.")
        return {column: chain([b"_"] * start, own, repeat(b"_")) for column, own in cells.items()}

    @staticmethod
    def _fill(lines: list[bytes], first: int, columns: dict[str, Iterator[bytes]]) -> int:
        """Writes the cells into the sentence that starts at the line `first`, and returns the line after it."""
        stop = next((at for at in range(first, len(lines)) if not lines[at].strip()), len(lines))
        for at in range(first, stop):
            cells = lines[at].split(b"\t")
            if cells[0].isdigit() and len(cells) > CONLLU_COLUMNS.index("deprel") + 1:
                for column, own in columns.items():
                    cells[CONLLU_COLUMNS.index(column)] = next(own)
                lines[at] = b"\t".join(cells)
        return stop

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

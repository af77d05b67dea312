"""Rows as documents for a language model, each ended by the end-of-text token."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from silo.arrays import Array, Ragged, Segments, join, narrowest, offsets_of, ranges, rank_in_group
from silo.dataset.shards.reader import ragged_of
from silo.dataset.tables import concatenated, tables, take_rows
from silo.dataset.view import View
from silo.errors import DatasetError
from silo.format.columns import arrow_lists, arrow_numbers
from silo.format.manifest import Manifest
from silo.phrases import NO_LIMIT, flag
from silo.schema import WEIGHT

IDS_OF_AN_ENDING = 3
"""How many of a chat's last ids are searched for the end-of-text token.

A template may write a line end after the token, and a tokenizer may put a space before that.
"""


class Documents(NamedTuple):
    """Some whole documents. Each is one row, or consecutive windows of one record."""

    table: Any
    """An Arrow record batch."""
    bounds: Array
    """The index of each document's first row, followed by the end of the last."""

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    def between(self, start: int, stop: int) -> "Documents":
        bounds = self.bounds[start : stop + 1]
        return Documents(self.table.slice(bounds[0], bounds[-1] - bounds[0]), bounds - bounds[0])

    def take(self, numbers: Array) -> "Documents":
        counts = np.diff(self.bounds)[numbers]
        rows = np.repeat(self.bounds[numbers], counts) + rank_in_group(counts)
        return Documents(take_rows(self.table, rows), offsets_of(counts))

    @classmethod
    def joined(cls, parts: list["Documents"]) -> "Documents":
        counts = np.concatenate([np.diff(part.bounds) for part in parts])
        return cls(concatenated([part.table for part in parts]), offsets_of(counts))


def documents(view: View, columns: list[str], eos: int | None, most: int | None = None) -> Iterator[Documents]:
    """Yields the view's rows, with `eos` after each whole text, unless its row already has the `most` ids."""
    return DocumentReader(view).between(0, NO_LIMIT, columns, eos, most)


class DocumentReader:
    """Reads any range of a view's documents. It finds their bounds once."""

    def __init__(self, view: View) -> None:
        self.view = view
        self._has_windows = view.has_windows and not is_chat(view)

    @cached_property
    def count(self) -> int:
        return len(self._first_rows) - 1 if self._has_windows else len(self.view)

    def between(
        self, first: int, last: int, columns: list[str], eos: int | None, most: int | None = None
    ) -> Iterator[Documents]:
        """Yields the documents from the `first` up to the `last`, as `documents` does."""
        start, stop = (self._row_of(min(number, self.count)) for number in (first, last))
        rows = (rows.table for rows in tables(self.view, columns, start, stop))
        for table, bounds in self._whole_documents(rows, start) if self._has_windows else _single_rows(rows):
            if eos is not None:
                is_last = (
                    self._ends_text[start : start + len(table)] if self._has_windows else np.ones(len(table), bool)
                )
                ids = ended(self.view, ragged_of(table["input_ids"]), is_last, eos, most)
                table = with_column(table, "input_ids", ids)
            start += len(table)
            yield Documents(table, bounds)

    def _row_of(self, document: int) -> int:
        return int(self._first_rows[document]) if self._has_windows else document

    @cached_property
    def _first_rows(self) -> Array:
        """The index of each document's first row, followed by the end of the last."""
        rows = np.flatnonzero(np.append(_starts_document(self.view), True))
        return rows.astype(narrowest(0, len(self.view)))

    @cached_property
    def _ends_text(self) -> Array:
        return self.view.ends_record()

    def _whole_documents(self, rows: Iterator[Any], seen: int) -> Iterator[tuple[Any, Array]]:
        """Yields tables of whole documents, each with its documents' bounds. `seen` is the number of the first row.

        Each table's last document is held back, since it may go on in the next table.
        """
        held: list[Any] = []
        for table in rows:
            bounds = np.array([seen, seen + len(table)], self._first_rows.dtype)
            starts = self._first_rows[slice(*self._first_rows.searchsorted(bounds))].astype(np.int64) - seen
            seen += len(table)
            if len(starts):
                before = sum(map(len, held))
                if before + starts[-1]:
                    yield concatenated([*held, table.slice(0, starts[-1])]), np.union1d(0, before + starts)
                held = []
            held.append(table.slice(starts[-1] if len(starts) else 0))
        if held:
            yield concatenated(held), np.array([0, sum(map(len, held))])


def with_column(table: Any, name: str, rows: Ragged) -> Any:
    return table.set_column(table.schema.names.index(name), name, arrow_lists(arrow_numbers(rows.values), rows.offsets))


def end_token(view: View, remedy: str) -> int:
    if (eos := (facts := view.manifest.tokenizers[0]).special_ids["eos"]) is None:
        named = flag("special", {"eos": "TOKEN"})
        raise DatasetError(f"the tokenizer {facts.name} has no end-of-text token. Prepare with {named}, or {remedy}.")
    return eos


def _single_rows(rows: Iterator[Any]) -> Iterator[tuple[Any, Array]]:
    return ((table, np.arange(len(table) + 1)) for table in rows)


def _starts_document(view: View) -> Array:
    """Tells for each row whether it starts a document, that is, whether it does not continue the row before it."""
    starts_record, found, before = view.whole.starts_record(), [np.zeros(0, bool)], -1
    for stored in map(view.stored_rows, ranges(len(view))):
        found.append(starts_record[stored] | (np.diff(stored, prepend=before) != 1))
        before = stored[-1]
    is_start = np.concatenate(found)
    is_start[:1] = True
    return is_start


def length_if_cut(manifest: Manifest) -> int:
    """Gives the length of a row that has lost its end, or -1 if none has."""
    has_cut_ends = manifest.preparation.truncated and not manifest.tokenizers[0].keeps_end
    return manifest.provenance.recipe.options["max_length"] if has_cut_ends else -1


def is_plain_text(view: View) -> bool:
    """Tells whether each row is a text and has nothing beside it, except perhaps a weight."""
    return [name for name in view.columns if name != WEIGHT.name] == ["input_ids"] and not is_chat(view)


def is_chat(view: View) -> bool:
    """Tells whether each row is a whole conversation, and not a window of a text."""
    return view.manifest.provenance.recipe.chat is not None


def ended(view: View, ids: Ragged, is_last: Array, eos: int, most: int | None = None) -> Ragged:
    """Ends each document with the token, unless it is there, the text was cut, or its row has the `most` ids."""
    lacks = is_last & (ids.lengths != length_if_cut(view.manifest)) & (ids.lengths != most)
    for back in range(1, 1 + (IDS_OF_AN_ENDING if is_chat(view) else 1)):
        filled = ids.lengths >= back
        lacks[filled] &= ids.values[ids.offsets[1:][filled] - back] != eos
    end = Segments(np.array([eos]), np.zeros(len(ids), np.int64), lacks.astype(np.int64))
    return join([ids.segments(), end], ids.values.dtype) if lacks.any() else ids

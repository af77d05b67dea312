"""A few rows in memory that answer as a view does, and as the rows that were fetched from one do."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.fetched import Fetched
from silo.dataset.view import View
from silo.schema import NO_LABEL, Schema

_LISTS = ("ids", "type_ids", "mask", "word_label", "word_lengths", "shares")


class HeldRows(View):
    """It has the tokenizers, the labels and the options of another view."""

    def __init__(
        self, like: View, schema: Schema, count: int, read: Callable[[str], list[Any]], name: Callable[[int], str]
    ) -> None:
        """`read` gives a column's value for each row. Labels are ids, and a missing set of classes is None."""
        self.stores, self.index, self.manifest, self.options = like.stores, None, like.manifest, like.options
        self._lead, self._tools = like._lead, like._tools
        self.schema, self.rows, self._read, self._name = schema, np.arange(count), read, name
        self._columns: dict[str, list[Any]] = {}

    @classmethod
    def of(cls, view: View, rows: Array) -> "HeldRows":
        fetched = view.fetch(rows)
        return cls(
            view,
            view.schema,
            len(rows),
            lambda name: _read(view, fetched, name),
            lambda at: view.name_row(int(rows[at])),
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def has_windows(self) -> bool:
        return True

    def name_row(self, row: int) -> str:
        return self._name(row)

    def cell(self, index: int, column: str) -> Any:
        return self.lists(column)[index]

    def value(self, index: int, name: str) -> Any:
        value = self.lists(name)[index]
        if value is None and self.schema[name].role == "label":
            return np.array([NO_LABEL], np.int32)
        return (
            float(NO_LABEL)
            if type(value) is float and math.isnan(value) and self.schema[name].role == "label"
            else value
        )

    def row(self, index: int) -> dict[str, Any]:
        return {name: self.value(index, name) for name in self.row_keys}

    def lengths(self, column: str) -> Array:
        return np.array(list(map(len, self.lists(column))))

    def lists(self, column: str) -> list[Any]:
        if column not in self._columns:
            self._columns[column] = self._read(column)
        return self._columns[column]


class AsFetched:
    """Held rows in the place of `Fetched`, for a collation."""

    def __init__(self, held: HeldRows) -> None:
        self._held, self.rows = held, held.rows

    def lists(self, column: str) -> list[Array]:
        return [np.empty(0, np.int64) if own is None else own for own in self._held.lists(column)]

    def values(self, column: str) -> Array:
        return np.array(self._held.lists(column))

    def are_present(self, column: str) -> list[bool]:
        return [own is not None for own in self._held.lists(column)]


def _read(view: View, fetched: Fetched, name: str) -> list[Any]:
    column = view.schema[name]
    if column.role in _LISTS:
        return fetched.lists(name)
    if column.role == "kept":
        return fetched.kept(name)
    if column.kind == "multi":
        rows = zip(fetched.lists(name), fetched.are_present(name), strict=True)
        return [own if is_present else None for own, is_present in rows]
    if column.role in ("label", "position", "weight"):
        return fetched.values(name).tolist()
    if column.role == "id_lists":
        return [[passages[at] for at in range(start, stop)] for passages, start, stop in fetched.passages(name)]
    return [block.python(name, row) for block, row in fetched.places]

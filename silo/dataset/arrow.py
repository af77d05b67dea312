"""Rows in the types that other tools expect: wider integers, labels as ids, and kept fields as plain values."""

import json
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from silo.arrays import Ragged
from silo.dataset.documents import Documents
from silo.dataset.shards.reader import ragged_of
from silo.dataset.tables import tables
from silo.dataset.view import View
from silo.errors import DatasetError
from silo.format.columns import arrow_lists, arrow_numbers
from silo.phrases import excerpt, listing, warn
from silo.schema import NO_LABEL, Column

_LISTS = {"ids": pa.int32(), "id_lists": pa.list_(pa.int32()), "type_ids": pa.int8(), "mask": pa.int8()}
LARGE_INTEGER = r"(^|[:,\[])-?\d{16,}"
"""Finds in JSON an integer that a float may not hold."""
_MIXED = (pa.ArrowException, OverflowError, TypeError)


class Plain:
    """Converts stored rows to plain Arrow batches with the columns of `data[i]`. A record without a label has null."""

    def __init__(self, views: list[View], kept: list[str] | None = None) -> None:
        """Takes views with the same columns, and reads their kept fields once to find their types.

        `kept` names the kept fields to give, and by default all are given.
        """
        self.view, schema = views[0], views[0].schema
        _require_same_columns(views, kept)
        kept = schema.names("kept") if kept is None else kept
        self.columns = [column.name for column in schema.columns if column.name in (*schema.names(), *kept)]
        self._kept_types = {name: _type_of_kept(views, name) for name in kept}

    def reader(self, rows: Iterable[Documents]) -> Any:
        batches = (self.batch(some.table) for some in rows)
        first = next(batches, None) or self.batch(next(tables(self.view.whole, self.columns)).table).slice(0, 0)
        schema = first.schema.with_metadata(self._features(first.schema))
        return pa.RecordBatchReader.from_batches(schema, chain([first], batches))

    def batch(self, table: Any) -> Any:
        return pa.RecordBatch.from_pydict(self._arrays(table))

    def class_names(self) -> dict[str, list[str]]:
        return self.view.manifest.labels

    def _arrays(self, table: Any) -> dict[str, Any]:
        return {name: self._plain(self.view.schema[name], table[name]) for name in self.columns}

    def _plain(self, column: Column, array: Any) -> Any:
        if column.role == "kept":
            values, kind = _decoded(array), self._kept_types[column.name]
            return pa.array(values, kind) if kind is not None else pa.array(map(_as_text, values), pa.string())
        if names := self.view.stores[0].labels.get(column.name):
            if pa.types.is_list(array.type):
                ids = arrow_numbers(names.ids(array.values).astype(np.int64))
                return pa.ListArray.from_arrays(array.offsets, ids, mask=array.is_null())
            return pa.array(ids := names.ids(array).astype(np.int64), mask=ids < 0)
        if column.kind == "number":
            return pc.if_else(pc.is_nan(array), None, array)
        return array.cast(pa.list_(_LISTS[column.role])) if column.role in _LISTS else array

    def _features(self, schema: Any) -> dict[str, str]:
        """Describes the label columns in the form in which `datasets` stores a ClassLabel."""
        features: dict[str, Any] = {}
        for column, names in self.class_names().items():
            classes = {"names": names, "_type": "ClassLabel"}
            is_list = pa.types.is_list(schema.field(column).type)
            features[column] = {"feature": classes, "_type": "Sequence"} if is_list else classes
        return {"huggingface": json.dumps({"info": {"features": features}})}


def _require_same_columns(views: list[View], kept: list[str] | None) -> None:
    first, *others = (store for view in dict.fromkeys(views) for store in view.stores)
    for other in others:
        ours, theirs = (
            {*each.schema.names(), *(name for name in each.schema.names("kept") if kept is None or name in kept)}
            for each in (first, other)
        )
        if ours != theirs:
            raise DatasetError(
                f"a table has one set of columns, but only one of {first.path} and {other.path} has "
                f"{listing(sorted(ours ^ theirs))}. Take the mix's parts one by one, or give the mix to silo's loader."
            )


def as_lists(rows: Ragged) -> Any:
    return arrow_lists(arrow_numbers(rows.values), rows.offsets)


def trained_labels(ids: Any, mask: Any) -> Any:
    """Gives the ids where the mask is set, and -100 elsewhere."""
    rows = ragged_of(ids)
    return as_lists(Ragged(np.where(ragged_of(mask).values, rows.values, np.int32(NO_LABEL)), rows.offsets))


def _decoded(array: Any) -> list[Any]:
    return json.loads(f"[{','.join(array.to_pylist())}]")


def _as_text(value: Any) -> str | None:
    return value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)


def _type_of_kept(views: list[View], name: str) -> Any:
    """Finds one Arrow type for all values of a kept field, or None if there is none."""
    schema, has_large_integers = pa.schema([(name, pa.null())]), False
    try:
        for rows in (rows for view in views for rows in tables(view, [name])):
            array = pa.array(_decoded(rows.table[name]))
            schema = pa.unify_schemas([schema, pa.schema([(name, array.type)])], promote_options="permissive")
            has_large_integers |= pc.any(pc.match_substring_regex(rows.table[name], LARGE_INTEGER)).as_py()
        kind = schema.field(name).type
        # Parquet cannot hold an object without keys, nor a float all integers.
        if "struct<>" not in str(kind) and not (has_large_integers and "double" in str(kind)):
            return kind
    except _MIXED:
        pass
    warn(f"no one type holds all values of the kept field {excerpt(name)}, so those that are not text are JSON text.")
    return None

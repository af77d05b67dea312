"""What a table says of itself: its columns, and the names of its classes as `datasets` stores them."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple


class Declared(NamedTuple):
    columns: tuple[str, ...] = ()
    class_names: Mapping[str, list[str]] = MappingProxyType({})
    """By field. Its integers, also inside lists, stand for these."""
    class_orders: Mapping[str, list[str]] = MappingProxyType({})
    """By field: the values of an ordered categorical."""

    def with_orders(self, table: Any) -> "Declared":
        """Adds those of an Arrow table or batch."""
        columns = {name: getattr(table[name], "chunks", [table[name]]) for name in ordered_columns(table.schema)}
        values = {name: chunks[0].dictionary.to_pylist() for name, chunks in columns.items() if chunks}
        return self._replace(class_orders={name: _as_names(own) for name, own in values.items()})

    @classmethod
    def by_schema(cls, schema: Any) -> "Declared":
        features = {}
        with contextlib.suppress(ValueError, LookupError, TypeError):
            features = dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
        return cls(tuple(schema.names), dict(_class_names(features, "")))

    @classmethod
    def by_object(cls, table: Any) -> "Declared":
        """Reads what a table in memory declares, without using up any of a stream."""
        schema = (
            getattr(getattr(table, "features", None), "arrow_schema", None)
            if hasattr(table, "with_format")
            else getattr(table, "schema", None)
        )
        if not hasattr(schema, "metadata"):
            columns = tuple(map(str, getattr(table, "columns", ())))
            return cls(columns, class_orders=_orders_of_frame(table, columns))
        declared = cls.by_schema(schema)
        if not has_own_transform(table):
            return declared.with_orders(table) if hasattr(table, "columns") else declared
        before, after = table.with_format(None)[:256], table[:256]
        kept = {
            field: names
            for field, names in declared.class_names.items()
            if _as_list(after.get(field)) == before.get(field)
        }
        return cls(tuple(after), kept)


def ordered_columns(schema: Any) -> list[str]:
    return [field.name for field in schema if getattr(field.type, "ordered", False)]


def _orders_of_frame(frame: Any, columns: tuple[str, ...]) -> dict[str, list[str]]:
    """Finds pandas' ordered categoricals, and polars' enums."""
    kinds = zip(columns, getattr(frame, "dtypes", ()), strict=False)
    ordered = ((name, kind) for name, kind in kinds if getattr(kind, "ordered", type(kind).__name__ == "Enum"))
    return {name: _as_names(list(kind.categories)) for name, kind in ordered}


def _as_names(values: list[Any]) -> list[str]:
    """Spells them as they will be spelled when they are read as labels."""
    return [value.strip() if isinstance(value, str) else str(value).lower().removesuffix(".0") for value in values]


def has_own_transform(table: Any) -> bool:
    """Tells whether it is a Hugging Face dataset after `with_transform`."""
    return hasattr(table, "with_transform") and table.format["type"] == "custom"


def _as_list(values: Any) -> Any:
    return values.tolist() if hasattr(values, "tolist") else values


def _class_names(feature: Any, field: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list) and len(feature) == 1:
        yield from _class_names(feature[0], field)
    elif isinstance(feature, dict) and not isinstance(feature.get("_type"), str):
        for name, inner in feature.items():
            yield from _class_names(inner, f"{field}.{name}" if field else name)
    elif isinstance(feature, dict) and "feature" in feature:
        yield from _class_names(feature["feature"], field)
    elif isinstance(feature, dict) and feature["_type"] == "ClassLabel":
        yield field, list(map(str, feature.get("names") or range(feature.get("num_classes") or 0)))

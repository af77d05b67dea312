"""The fields that are stored beside the ids, each value as JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from silo.phrases import excerpt, flag
from silo.sources.base import BadRecord, Record
from silo.sources.formats.objects import PLACEHOLDER
from silo.tasks.fields import MISSING, lookup, missing_field
from silo.texts import Texts

_as_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=lambda value: value.tolist()).encode
_WRITTEN_ALIKE = {str, int, bool, type(None)}
"""The types for which the faster encoder gives the same text."""


def kept_value(record: Record, field: str) -> str:
    if (value := lookup(record, field)) is MISSING:
        raise missing_field(record, f"the field {excerpt(field)}", f"Name the right one with {flag('keep')}")
    try:
        kept = _as_json(value)
    except (AttributeError, TypeError, ValueError):
        raise BadRecord(f"field {excerpt(field)}: expected a JSON value to keep, got {excerpt(value)}") from None
    if f'{{"{PLACEHOLDER}":' in kept:
        problem = f"field {excerpt(field)}: expected values that JSON can hold, got {excerpt(value)}"
        raise BadRecord(f"{problem}. Cast the column to text, or leave it out of {flag('keep')}", fatal=True)
    return kept


def kept_column(values: Sequence[Any], field: str) -> list[str]:
    """Does what `kept_value` does for a field's values in many records."""
    if set(map(type, values)) <= _WRITTEN_ALIKE:
        return msgspec.json.Encoder().encode_lines(values).decode().split("\n")[:-1]
    return [kept_value({field: value}, field) for value in values]


@dataclass(frozen=True)
class TextsWithKept(Sequence[Any]):
    """Texts that have no Python object each, with their records' kept fields. It serves as a list of items."""

    texts: Texts
    kept: list[list[str]]
    """For each field, the value that belongs to each text."""

    def __len__(self) -> int:
        return len(self.texts)

    def __getitem__(self, index: Any) -> Any:
        own: Any = [column[index] for column in self.kept]
        return (
            TextsWithKept(self.texts[index], own) if isinstance(index, slice) else (self.texts[index], None, own, None)
        )

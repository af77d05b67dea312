"""The places in a record that hold its text, for the filters that read and rewrite it."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from silo.sources.base import Record
from silo.tasks.fields import lookup

_NOT_PROSE = frozenset(
    ("role", "from", "type", "name", "id", "qid", "question_id", "passage_id", "docid", "tool_call_id", "label")
)


class Slot(NamedTuple):
    """A key of an object, or a place in a list, that holds a text."""

    holder: Any
    key: Any

    @property
    def text(self) -> str:
        return self.holder[self.key]

    def is_at(self, other: "Slot") -> bool:
        return self.holder is other.holder and self.key == other.key


def slots_of(record: Record, field: str) -> list[Slot]:
    """Finds the texts of a field: the one that it is, or those inside it apart from roles and ids."""
    if field in record:
        return list(_inside(record, field))
    outer, _, key = field.rpartition(".")
    holder = lookup(record, outer) if outer else None
    if isinstance(holder, list) and key.isdecimal() and int(key) < len(holder):
        return list(_inside(holder, int(key)))
    return list(_inside(holder, key)) if isinstance(holder, dict) and key in holder else []


def prose_of(record: Record, fields: tuple[str, ...]) -> list[Slot]:
    """Finds the texts in those of some fields that a record has. A record that is a list has them in its items."""
    names = [name for name in dict.fromkeys([*fields, *filter(str.isdecimal, record)]) if name not in _NOT_PROSE]
    return [slot for name in names for slot in slots_of(record, name)]


def _inside(holder: Any, key: Any) -> Iterator[Slot]:
    value = holder[key]
    if isinstance(value, str):
        yield Slot(holder, key)
    elif isinstance(value, list):
        for place in range(len(value)):
            yield from _inside(value, place)
    elif isinstance(value, dict):
        for name in value:
            if name not in _NOT_PROSE:
                yield from _inside(value, name)

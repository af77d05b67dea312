"""Finding a record's fields."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from silo.encode.wordcap import WRITTEN_WITHOUT_SPACES
from silo.phrases import excerpt, flag, listing
from silo.sources.base import BadRecord, Record

MISSING: Any = object()
_KINDS = {bool: "the value", str: "the text", list: "the list", dict: "the object"}
_KINDS |= dict.fromkeys((int, float), "the number")
_MOST_PLACES = 1000
_ORIENT = 'If pandas wrote the file, write it with to_json(orient="records", lines=True)'


def lookup(record: Record, field: str) -> Any:
    """Gives the value of `field`, which may be a path such as `meta.body` or `turns.0`; MISSING if there is none."""
    value = record.get(field, MISSING)
    if value is not MISSING or "." not in field:
        return value
    value = record
    for key in field.split("."):
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return MISSING
    return value


def first_present(record: Record, fields: Iterable[str]) -> str | None:
    return next((field for field in fields if field in record), None)


def field_names(record: Record) -> list[str]:
    """Lists a record's fields, with those of nested objects one level down, such as `meta.body`."""
    return [
        name
        for key, value in record.items()
        for name in ([f"{key}.{inner}" for inner in value] if isinstance(value, dict) and value else [key])
    ]


def missing_field(record: Record, expected: str, remedy: str) -> BadRecord:
    if _is_by_index(record) or {*record} == {"columns", "index", "data"}:
        remedy = _ORIENT
    return BadRecord(f"expected {expected}, found the fields {listing(field_names(record))}. {remedy}")


def wrong_type(field: str, expected: str, value: Any, remedy: str = "") -> BadRecord:
    got = "null" if value is None else f"{_KINDS.get(type(value), type(value).__name__)} {excerpt(value)}"
    return BadRecord(f"field {excerpt(field)}: expected {expected}, got {got}" + (remedy and f". {remedy}"))


def text_field(record: Record, field: str, option: str) -> str:
    value = lookup(record, field)
    if isinstance(value, str):
        return value
    if value is MISSING:
        raise missing_field(record, f"the field {excerpt(field)}", f"Name the right one with {flag(option)}")
    raise wrong_type(field, "text", value, _ORIENT * _is_by_index(value))


def nearest(text: str, part: str, start: int) -> int | None:
    """Finds `part` in `text`: at `start`, or else at the nearest place where it stands as whole words.

    A `start` of -1 means that none was given.
    It is taken from inside a word only if it has a start or is not ASCII, since many languages join words.
    """
    if start >= 0 and text.startswith(part, start):
        return start
    places = [*islice(_places_before(text, part, start), _MOST_PLACES)][::-1]
    places += islice(_places_from(text, part, max(0, start)), _MOST_PLACES)
    whole = [at for at in places if not (_joins(text, at) or _joins(text, at + len(part)))]
    return min(
        whole or (places if start >= 0 or not part.isascii() else []), key=lambda at: abs(at - start), default=None
    )


def _places_before(text: str, part: str, at: int) -> Iterator[int]:
    while at > 0 and (at := text.rfind(part, 0, at + len(part) - 1)) >= 0:
        yield at


def _places_from(text: str, part: str, start: int) -> Iterator[int]:
    at = start - 1
    while (at := text.find(part, at + 1)) >= 0:
        yield at


def _joins(text: str, at: int) -> bool:
    """Tells whether the characters before and at a place belong to one word."""
    both = text[max(0, at - 1) : at + 1]
    return len(both) == 2 and both.isalnum() and (both.isascii() or not re.search(WRITTEN_WITHOUT_SPACES, both))


def character_number(field: str, value: Any) -> int:
    """Reads a character's offset as an integer. Tables spell it as text, and pandas as a float."""
    text = str(value).strip().removesuffix(".0")
    if not (text.removeprefix("-").isdecimal() and len(text) < 12):
        raise wrong_type(field, "the number of a character", value)
    return int(text)


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def _is_by_index(value: Any) -> bool:
    return isinstance(value, dict) and "0" in value and all(key.isdecimal() for key in value)


def check_is_text(item: Any) -> None:
    if isinstance(item, list | tuple | dict):
        for inner in item.values() if isinstance(item, dict) else item:
            check_is_text(inner)
    elif isinstance(item, str) and not item.isascii():
        try:
            item.encode()
        except UnicodeEncodeError as error:
            around = excerpt(item[max(0, error.start - 20) : error.start + 20])
            problem = f"expected text, got half of a surrogate pair in {around}, as when an emoji is cut in two"
            raise BadRecord(problem) from None

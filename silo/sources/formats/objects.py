"""Python objects as JSON Lines, for workers to read."""

import json
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from silo.errors import InputError
from silo.files.reading import BLOCK_BYTES
from silo.sources.base import ByteStream

PLACEHOLDER = "unsupported value"
"""The key of an object that stands for a value which JSON cannot hold."""


def _as_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            pass
    elif isinstance(value, set | frozenset):
        return sorted(value, key=str)
    elif type(value).__name__ in ("Decimal", "UUID"):
        return str(value)
    # An error only if the task uses the field.
    return {PLACEHOLDER: type(value).__name__}


encode_json = json.JSONEncoder(ensure_ascii=False, default=_as_json, skipkeys=True).encode


class Lines(NamedTuple):
    """Many rows that are JSON Lines already."""

    data: bytes


def json_lines(items: Iterable[Any], name: str) -> ByteStream:
    lines: list[bytes] = []
    size = 0
    for number, item in enumerate(items, 1):
        try:
            # A lone surrogate becomes its JSON escape, and so a bad record like one from a file.
            line = item.data if type(item) is Lines else encode_json(item).encode(errors="backslashreplace") + b"\n"
        except (ValueError, RecursionError) as error:
            raise InputError(f"{name}, item {number}: expected a str or a dict of plain values ({error}).") from error
        lines.append(line)
        size += len(line)
        if size >= BLOCK_BYTES:
            yield b"".join(lines)
            lines, size = [], 0
    yield b"".join(lines)

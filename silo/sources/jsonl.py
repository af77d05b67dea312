"""JSON Lines, and the parsing of one JSON value that arrays share."""

import codecs
import io
import json
from dataclasses import dataclass
from typing import Any

import msgspec

from silo.phrases import excerpt
from silo.sources.base import BadRecord, Format, Lenient, Parsed, Record, Scanner, not_utf8
from silo.sources.text import scan_lines

MAX_DEPTH = 200
"""Well below where either parser overflows the stack, so that the limit is the same in every process."""

_decode = msgspec.json.Decoder().decode


def parse_record(data: bytes, field: str) -> Record | BadRecord:
    """An object is a record as it is; a string is its `field`; a list's items are the fields "1", "2" and so on."""
    try:
        value, lenient = _decode(data), False
    except (ValueError, RecursionError):
        try:
            # Python's own parser takes NaN, huge numbers and lone surrogates, which matter only in used fields.
            value, lenient = json.loads(data.strip().removeprefix(codecs.BOM_UTF8).decode()), True
        except UnicodeDecodeError as error:
            return not_utf8(error)
        except json.JSONDecodeError as error:
            near = error.doc[max(0, error.pos - 30) : error.pos + 30]
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            problem = f"expected valid JSON, got {excerpt(near)} ({cause} at column {error.colno})"
            return BadRecord(problem, line_offset=error.lineno - 1)
        except ValueError as error:
            return BadRecord(f"expected valid JSON ({str(error).split(';')[0]})")
        except RecursionError:
            return _too_deep()
    if type(value) is not dict:
        if isinstance(value, str):
            value = {field: value}
        elif isinstance(value, list):
            value = {str(number): item for number, item in enumerate(value, 1)}
        else:
            return BadRecord(f"expected a JSON object, got {excerpt(data.strip()[:80].decode(errors='replace'))}")
    if len(data) > 2 * MAX_DEPTH and not _NESTING.isdisjoint(map(type, value.values())) and _is_too_deep(value):
        return _too_deep()
    record: Record = Lenient(value) if lenient else value
    return record


_NESTING = frozenset((dict, list))


def _is_too_deep(record: Record) -> bool:
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        level = [
            inner
            for outer in level
            for inner in (outer.values() if type(outer) is dict else outer)
            if type(inner) in _NESTING
        ]
        if not level:
            return False
    return True


def _too_deep() -> BadRecord:
    return BadRecord(f"expected JSON nested {MAX_DEPTH} levels deep at most, got more")


@dataclass(frozen=True, kw_only=True)
class JsonLines(Format):
    field: str = "text"

    def scanner(self) -> Scanner:
        return scan_lines

    def records(self, chunk: bytes, last: bool) -> Parsed:
        for number, line in enumerate(io.BytesIO(chunk)):
            if not line.isspace():
                yield number, parse_record(line, self.field)


@dataclass(frozen=True, kw_only=True)
class JsonDocument(Format):
    """A file that is one object, over several lines."""

    def scanner(self) -> Scanner:
        return lambda block: None

    def records(self, chunk: bytes, last: bool) -> Parsed:
        yield 0, parse_record(chunk, "text")

"""JSON Lines, and the parsing of one JSON value that arrays share."""

import codecs
import gc
import io
import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from silo import loops
from silo.phrases import excerpt
from silo.sources.base import BadRecord, FieldTexts, Format, Lenient, Parsed, Record, Scanner, not_utf8
from silo.sources.formats.text import scan_lines

MAX_DEPTH = 200
"""Well below where either parser overflows the stack, so that the limit is the same in every process."""

_GROUP_BYTES = 32 * 1024

_decode = msgspec.json.Decoder().decode


def parse_record(data: bytes, field: str) -> Record | BadRecord:
    """Parses a line of JSON.

    An object is a record as it is; a string is its `field`; a list's items are the fields "1", "2" and so on.
    """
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
    if len(data) > 2 * MAX_DEPTH and _is_too_deep([value]):
        return _too_deep()
    return Lenient(value) if lenient else value


def _is_too_deep(level: list[Any]) -> bool:
    for depth in range(MAX_DEPTH):
        # The collector knows what holds containers, and tells without a Python call for each value.
        is_nested = gc.is_tracked if depth < MAX_DEPTH - 2 else lambda value: type(value) in (dict, list)
        level = [*filter(is_nested, gc.get_referents(*level))]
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
        stream, first = io.BytesIO(chunk), 0
        while lines := stream.readlines(_GROUP_BYTES):
            if records := _plain_records(lines):
                yield from enumerate(records, first)
            else:
                for number, line in enumerate(lines, first):
                    if not line.isspace():
                        yield number, parse_record(line, self.field)
            first += len(lines)

    def field_texts(self, chunk: bytes, field: str, kept: tuple[str, ...] = ()) -> FieldTexts | None:
        if not (field.isprintable() and (found := loops.read_json_field(chunk, field, bool(kept)))):
            return None
        texts, places, count, rest = found
        try:
            records = _decoder_of(kept).decode_lines(chunk if field in kept else rest) if kept else []
        except (ValueError, RecursionError):
            return None
        return FieldTexts(texts, places, count, list(zip(*map(msgspec.structs.astuple, records), strict=True)))


@lru_cache(4)
def _decoder_of(fields: tuple[str, ...]) -> msgspec.json.Decoder[Any]:
    """Makes a decoder that skips all other fields. It raises ValueError for a name that JSON has to escape."""
    names = {f"field_{at}": field for at, field in enumerate(fields)}
    return msgspec.json.Decoder(msgspec.defstruct("Fields", list(names), rename=names, gc=False))


def _plain_records(lines: list[bytes]) -> list[Record] | None:
    """Parses lines that are all plain objects, with no Python call for each. It gives None for any others."""
    try:
        records = list(map(_decode, lines))
    except (ValueError, RecursionError):
        return None
    if {*map(type, records)} != {dict} or _is_too_deep([*filter(gc.is_tracked, records)]):
        return None
    return records

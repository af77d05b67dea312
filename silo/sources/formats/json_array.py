"""One JSON array of records, at the top of a file or under a key of its top object."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import msgspec

from silo import loops
from silo.errors import InputError
from silo.phrases import excerpt, flag, listing
from silo.sources.base import BadRecord, ByteStream, Format, Parsed, Scanner, ends_of
from silo.sources.formats.jsonl import parse_record

_SPACE = re.compile(rb"[ \t\r\n]*")
_MEMBER = re.compile(rb'\s*("(?:[^"\\]++|\\.)*+")\s*:\s*(?=\S)')
_LONGEST_KEY = 4096


class ArrayScanner:
    """Starts inside an array or object. An element ends after its comma."""

    def __init__(self) -> None:
        self._state = (0, False, False)
        self.closed_at = -1

    def commas(self, block: bytes) -> list[int]:
        if self.closed_at >= 0:
            return []
        ends, self.closed_at, depth, in_string, escaped = loops.scan_json(block, *self._state)
        self._state = (depth, in_string, escaped)
        return loops.offsets(ends)

    def __call__(self, block: bytes) -> tuple[int, int] | None:
        return ends_of(self.commas(block))


@dataclass(frozen=True, kw_only=True)
class JsonArray(Format):
    field: str = "text"

    scans_from_anywhere: ClassVar[bool] = False

    def scanner(self) -> Scanner:
        return ArrayScanner()

    def records(self, chunk: bytes, last: bool) -> Parsed:
        scanner = ArrayScanner()
        ends = [end - 1 for end in scanner.commas(chunk)]
        closed_at = scanner.closed_at
        line = counted = start = 0
        for end in [*ends, closed_at] if closed_at >= 0 else ends:
            start = _skip_space(chunk, start)
            line, counted = line + loops.count_lines(chunk[counted:start]), start
            if start < end:
                record = parse_record(chunk[start:end], self.field)
                if isinstance(record, BadRecord) and "valid JSON" in record.problem:
                    record.fatal = True  # After a stray quote or bracket, no boundary can be trusted.
                yield line, record
            elif end != closed_at:
                yield line, BadRecord("expected an element of the array, got a comma", fatal=True)
            start = end + 1
        start = _skip_space(chunk, start)
        line += chunk.count(b"\n", counted, start)
        rest = excerpt(chunk[start : start + 60].decode(errors="replace"))
        if closed_at >= 0 and chunk[closed_at] != ord("]"):
            yield line, BadRecord("expected ']' at the end of the array, got '}'", fatal=True)
        elif closed_at >= 0 and start < len(chunk):
            remedy = f"For a record a line, pass {flag('format', 'jsonl')}"
            yield line, BadRecord(f"expected nothing after the array, got {rest}. {remedy}", fatal=True)
        elif closed_at < 0 and last:
            problem = (
                f"expected the array to close with ']', but the file ends in the element that starts {rest}. "
                "The file is cut off, or that element has an unbalanced quote or bracket"
            )
            yield line, BadRecord(problem, fatal=True)


def _skip_space(data: bytes, start: int) -> int:
    space = _SPACE.match(data, start)
    return space.end() if space else start


def member_at(start: bytes) -> tuple[str, int] | None:
    """Gives the key of the member that begins here, and where its value starts."""
    if match := _MEMBER.match(start):
        try:
            return msgspec.json.decode(match[1], type=str), match.end()
        except ValueError:
            pass
    return None


def _holds_records(value_start: bytes) -> bool:
    return re.match(rb"\[\s*\{", value_start) is not None


def members(head: bytes) -> dict[str, bool]:
    """Gives the keys that `head`, the start of an object, shows, and whether each holds an array of objects."""
    inside = head[head.index(b"{") + 1 :]
    starts = (inside[start : start + _LONGEST_KEY] for start in [0, *ArrayScanner().commas(inside)])
    return {found[0]: _holds_records(start[found[1] :]) for start in starts if (found := member_at(start))}


def array_under_key(blocks: ByteStream, name: str, key: str, guessed: bool) -> ByteStream:
    """Yields the array alone, after as many line feeds as stood before it, so that lines keep their numbers."""
    keys: list[str] = []
    start, is_wanted, is_known = b"", False, False
    for piece, ends_member in member_pieces(blocks, name):
        if not is_known:
            start += piece
            if len(start) < _LONGEST_KEY and not ends_member:
                continue
            piece, start, is_known = start, b"", True
            found, value_at = member_at(piece) or ("", 0)
            is_wanted = found == key and key not in keys
            keys.append(found)
            if is_wanted and not piece.startswith(b"[", value_at):
                raise wrong_key(name, f"expected an array under {excerpt(key)}")
            if is_wanted:
                piece = b"\n" * piece.count(b"\n", 0, value_at) + piece[value_at:]
            elif found == key or (guessed and _holds_records(piece[value_at:])):
                raise wrong_key(name, f"expected one array of records, found them under {listing([key, found])}")
        if is_wanted:
            yield piece
        elif key not in keys:
            yield b"\n" * piece.count(b"\n")
        is_known = not ends_member
    if key not in keys:
        raise wrong_key(name, f"expected the key {excerpt(key)}, found {listing(keys)}")


def wrong_key(name: str, problem: str) -> InputError:
    return InputError(f"{name}: {problem}. Choose with {flag('json_key')}.")


def member_pieces(blocks: ByteStream, name: str, opening: bytes = b"{") -> Iterator[tuple[bytes, bool]]:
    """Yields the inside of the first object or array without its commas, and whether each piece ends its member."""
    kind, closing = ("object", "}") if opening == b"{" else ("array", "]")
    scanner, opened = ArrayScanner(), False
    for block in blocks:
        if not opened:
            before, brace, block = block.partition(opening)
            opened = bool(brace)
            yield b"\n" * before.count(b"\n"), False
        if scanner.closed_at < 0:
            start = 0
            for end in scanner.commas(block):
                yield block[start : end - 1], True
                start = end
            closed = scanner.closed_at >= 0
            yield block[start : scanner.closed_at if closed else None], closed
            block = block[scanner.closed_at + 1 :] if closed else b""
        if block.strip():
            remedy = f"If each line is a record, pass {flag('format', 'jsonl')}."
            raise InputError(f"{name}: expected nothing after the JSON {kind}. {remedy}")
    if scanner.closed_at < 0:
        raise InputError(
            f"{name}: expected the JSON {kind} to close with '{closing}', but the file is cut off before that."
        )

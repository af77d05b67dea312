"""JSON objects that each take several lines, one after the other, as jq prints them."""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar

from silo import loops
from silo.sources.base import BadRecord, Format, Parsed, Scanner, ends_of
from silo.sources.formats.jsonl import parse_record

_OUTSIDE = (-1, False, False)
_STEP = 4096


class _ObjectScanner:
    def __init__(self) -> None:
        self._state = _OUTSIDE

    def ends(self, block: bytes) -> list[int]:
        ends, at = [], 0
        while at < len(block):
            _, closed_at, depth, in_string, escaped = loops.scan_json(block[at : at + _STEP], *self._state)
            self._state, at = (
                ((depth, in_string, escaped), at + _STEP) if closed_at < 0 else (_OUTSIDE, at + closed_at + 1)
            )
            ends += [at] * (closed_at >= 0)
        return ends

    def __call__(self, block: bytes) -> tuple[int, int] | None:
        return ends_of(self.ends(block))


@dataclass(frozen=True, kw_only=True)
class JsonObjects(Format):
    scans_from_anywhere: ClassVar[bool] = False

    def scanner(self) -> Scanner:
        return _ObjectScanner()

    def records(self, chunk: bytes, last: bool) -> Parsed:
        line = 0
        for start, end in pairwise([0, *_ObjectScanner().ends(chunk), len(chunk)]):
            if text := chunk[start:end].lstrip():
                record = parse_record(text, "text")
                if isinstance(record, BadRecord) and "valid JSON" in record.problem:
                    record.fatal = True  # After a stray quote or bracket, no boundary can be trusted.
                yield line + chunk.count(b"\n", start, end - len(text)), record
            line += chunk.count(b"\n", start, end)


def holds_several(head: bytes) -> bool:
    ends = _ObjectScanner().ends(head)
    return bool(ends) and head[ends[0] :].lstrip().startswith(b"{")

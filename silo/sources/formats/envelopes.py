"""The lines that a crawl or an archive is turned into: records as JSON, and envelopes for all else.

An envelope is an exclamation mark and a JSON object. It holds a page whose text a worker is yet to extract, or says why
there is no record.
"""

import base64
import io
import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from silo.phrases import MIB
from silo.sources.base import BadRecord, Format, Parsed, PassedOver, Record
from silo.sources.formats import web_pages
from silo.sources.formats.jsonl import JsonLines, parse_record

_EXTRACTOR_BYTES = 40 * MIB


@dataclass(frozen=True, kw_only=True)
class Enveloped(JsonLines):
    has_pages: bool = False
    is_one_file: bool = False
    first_member: Format | None = None
    """The format of an archive's first file."""

    @property
    def as_written(self) -> Format:
        return self.first_member or self

    @property
    def memory_bytes(self) -> int:
        return _EXTRACTOR_BYTES if self.has_pages else 0

    @property
    def file_names(self) -> Literal["never", "always"]:
        return "always" if self.is_one_file else "never"

    def records(self, chunk: bytes, last: bool) -> Parsed:
        for number, line in enumerate(io.BytesIO(chunk)):
            if line.startswith(b"!"):
                yield number, _opened(json.loads(line[1:]))
            elif not line.isspace():
                yield number, parse_record(line, self.field)


def for_no_record(bad: BadRecord, place: str = "") -> bytes:
    """Gives the line that stands for a record which is bad, or has no text."""
    if isinstance(bad, PassedOver):
        return _envelope({"passed_over": bad.problem})
    return _envelope({"problem": f"{place}: {bad.problem}", "fatal": bad.fatal})


def for_page(content: Iterable[bytes], fields: Record, field: str, kind: str) -> bytes:
    """Gives the line for a page, which gets its text in `field`. `web_pages.text_of` says which kinds there are."""
    page = bytearray()
    for block in content:
        page += block if len(page) <= web_pages.MOST_BYTES else b""
    if len(page) > web_pages.MOST_BYTES:
        return for_no_record(web_pages.UNREADABLE)
    return _envelope({"fields": fields, "field": field, "kind": kind, "page": base64.b64encode(page).decode()})


def with_fields(line: bytes, fields: Record) -> bytes:
    """Adds fields to the page in a line."""
    return _envelope(json.loads(line[1:]) | {"fields": fields}) if fields else line


def _envelope(content: dict[str, Any]) -> bytes:
    return b"!%s\n" % json.dumps(content).encode()


def _opened(envelope: dict[str, Any]) -> Record | BadRecord:
    if "passed_over" in envelope:
        return PassedOver(envelope["passed_over"])
    if "problem" in envelope:
        return BadRecord(envelope["problem"], fatal=envelope["fatal"])
    text = web_pages.text_of(base64.b64decode(envelope["page"]), envelope["kind"])
    return text if isinstance(text, BadRecord) else envelope["fields"] | {envelope["field"]: text}

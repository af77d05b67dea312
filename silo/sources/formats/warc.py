"""A crawl's WARC or WET file, as a line for each page.

Records are framed here, which is quick and needs no library. Workers extract the text of those that are responses.
"""

import json
import re
from collections import deque
from collections.abc import Iterator

from silo.errors import InputError
from silo.phrases import KIB, excerpt
from silo.sources.base import ByteStream, in_blocks
from silo.sources.beginning import Beginning
from silo.sources.formats import web_pages
from silo.sources.formats.envelopes import Enveloped, for_page
from silo.sources.streams import Conversion

_FIELDS = {"warc-target-uri": "url", "warc-record-id": "id", "warc-date": "date"}
_MOST_HEADER_BYTES = 64 * KIB
_TELLING_BYTES = 16 * KIB
_HEADER = re.compile(rb"\s*(.+?)\r?\n\r?\n", re.DOTALL)


def open_crawl(file: Beginning) -> Enveloped:
    has_pages = bool(re.search(rb"(?im)^WARC-Type:\s*(request|response)\s*$", file.head[:_TELLING_BYTES]))
    if has_pages:
        web_pages.require_libraries(file.name)
    file.convert(Conversion(_page_lines))
    return Enveloped(unit="document", has_pages=has_pages)


def _page_lines(blocks: ByteStream, name: str) -> ByteStream:
    return in_blocks(_pieces(_WarcRecords(blocks, name)))


def _pieces(reader: "_WarcRecords") -> ByteStream:
    while headers := reader.headers():
        yield from _line_of(headers, reader.content(int(headers["content-length"])))


def _line_of(headers: dict[str, str], content: Iterator[bytes]) -> Iterator[bytes]:
    """Yields a record's line in pieces, or nothing for a record that is no page, such as a request."""
    fields = {field: headers[header] for header, field in _FIELDS.items() if header in headers}
    if "url" in fields:
        fields["url"] = fields["url"].removeprefix("<").removesuffix(">")
    kind, media = headers.get("warc-type"), headers.get("content-type", "application/http").lower()
    if kind == "conversion":
        yield json.dumps(fields | {"text": ""}).removesuffix('"}').encode()
        yield from map(_escaped, content)
        yield b'"}\n'
    elif kind == "response" and media.startswith("application/http"):
        yield for_page(content, fields, "text", web_pages.RESPONSE)
    elif kind == "resource" and media.startswith(web_pages.HTML_TYPES):
        yield for_page(content, fields, "text", web_pages.HTML)
    else:
        deque(content, 0)


def _escaped(piece: bytes) -> bytes:
    """Goes byte by byte, so that a piece may end inside a character."""
    return json.dumps(piece.decode("latin-1"), ensure_ascii=False)[1:-1].encode("latin-1")


class _WarcRecords:
    def __init__(self, blocks: ByteStream, name: str) -> None:
        self._blocks, self._name = filter(None, blocks), name
        self._data, self._at, self._number = b"", 0, 0

    def headers(self) -> dict[str, str]:
        """Gives those of the next record, and none at the end."""
        self._number += 1
        while len(self._data) - self._at < _MOST_HEADER_BYTES and (block := next(self._blocks, None)):
            self._data, self._at = self._data[self._at :] + block, 0
        if not (found := _HEADER.match(self._data, self._at, self._at + _MOST_HEADER_BYTES)) or found[0].isspace():
            if rest := self._data[self._at :].strip():
                raise self._fault(f"expected a WARC header, got {excerpt(rest[:60].decode(errors='replace'))}")
            return {}
        version, *lines = re.split(r"\r?\n(?![ \t])", found[1].decode(errors="replace"))
        headers = {key.lower(): " ".join(value.split()) for key, _, value in (line.partition(":") for line in lines)}
        if not (version.startswith("WARC/") and re.fullmatch(r"[0-9]{1,15}", headers.get("content-length", ""))):
            raise self._fault(f"expected a WARC header with a Content-Length, got {excerpt(version)}")
        self._at = found.end()
        return headers

    def content(self, size: int) -> Iterator[bytes]:
        while size:
            if self._at == len(self._data):
                self._data, self._at = next(self._blocks, b""), 0
            if not (piece := self._data[self._at : self._at + size]):
                raise self._fault("the file ends inside it")
            self._at, size = self._at + len(piece), size - len(piece)
            yield piece

    def _fault(self, problem: str) -> InputError:
        return InputError(f"{self._name}, WARC record {self._number}: {problem}. Fetch the file again.")

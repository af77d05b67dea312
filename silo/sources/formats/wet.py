"""Common Crawl's extracted text, a WARC file of conversion records, as a line of JSON for each page."""

import json
import re
from collections.abc import Iterator

from silo.errors import InputError
from silo.files.reading import BLOCK_BYTES
from silo.phrases import KIB, excerpt
from silo.sources.base import ByteStream
from silo.sources.beginning import Beginning
from silo.sources.formats.jsonl import JsonLines
from silo.sources.streams import Conversion

_FIELDS = {"warc-target-uri": "url", "warc-record-id": "id", "warc-date": "date"}
_MOST_HEADER_BYTES = 64 * KIB
_HEADER = re.compile(rb"\s*(.+?)\r?\n\r?\n", re.DOTALL)


def open_pages(file: Beginning) -> JsonLines:
    file.convert(Conversion(_page_lines))
    return JsonLines(unit="document")


def _page_lines(blocks: ByteStream, name: str) -> ByteStream:
    reader, lines = _WarcRecords(blocks, name), bytearray()
    while headers := reader.headers():
        is_page, content = headers.get("warc-type") == "conversion", reader.content(int(headers["content-length"]))
        if is_page:
            fields = {field: headers[header] for header, field in _FIELDS.items() if header in headers}
            lines += json.dumps(fields | {"text": ""}).removesuffix('"}').encode()
        for piece in content:
            lines += _escaped(piece) if is_page else b""
            if len(lines) >= BLOCK_BYTES:
                yield bytes(lines)
                lines.clear()
        lines += b'"}\n' if is_page else b""
    yield bytes(lines)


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
        version, *lines = found[1].decode(errors="replace").splitlines()
        headers = {key.lower(): value.strip() for key, _, value in (line.partition(":") for line in lines)}
        if not (version.startswith("WARC/") and re.fullmatch(r"[0-9]{1,15}", headers.get("content-length", ""))):
            raise self._fault(f"expected a WARC header with a Content-Length, got {excerpt(version)}")
        if headers.get("warc-type") in ("response", "resource"):
            raise InputError(
                f"{self._name}: holds pages as they were served. Give the crawl's WET files, with their text."
            )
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

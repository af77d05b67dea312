"""The filter that drops pages by their address."""

import contextlib
import re
from array import array
from collections.abc import Iterator
from dataclasses import MISSING, dataclass
from itertools import islice
from urllib.parse import unquote

from xxhash import xxh3_64_intdigest

from silo.errors import InputError
from silo.files.paths import file_blocks
from silo.filters.base import Filter
from silo.filters.verdict import Judge, Shared, TextBatch, Verdict
from silo.lazy import np
from silo.options import Name, option
from silo.phrases import excerpt
from silo.sources.detect import decode_text
from silo.sources.options import ReadOptions

_ADDRESS = re.compile(r"(?:[a-z][\w+.-]*:(?=[/\\]))?[/\\]*(?:[^/\\?#]*@)?(\[[^\]]*\]|[^/\\?#:]*)(?::\d*)?([^#]*)")
_PLAIN_HOST = re.compile(rb"[a-z0-9_][a-z0-9_.-]*[a-z0-9]")
_HOST = re.compile(r"[\w-]+(\.[\w-]+)*|\[[0-9a-f:.]+\]")
_HOSTS_FILE = re.compile(r"(0\.0\.0\.0|127\.0\.0\.1|::1?)\s+")
_MOST_LABELS = _MOST_STEPS = 16
"""Of an entry's host and of its path."""


@dataclass(frozen=True, kw_only=True)
class Urls(Filter):
    """Drops the records whose URL is in a listed domain, or below a listed address."""

    name = "urls"
    example = "block=domains.txt"
    reasons = {"blocked_url": "Its URL is on the list."}
    files = ("block",)

    field: Name | None = option("url", "The field that has the URL.")
    block: str = option(
        MISSING, "A file with a domain or an address on each line. It may be compressed.", required=True
    )

    def load(self) -> Shared:
        hashes = array("Q")
        for number, line in enumerate(_lines(self.block), 1):
            if _PLAIN_HOST.fullmatch(line):
                hashes.append(xxh3_64_intdigest(line))
            else:
                hashes.extend(map(xxh3_64_intdigest, _entries(line, f"{self.block}, line {number}")))
        if not hashes:
            raise InputError(f"{self.block}: expected a domain on each line, found none. Fetch the list again.")
        table = np.frombuffer(hashes, np.uint64)
        table.sort()
        return [table.view(np.uint8)]

    def start(self, shared: Shared) -> Judge:
        table = np.frombuffer(shared[0], np.uint64)

        def judge(batch: TextBatch) -> Verdict:
            found = [(place, key) for place, url in enumerate(batch.texts) for key in _keys_of(url)]
            hashes = np.array([xxh3_64_intdigest(key) for _, key in found], np.uint64)
            is_listed = table[table.searchsorted(hashes) % len(table)] == hashes
            return Verdict({found[at][0]: "blocked_url" for at in np.flatnonzero(is_listed).tolist()})

        return judge


def _lines(path: str) -> Iterator[bytes]:
    begun = b""
    for block in decode_text(file_blocks(path), path, ReadOptions())[1]:
        *lines, begun = (begun + block).split(b"\n")
        yield from lines
    yield begun


def _entries(line: bytes, place: str) -> list[bytes]:
    """Reads a line of a list: an address, a line of a hosts file, ||domain^, *.domain, a comment or nothing."""
    text = re.sub(r"(^|\s)[#!].*", "", line.decode(errors="replace").strip("\ufeff \t\r"))
    is_hosts_file = _HOSTS_FILE.match(text)
    names = text.split()[1:] if is_hosts_file else [text.removeprefix("||").removesuffix("^")] * bool(text)
    parts = [_parts(name.removeprefix("*").removeprefix(".")) for name in names]
    if not all(_HOST.fullmatch(host) for host, _ in parts):
        raise InputError(f"{place}: expected a domain or an address, got {excerpt(text)}. Put one on each line.")
    return [(host + path).encode() for host, path in parts]


def _parts(address: str) -> tuple[str, str]:
    """Gives an address's host as DNS spells it, and its path without a closing slash."""
    found = _ADDRESS.match(address.strip().lower())
    assert found is not None
    host = unquote(found[1]).rstrip(".")
    if not host.isascii():
        with contextlib.suppress(UnicodeError):
            host = host.encode("idna").decode()
    return host, unquote(found[2]).rstrip("/")


def _keys_of(url: str) -> Iterator[bytes]:
    """Yields what a list may have for a URL: each domain that its host is in, with each start of its path."""
    host, path = _parts(url)
    labels = host.split(".")[-_MOST_LABELS:]
    ends = [found.start() for found in islice(re.finditer(r"[/?]", path), _MOST_STEPS)]
    paths = {"", path, *(path[:end] for end in ends)}
    for first in range(len(labels)):
        domain = ".".join(labels[first:])
        yield from ((domain + start).encode(errors="replace") for start in paths)

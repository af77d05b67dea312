"""JSON in which a long list is only the checksums of its pages. Those are stored apart, one to a line in base64."""

import binascii
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, get_args

import msgspec

from silo.files.paged import PAGE_ITEMS, Page, Paged


class _Reference(msgspec.Struct):
    count: int
    pages: list[str]


def encode(value: Any) -> tuple[bytes, dict[str, Page]]:
    """Encodes a value as JSON, and gives the pages that the JSON refers to."""
    pages: dict[str, Page] = {}

    def refer(items: Paged[Any]) -> Any:
        pages.update((page.checksum, page) for page in items.pages())
        return _Reference(len(items), list(items.checksums)) if items.checksums else list(items)

    return msgspec.json.encode(value, enc_hook=refer), pages


def decode(content: bytes, kind: Any, pages: Mapping[str, Page]) -> tuple[Any, set[str]]:
    """Decodes JSON, and gives the checksums that it refers to. Their pages are not looked up before they are needed."""
    wanted: set[str] = set()

    def follow(paged: Any, found: Any) -> Paged[Any]:
        (item,) = get_args(paged)
        if isinstance(found, list):
            return Paged(msgspec.convert(found, list[item]), item)  # type: ignore[valid-type]
        reference = msgspec.convert(found, _Reference)
        if len(reference.pages) != -(-reference.count // PAGE_ITEMS):
            raise ValueError(f"{len(reference.pages)} pages cannot hold {reference.count} items")
        wanted.update(reference.pages)
        return Paged.stored(item, reference.count, reference.pages, pages)

    return msgspec.json.decode(content, type=kind, dec_hook=follow), wanted


def page_lines(pages: Iterable[Page]) -> Iterator[bytes]:
    return (binascii.b2a_base64(page.read()) for page in pages)


def pages_in(lines: Iterable[bytes]) -> Iterator[tuple[str, Page]]:
    """Yields the pages in some lines. A damaged line gives no page, or one with a checksum that nothing refers to."""
    for line in lines:
        with contextlib.suppress(ValueError):
            yield (page := Page(binascii.a2b_base64(line))).checksum, page

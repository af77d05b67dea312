"""Lists with an item for each input file or class, of which only a few pages are in memory at a time."""

import heapq
import pickle
import weakref
import zlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from operator import eq
from typing import Any, TypeVar

import msgspec
import xxhash

from silo.files.spool import spooled

PAGE_ITEMS = 1024
"""It is part of the stored format."""
MOST_PLAIN = 64
"""A list of no more items is an ordinary one, in memory and in JSON."""
_PAGES_IN_HAND = 12
_SORTED_AT_ONCE = 2**16

Item = TypeVar("Item")


class Page:
    _in_hand: "deque[weakref.ref[Page]]" = deque()

    def __init__(self, content: bytes) -> None:
        self.checksum, self.read = xxhash.xxh3_64_hexdigest(content), spooled(content)
        self._items: list[Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Page, (self.read(),)

    def items(self, kind: Any) -> list[Any]:
        if (items := self._items) is None:
            content = zlib.decompress(self.read())
            self._items = items = msgspec.json.decode(content, type=list[kind]) if kind else pickle.loads(content)
            self._in_hand.append(weakref.ref(self))
            if len(self._in_hand) > _PAGES_IN_HAND and (oldest := self._in_hand.popleft()()):
                oldest._items = None
        return items


class Paged(Sequence[Item]):
    """An item of a long one is a copy, so a change to it is lost."""

    __slots__ = ("_count", "_kind", "_pages", "_plain", "checksums")

    def __init__(self, items: Iterable[Item] = (), kind: Any = None) -> None:
        """Items of a `kind` are JSON, and can be stored. Others are pickled."""
        rest = iter(items)
        self._kind, self._plain = kind, list(islice(rest, MOST_PLAIN + 1))
        self._count, self._pages = len(self._plain), _NO_PAGES
        self.checksums: Sequence[str] = ()
        """Of its pages. A short list has none."""
        if self._count > MOST_PLAIN:
            rest, self._plain, self._count = chain(self._plain, rest), [], 0
            self._pages, self.checksums = (pages := dict[str, Page]()), (checksums := list[str]())
            for batch in batches(rest):
                page = Page(zlib.compress(msgspec.json.encode(batch) if kind else pickle.dumps(batch), 1))
                pages[page.checksum] = page
                checksums.append(page.checksum)
                self._count += len(batch)

    @classmethod
    def stored(cls, kind: Any, count: int, checksums: list[str], pages: Mapping[str, Page]) -> "Paged[Any]":
        found = cls((), kind)
        found._count, found.checksums, found._pages = count, checksums, pages
        return found

    def pages(self) -> Iterator[Page]:
        return (self._pages[checksum] for checksum in self.checksums)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Item]:
        return chain(self._plain, chain.from_iterable(page.items(self._kind) for page in self.pages()))

    def __getitem__(self, index: int) -> Item:  # type: ignore[override]
        if not self.checksums:
            return self._plain[index]
        page, at = divmod(range(self._count)[index], PAGE_ITEMS)
        return self._pages[self.checksums[page]].items(self._kind)[at]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Paged) or len(self) != len(other):
            return False
        return bool(self.checksums and self.checksums == other.checksums) or all(map(eq, self, other))

    __hash__ = None  # type: ignore[assignment]


_NO_PAGES: Mapping[str, Page] = {}


def batches(items: Iterable[Item], size: int = PAGE_ITEMS) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])


def in_order(items: Iterable[Any]) -> Iterator[Any]:
    """Sorts any number of items, with only a few pages of them in memory."""
    return heapq.merge(*[Paged(sorted(run)) for run in batches(items, _SORTED_AT_ONCE)])

"""The journal of an unfinished run: a line for its provenance, then one for each unit of work as it is done."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from silo.files.paged import Page
from silo.format import lists
from silo.format.layout import is_inside
from silo.format.manifest import FORMAT_VERSION, Provenance, Shard


class Entry(msgspec.Struct, omit_defaults=True):
    format_version: int = 0
    provenance: Provenance | None = None
    shard: Shard | None = None
    owned: list[str] = []
    """Files that silo wrote or is about to write, and so may delete."""
    finished: dict[str, int] = {}
    """The size of each finished file that is no shard, by its name. That name says what it was made from."""


@dataclass
class Journal:
    is_open: bool = False
    """A run began and did not finish."""
    provenance: Provenance | None = None
    shards: list[Shard] = field(default_factory=list)
    owned: set[str] = field(default_factory=set)
    finished: dict[str, int] = field(default_factory=dict)

    @classmethod
    def parse(cls, lines: Iterable[bytes]) -> "Journal":
        journal, pages = cls(), dict[str, Page]()
        for line in lines:
            journal.is_open = True
            if not line.startswith(b"{"):
                pages.update(lists.pages_in([line]))
                continue
            with contextlib.suppress(ValueError):  # A crash or a full disk tore it, so its shard was never committed.
                entry, wanted = lists.decode(line, Entry, pages)
                if wanted <= pages.keys():
                    journal.take(entry)
        return journal

    def restart(self, provenance: Provenance, shards: list[Shard]) -> list[Entry]:
        """Gives the entries that stand for all earlier ones. They are yet to be written, and taken."""
        first = Entry(FORMAT_VERSION, provenance, owned=sorted(self.owned), finished=dict(self.finished))
        return [first, *(Entry(shard=shard) for shard in shards)]

    def take(self, entry: Entry) -> None:
        if entry.format_version:  # Of another version's run, only the names of its files are of use.
            self.provenance = entry.provenance if entry.format_version == FORMAT_VERSION else None
            self.shards = []
        if entry.shard:
            self.shards.append(entry.shard)
        self.finished |= entry.finished
        self.owned.update(filter(is_inside, [*entry.owned, entry.shard.file if entry.shard else ""]))


def as_lines(entries: Iterable[Entry]) -> Iterator[bytes]:
    for content, pages in map(lists.encode, entries):
        yield from lists.page_lines(pages.values())
        yield content + b"\n"

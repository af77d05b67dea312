"""The journal of an unfinished run: a line for its provenance, then one for each shard as it is committed."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from silo.store.durable import write_atomically
from silo.store.manifest import FORMAT_VERSION, Provenance, Shard, is_inside


class Entry(msgspec.Struct, omit_defaults=True):
    format_version: int = 0
    provenance: Provenance | None = None
    shard: Shard | None = None
    owned: list[str] = []
    """Files that silo wrote or is about to write, and so may delete."""


@dataclass
class Journal:
    path: Path
    provenance: Provenance | None = None
    shards: list[Shard] = field(default_factory=list)
    owned: set[str] = field(default_factory=set)

    @classmethod
    def read(cls, path: Path) -> "Journal":
        journal = cls(path)
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                journal._take(msgspec.json.decode(line, type=Entry))
            except ValueError:
                continue  # A crash or a full disk tore this line, so its shard was never committed.
        return journal

    def restart(self, provenance: Provenance, shards: list[Shard]) -> None:
        entries = [
            Entry(FORMAT_VERSION, provenance, owned=sorted(self.owned)),
            *(Entry(shard=shard) for shard in shards),
        ]
        write_atomically(self.path, (msgspec.json.encode(entry) + b"\n" for entry in entries), self.path.parent)
        self.shards = []
        for entry in entries:
            self._take(entry)

    def append(self, entry: Entry) -> None:
        with self.path.open("ab") as file:
            file.write(msgspec.json.encode(entry) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self._take(entry)

    def _take(self, entry: Entry) -> None:
        if entry.format_version == FORMAT_VERSION:
            self.provenance = entry.provenance
        if entry.shard:
            self.shards.append(entry.shard)
        self.owned.update(filter(is_inside, [*entry.owned, entry.shard.file if entry.shard else ""]))

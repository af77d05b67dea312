"""The account of what a search removes."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from silo.arrays import Array, slices
from silo.dataset.tables import tables
from silo.dataset.view import View
from silo.files.on_disk import zeros
from silo.phrases import MIB

SHOWN = 5
"""How many groups a manifest keeps for `inspect`."""


class Listing:
    """A file of JSON Lines that waits to be published."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def add(self, lines: Iterable[dict[str, Any]]) -> None:
        self._file.write(msgspec.json.Encoder().encode_lines(lines))

    def blocks(self) -> Iterator[bytes]:
        self._file.seek(0)
        yield from iter(partial(self._file.read, MIB), b"")


class Removals:
    """Its files last as long as `stack`."""

    def __init__(self, scratch: Path, view: View, stack: ExitStack) -> None:
        self.scratch, self.view, self.stack = scratch, view, stack
        self.is_removed = zeros(scratch, view.stores[0].record_count, bool)
        self.count = 0
        self.listing = self.new_listing()

    def new_listing(self) -> Listing:
        return Listing(self.stack.enter_context(tempfile.TemporaryFile(dir=self.scratch)))

    def add(self, records: Array, origins: Array, details: Iterable[dict[str, Any]]) -> None:
        self.is_removed[records] = True
        self.count += len(records)
        named = self.view.stores[0].named_origins(origins)
        self.listing.add({"origin": origin} | detail for origin, detail in zip(named, details, strict=True))

    def rest(self) -> View:
        """Gives the rows that stay."""
        return self.view.where(~for_rows(self.scratch, self.view, self.is_removed))


def for_rows(scratch: Path, view: View, values: Array) -> Array:
    """Gives each row the value that its record's number has in `values`."""
    if view.index is None and all(shard.has_a_row_a_record for shard in view.manifest.shards):
        return values
    found, start = zeros(scratch, len(view), values.dtype), 0
    for rows in tables(view, []):
        found[start : start + len(rows.records)] = values[rows.records]
        start += len(rows.records)
    return found


def largest(counts: Array) -> list[int]:
    """Gives the places of the few largest counts above 0."""
    best: list[int] = []
    for part in slices(len(counts)):
        places = part.start + np.flatnonzero(counts[part])
        best += places[np.argsort(-counts[places], kind="stable")[:SHOWN]].tolist()
        best = sorted(best, key=lambda at: -counts[at])[:SHOWN]
    return best

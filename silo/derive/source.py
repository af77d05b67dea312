"""The dataset that a command reads, in pieces that workers can take."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace
from xxhash import xxh3_128_hexdigest

from silo.arrays import Array
from silo.dataset.dataset import Dataset, open_dataset
from silo.dataset.mixes.mix import Mix
from silo.dataset.randomness import key_of
from silo.dataset.shards.stored import StoredDataset
from silo.dataset.tables import StoredRows, shard_masks, shard_tables, tables
from silo.dataset.view import View
from silo.derive.job import Derive
from silo.engine.attempts import Span
from silo.engine.options import RunOptions
from silo.engine.workers import Demands
from silo.files.paged import Paged
from silo.files.paths import Folder, client_bytes, file_stamp
from silo.format.layout import MANIFEST
from silo.format.manifest import Derivation, Part, Provenance, Step
from silo.phrases import MIB, bad_option, listing
from silo.resources.planner import Costs

LITTLE_BYTES = 8 * MIB
"""Shards of no more than this in all are read sooner than workers start."""
_SCATTERED_ROWS = 2**18
_BLOCK_BYTES = 24 * MIB
"""Arrow's functions, and the arrays for one block of rows."""


def view_of(data: Any, option: str = "data") -> View:
    if isinstance(data, Mix) or not isinstance(data, Dataset | str | os.PathLike):
        raise bad_option(option, "one dataset or its folder", data)
    return (data if isinstance(data, Dataset) else open_dataset(data))._view


def views_of(data: Any) -> dict[str, View]:
    """Gives what a job reads, by name: the parts of a mix, or one dataset without a name."""
    return {name: part._view for name, part in data.parts.items()} if isinstance(data, Mix) else {"": view_of(data)}


def demands_of(request: RunOptions, views: Sequence[View]) -> Demands:
    """Says what it takes to read some datasets in workers."""
    stores = list(dict.fromkeys(store for view in views for store in view.stores))
    client = client_bytes([str(getattr(request, "out", "")), *(str(store.path) for store in stores)])
    size = sum(store.size for store in stores)
    costs = Costs(size, 0, worker_reader_bytes=_BLOCK_BYTES, parent_library_bytes=client, worker_library_bytes=client)
    manifests = [str(store.path / MANIFEST) for store in stores] if request.executor == "ray" else []
    return Demands(costs, size, {name: file_stamp(name) for name in manifests})


def provenance_of(source: View, step: Step) -> Provenance:
    """Describes what a step makes of a dataset."""
    store, known = source.stores[0], source.manifest
    steps = [*(store.derivation.steps if store.derivation else ()), step]
    counts = Paged(map(int, np.diff(store.input_starts)), int)
    parts = None if (own := known.input_parts) is None else Paged((replace(part, stamp="") for part in own), Part)
    return replace(known.provenance, derivation=Derivation(steps, counts, known.preparation, parts))


def step_of(
    request: Derive, options: dict[str, Any], views: list[View], others: Sequence[tuple[str, str]] = ()
) -> Step:
    """Describes a job for its output's manifest. `others` has the name and a hash of whatever else it reads."""
    content = f"{key_of(content_of(views), *(own for _, own in others)):016x}" if others else content_of(views)
    names = [*(str(view.stores[0].path) for view in views), *(name for name, _ in others)]
    sources = [name.encode(errors="backslashreplace").decode() for name in names]
    if parts := [view.fingerprint for view in views if view.index is not None]:
        options = options | {"view": f"{key_of(parts):016x}"}  # Another choice of rows is another request.
    return Step(request.name, msgspec.json.decode(msgspec.json.encode(options)), sources, content, request.revision)


def content_of(views: list[View]) -> str:
    shards = [(shard.checksum, shard.counts.records) for view in views for shard in view.manifest.shards]
    return f"{key_of([view.fingerprint for view in views], shards, views[0].manifest.tokenizers[0].special_ids):016x}"


def is_same_request(old: Step, new: Step) -> bool:
    """Tells whether two steps ask the same.

    The sources may have moved or been prepared anew, and the method revised.
    """
    return (old.name, old.options) == (new.name, new.options) and (
        old.sources == new.sources or old.content == new.content
    )


def step_differences(old: Step, new: Step) -> str:
    """Says how the step that made an output differs from the one that is asked for now."""
    if old.name != new.name or (old.sources[0] != new.sources[0] and old.content != new.content):
        return f"by {old.name} of {old.sources[0]}"
    if old.sources[1:] != new.sources[1:] and old.content != new.content:
        before, now = (listing(step.sources[1:]) if step.sources[1:] else "nothing else" for step in (old, new))
        return f"it was compared with {before}, and now with {now}"
    changed = (name for name in old.options | new.options if old.options.get(name) != new.options.get(name))
    return "; ".join(f"{name} was {old.options.get(name)}, now {new.options.get(name)}" for name in changed)


class Source(NamedTuple):
    """What a worker opens a dataset by."""

    path: Folder
    digest: str
    cache: Any

    @classmethod
    def of(cls, view: View) -> "Source":
        return cls(view.stores[0].path, view.manifest.summary.digest, view.stores[0].cache)

    def open(self) -> View:
        return View([StoredDataset(*self)])


class Piece(NamedTuple):
    number: int
    bits: Array | None
    """Which rows it has of the shard with that number."""
    rows: Array | None = None
    """Or else any stored rows, in any order."""
    output: int = 0
    """Which of a job's outputs it is for."""
    source_hash: str = ""
    """Its `identity` and the job's revision, if a shard is made of it."""

    def identity(self, view: View, with_origins: bool = True) -> str:
        """Hashes all that decides its rows. It stays the same when other shards of the dataset change."""
        store = view.stores[0]
        if self.bits is None:
            return xxh3_128_hexdigest(content_of([view]).encode() + np.asarray(self.rows).tobytes())
        first_origin = store.origin_starts[self.number] if with_origins else None
        own = msgspec.json.encode([store.manifest.shards[self.number].checksum, first_origin, view.schema])
        return xxh3_128_hexdigest(own + self.bits.tobytes())

    def tables(self, whole: View, columns: list[str]) -> Iterator[StoredRows]:
        if self.bits is None:
            return tables(View(whole.stores, self.rows), columns)
        return shard_tables(whole.stores[0], self.number, np.unpackbits(self.bits).view(bool), columns)


def spans_of(view: View, output: int = 0) -> Iterator[Span]:
    """Divides a view into spans of one piece each. A record's rows that follow each other stay in one."""
    if not len(view):  # A dataset has a shard even then.
        number, shard = next((at, shard) for at, shard in enumerate(view.manifest.shards) if shard.rows)
        yield Span([Piece(number, np.packbits(np.zeros(shard.rows, bool)), output=output)])
        return
    if view.is_in_order:
        for _, _, number, mask in shard_masks(view):
            size = view.manifest.shards[number].size
            yield Span([Piece(number, np.packbits(mask), output=output)], size=size, stored_size=size)
        return
    starts = np.flatnonzero(np.diff(view.all_records(), prepend=-1))
    bounds = np.append(starts[::_SCATTERED_ROWS], len(view)).tolist()
    for number, (start, stop) in enumerate(pairwise(bounds)):
        size = view.stores[0].size * (stop - start) // len(view)
        yield Span([Piece(number, None, view.stored_rows(np.arange(start, stop)), output)], size=size, stored_size=size)

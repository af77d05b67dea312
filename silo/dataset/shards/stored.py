"""One prepared folder: which shard and block hold a row, and where its record came from."""

import os
import threading
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from silo.arrays import Array, offsets_of
from silo.dataset.shards.bucket_cache import ShardCache
from silo.dataset.shards.checked_file import CheckedFile
from silo.dataset.shards.reader import Block, LabelIndex, MappedShard
from silo.errors import DatasetError, InputError
from silo.files.bucket.side_by_side import for_each
from silo.files.paths import Folder
from silo.format import retired, upgrade
from silo.format.health import checksum_of, damage_in, require_whole
from silo.format.layout import CORPUS, MANIFEST
from silo.format.manifest import RERUN, Manifest, Shard
from silo.format.opening import read_manifest, require_ids, where_is
from silo.schema import Schema

MAX_MAPPED_SHARDS = 1024
"""The most shards that a dataset keeps mapped, which is far below the kernel's limit on mappings."""
_OUTLINES_AT_ONCE = 16

NeedsIds = Callable[[Shard], object]


class StoredDataset:
    def __init__(
        self,
        path: Folder,
        digest: str | None = None,
        cache: ShardCache | None = None,
        labels: dict[str, list[str]] | None = None,
    ) -> None:
        """Opens a prepared folder, in the version with this `digest` if one is given.

        A dataset in a bucket is read through `cache`, and each shard is checked as it is fetched.
        `labels` numbers the classes of some columns otherwise than the manifest does.
        """
        self.path, self.cache = path, cache
        self.manifest = self._held_manifest(digest)
        self._given_labels = labels or {}
        self.manifest.labels = self.manifest.labels | self._given_labels
        shards = self.manifest.shards
        self.size = sum(shard.size for shard in shards)
        self.row_starts: list[int] = offsets_of([shard.rows for shard in shards]).tolist()
        self.record_starts: list[int] = offsets_of([shard.counts.records for shard in shards]).tolist()
        self.derivation = self.manifest.provenance.derivation
        """How the dataset was derived from another, or None.

        The rows of a derived dataset store their record's number among all inputs, and not within the shard.
        """
        counts = [0 if self.derivation else shard.counts.input_records for shard in shards]
        self.origin_starts: list[int] = offsets_of(counts).tolist()
        self.is_numbered_as_input = self.origin_starts == self.record_starts
        self.labels = {column: LabelIndex(names) for column, names in self.manifest.labels.items()}
        self._mapped: dict[int, MappedShard] = {}
        self._locks: dict[int, threading.Lock] = {}
        """The locks on the mapped shards, by process id. A thread may hold one as its process forks."""
        self._found_whole: set[str] = set()
        self.transform: Any = None
        """The user's function, if this process has just prepared the dataset with it."""
        self.classes_of_trainer: dict[str, list[str]] = {}
        """The classes of the last model that predicted any of its rows, if the data numbers them otherwise."""

    def _held_manifest(self, digest: str | None) -> Manifest:
        """Reads the manifest, and keeps later runs from deleting its shards. `digest` chooses the version."""
        path, name = self.path, MANIFEST
        if isinstance(path, Path):
            name = retired.manifest_name(digest) if digest and (path / retired.manifest_name(digest)).exists() else name
            retired.hold(self, path / name)
        manifest = read_manifest(path, name=name)
        require_ids(path, manifest)
        if digest not in (None, manifest.summary.digest):
            raise DatasetError(f"{path}: was prepared anew, with other rows, since it was opened. Open it again.")
        if isinstance(path, Path) and name == MANIFEST:
            require_whole(path, manifest)
        return manifest

    @classmethod
    def open(cls, path: Folder, cache_dir: Any, cache_size: int | str | None) -> "StoredDataset":
        opened = cls(path, cache=None if isinstance(path, Path) else ShardCache.chosen(cache_dir, cache_size))
        _ = opened.corpus  # It is held from now on too.
        return opened

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredDataset, (self.path, self.manifest.summary.digest, self.cache, self._given_labels)

    def with_labels(self, labels: dict[str, list[str]]) -> "StoredDataset":
        return StoredDataset(self.path, self.manifest.summary.digest, self.cache, self._given_labels | labels)

    def __len__(self) -> int:
        return self.row_starts[-1]

    @property
    def record_count(self) -> int:
        return self.record_starts[-1]

    @cached_property
    def schema(self) -> Schema:
        recipe = self.manifest.provenance.recipe
        return self.manifest.schema or upgrade.schema_of_version_1(self._map(0, outline=True).schema.names, recipe)

    @cached_property
    def corpus(self) -> "StoredDataset | None":
        """The dataset whose rows this one's refer to, if they do."""
        if (known := self.manifest.corpus) is None:
            return None
        try:
            return StoredDataset(self.path / CORPUS, known.digest, self.cache)
        except DatasetError as error:
            raise DatasetError(f"{self.path}: lacks the corpus that it was made with. {RERUN}. {error}") from error

    @cached_property
    def input_starts(self) -> Array:
        """The number of each input's first record."""
        if self.derivation:
            return offsets_of(array("q", self.derivation.input_records))
        counts = array("q", [0]) * len(self.manifest.provenance.inputs)
        for part in (part for shard in self.manifest.shards for part in shard.parts):
            counts[part.input] += part.records
        return offsets_of(counts)

    @cached_property
    def _input_names(self) -> tuple[bytearray, Sequence[int]]:
        """The names of all inputs joined in one buffer, and their bounds in it.

        A shuffled batch asks for any of them, and each would take twice the room as a string.
        """
        joined, ends = bytearray(), array("q", [0])
        for info in self.manifest.provenance.inputs:
            joined += info.name.encode()
            ends.append(len(joined))
        return joined, ends

    def inputs_of(self, records: Array) -> Array:
        return self.input_starts.searchsorted(records, "right") - 1

    def sources_of(self, records: Array) -> list[str]:
        if len(inputs := self.manifest.provenance.inputs) == 1:
            return [inputs[0].name] * len(records)
        joined, ends = self._input_names
        return [joined[ends[number] : ends[number + 1]].decode() for number in self.inputs_of(records).tolist()]

    def named_origins(self, records: Array) -> Iterator[tuple[str, int]]:
        """Does what `origin` does for many records at once."""
        numbers = records - self.input_starts[self.inputs_of(records)]
        return zip(self.sources_of(records), numbers.tolist(), strict=True)

    def origin(self, record: int) -> tuple[str, int]:
        (joined, ends), number = self._input_names, bisect_right(starts := self.input_starts.data, record) - 1
        return joined[ends[number] : ends[number + 1]].decode(), record - starts[number]

    def mapped(self, number: int) -> MappedShard:
        return self._mapped.get(number) or self._keep_mapped(number)

    def locate(self, rows: list[int]) -> list[tuple[Block, int]]:
        found, starts, mapped = [], self.row_starts, self._mapped
        for row in rows:
            number = bisect_right(starts, row) - 1
            shard = mapped.get(number) or self._keep_mapped(number)
            row -= starts[number]
            block = bisect_right(shard.starts, row) - 1
            if block not in shard.opened:
                shard.opened[block] = shard.block(block)
            found.append((shard.opened[block], row - shard.starts[block]))
        return found

    def shards_of(self, rows: Array) -> list[int]:
        return np.unique(np.searchsorted(self.row_starts, rows, "right") - 1).tolist()

    def blocks(self, needs_ids: NeedsIds = lambda shard: False) -> Iterator[tuple[Shard, Block]]:
        """Yields every block of every shard. In a bucket a block may lack its ids, unless `needs_ids`."""
        shards, step = self.manifest.shards, _OUTLINES_AT_ONCE if self.cache and self.manifest.shards[0].outline else 1
        for first in range(0, len(shards), step):
            numbers = range(first, min(first + step, len(shards)))
            each = for_each if step > 1 else map
            found = each(lambda number: self._map(number, outline=not needs_ids(shards[number])), numbers)
            for number, mapped in zip(numbers, found, strict=True):
                for block in range(len(mapped.starts) - 1):
                    yield shards[number], mapped.block(block)
                mapped.file.release_pages()

    def blocks_of(self, number: int) -> Iterator[Block]:
        """Yields one shard's blocks, for a reader that goes through them once."""
        mapped = self._map(number)
        for block in range(len(mapped.starts) - 1):
            yield mapped.block(block)
            mapped.file.release_pages()

    def touch_cached(self, number: int) -> bool:
        """Tells whether a shard is in the cache. If so, it is now the last to be cleared away."""
        shard = self.manifest.shards[number]
        return self.cache is None or self.cache.touch(shard.size, shard.checksum)

    def download(self, number: int, outline: bool = False) -> Path:
        """Gives the local path of a shard, or of its outline, and fetches it if need be."""
        shard = self.manifest.shards[number]
        if isinstance(self.path, Path):
            return where_is(self.path / shard.file)
        assert self.cache is not None
        if outline and shard.outline:
            return self.cache.fetch(self.path / shard.outline_file, shard.outline_size, shard.outline)
        return self.cache.fetch(self.path / shard.file, shard.size, shard.checksum)

    def _map(self, number: int, outline: bool = False) -> MappedShard:
        shard = self.manifest.shards[number]
        size, checksum, pages = shard.size, shard.checksum, shard.pages
        if self.cache and outline and shard.outline:
            size, checksum, pages = shard.outline_size, shard.outline, None
        while True:
            path = self.download(number, outline)
            damaged = partial(_damaged_in_cache, path) if self.cache else partial(damage_in, path.parent, path.name)
            try:
                if not pages and checksum not in self._found_whole:
                    if checksum_of(path) != checksum:
                        raise damaged("its checksum differs")
                    self._found_whole.add(checksum)
                file = CheckedFile(path, size, pages, damaged)
                firsts = self.record_starts[number], self.origin_starts[number]
                return MappedShard(file, shard, firsts, self.labels)
            except (OSError, InputError) as error:
                cause = error.__cause__ or error
                if not (self.cache and isinstance(cause, FileNotFoundError)):  # Else another process has cleared it.
                    remedy = f"If the dataset was replaced, open it again. If not: {RERUN.lower()}."
                    raise DatasetError(f"{path}: cannot be read ({cause}). {remedy}") from error

    def _keep_mapped(self, number: int) -> MappedShard:
        shard = self._map(number)
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if self.cache:  # A file that was cleared away takes its room for as long as it is mapped.
                for gone in [other for other, mapped in self._mapped.items() if not mapped.file.path.exists()]:
                    del self._mapped[gone]
            if len(self._mapped) >= MAX_MAPPED_SHARDS:
                del self._mapped[next(iter(self._mapped))]
            self._mapped[number] = shard
        return shard


def _damaged_in_cache(path: Path, cause: str) -> DatasetError:
    path.unlink(missing_ok=True)
    return DatasetError(f"{path} is damaged: {cause}. It is now out of the cache, so open the dataset again.")

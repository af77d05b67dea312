"""Rows of one or more prepared folders, or a selection of them: what datasets and collators read from."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, TypeVar

import numpy as np
from msgspec.structs import replace

from silo.arrays import Array, Ragged, narrowest, offsets_of, ranges, slices
from silo.dataset.fetched import Fetched
from silo.dataset.shards import resident
from silo.dataset.shards.direct_reads import DirectReader
from silo.dataset.shards.reader import Block
from silo.dataset.shards.stored import NeedsIds, StoredDataset
from silo.dataset.subset import Subset
from silo.files.paths import Folder
from silo.format.health import stored_tokenizer
from silo.format.manifest import Manifest, Shard
from silo.phrases import bad_option, counted, listing, warn
from silo.schema import NO_LABEL, Column, Schema, TokenizerFacts

Made = TypeVar("Made")
Measure = Callable[[Shard, Block], Array]
Figure = Callable[[Array], Array]
"""A function that takes the numbers of some rows, and gives an int64 for each."""


def figure_of(values: Array) -> Figure:
    """Makes a function that looks rows up in `values`.

    It widens them to int64, since sums of a narrow type overflow.
    """
    return lambda rows: values[rows].astype(np.int64)


class View:
    def __init__(self, stores: list[StoredDataset], index: Subset | Array | None = None) -> None:
        """Makes a view of the rows in `index`, or of all.

        Rows are numbered through the first store, the second, and so on.
        """
        self.stores, self.index = stores, index
        chats = (store for store in stores if store.manifest.provenance.recipe.chat)
        self._lead = next(chats, stores[0])
        self.manifest = self._lead.manifest
        self.options = self.manifest.provenance.recipe.options
        self._store_starts = offsets_of([len(store) for store in stores])
        self._record_starts = offsets_of([store.record_count for store in stores])
        self._starts = np.stack([self._store_starts, self._record_starts])
        self._measures: dict[str, Array] = {}
        self._tools: dict[str, Any] = {}

    @classmethod
    def joined(cls, views: list["View"]) -> "View":
        stores = [view.stores[0] for view in views]
        if all(view.index is None for view in views):
            return cls(stores)
        if all(view.is_in_order for view in views):
            return cls(stores, Subset(np.concatenate([view._stored_mask() for view in views])))
        starts = offsets_of([len(store) for store in stores])
        rows = [part + start for view, start in zip(views, starts, strict=False) for part in view._stored_in_parts()]
        return cls(stores, np.concatenate([np.empty(0, np.int64), *rows]))

    def __reduce__(self) -> tuple[Any, ...]:
        return View, (self.stores, self.index)

    def __len__(self) -> int:
        return int(self._store_starts[-1]) if self.index is None else len(self.index)

    @cached_property
    def schema(self) -> Schema:
        """That of its first store, or of its first with chats. It has only the kept fields that all stores have."""
        schema = self._lead.schema
        lacking = {
            name for store in self.stores for name in schema.names("kept") if name not in store.schema.names("kept")
        }
        return replace(schema, columns=[column for column in schema.columns if column.name not in lacking])

    @property
    def lead(self) -> "View":
        """All rows of the store whose schema and options it goes by."""
        return View([self._lead])

    @cached_property
    def lacks_mask(self) -> Array:
        """Tells for each store whether it is plain text beside chats. All its tokens are trained."""
        has_masks = np.array([bool(store.schema.mask_of("input_ids")) for store in self.stores])
        return has_masks.any() & ~has_masks

    @cached_property
    def columns(self) -> list[str]:
        """The names of the columns, without the kept fields and the traces."""
        return self.schema.names()

    @cached_property
    def fingerprint(self) -> str:
        digests = " ".join(store.manifest.summary.digest for store in self.stores)
        digests += "".join(f" {store.manifest.corpus.digest}" for store in self.stores if store.manifest.corpus)
        found = hashlib.sha256(f"{digests} {self.manifest.labels}".encode())
        for rows in () if self.index is None else self._stored_in_parts():
            found.update(rows.astype("<i8").tobytes())
        return found.hexdigest()[:16]

    @cached_property
    def whole(self) -> "View":
        return View(self.stores)

    @cached_property
    def corpora(self) -> list["View"]:
        """The corpus of each store, if the rows refer to passages there."""
        return [View([store.corpus]) for store in self.stores if store.corpus]

    @property
    def record_count(self) -> int:
        """The number of records in the view's stores, whichever of their rows it has."""
        return int(self._record_starts[-1])

    def each_store(self) -> Iterator[tuple[StoredDataset, int, int]]:
        """Yields each store with the numbers of its first row and of its first record among all."""
        return zip(self.stores, self._store_starts.tolist(), self._record_starts.tolist(), strict=False)

    @property
    def is_in_order(self) -> bool:
        """Whether it is known to have no row twice, and all in their stored order."""
        return not isinstance(self.index, np.ndarray)

    @property
    def has_windows(self) -> bool:
        return any(store.manifest.summary.windowed for store in self.stores)

    @property
    def lacks_answers(self) -> bool:
        """Whether the view holds questions without answers, as a test file has them."""
        return bool(self.schema.names("position") and self.manifest.preparation.untagged)

    def trained_labels(self, column: str) -> list[str]:
        """Gives a column's classes without the tags that the training set only implied, such as I-LOC by B-LOC."""
        names, known = self.manifest.labels.get(column, []), self.manifest.provenance.recipe.known_labels.get(column)
        return known if known and names[: len(known)] == known else names

    def tokenizer(self, column: str) -> TokenizerFacts:
        is_second = self.schema[column].tokenizer or column == "target_ids"  # Sources alone lack that column.
        return self.manifest.tokenizers[-1 if is_second else 0]

    def tokenizer_file(self, number: int = 0) -> Folder:
        return stored_tokenizer(self._lead.path, self.manifest, number)

    def tool(self, name: str, make: Callable[[], Made]) -> Made:
        """Gives something that takes long to make of its tokenizers, and keeps it under `name`."""
        if name not in self._tools:
            self._tools[name] = make()
        return self._tools[name]

    def stored_rows(self, rows: Array) -> Array:
        return rows if self.index is None else self.index[rows]

    def select(self, rows: Array) -> "View":
        if self.is_in_order and len(rows) > len(self) // 32 and (rows[1:] > rows[:-1]).all():
            mask = np.zeros(len(self), bool)
            mask[rows] = True
            return self.where(mask)
        return View(self.stores, np.concatenate([rows[:0], *(self.stored_rows(rows[at]) for at in slices(len(rows)))]))

    def where(self, mask: Array) -> "View":
        if isinstance(self.index, np.ndarray):
            return View(self.stores, self.index[mask])
        if self.index is not None:
            mask, among = np.zeros(self._store_starts[-1], bool), mask
            mask[self.index.mask()] = among
        return View(self.stores, Subset(mask))

    def fetch(self, rows: Array) -> Fetched:
        return Fetched(rows, self.stored_rows(rows), self.stores, self._starts, self._direct)

    @cached_property
    def _direct(self) -> DirectReader | None:
        is_large = sum(store.size for store in self.stores) > resident.MAX_RESIDENT_BYTES
        return DirectReader(self.stores) if is_large else None

    def masks(self, fetched: Fetched, column: str) -> list[Array]:
        """Reads a mask of each row. Plain text beside chats has none stored, and gets one that is all 1."""
        if not self.lacks_mask.any():
            return fetched.lists(column)
        is_text = self.lacks_mask[self.store_numbers(fetched.rows)]
        stored = iter(self.fetch(fetched.rows[~is_text]).lists(column))
        rows = zip(fetched.lists("input_ids"), is_text.tolist(), strict=True)
        return [np.ones(len(ids), np.uint8) if lacks_one else next(stored) for ids, lacks_one in rows]

    def row(self, index: int) -> dict[str, Any]:
        fetched = self.fetch(np.array([index]))
        return {name: self._value(fetched, name) for name in self.row_keys}

    @cached_property
    def row_keys(self) -> list[str]:
        stored = [column.name for column in self.schema.columns if column.role != "trace"]
        return list(dict.fromkeys(stored + self.schema.passage_lists))

    def value(self, index: int, name: str) -> Any:
        """Gives one value of what `row` gives."""
        return self._value(self.fetch(np.array([index])), name)

    def column(self, name: str) -> list[Any]:
        return [self.value(row, name) for row in range(len(self))]

    def _value(self, one: Fetched, name: str) -> Any:
        if self.schema[name].role == "mask":
            return self.masks(one, name)[0]
        if (column := self.schema[name]).name == name:
            return _stored_value(one, column)
        corpus, rows = self.corpora[self.store_numbers(one.rows)[0]], one.lists(column.name)[0]
        return corpus.fetch(rows.astype(np.int64)).lists(corpus.columns[0])

    def cell(self, index: int, column: str) -> Any:
        block, at = self.fetch(np.array([index])).places[0]
        return block.python(column, at)

    def rows_by_record(self) -> list[list[int]]:
        """Lists the rows of each record that the view has whole, in the order of the inputs and each row once."""
        rows = np.unique(np.concatenate([np.empty(0, np.int64), *self._stored_in_parts()]), return_index=True)[1]
        rows = rows[np.argsort(self.all_origins()[rows], kind="stable")]
        records = self.all_records()[rows]
        if self.has_windows and self.index is not None:
            is_whole = self._has_all_windows(records)
            rows, records = rows[is_whole], records[is_whole]
        starts = np.flatnonzero(np.diff(records)) + 1
        return [own.tolist() for own in np.split(rows, starts) if len(own)]

    def _has_all_windows(self, records: Array) -> Array:
        """Tells for each row, given its record, whether the view has all windows of that record. It warns if not.

        A prediction from some of a record's windows would count as one from all.
        """
        numbers, places, counts = np.unique(records, return_inverse=True, return_counts=True)
        stored = np.sort(self.whole.all_records())
        is_whole = counts == stored.searchsorted(numbers, "right") - stored.searchsorted(numbers)
        if lacking := int((~is_whole).sum()):
            remedy = "To take part of the data, use split, which keeps records whole."
            warn(f"no prediction for {counted(lacking, 'record')} of which this view lacks some windows. {remedy}")
        return is_whole[places]

    def shards_of(self, rows: Array) -> list[tuple[StoredDataset, int]]:
        numbers = self._store_numbers(stored := self.stored_rows(rows))
        return [
            (store, shard)
            for number, store in enumerate(self.stores)
            for shard in store.shards_of(stored[numbers == number] - self._store_starts[number])
        ]

    def origin(self, row: int) -> tuple[str, int]:
        number = self.store_numbers(rows := np.array([row]))[0]
        return self.stores[number].origin(int(self.fetch(rows).origins()[0]))

    def is_from_input(self, pattern: str) -> Array:
        """Tells for each row whether its input, or a folder above that, ends with this path or glob."""
        matches = [_inputs_matching(store.manifest, pattern) for store in self.stores]
        if not any(own.any() for own in matches):
            names = listing((info.name for store in self.stores for info in store.manifest.provenance.inputs), 5)
            raise bad_option("from_input", f"the name of an input or of its folder ({names})", pattern)
        origins = self.all_origins()
        if len(self.stores) == 1:
            return matches[0][self.stores[0].inputs_of(origins)]
        found, numbers = np.zeros(len(self), bool), self.store_numbers(np.arange(len(self)))
        for number, store in enumerate(self.stores):
            found[numbers == number] = matches[number][store.inputs_of(origins[numbers == number])]
        return found

    def name_row(self, row: int) -> str:
        return "row {:,} (record {:,} of {})".format(row, *reversed(self.origin(row)))

    # Figures for all rows. Each reads the offsets or labels of every shard once, and is kept.

    def measure(self, name: str, measure: Measure, needs_ids: NeedsIds = lambda _: False) -> Array:
        """Gives a value for each row, which `measure` takes from each block. The result is cached under `name`.

        Integers come in the narrowest type that holds them all.
        """
        if name not in self._measures:
            values, start, least, most = None, 0, 0, 0
            for found in (measure(shard, block) for store in self.stores for shard, block in store.blocks(needs_ids)):
                if found.dtype.kind in "iu":
                    least, most = min(least, int(found.min())), max(most, int(found.max()))
                    found = found.astype(narrowest(least, most))
                if values is None or values.dtype != found.dtype:
                    values, narrow = np.empty(self._store_starts[-1], found.dtype), values
                    values[:start] = found[:0] if narrow is None else narrow[:start]
                    del narrow
                values[start : (start := start + len(found))] = found
            self._measures[name] = self._selected(np.empty(0, np.uint8) if values is None else values)
        return self._measures[name]

    def lengths(self, column: str) -> Array:
        """Gives each row's length in a column. In a column of passages that is the length of the longest."""

        def longest(_: Shard, block: Block) -> Array:
            *outer, inner = block.offsets(column)
            return Ragged(np.diff(inner), outer[0]).maxima() if outer else np.diff(inner)

        if (stored := self.schema[column]).role != "references":
            return self.measure(column, longest)
        of_corpora = {
            id(shard): corpus.lengths(corpus.columns[0])
            for store, corpus in zip(self.stores, self.corpora, strict=True)
            for shard in store.manifest.shards
        }

        def longest_in_corpus(shard: Shard, block: Block) -> Array:
            rows = block.ragged(stored.name)
            return Ragged(of_corpora[id(shard)][rows.values], rows.offsets).maxima()

        return self.measure(column, longest_in_corpus)

    def token_counts(self) -> Array:
        """Counts each row's ids, in all of its columns."""

        def count(_: Shard, block: Block) -> Array:
            levels = map(block.offsets, self.schema.names("ids", "id_lists"))
            return np.sum([np.diff(inner[outer[0]] if outer else inner) for *outer, inner in levels], axis=0)

        return self.measure("tokens", count)

    def all_records(self) -> Array:
        return self._selected(np.concatenate(list(self._stored_records())))

    def all_origins(self) -> Array:
        return self.measure("origin", lambda _, block: block.origins())

    def starts_record(self) -> Array:
        """Tells for each row of an ordered view whether it is the first that the view has of its record."""
        found, start, last = [], 0, -1
        for records in self._stored_records():
            span = start, (start := start + len(records))
            if len(records := records[self.index.mask(*span)] if isinstance(self.index, Subset) else records):
                found.append(np.diff(records, prepend=last) != 0)
                last = records[-1]
        return np.concatenate(found) if found else np.zeros(0, bool)

    def ends_record(self) -> Array:
        """Tells whether each row is the last window of its record."""
        if not self.has_windows:
            return np.ones(len(self), bool)
        return self._selected(np.roll(self.whole.starts_record(), -1).copy())

    def store_numbers(self, rows: Array) -> Array:
        return self._store_numbers(self.stored_rows(rows)) if len(self.stores) > 1 else np.zeros_like(rows)

    def _stored_records(self) -> Iterator[Array]:
        for store, start in zip(self.stores, self._record_starts, strict=False):
            yield from (block.records() + start for _, block in store.blocks())

    def _selected(self, stored: Array) -> Array:
        if isinstance(self.index, Subset):
            return self.index.keep_in(stored)
        return stored if self.index is None else stored[self.index]

    def _stored_mask(self) -> Array:
        return self.index.mask() if isinstance(self.index, Subset) else np.ones(len(self), bool)

    def _stored_in_parts(self) -> Iterator[Array]:
        return self.index.in_parts() if isinstance(self.index, Subset) else map(self.stored_rows, ranges(len(self)))

    def _store_numbers(self, stored: Array) -> Array:
        return self._store_starts.searchsorted(stored, "right") - 1


def _inputs_matching(manifest: Manifest, pattern: str) -> Array:
    paths = (PurePosixPath(info.name) for info in manifest.provenance.inputs)
    return np.fromiter((any(each.match(pattern) for each in (path, *path.parents)) for path in paths), bool)


def _stored_value(one: Fetched, column: Column) -> Any:
    (block, at), name = one.places[0], column.name
    if column.role == "id_lists":
        passages, start, stop = one.passages(name)[0]
        return [passages[number] for number in range(start, stop)]
    if column.role in ("words", "kept"):
        return block.python(name, at) if column.role == "words" else json.loads(block.python(name, at))
    if column.role in ("position", "weight") or (column.role == "label" and column.kind != "multi"):
        return float(NO_LABEL) if math.isnan(label := block.values[name][at].item()) else label
    if column.role == "label" and block.python(name, at) is None:
        return np.array([NO_LABEL], np.int32)
    return one.lists(name)[0]

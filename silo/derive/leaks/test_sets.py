"""Test sets as batches of texts, from prepared datasets or from raw files."""

import os
import pickle
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, get_args

import numpy as np
import xxhash

from silo.arrays import Array, offsets_of, sum_groups
from silo.dataset.contents.folding import FoldedWords
from silo.dataset.contents.records import records_of
from silo.dataset.contents.words import WordReader, are_telling, record_hashes
from silo.dataset.dataset import Dataset
from silo.dataset.view import View
from silo.derive.leaks.raw_items import USUAL_FIELDS, ItemText, texts_of
from silo.derive.scan import BYTES_AN_ID_AS_WORDS, id_count
from silo.derive.source import content_of, view_of
from silo.errors import InputError, OptionError
from silo.files import hub
from silo.files.durable import writing
from silo.files.paths import folder_at
from silo.format.opening import is_dataset
from silo.phrases import MIB, bad_option, excerpt, flag, listing
from silo.report.progress import Reporter
from silo.resources.limits import require_memory
from silo.schema import Use
from silo.sources.base import Expectation
from silo.sources.options import MAX_RECORD_BYTES, ReadOptions
from silo.sources.read import records_of_input
from silo.sources.resolve import Paths, resolve_inputs
from silo.texts import Texts

USES = get_args(Use)
_BYTES_A_BYTE = 14
"""What it takes to fold a text, with the places of its words."""


class ItemTexts(NamedTuple):
    """Some texts of a batch of items. Those of one item's part follow each other."""

    texts: Texts
    words: FoldedWords
    items: Array
    """Each one's item, counted in the batch."""
    uses: Array
    """For each text, the place of its use in USES."""
    starts_part: Array


class Items(NamedTuple):
    origins: Array
    hashes: Array
    """As `record_hashes` gives them, or 0 where the words say too little."""
    texts: list[ItemTexts]


class TestSet(Protocol):
    name: str
    content: str
    """A hash of all that is read of it."""
    view: View | None
    fields: set[str]
    """Those of the named fields that it has."""

    def batches(self) -> Iterator[Items]: ...
    def origin(self, number: int) -> tuple[str, int]: ...


def open_test_sets(given: Sequence[Any], fields: Sequence[str], reporter: Reporter) -> list[TestSet]:
    found: list[TestSet] = [
        PreparedTestSet(view_of(each, "against"), fields) if _is_prepared(each) else RawTestSet(each, fields, reporter)
        for each in given
    ]
    for field in fields:
        if not any(field in test.fields for test in found):
            raise bad_option("against_field", "a field or a part of a test set that has text", field)
    return found


def _is_prepared(given: Any) -> bool:
    if not isinstance(given, Dataset | str | os.PathLike):
        raise bad_option("against", "a dataset, its folder, or a raw file", given)
    return isinstance(given, Dataset) or is_dataset(os.fspath(given))


class PreparedTestSet:
    def __init__(self, view: View, fields: Sequence[str]) -> None:
        if not len(view):
            raise OptionError(f"{flag('against')}: expected a test set with rows, got an empty view")
        if not view.is_in_order:
            is_there = np.zeros(len(view.whole), bool)
            is_there[view.stored_rows(np.arange(len(view)))] = True
            view = view.whole.where(is_there)
        self.view: View | None = view
        self._view, self._parts = view, view.schema.parts_named(fields)
        self.name, self.content = str(view.stores[0].path), content_of([view])
        self.fields = {name for part in self._parts for name in (part.name, part.field)}

    def batches(self) -> Iterator[Items]:
        reader = WordReader.of(self._view, self._parts)
        for records in records_of(self._view, reader.columns):
            _make_room(BYTES_AN_ID_AS_WORDS * id_count(self._view, records), self.name)
            parts, texts = reader.read(records, with_places=True), []
            for own in parts:
                items = np.arange(records.size).repeat(np.diff(own.offsets))
                use = "prompt" if self._parts and own.part.use != "text" else own.part.use
                uses = np.full(len(items), USES.index(use))
                texts.append(ItemTexts(own.texts, own.words, items, uses, np.diff(items, prepend=-1) != 0))
            yield Items(records.origins, record_hashes(parts) * are_telling(parts), texts)

    def origin(self, number: int) -> tuple[str, int]:
        return self._view.stores[0].origin(number)


class RawTestSet:
    """It is read once, as it may be a pipe, and its texts wait in a temporary file."""

    view: View | None = None

    def __init__(self, given: Any, fields: Sequence[str], reporter: Reporter) -> None:
        pattern = os.fspath(given)
        self.name = pattern if hub.is_on_hub(pattern) else str(folder_at(pattern))
        self.fields: set[str] = set()
        self._file = tempfile.SpooledTemporaryFile(4 * MIB)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._names: list[str] = []
        self._first_fields: list[str] = []
        self._starts = [0]
        self._batch_count = 0
        hasher, has_text = xxhash.xxh3_64(), False
        for batch in _in_batches(self._items(pattern, fields, reporter)):
            _make_room(_BYTES_A_BYTE * sum(len(text.text) for item in batch for text in item), self.name)
            self.fields.update(text.field for item in batch for text in item)
            hasher.update(repr(batch).encode())
            has_text |= any(batch)
            with writing("the temporary folder"):
                pickle.dump(batch, self._file)
            self._batch_count += 1
        if not has_text:
            where = f"in {listing(fields)}" if fields else "in any field"
            remedy = f"Its fields are {listing(self._first_fields)}; name the right ones with {flag('against_field')}."
            raise InputError(f"{pattern}: expected a test set, but it has no text {where}. {remedy}")
        self.content = f"{hasher.hexdigest()} {self._starts}"

    def batches(self) -> Iterator[Items]:
        self._file.seek(0)
        first = 0
        for _ in range(self._batch_count):
            batch: list[list[ItemText]] = pickle.load(self._file)
            flat = [text for item in batch for text in item]
            texts = Texts.of([text.text for text in flat])
            _make_room(_BYTES_A_BYTE * texts.size, self.name)
            words = FoldedWords.of(texts, with_places=True)
            counts = list(map(len, batch))
            identifying = words.hashes().view(np.int64) * np.array([text.is_main for text in flat], bool)
            own = ItemTexts(
                texts,
                words,
                items=np.arange(len(batch)).repeat(counts),
                uses=np.array([USES.index(text.use) for text in flat], np.int64),
                starts_part=np.array([text.starts_part for text in flat], bool),
            )
            yield Items(
                first + np.arange(len(batch)), sum_groups(identifying, offsets_of(counts)).view(np.uint64), [own]
            )
            first += len(batch)

    def origin(self, number: int) -> tuple[str, int]:
        at = bisect_right(self._starts, number) - 1
        return self._names[at], number - self._starts[at]

    def _items(self, pattern: str, fields: Sequence[str], reporter: Reporter) -> Iterator[list[ItemText]]:
        # A .txt file is a table if its first line names one of these fields.
        names = tuple((name,) for name in (*fields, *USUAL_FIELDS))
        wanted = Expectation(required=names, open_ended=True, nests_questions=True)
        try:
            for source in resolve_inputs(Paths([pattern]), ReadOptions(), wanted, merges_splits=True):
                count = 0
                for record in records_of_input(source, MAX_RECORD_BYTES.default):
                    self._first_fields = self._first_fields or list(record)
                    yield texts_of(record, fields)
                    count += 1
                self._names.append(source.name.encode(errors="backslashreplace").decode())
                self._starts.append(self._starts[-1] + count)
        except InputError as error:
            remedy = f"To read a test set with options, prepare {excerpt(pattern)} first, and name that dataset."
            raise InputError(f"{error} {remedy}") from error


def _in_batches(items: Iterable[list[ItemText]]) -> Iterator[list[list[ItemText]]]:
    batch: list[list[ItemText]] = []
    size = 0
    for item in items:
        batch.append(item)
        size += 64 + sum(64 + len(text.text) for text in item)
        if size >= MIB:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _make_room(size: int, name: str) -> None:
    if size > 32 * MIB:
        require_memory(size, f"{name}: indexing its longest item")

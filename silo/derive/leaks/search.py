"""Removes the records that quote a test item, and lists what each shares with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import msgspec
import numpy as np

from silo import text_loops
from silo.arrays import Array
from silo.dataset.contents.records import Records
from silo.dataset.contents.words import PartWords, WordReader, are_telling, record_hashes
from silo.dataset.tables import tables
from silo.dataset.view import View
from silo.derive.leaks.index import IndexFile, OpenIndex
from silo.derive.leaks.items import TestItems
from silo.derive.leaks.patterns import Patterns
from silo.derive.leaks.test_sets import TestSet
from silo.derive.removals import Removals, largest
from silo.derive.scan import BYTES_AN_ID_AS_WORDS, Scan
from silo.derive.subset import Chosen, Workplace
from silo.errors import DatasetError
from silo.files.on_disk import zeros
from silo.format.layout import DUPLICATES
from silo.format.manifest import Duplicates, Group
from silo.phrases import flag
from silo.schema import Turn

_FEWEST_TO_TELL = 20


def without_leaks(view: View, tests: list[TestSet], run_length: int | None, place: Workplace) -> Chosen:
    """Chooses the rows that quote no test item. Without a `run_length`, only the records that equal an item go."""
    scratch = place.output.scratch
    scan = Scan(
        view,
        place,
        place.step.options,
        [(test.content, None if test.view is None else _recipe_of(test.view)) for test in tests],
    )
    items = TestItems(scratch, tests)
    patterns = Patterns(scratch, items, run_length)
    # A model reads the results of tools and writes their calls, though a test item's own are no evidence.
    reader = WordReader.of(
        view, [part for part in view.schema.parts if part.use != "setting" or part.turn == Turn.CALLS]
    )
    scan.run(_Quotes(reader, IndexFile.write(scan.path_of("index"), scratch, items, patterns)))
    removals = Removals(scratch, view, place.stack)
    leaks = _Leaks(items, zeros(scratch, len(items.uses), np.int64))
    for rows in scan.rows():
        records, origins, places, sizes = rows.view(np.int64).T
        removals.add(records, origins, leaks.describe(places, sizes))
    if not len(rest := removals.rest()):
        scan.discard("index")
        problem = f"{view.stores[0].path}: every record shares its words with an item of {flag('against')}"
        raise DatasetError(f"{problem}. Check that it is another dataset, or raise {flag('run_length')}.")
    too_short = len(items.origins) - int(np.count_nonzero(patterns.has_pattern)) if run_length else 0
    counts = {"test_items": len(items.origins), "test_items_too_short": too_short}
    findings = Duplicates(leaks.largest_groups(), _most_leaked(view, removals.is_removed))
    return Chosen(rest, {"leaked": removals.count}, counts, findings, {DUPLICATES: removals.listing.blocks()})


@dataclass(frozen=True)
class _Quotes:
    """A scanner that gives each leak's number, its origin, and the place and size of what it quotes.

    For a record that equals an item, the last two are the item's number and 0.
    """

    reader: WordReader
    file: IndexFile
    width: ClassVar[int] = 4
    bytes_an_id: ClassVar[int] = BYTES_AN_ID_AS_WORDS

    @property
    def columns(self) -> list[str]:
        return self.reader.columns

    @cached_property
    def _index(self) -> OpenIndex:
        return self.file.open()

    def scan(self, records: Records) -> Array:
        parts = self.reader.read(records)
        found = np.full((records.size, 2), -1)
        if len(self._index.equals):
            self._find_equals([own for own in parts if own.part.use != "setting"], found)
        for part in reversed(parts):  # What a record's first text quotes is written last.
            words = part.words
            packed = text_loops.find_quotes(words.letters, words.starts, words.firsts, self._index.quotes)
            quotes = np.frombuffer(packed, np.int64).reshape(-1, 2)
            texts = np.flatnonzero(quotes[:, 1])
            owners, firsts = np.unique(part.offsets.searchsorted(texts, "right") - 1, return_index=True)
            found[owners] = quotes[texts[firsts]]
        return np.column_stack([records.numbers, records.origins, found])[found[:, 1] >= 0]

    def _find_equals(self, parts: list[PartWords], found: Array) -> None:
        """Finds the records that equal an item, or have a question that does."""
        table, low = self._index.equals, np.uint64(2**self.file.item_bits - 1)
        asking = [[part] for part in parts if part.part.use != "answer"] if len(parts) > 1 else []
        for compared in (*asking, parts):
            hashes = record_hashes(compared)
            entries = table[np.minimum(table.searchsorted(hashes & ~low), len(table) - 1)]
            is_equal = ((entries ^ hashes) <= low) & are_telling(compared)
            found[is_equal, 0] = entries[is_equal] & low
            found[is_equal, 1] = 0


@dataclass(frozen=True)
class _Leaks:
    items: TestItems
    counts: Array
    """For each text of the items, how many records were removed for it."""

    def describe(self, places: Array, sizes: Array) -> Iterator[dict[str, Any]]:
        """Yields what duplicates.jsonl says of each leak that a scan found."""
        items = self.items
        is_quote = sizes > 0
        texts = np.empty_like(places)
        texts[~is_quote] = items.main_texts[places[~is_quote]]
        texts[is_quote] = items.texts_of(items.starts.searchsorted(places[is_quote]))
        text_firsts, text_ends = items.firsts[texts], items.firsts[texts + 1]
        firsts = np.where(is_quote, items.starts.searchsorted(places), text_firsts)
        ends = np.where(is_quote, items.starts.searchsorted(places + sizes, "right") - 1, text_ends)
        ends = np.minimum(ends, text_ends)
        np.add.at(self.counts, texts, 1)
        shares = (ends - firsts) / np.maximum(1, text_ends - text_firsts)
        for text, first, end, share in zip(*(each.tolist() for each in (texts, firsts, ends, shares)), strict=True):
            matched = items.origin(items.text_items[text])
            yield {"matched": matched, "similarity": share, "words": items.shown(text, first, end)}

    def largest_groups(self) -> list[Group]:
        items = self.items
        return [
            Group(items.origin(items.text_items[text]), int(self.counts[text]), text=items.shown(text, *words))
            for text in largest(self.counts)
            for words in [items.firsts[text : text + 2].tolist()]
        ]


def _recipe_of(view: View) -> bytes:
    return msgspec.json.encode([view.manifest.provenance.recipe, view.schema], order="sorted")


def _most_leaked(view: View, is_removed: Array) -> tuple[str, float] | None:
    """Finds the input that lost the largest share of its rows, and that share."""
    store = view.stores[0]
    rows_of, lost = np.zeros((2, len(store.input_starts)), np.int64)
    for rows in tables(view, []):
        inputs = store.inputs_of(rows.origins)
        np.add.at(rows_of, inputs, 1)
        np.add.at(lost, inputs[is_removed[rows.records]], 1)
    shares = lost / np.maximum(rows_of, 1) * (rows_of >= _FEWEST_TO_TELL)
    worst = int(shares.argmax())
    return (view.manifest.provenance.inputs[worst].name, float(shares[worst])) if shares[worst] else None

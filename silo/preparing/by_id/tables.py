"""Makes the tables of the join: from a passage's id to its row, and from a question's id to its links."""

import json
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from silo.arrays import Array, slices
from silo.dataset.passages import id_column
from silo.dataset.view import View
from silo.errors import InputError
from silo.files.key_table import ArrayFile, KeyTable
from silo.phrases import excerpt
from silo.sources.formats.arrow_sizes import offsets_of_texts
from silo.sources.ids import hashes_in, id_hashes, id_text
from silo.sources.links.files import LinkFiles
from silo.tasks.passages.lookups import LinkTable

_VALUES_SEEN, _MOST_GRADES = 10_000, 20
_UNUSUAL = np.isin(np.arange(256), list(b"\\.[{ "))
"""With any of these bytes, a value's JSON may differ from the id by more than its quotes."""


def passage_table(scratch: Path, corpus: View) -> KeyTable:
    """Raises InputError if a passage has no id, or two different ones have the same."""
    column, keys, start = id_column(corpus) or "", ArrayFile.new(scratch, "u8"), 0
    for _, block in corpus.stores[0].blocks(needs_ids=lambda _: True):
        if len(block):
            keys.append(_hashes(block.table([column])[column], corpus, start))
        start += len(block)
    table = KeyTable.of(scratch, keys.array)
    keys.path.unlink()
    for later, earlier in table.repeats():
        ours, theirs = (corpus.fetch(rows).lists(corpus.columns[0]) for rows in (later, earlier))
        for at in (at for at in range(len(later)) if not np.array_equal(ours[at], theirs[at])):
            both = f"{corpus.name_row(int(earlier[at]))} and {corpus.name_row(int(later[at]))}"
            shown = excerpt(json.loads(corpus.cell(int(later[at]), column)))
            raise InputError(f"in the corpus, {both} have the same id, {shown}, and differ. Give each its own.")
    return table


def _hashes(stored: Any, corpus: View, first_row: int) -> Array:
    """Hashes ids that are stored as JSON."""
    bounds = np.asarray(offsets_of_texts(stored))
    content = np.frombuffer(stored.buffers()[2], np.uint8)
    is_text = content[bounds[:-1]] == ord('"')
    starts, ends = bounds[:-1] + is_text, bounds[1:] - is_text
    is_whole_number = content[bounds[1:] - 1] - np.uint8(ord("0")) < 10
    if (is_text | is_whole_number).all() and (ends > starts).all() and not _UNUSUAL[content[: bounds[-1]]].any():
        return hashes_in(content, starts, ends)
    values = [json.loads(content[start:end].tobytes()) for start, end in pairwise(bounds.tolist())]
    for at in (at for at, value in enumerate(values) if id_text(value) is None):
        problem = f"expected the passage's id, got {excerpt(values[at])}"
        raise InputError(f"in the corpus, {corpus.name_row(first_row + at)}: {problem}. Give it one.")
    return id_hashes([id_text(value) or "" for value in values])


class ReadLinks(NamedTuple):
    table: LinkTable
    named: int
    missing: int
    first_missing: str
    """A sentence on the first id that is not in the corpus, if any is not."""

    def queries(self) -> Iterator[Array]:
        """Yields the hash of each question once."""
        keys = self.table.stretches.keys.array
        return (keys[some][keys[some] != keys[1:][some]] for some in slices(len(keys) - 1))

    def count_queries(self) -> int:
        return sum(map(len, self.queries()))

    def has_fractions(self) -> bool:
        """Tells whether the first values are mostly no whole numbers, and too varied for grades."""
        first = self.table.values.array[:_VALUES_SEEN]
        return bool((first % 1 > 0).mean() > 0.5) and len(np.unique(first)) > _MOST_GRADES


def read_links(scratch: Path, files: LinkFiles, passages: KeyTable, drop_cache: bool) -> ReadLinks:
    queries, bounds, rows, values = (ArrayFile.new(scratch, dtype) for dtype in ("u8", "i8", "i4", "f4"))
    named, missing, first_missing = 0, 0, ""
    for links in files.links(drop_cache):
        found = passages.first_numbers(links.passages)
        if len(unknown := np.flatnonzero(found < 0)) and not first_missing:
            place, passage = links.place_of(int(unknown[0]))
            first_missing = f" The first is {excerpt(passage)}, in {place}."
        starts = np.flatnonzero(np.append(True, links.queries[1:] != links.queries[:-1]))
        queries.append(links.queries[starts])
        bounds.append(named + starts)
        rows.append(found)
        values.append(links.values)
        named, missing = named + len(found), missing + len(unknown)
    if not named:
        raise InputError(f"{files.pattern}: expected the ids of questions and passages, but it is empty.")
    bounds.append([named])
    table = LinkTable(KeyTable.of(scratch, queries.array), bounds, rows, values)
    queries.path.unlink()
    return ReadLinks(table, named, missing, first_missing)

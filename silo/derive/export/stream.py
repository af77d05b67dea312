"""The documents of an export, in the order in which they are written."""

from collections.abc import Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np

from silo.arrays import Array, Ragged, Segments, join, offsets_of, rank_in_group
from silo.dataset.contents.parts import PartReader, shared_length
from silo.dataset.documents import DocumentReader, Documents, with_column
from silo.dataset.interleaving import InPhases
from silo.dataset.randomness import key_of
from silo.dataset.shards.reader import ragged_of
from silo.dataset.view import View


class Stream:
    """It comes in slabs of a few thousand documents, and any range of those can be read on its own."""

    def __init__(self, parts: list[list[View]], phases: int, eos: int | None, seed: int) -> None:
        """`parts` has for each phase and each part of a mix a view for each pass over it."""
        self.parts, self._phases, self.eos, self._seed = parts, phases, eos, seed
        self.views = list(dict.fromkeys(chain.from_iterable(parts)))
        self._readers = {view: DocumentReader(view) for view in self.views}
        counts = [sum(self._readers[view].count for view in passes) for passes in parts]
        self._turns = InPhases(counts, phases, key_of("export", seed))

    def __reduce__(self) -> tuple[Any, ...]:
        return Stream, (self.parts, self._phases, self.eos, self._seed)

    def __len__(self) -> int:
        return len(self._turns)

    def divided(self, count: int) -> list[range]:
        """Divides the slabs into so many ranges, or into fewer if there are too few."""
        slabs = self._turns.slab_count
        bounds = sorted({slabs * number // count for number in range(count + 1)})
        return [range(start, stop) for start, stop in pairwise(bounds)]

    def rows(self, slabs: range, columns: list[str]) -> Iterator[Documents]:
        return self._in_turns(slabs, self._of_each_part(slabs, columns))

    def sequences(self, slabs: range) -> Iterator[Ragged]:
        """Yields the ids of each document as one sequence."""
        of_parts = zip(self.parts, self._of_each_part(slabs, ["input_ids"]), strict=True)
        parts = [_as_sequences(passes[0], rows) if passes else rows for passes, rows in of_parts]
        return (ragged_of(some.table["input_ids"]) for some in self._in_turns(slabs, parts))

    def _of_each_part(self, slabs: range, columns: list[str]) -> list[Iterator[Documents]]:
        firsts, lasts = (self._turns.taken_before(slab).tolist() for slab in (slabs.start, slabs.stop))
        return [self._of_passes(*each, columns) for each in zip(self.parts, firsts, lasts, strict=True)]

    def _of_passes(self, passes: list[View], first: int, last: int, columns: list[str]) -> Iterator[Documents]:
        for reader in map(self._readers.__getitem__, passes):
            if first < reader.count and last > 0:
                yield from reader.between(max(0, first), last, columns, self.eos)
            first -= reader.count
            last -= reader.count

    def _in_turns(self, slabs: range, parts: list[Iterator[Documents]]) -> Iterator[Documents]:
        if len(parts) == 1:
            yield from parts[0]
            return
        readers = list(map(_Reader, parts))
        for slab in slabs:
            waiting = self._turns.sources(slab)
            while len(waiting):
                count = _as_many_as_are_read(waiting, readers)
                yield _dealt(waiting[:count], readers)
                waiting = waiting[count:]


class _Reader:
    """Holds one table of a part at a time."""

    def __init__(self, tables: Iterator[Documents]) -> None:
        self._tables, self._start = tables, 0
        self._table = next(tables, None)

    @property
    def at_hand(self) -> int:
        return self._table.size - self._start if self._table else 0

    def take(self, count: int) -> Documents:
        assert self._table is not None
        taken = self._table.between(self._start, self._start + count)
        self._start += count
        if not self.at_hand:
            self._table, self._start = next(self._tables, None), 0
        return taken


def _as_many_as_are_read(parts: Array, readers: list[_Reader]) -> int:
    """Counts the turns before the first that needs another table of its part."""
    needed = _places_by_part(parts) - offsets_of(np.bincount(parts))[parts]
    is_beyond = needed >= np.array([reader.at_hand for reader in readers])[parts]
    return int(is_beyond.argmax()) if is_beyond.any() else len(parts)


def _dealt(parts: Array, readers: list[_Reader]) -> Documents:
    taken = [readers[part].take(count) for part, count in enumerate(np.bincount(parts).tolist()) if count]
    return Documents.joined(taken).take(_places_by_part(parts))


def _places_by_part(parts: Array) -> Array:
    """Gives the place that each turn has when they are sorted by their part."""
    return np.argsort(np.argsort(parts, kind="stable"))


def _as_sequences(view: View, rows: Iterator[Documents]) -> Iterator[Documents]:
    seams = _Seams(view) if view.has_windows and len(view.schema.parts) == 1 else None
    for some in rows:
        if len(some.table) > some.size:
            windows = ragged_of(some.table["input_ids"])
            windows = seams.removed(windows, some.bounds) if seams else windows
            whole = Ragged(windows.values, windows.offsets[some.bounds])
            some = Documents(with_column(some.table.slice(0, some.size), "input_ids", whole), np.arange(some.size + 1))
        yield some


class _Seams:
    """What two windows of a text have between them that the text has not: special tokens, a prefix and an overlap."""

    def __init__(self, view: View) -> None:
        template, reader = view.tokenizer("input_ids").single, PartReader.of(view, view.schema.parts[0])
        self._opening, self._closing = len(template.prefix), len(template.suffix)
        self._prefix, self._overlap = reader.prefix, reader.overlap
        self._is_overlap_fixed = view.options["overflow"] == "window" and not view.schema.names("words")

    def removed(self, windows: Ragged, bounds: Array) -> Ragged:
        goes_on = rank_in_group(np.diff(bounds)) > 0
        is_continued = np.append(goes_on[1:], False)
        texts = Segments(windows.values, windows.offsets[:-1], windows.lengths - self._closing * is_continued)
        texts = texts.skip(self._opening * goes_on)
        texts = texts.skip(texts.shared_starts(self._prefix) * goes_on)
        repeated = self._overlap * goes_on if self._is_overlap_fixed else self._repeated(texts, goes_on)
        return join([texts.skip(repeated)], windows.values.dtype)

    def _repeated(self, texts: Segments, goes_on: Array) -> Array:
        windows, counts = join([texts], texts.values.dtype), np.zeros(len(goes_on), np.int64)
        for row in np.flatnonzero(goes_on).tolist() if self._overlap else ():
            before, own = windows[row - 1][-self._overlap :], windows[row][: self._overlap]
            counts[row] = shared_length(before.tolist(), own.tolist(), self._overlap)
        return counts

"""Lays rows end to end, and tells which piece of which row each sequence of a batch gets."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, Ragged, Segments, join, offsets_of, rank_in_group, sum_groups
from silo.dataset.fetched import Fetched
from silo.dataset.order import Order
from silo.dataset.randomness import hashed
from silo.loader.endings import Endings
from silo.loader.epochs import Epoch, Selection
from silo.loader.joined import JoinedEpoch, ShuffledSequences


class Pieces(NamedTuple):
    """The stretches of rows that a batch has, sequence after sequence."""

    places: Array
    """Each one's place among the batch's rows."""
    rows: Array
    starts: Array
    stops: Array
    """An end-of-text token that is added counts as the row's last."""
    bounds: Array
    """The first piece of each sequence, and the end of the last."""

    @classmethod
    def of_whole(cls, rows: Array, starts: Array, stops: Array) -> "Pieces":
        """Makes each row a sequence of its own."""
        return cls(np.arange(len(rows)), rows, starts, stops, np.arange(len(rows) + 1))

    @property
    def lengths(self) -> Array:
        return self.stops - self.starts

    @property
    def names(self) -> Array:
        """A number for each piece, which is the same in any batch."""
        return hashed(hashed(0, self.rows), self.starts)

    def by_sequence(self, values: Array) -> Array:
        return sum_groups(values, self.bounds)

    def read(self, fetched: Fetched, endings: Endings) -> Ragged:
        """Gives the ids of each piece."""
        stops = np.minimum(self.stops, endings.stored(self.rows))
        firsts, lasts = np.zeros((2, len(fetched.rows)), np.int64)
        firsts[self.places[::-1]], lasts[self.places] = self.starts[::-1], stops
        spans = fetched.spans("input_ids", firsts, lasts)
        stored = Segments(spans.values, (spans.offsets[:-1] - firsts)[self.places] + self.starts, stops - self.starts)
        return join([stored, Segments(endings.token, np.zeros_like(stops), self.stops - stops)], np.int64)


@dataclass(frozen=True)
class Joiner:
    name: str
    """Of the collator, for messages."""
    endings: Endings
    length: int
    """Of a finished sequence."""
    taken: int
    """How many tokens a sequence takes from the joined rows."""
    shift: int = 0
    """The empty places before each row, or if it is negative, how many of each row's first ids are passed over."""
    shuffles_sequences: bool = True

    def epoch(self, order: Order, sequences: int) -> Epoch:
        kind = ShuffledSequences if order.shuffle and self.shuffles_sequences else JoinedEpoch
        return kind(order, self._lengths, self.taken, sequences)

    def pieces(self, selection: Selection) -> Pieces:
        counts, skipped, tokens = np.array(selection.runs).T
        stops = self._lengths(selection.rows)
        starts, runs = np.zeros_like(stops), offsets_of(counts)
        starts[runs[:-1]] = skipped
        stops[runs[1:] - 1] -= sum_groups(stops, runs) - skipped - tokens
        offsets = offsets_of(stops - starts)
        cuts = np.union1d(offsets, np.arange(0, selection.cells, self.taken))
        places = offsets.searchsorted(cuts[:-1], "right") - 1
        to_row = (starts - offsets[:-1])[places] - self.shift
        starts, stops = np.maximum(0, cuts[:-1] + to_row), cuts[1:] + to_row
        stays, rows = stops > starts, selection.rows[places]
        if selection.is_kept is not None:
            stays &= selection.is_kept[places]
            places = offsets_of(selection.is_kept)[places]
        sequences = cuts[:-1][stays] // self.taken
        bounds = np.append(np.flatnonzero(np.diff(sequences, prepend=-1)), len(sequences))
        return Pieces(places[stays], rows[stays], starts[stays], stops[stays], bounds)

    def _lengths(self, rows: Array) -> Array:
        return self.endings.lengths(rows) + self.shift


def laid_out(ids: Ragged, bounds: Array, width: int, pad: int) -> dict[str, Array]:
    """Puts some pieces into padded sequences. `bounds` has the first piece of each, and the end of the last."""
    is_token = np.arange(width) < np.diff(ids.offsets[bounds])[:, None]
    padded, documents = np.full(is_token.shape, pad, np.int64), np.full(is_token.shape, -1, np.int64)
    padded[is_token] = ids.values
    documents[is_token] = rank_in_group(np.diff(bounds)).repeat(ids.lengths)
    return {"input_ids": padded, "attention_mask": is_token.astype(np.int64), "documents": documents}

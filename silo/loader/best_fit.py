"""An epoch of sequences that are filled with whole rows."""

from bisect import bisect_left, insort

import numpy as np

from silo.dataset.order import Order
from silo.dataset.randomness import below, key_of, shuffled
from silo.dataset.view import Figure
from silo.loader.epochs import PooledEpoch, Selection


class BestFitEpoch(PooledEpoch):
    """An epoch that packs whole rows into sequences.

    Long rows go first, each into the fullest sequence that has room for it.
    """

    def __init__(self, order: Order, anchor: list[int], lengths: Figure, length: int, sequences: int) -> None:
        super().__init__(order, anchor)
        self._lengths, self._length, self._sequences = lengths, length, sequences

    def _cut_pool(self, pool: int) -> list[Selection]:
        (rows, rounds), key = self._pool(pool), key_of(self.order.key, "pool", pool)
        lengths = self._lengths(rows)
        # In that order a row counts as up to a quarter longer, so that it has other neighbours in each epoch.
        sizes = lengths * (1024 + below(key, np.arange(len(rows)), 256) if self.order.shuffle else 1)
        filled, listed = [], lengths.tolist()
        for places in np.split(np.arange(len(rows)), rounds):
            *fuller, emptiest = self._fill(listed, places[np.argsort(-sizes[places], kind="stable")].tolist())
            mixed = [fuller[at] for at in shuffled(key_of(key, "sequences"), len(fuller))]
            filled += [*(mixed if self.order.shuffle else sorted(fuller)), emptiest]
        batches = (filled[start : start + self._sequences] for start in range(0, len(filled), self._sequences))
        return [
            Selection(
                rows[np.concatenate(batch)],
                self._near(pool),
                is_full=len(batch) == self._sequences,
                cells=len(batch) * self._length,
            )
            for batch in batches
        ]

    def _fill(self, lengths: list[int], order: list[int]) -> list[list[int]]:
        """Gives the places of each sequence's rows, from the fullest sequence to the emptiest."""
        sequences: list[list[int]] = []
        rooms: list[tuple[int, int]] = []
        for place in order:
            if (best := bisect_left(rooms, (lengths[place], 0))) < len(rooms):
                room, number = rooms.pop(best)
            else:
                room, number = self._length, len(sequences)
                sequences.append([])
            sequences[number].append(place)
            insort(rooms, (room - lengths[place], number))
        return [sorted(sequences[number]) for _, number in rooms]

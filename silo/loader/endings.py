"""Which rows of a language model's data get the end-of-text token."""

import numpy as np

from silo.arrays import Array, ranges
from silo.dataset.documents import length_if_cut
from silo.dataset.fetched import Fetched
from silo.dataset.shards.reader import Block
from silo.dataset.view import View, figure_of
from silo.format.manifest import Shard


class Endings:
    def __init__(self, view: View, eos: int | None, if_cut: bool = False, limits: tuple[int | None, ...] = ()) -> None:
        """Ends each text with `eos` once, if that is given. A row whose length is one of the `limits` has no room."""
        facts = view.tokenizer("input_ids")
        self.stored, self.token = figure_of(view.lengths("input_ids")), np.array([eos or 0], facts.dtype)
        self.lacks = np.zeros(len(view), bool)
        """For each row, whether the token is to be added."""
        self._has_own: Array = np.broadcast_to(facts.single.suffix[-1:] == (eos,), len(view))
        if eos is None or self._has_own[:1].all():
            return
        self.lacks = view.ends_record()
        if any(shard.counts.ends_with_eos for store in view.stores for shard in store.manifest.shards):
            self._has_own = view.measure("ends with eos", self._ends_with_it, lambda shard: shard.counts.ends_with_eos)
            self.lacks[self._has_own] = False
        cut_lengths = np.array([length_if_cut(store.manifest) for store in view.stores])
        for rows in ranges(len(view)):
            stored, stores, lacks = self.stored(rows), view.store_numbers(rows), self.lacks[rows[0] : rows[-1] + 1]
            if view.lacks_mask.any():  # A template has ended each turn of the chats.
                lacks &= view.lacks_mask[stores]
            if not if_cut:
                lacks &= stored != cut_lengths[stores]
            for limit in filter(None, limits):
                lacks &= stored != limit

    def lengths(self, rows: Array) -> Array:
        return self.stored(rows) + self.lacks[rows]

    def are_ended(self, rows: Array) -> Array:
        """Tells whether each row ends with the token, once that is added."""
        return self.lacks[rows] | self._has_own[rows]

    def rows(self, fetched: Fetched) -> list[Array]:
        rows = zip(fetched.lists("input_ids"), self.lacks[fetched.rows].tolist(), strict=True)
        return [np.concatenate((ids, self.token)) if lacks else ids for ids, lacks in rows]

    def _ends_with_it(self, shard: Shard, block: Block) -> Array:
        if not shard.counts.ends_with_eos:
            return np.zeros(len(block), bool)
        ids = block.ragged("input_ids")
        return ids.values[ids.offsets[1:] - 1] == self.token[0]

"""Batches for causal language models: a row a sequence, or packed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from silo.arrays import Array, copy_into, offsets_of, ranges, sum_groups
from silo.dataset.documents import length_if_cut
from silo.dataset.fetched import Fetched
from silo.dataset.order import Order
from silo.dataset.shards.reader import Block
from silo.dataset.view import Figure, View
from silo.errors import OptionError
from silo.format.manifest import Shard
from silo.loader.collators.base import Arrays, BatchOptions, Collation, Collator, pad
from silo.loader.epochs import Epoch, Selection
from silo.loader.joined import JoinedEpoch, ShuffledSequences
from silo.options import Positive, option
from silo.phrases import bad_option
from silo.schema import NO_LABEL

Pack = Annotated[int, msgspec.Meta(ge=2, description="a whole number of 2 or more")]


@dataclass(frozen=True)
class Causal(Collator):
    """`labels` are the ids themselves, unshifted, with -100 in the padding and wherever a chat's mask is 0."""

    pack: Pack | None = option(None, "Join rows into sequences of so many tokens. `batch_size` then counts those.")
    eos: bool = option(True, "End each record with the end-of-text token, once.")
    eos_if_cut: bool = option(False, "Also end a row that fills the data's `max_length`, though its text may go on.")
    max_length: Positive | None = option(
        None,
        "Rows of this many ids get no end-of-text token, as it would not fit the model.",
        unset="the tokenizer's limit",
    )
    shuffle_sequences: bool = option(True, "With `pack`, shuffle the sequences. If not, each goes on from the last.")

    def bind(self, view: View, multiple: int) -> Collation:
        self._require(view, "input_ids", "one sequence in each row")
        if self.pack and self.pack % multiple:
            raise bad_option("Causal", f"pack to be a multiple of pad_to_multiple_of={multiple}", self.pack)
        if self.pack and view.schema.mask_of("input_ids"):
            raise OptionError(f"Causal(pack=…) would split chats from their prompts. Use silo.Packed({self.pack}).")
        return (_Joined if self.pack else CausalRows)(view, multiple, self)


class CausalRows(Collation):
    labels_follow_ids = True

    def __init__(self, view: View, multiple: int, options: Causal) -> None:
        super().__init__(view, multiple)
        self._mask = view.schema.mask_of("input_ids")
        adds_eos = options.eos and not self._mask  # A template has ended each turn.
        self.pack, self.may_pad_left = options.pack or 0, type(self) is CausalRows
        self._pad = self.pad_id("input_ids")
        facts, self._stored = view.tokenizer("input_ids"), self.lengths("input_ids")
        eos = self.special_id("eos", "Causal(eos=True)", "input_ids") if adds_eos else 0
        self._eos = np.array([eos], facts.dtype)
        self._lacks_eos = np.zeros(len(view), bool)
        if adds_eos and facts.single.suffix[-1:] != (self._eos[0],):
            self._lacks_eos = view.ends_record()
            if any(shard.counts.ends_with_eos for store in view.stores for shard in store.manifest.shards):
                has_eos = view.measure("ends with eos", self._ends_with_eos, lambda shard: shard.counts.ends_with_eos)
                self._lacks_eos[has_eos] = False
            if_cut = np.array([length_if_cut(store.manifest) for store in view.stores])
            for rows in ranges(len(view)):
                stored, lacks_eos = self._stored(rows), self._lacks_eos[rows[0] : rows[-1] + 1]
                if not options.eos_if_cut:
                    lacks_eos &= stored != if_cut[view.store_numbers(rows)]
                if not self.pack:  # One more would not fit the model.
                    lacks_eos &= (stored != facts.model_max_length) & (stored != options.max_length)

    def _lengths(self, rows: Array) -> Array:
        return self._stored(rows) + self._lacks_eos[rows]

    def _ends_with_eos(self, shard: Shard, block: Block) -> Array:
        if not shard.counts.ends_with_eos:
            return np.zeros(len(block), bool)
        ids = block.ragged("input_ids")
        return ids.values[ids.offsets[1:] - 1] == self._eos[0]

    def sizes(self) -> list[Figure]:
        return [lambda rows: np.maximum(2, self._lengths(rows))]

    def targets(self) -> Figure:
        return self.trained(self._mask) if self._mask else lambda rows: self._lengths(rows) - 1

    def _rows(self, fetched: Fetched) -> list[Array]:
        rows = zip(fetched.lists("input_ids"), self._lacks_eos[fetched.rows].tolist(), strict=True)
        return [np.concatenate((ids, self._eos)) if lacks_eos else ids for ids, lacks_eos in rows]

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        arrays = self.pad_ids(self._rows(fetched), "input_ids")
        if arrays["input_ids"].shape[1] == 1:  # Shifted, a single column leaves no place for a target.
            fills = zip(arrays.items(), (self._pad, 0), strict=True)
            arrays = {name: np.hstack([array, np.full_like(array, fill)]) for (name, array), fill in fills}
        is_trained = arrays["attention_mask"]
        if self._mask:
            is_trained = pad(fetched.lists(self._mask), 0, self.multiple)[0]
        arrays["labels"] = np.where(is_trained, arrays["input_ids"], NO_LABEL)
        return arrays


def sequences_in_a_batch(options: BatchOptions, length: int, collator: str) -> int:
    most = options.max_tokens
    if options.whole_records or options.by_source or options.by_length:
        others = "neither whole_records nor by_source nor by_length"
        raise OptionError(f"{collator} chooses a batch's rows itself, so it goes with {others}")
    if most and most < length:
        raise OptionError(f"max_tokens={most} cannot hold one sequence of {collator}")
    return min(options.batch_size or 2**31, most // length if most else 2**31)


class _Joined(CausalRows):
    def __init__(self, view: View, multiple: int, options: Causal) -> None:
        super().__init__(view, multiple, options)
        self._shuffles_sequences = options.shuffle_sequences

    def own_epochs(self, options: BatchOptions) -> Callable[[Order, list[int]], Epoch]:
        sequences = sequences_in_a_batch(options, self.pack, f"Causal(pack={self.pack})")
        kind = ShuffledSequences if options.shuffle and self._shuffles_sequences else JoinedEpoch
        return lambda order, _: kind(order, self._lengths, self.pack, sequences)

    def target_count(self, selection: Selection) -> int:
        """Counts a batch's targets: all its tokens but the first of each sequence, which nothing predicts."""
        return selection.cells - self._sequence_count(selection)

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        starts, stops = self._spans(selection)
        offsets, tokens = offsets_of(stops - starts), selection.cells
        ends_with_eos = stops > self._stored(fetched.rows)
        ids = np.full(self._sequence_count(selection) * self.pack, self._pad, np.int64)
        ids[offsets[1:][ends_with_eos] - 1] = self._eos[0]
        copy_into(ids, offsets[:-1], fetched.spans("input_ids", starts, stops - ends_with_eos).segments())
        labels, is_token = ids.copy(), np.ones_like(ids)
        documents = np.full_like(ids, -1)
        documents[:tokens] = np.repeat(np.arange(len(starts)), stops - starts)
        documents = documents.reshape(-1, self.pack) - documents[:: self.pack, None]
        labels[tokens:], is_token[tokens:], documents.ravel()[tokens:] = NO_LABEL, 0, -1
        arrays = {"input_ids": ids, "attention_mask": is_token, "labels": labels, "documents": documents}
        return {name: array.reshape(-1, self.pack) for name, array in arrays.items()}

    def _sequence_count(self, selection: Selection) -> int:
        return -(-selection.cells // self.pack)

    def _spans(self, selection: Selection) -> tuple[Array, Array]:
        """Gives the start and the stop of the tokens that the batch has of each of its rows."""
        counts, skipped, tokens = np.array(selection.runs).T
        stops = self._lengths(selection.rows)
        starts, bounds = np.zeros_like(stops), offsets_of(counts)
        starts[bounds[:-1]] = skipped
        stops[bounds[1:] - 1] -= sum_groups(stops, bounds) - skipped - tokens
        return starts, stops

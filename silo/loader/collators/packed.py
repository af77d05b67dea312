"""Whole rows in one flat sequence, in the form in which a transformers model keeps them apart."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from silo.arrays import Array, offsets_of, ranges, rank_in_group
from silo.dataset.fetched import Fetched
from silo.dataset.order import Order
from silo.dataset.view import View
from silo.errors import DatasetError
from silo.loader.best_fit import BestFitEpoch
from silo.loader.collators.base import Arrays, BatchOptions, Collation, Collator, sequences_in_a_batch
from silo.loader.collators.causal import Causal, CausalRows, Pack
from silo.loader.epochs import Epoch, Selection
from silo.options import option
from silo.phrases import bad_option, counted, flag
from silo.schema import NO_LABEL


@dataclass(frozen=True)
class Packed(Collator):
    """Fills sequences of `length` tokens with whole rows. `batch_size` counts those, and a batch joins them into one.

    It has the boundaries of the rows in place of an `attention_mask`, so no row attends to another.
    """

    length: Pack
    eos: bool = option(True, "End each text with the end-of-text token, once, unless it fills a sequence.")
    eos_if_cut: bool = option(False, "Also end a row that fills the data's `max_length`, though its text may go on.")

    def bind(self, view: View, multiple: int) -> Collation:
        self._require(view, "input_ids", "one sequence in each row")
        if self.length % multiple:
            raise bad_option("Packed", f"a length that is a multiple of pad_to_multiple_of={multiple}", self.length)
        return _Packed(view, multiple, self)

    def unpacked(self) -> Causal:
        """Gives the collator that makes the same rows without packing, each a sequence of its own."""
        return Causal(eos=self.eos, eos_if_cut=self.eos_if_cut, max_length=self.length)


class _Packed(CausalRows):
    def __init__(self, view: View, multiple: int, options: Packed) -> None:
        super().__init__(view, multiple, options.unpacked())
        self._length, lengths = options.length, view.lengths("input_ids")
        if (most := int(lengths.max())) > self._length:
            count = sum(int((self._endings.stored(rows) > self._length).sum()) for rows in ranges(len(view)))
            raise DatasetError(
                f"Packed({self._length}) is too short for {counted(count, 'row')}. The longest is "
                f"{view.name_row(int(lengths.argmax()))}, with {most:,} ids. Raise its length, or prepare the data "
                f"with {flag('max_length', self._length)}."
            )

    def own_epochs(self, options: BatchOptions) -> Callable[[Order, list[int]], Epoch]:
        sequences = sequences_in_a_batch(options, self._length, f"Packed({self._length})")
        return lambda order, anchor: BestFitEpoch(order, anchor, self._endings.lengths, self._length, sequences)

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        rows = self._endings.rows(fetched)
        lengths = np.array(list(map(len, rows)))
        tokens, longest = int(lengths.sum()), int(lengths.max())
        rest = selection.cells - tokens
        ids = np.concatenate([*rows, np.full(rest, self._pad)], dtype=np.int64)
        is_trained = np.arange(selection.cells) < tokens
        if self._mask:
            is_trained[:tokens] = np.concatenate(self._masks(fetched, self._mask))
        is_trained[offsets_of(lengths)[:-1]] = False  # A row's first token does not follow from the one before it.
        # The padding is rows of its own, which stay within the model's positions.
        of_padding = np.diff([*range(0, rest, longest), rest])
        return {
            "input_ids": ids[None],
            "labels": np.where(is_trained, ids, NO_LABEL)[None],
            "documents": np.repeat([*range(len(rows)), -1], [*lengths, rest])[None],
        } | boundaries(np.concatenate([lengths, of_padding], dtype=np.int64))


def boundaries(lengths: Array) -> dict[str, Any]:
    """Tells a transformers model where the rows of one flat sequence start, in each form that some layer reads."""
    offsets, longest = offsets_of(lengths).astype(np.int32), int(lengths.max())
    return {
        "position_ids": rank_in_group(lengths)[None],
        "seq_idx": np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)[None],
        "cu_seq_lens_q": offsets,
        "cu_seq_lens_k": offsets,
        "max_length_q": longest,
        "max_length_k": longest,
        "use_cache": False,
    }

"""Batches for causal language models: a row a sequence, or packed."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from silo.arrays import Array
from silo.dataset.fetched import Fetched
from silo.dataset.view import Figure, View
from silo.errors import OptionError
from silo.loader.collators.base import Arrays, Collation, Collator, pad
from silo.loader.endings import Endings
from silo.loader.epochs import Selection
from silo.loader.joiner import Joiner, laid_out
from silo.options import Positive, option
from silo.phrases import flag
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
        self._require_multiple(self.pack, multiple)
        masked = (store.manifest.provenance.recipe for store in view.stores if store.schema.mask_of("input_ids"))
        if self.pack and any(recipe.options.get("train_on") != "all" for recipe in masked):
            raise OptionError(
                f"Causal(pack=…) would split chats from their prompts. Use silo.Packed({self.pack}), or to train on "
                f"chats as on any text, prepare them with {flag('train_on', 'all')}."
            )
        return (_Joined if self.pack else CausalRows)(view, multiple, self)


class CausalRows(Collation):
    labels_follow_ids = True

    def __init__(self, view: View, multiple: int, options: Causal) -> None:
        super().__init__(view, multiple)
        self._mask, self._pad = view.schema.mask_of("input_ids"), self.pad_id("input_ids")
        self.may_pad_left = type(self) is CausalRows
        adds_eos = options.eos and (not self._mask or view.lacks_mask.any())  # A template has ended each turn.
        eos = self.special_id("eos", "Causal(eos=True)", "input_ids") if adds_eos else None
        limits = () if options.pack else (view.tokenizer("input_ids").model_max_length, options.max_length)
        self._endings = Endings(view, eos, options.eos_if_cut, limits)

    def sizes(self) -> list[Figure]:
        return [lambda rows: np.maximum(2, self._endings.lengths(rows))]

    def targets(self) -> Figure:
        def of_texts(rows: Array) -> Array:
            return self._endings.lengths(rows) - 1

        if not self._mask:
            return of_texts
        view, of_chats = self.view, self.trained(self._mask)
        if not view.lacks_mask.any():
            return of_chats
        return lambda rows: np.where(view.lacks_mask[view.store_numbers(rows)], of_texts(rows), of_chats(rows))

    def _masks(self, fetched: Fetched, mask: str) -> list[Array]:
        rows = zip(self.view.masks(fetched, mask), self._endings.lacks[fetched.rows].tolist(), strict=True)
        return [np.append(own, np.uint8(1)) if lacks_eos else own for own, lacks_eos in rows]

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        arrays = self.pad_ids(self._endings.rows(fetched), "input_ids")
        if arrays["input_ids"].shape[1] == 1:  # Shifted, a single column leaves no place for a target.
            fills = zip(arrays.items(), (self._pad, 0), strict=True)
            arrays = {name: np.hstack([array, np.full_like(array, fill)]) for (name, array), fill in fills}
        is_trained = arrays["attention_mask"]
        if self._mask:
            is_trained = pad(self._masks(fetched, self._mask), 0, self.multiple)[0]
        arrays["labels"] = np.where(is_trained, arrays["input_ids"], NO_LABEL)
        return arrays


class _Joined(CausalRows):
    joiner: Joiner

    def __init__(self, view: View, multiple: int, options: Causal) -> None:
        super().__init__(view, multiple, options)
        pack = options.pack or 0
        self.joiner = Joiner(f"Causal(pack={pack})", self._endings, pack, pack, 0, options.shuffle_sequences)

    def target_count(self, selection: Selection, key: int) -> int:
        """Counts a batch's targets: all its tokens but the first of each sequence, which nothing predicts."""
        if selection.is_kept is None:
            return selection.cells - -(-selection.cells // self.joiner.length)
        pieces = self.joiner.pieces(selection)
        return int(pieces.lengths.sum()) - (len(pieces.bounds) - 1)

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        pieces = self.joiner.pieces(selection)
        return with_labels(laid_out(pieces.read(fetched, self._endings), pieces.bounds, self.joiner.length, self._pad))


def with_labels(arrays: Arrays) -> Arrays:
    return arrays | {"labels": np.where(arrays["attention_mask"], arrays["input_ids"], NO_LABEL)}

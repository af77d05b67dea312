"""Batches that teach a causal model to fill in the middle of a text, as models of code do."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from silo.arrays import Array, Ragged, Segments, join, offsets_of
from silo.dataset.decoder import vocabulary_of
from silo.dataset.fetched import Fetched
from silo.dataset.randomness import hashed, key_of
from silo.dataset.view import Figure, View
from silo.errors import DatasetError
from silo.loader.collators.base import Arrays, Collation, Collator
from silo.loader.collators.causal import with_labels
from silo.loader.endings import Endings
from silo.loader.epochs import Selection
from silo.loader.joiner import Joiner, Pieces, laid_out
from silo.options import Positive, option
from silo.phrases import NO_LIMIT, listing

Share = Annotated[float, msgspec.Meta(ge=0, le=1, description="a number from 0 to 1")]
Room = Annotated[int, msgspec.Meta(ge=16, description="a whole number of 16 or more")]
Markers = Annotated[tuple[str, str, str], msgspec.Meta(description="3 tokens")]
_KNOWN_MARKERS = (
    ("<fim_prefix>", "<fim_suffix>", "<fim_middle>"),
    ("<fim-prefix>", "<fim-suffix>", "<fim-middle>"),
    ("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"),
    ("<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"),
    ("▁<PRE>", "▁<SUF>", "▁<MID>"),
)
_MOST_ADDED = 4
"""Three markers, and the end-of-text token after a middle whose text goes on elsewhere."""


@dataclass(frozen=True)
class FillInMiddle(Collator):
    """Cuts a share of the texts at two random tokens, anew in each epoch, and moves the middle to the end.

    With `pack`, it does so to each text's piece of a sequence, so the three parts are always in one.
    """

    pack: Room | None = option(None, "Join texts into sequences of so many tokens. `batch_size` then counts those.")
    rate: Share = option(0.5, "The share of the texts that are rearranged.")
    suffix_first: Share = option(0.5, "The share of those in which the suffix comes before the prefix.")
    markers: Markers | None = option(
        None,
        "The tokens before the prefix, the suffix and the middle.",
        unset="the tokenizer's",
        read=lambda own: own and tuple(own),
    )
    max_length: Positive | None = option(
        None, "Without `pack`, a row stays as it is if it would get longer than this.", unset="the tokenizer's limit"
    )

    def identity(self) -> dict[str, object]:
        return super().identity() | {"markers": self.markers and list(self.markers)}

    def bind(self, view: View, multiple: int) -> Collation:
        self._require_texts(view)
        self._require_multiple(self.pack, multiple)
        return _Filling(view, multiple, self)


class _Filling(Collation):
    labels_follow_ids = True

    def __init__(self, view: View, multiple: int, options: FillInMiddle) -> None:
        super().__init__(view, multiple)
        facts, self._options, self._pad = view.tokenizer("input_ids"), options, self.pad_id("input_ids")
        self._limit = options.pack or options.max_length or facts.model_max_length or NO_LIMIT
        self._opening, eos = len(facts.single.prefix), self.special_id("eos", "FillInMiddle", "input_ids")
        self._endings = Endings(view, eos, limits=() if options.pack else (self._limit,))
        self._tokens = np.array([*_marker_ids(view, options.markers), eos])
        if pack := options.pack:
            are_whole = not any(
                each.manifest.summary.windowed or each.manifest.preparation.truncated for each in view.stores
            )
            self.joiner = Joiner(
                f"FillInMiddle(pack={pack})", self._endings, pack, pack - _MOST_ADDED, _MOST_ADDED - are_whole
            )

    def sizes(self) -> list[Figure]:
        return [lambda rows: self._endings.lengths(rows) + _MOST_ADDED]

    def target_count(self, selection: Selection, key: int) -> int:
        pieces = self._pieces(selection)
        return int((pieces.lengths + self._added(pieces, key)).sum()) - (len(pieces.bounds) - 1)

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        return self.arrays(fetched, Selection(fetched.rows, range(0)), key, 0)

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        pieces = self._pieces(selection)
        ids = self._rearranged(pieces.read(fetched, self._endings), pieces, key)
        width = self._options.pack or int(self.padded(max(2, ids.lengths.max())))
        return with_labels(laid_out(ids, pieces.bounds, width, self._pad))

    def _pieces(self, selection: Selection) -> Pieces:
        if self.joiner:
            return self.joiner.pieces(selection)
        return Pieces.of_whole(selection.rows, np.zeros_like(selection.rows), self._endings.lengths(selection.rows))

    def _frames(self, pieces: Pieces) -> tuple[Array, Array]:
        """Counts the special tokens at the start of each piece, and at its end."""
        is_ended = (pieces.stops == self._endings.lengths(pieces.rows)) & self._endings.are_ended(pieces.rows)
        return np.clip(self._opening - pieces.starts, 0, pieces.lengths - is_ended), is_ended.astype(np.int64)

    def _added(self, pieces: Pieces, key: int) -> Array:
        """Counts the tokens that each piece gains, which are none if it stays as it is."""
        opening, closing = self._frames(pieces)
        is_chosen = (_draws(key, "chosen", pieces) < self._options.rate) & (pieces.lengths > opening + closing)
        added, counts = (_MOST_ADDED - closing) * is_chosen, np.diff(pieces.bounds)
        totals = offsets_of(added)
        room = self._limit - pieces.by_sequence(pieces.lengths)
        return added * (totals[1:] - totals[pieces.bounds[:-1]].repeat(counts) <= room.repeat(counts))

    def _rearranged(self, ids: Ragged, pieces: Pieces, key: int) -> Ragged:
        is_chosen, (opening, closing) = self._added(pieces, key) > 0, self._frames(pieces)
        length = (ids.lengths - opening - closing) * is_chosen
        cuts = [_draws(key, name, pieces) * (length + 1) for name in ("one cut", "other cut")]
        start, stop = np.sort(np.array(cuts).astype(np.int64), axis=0)
        is_suffix_first = _draws(key, "order", pieces) < self._options.suffix_first
        text = ids.segments().skip(opening).cut(length)
        prefix, middle, suffix = text.cut(start), text.cut(stop).skip(start), text.skip(stop)
        before_prefix, before_suffix, before_middle, end = (
            Segments(self._tokens, np.full_like(length, at), is_chosen.astype(np.int64)) for at in range(4)
        )
        parts = [
            ids.segments().cut(np.where(is_chosen, opening, ids.lengths)),
            *(before_prefix, prefix.cut(start * ~is_suffix_first)),
            *(before_suffix, suffix),
            *(before_middle, prefix.cut(start * is_suffix_first), middle, end),
        ]
        return join(parts, np.int64)


def _draws(key: int, purpose: str, pieces: Pieces) -> Array:
    """Gives a number from 0 to below 1 for each piece."""
    return (hashed(key_of(key, purpose), pieces.names) >> np.uint64(11)) / 2**53


def _marker_ids(view: View, given: tuple[str, ...] | None) -> list[int]:
    vocabulary = vocabulary_of(view)
    for markers in [given] if given else _KNOWN_MARKERS:
        if all(marker in vocabulary for marker in markers):
            return [vocabulary[marker] for marker in markers]
    raise DatasetError(
        f"FillInMiddle needs the tokens {listing(given or _KNOWN_MARKERS[0])}, and the tokenizer "
        f"{view.manifest.tokenizers[0].name} lacks them. Name three of its own with markers=, or add them to it as "
        "special tokens and prepare the data again."
    )

"""Batches for T5's objective: spans of a text are replaced with sentinels, and the labels give them back."""

from dataclasses import dataclass
from itertools import count, takewhile
from typing import Annotated

import msgspec
import numpy as np

from silo.arrays import Array, Ragged, offsets_of
from silo.dataset.decoder import vocabulary_of
from silo.dataset.fetched import Fetched
from silo.dataset.randomness import key_of, shuffled
from silo.dataset.view import Figure, View
from silo.errors import DatasetError
from silo.loader.collators.base import Arrays, Collation, Collator, pad
from silo.loader.collators.filling import Room
from silo.loader.endings import Endings
from silo.loader.epochs import Selection
from silo.loader.joiner import Joiner, Pieces
from silo.options import option
from silo.schema import NO_LABEL

Noise = Annotated[float, msgspec.Meta(gt=0, le=0.9, description="a number above 0 and up to 0.9")]
SpanLength = Annotated[float, msgspec.Meta(ge=1, description="a number of 1 or more")]


@dataclass(frozen=True)
class SpanCorruption(Collator):
    """Replaces spans with `<extra_id_0>`, `<extra_id_1>` and so on, and others in each epoch.

    `labels` has each of those tokens with its span after it. As for T5, both end with the end-of-text token.
    """

    pack: Room | None = option(
        None, "Join texts so that each input has so many tokens. `batch_size` then counts those."
    )
    rate: Noise = option(0.15, "The share of the tokens that are replaced.")
    span_length: SpanLength = option(3, "Their mean number in a span. It is more if the sentinels are too few.")

    def bind(self, view: View, multiple: int) -> Collation:
        self._require_texts(view)
        self._require_multiple(self.pack, multiple)
        return _Corruption(view, multiple, self)


class _Corruption(Collation):
    def __init__(self, view: View, multiple: int, options: SpanCorruption) -> None:
        super().__init__(view, multiple)
        self._options, self._sentinels = options, _sentinel_ids(view)
        self._opening = np.array(view.tokenizer("input_ids").single.prefix, np.int64)
        self._eos = self.special_id("eos", "SpanCorruption", "input_ids")
        self._endings = Endings(view, self._eos)
        if pack := options.pack:
            lengths = np.arange(1, int(pack / (1 - options.rate)) + 2)
            taken = int(lengths[self._input_lengths(lengths) <= pack].max())
            self.joiner = Joiner(f"SpanCorruption(pack={pack})", self._endings, pack, taken, -len(self._opening))

    def sizes(self) -> list[Figure]:
        return [
            lambda rows: self._input_lengths(self._whole(rows).lengths),
            lambda rows: self._label_lengths(self._whole(rows).lengths),
        ]

    def target_count(self, selection: Selection, key: int) -> int:
        pieces = self._pieces(selection)
        return int(self._label_lengths(pieces.by_sequence(pieces.lengths)).sum())

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        return self.arrays(fetched, Selection(fetched.rows, range(0)), key, 0)

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        pieces = self._pieces(selection)
        ids = pieces.read(fetched, self._endings)
        texts, names = Ragged(ids.values, ids.offsets[pieces.bounds]), pieces.names[pieces.bounds[:-1]].tolist()
        inputs, labels = zip(
            *(self._corrupted(texts[at], key_of(key, name)) for at, name in enumerate(names)), strict=True
        )
        padded, mask = pad(inputs, self.pad_id("input_ids"), self._options.pack or self.multiple)
        return {"input_ids": padded, "attention_mask": mask, "labels": pad(labels, NO_LABEL, self.multiple)[0]}

    def _pieces(self, selection: Selection) -> Pieces:
        return self.joiner.pieces(selection) if self.joiner else self._whole(selection.rows)

    def _whole(self, rows: Array) -> Pieces:
        stops = self._endings.lengths(rows) - self._endings.are_ended(rows)
        return Pieces.of_whole(rows, np.minimum(stops, len(self._opening)), stops)

    def _counts(self, lengths: Array) -> tuple[Array, Array]:
        """Counts the tokens that texts of these lengths lose, and the spans that those are in."""
        noise = np.minimum(lengths, np.clip(np.rint(lengths * self._options.rate), 1, np.maximum(1, lengths - 1)))
        most = np.clip(lengths - noise, 1, len(self._sentinels))
        spans = np.minimum(noise, np.clip(np.rint(noise / self._options.span_length), 1, most))
        return noise.astype(np.int64), spans.astype(np.int64)

    def _input_lengths(self, lengths: Array) -> Array:
        noise, spans = self._counts(lengths)
        return len(self._opening) + lengths - noise + spans + 1

    def _label_lengths(self, lengths: Array) -> Array:
        noise, spans = self._counts(lengths)
        return noise + spans + 1

    def _corrupted(self, ids: Array, key: int) -> tuple[Array, Array]:
        """Gives the input and the labels. The text takes turns between what stays and a span, and ends with a span."""
        noise, spans = (int(own[0]) for own in self._counts(np.array([len(ids)])))
        staying, lost = _divided(len(ids) - noise, spans, key), _divided(noise, spans, key_of(key, "spans"))
        is_lost = np.tile([False, True], spans).repeat(np.column_stack([staying, lost]).ravel())
        inputs = np.insert(ids[~is_lost], offsets_of(staying)[1:], self._sentinels[:spans])
        labels = np.insert(ids[is_lost], offsets_of(lost)[:-1], self._sentinels[:spans])
        return np.concatenate([self._opening, inputs, [self._eos]]), np.append(labels, self._eos)


def _divided(total: int, parts: int, key: int) -> Array:
    """Gives the sizes of so many random parts of a `total`. None is empty, unless it is the only one."""
    cuts = np.sort(shuffled(key, max(0, total - 1))[: max(0, parts - 1)]) + 1
    return np.diff(cuts, prepend=0, append=total)[:parts]


def _sentinel_ids(view: View) -> Array:
    vocabulary = vocabulary_of(view)
    spellings = ((f"<extra_id_{number}>", f"▁<extra_id_{number}>") for number in count())
    found = (vocabulary.get(plain, vocabulary.get(spaced, -1)) for plain, spaced in spellings)
    if not (ids := list(takewhile(lambda number: number >= 0, found))):
        raise DatasetError(
            f"SpanCorruption needs the tokens <extra_id_0>, <extra_id_1> and so on, and the tokenizer "
            f"{view.manifest.tokenizers[0].name} lacks them. Add them as special tokens, and prepare the data again."
        )
    return np.array(ids)

"""Batches for masked language models."""

from dataclasses import dataclass
from typing import Annotated

import msgspec
import numpy as np

from silo.arrays import Array, Ragged, apply_template
from silo.dataset.fetched import Fetched
from silo.dataset.randomness import below, hashed, key_of
from silo.dataset.view import Figure, View
from silo.encode.config import read_config
from silo.errors import OptionError
from silo.loader.collators.base import Arrays, Collation, Collator, pad
from silo.loader.collators.causal import Pack
from silo.loader.endings import Endings
from silo.loader.epochs import Selection
from silo.loader.joiner import Joiner, Pieces, laid_out
from silo.options import Count, option
from silo.phrases import bad_option, flag
from silo.schema import NO_LABEL

_LAST = np.uint64(2**64 - 1)


Rate = Annotated[float, msgspec.Meta(gt=0, le=1, description="a number above 0 and up to 1")]


@dataclass(frozen=True)
class Masked(Collator):
    """Predicts `rate` of each row's pieces, at least one, drawn anew each epoch.

    As for BERT, 80% of them become the mask token, 10% a random token, and 10% stay.
    Parallel rows are joined, with positions that start again on the target side, as for XLM.
    """

    rate: Rate = option(0.15, "The share of a row's pieces to predict.")
    whole_word: bool = option(False, "Make the count up of whole words. One is split only where no set adds up to it.")
    first_position: Count | None = option(
        None, "Of each side of a parallel row.", unset="2 with the special tokens of RoBERTa and XLM-R, and otherwise 0"
    )
    pack: Pack | None = option(None, "Join texts into sequences of so many tokens. `batch_size` then counts those.")

    def bind(self, view: View, multiple: int) -> Collation:
        if self.pack:
            self._require_texts(view)
            self._require_multiple(self.pack, multiple)
            return _JoinedMasked(view, multiple, self)
        if "source_ids" not in view.columns:
            self._require(view, "input_ids", "one sequence or parallel text in each row")
        elif view.tokenizer("source_ids").sha256 != view.tokenizer("target_ids").sha256:
            remedy = f"Prepare without {flag('target_tokenizer')}."
            raise OptionError(f"Masked joins the two sides, so they must share a tokenizer. {remedy}")
        return _Masked(view, multiple, self)


class _Masked(Collation):
    def __init__(self, view: View, multiple: int, options: Masked) -> None:
        super().__init__(view, multiple)
        self._columns, facts = view.schema.names("ids"), view.manifest.tokenizers[0]
        self._mask = self.special_id("mask", "Masked", self._columns[0])
        self._sides, self._rate = list(map(self.lengths, self._columns)), options.rate
        self._added = facts.pair.added if "token_type_ids" in view.columns else facts.single.added * len(self._columns)
        self._is_control = np.zeros(facts.vocab_size, bool)
        self._is_control[facts.control_ids] = True
        self._ordinary_ids = np.flatnonzero(~self._is_control)
        if (unknown := facts.special_ids["unk"]) not in (None, *facts.single.prefix, *facts.single.suffix):
            self._is_control[unknown] = False  # It stands for a word of the text.
        self._continues_word = _continuations(view) if options.whole_word else None
        # RoBERTa and its kin keep the positions up to their pad id for padding. They put two tokens between a pair.
        is_roberta = facts.special_ids["pad"] == 1 and facts.pair.added == 4
        self._first_position = 2 * is_roberta if options.first_position is None else options.first_position

    def sizes(self) -> list[Figure]:
        return [self._lengths]

    def targets(self) -> Figure:
        return self._counts

    def _lengths(self, rows: Array) -> Array:
        return np.add.reduce([lengths(rows) for lengths in self._sides])

    def _counts(self, rows: Array) -> Array:
        return self._share_of(self._lengths(rows) - self._added)

    def _share_of(self, pieces: Array) -> Array:
        return np.minimum(pieces, np.maximum(1, pieces * self._rate + 0.5)).astype(np.int64)

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        sides = [fetched.lists(column) for column in self._columns]
        arrays = self.pad_ids([np.concatenate(row) for row in zip(*sides, strict=True)], self._columns[0])
        arrays |= self.pad_types(fetched)
        places = np.arange(arrays["input_ids"].shape[1])
        is_token = places < self._lengths(fetched.rows)[:, None]
        arrays["labels"] = self._mask_ids(arrays["input_ids"], is_token, self._counts(fetched.rows), fetched.rows, key)
        if len(sides) == 2:
            numbers = [np.repeat([0, 1], [len(source), len(target)]) for source, target in zip(*sides, strict=True)]
            side = pad(numbers, -1, self.multiple)[0]
            source_lengths = (side == 0).sum(axis=1, keepdims=True)
            positions = self._first_position + places - source_lengths * (side == 1)
            arrays |= {
                "position_ids": np.where(is_token, positions, max(0, self._first_position - 1)),
                "documents": side,
            }
            if self.view.manifest.tokenizers[0].pair.has_types:
                arrays["token_type_ids"] = np.maximum(0, side)
        return arrays

    def _mask_ids(self, ids: Array, is_token: Array, counts: Array, names: Array, key: int) -> Array:
        """Masks `counts` of each sequence's ids in place, and gives the labels. `names` has a number for each."""
        places = np.arange(ids.shape[1])
        row_keys = hashed(key_of(key, "mask"), names)[:, None]
        # Special tokens that stand in the text itself are taken last, and only to make up the count.
        is_text = is_token & ~self._is_control[ids]
        draws = np.where(is_text, hashed(row_keys, places) >> np.uint64(1), _LAST - is_token.astype(np.uint64))
        if self._continues_word is not None:
            for at, count in enumerate(counts.tolist()):
                _favour_whole_words(draws[at], is_text[at], self._continues_word[ids[at]], count)
        chosen = np.argsort(np.argsort(draws, axis=1, kind="stable"), axis=1) < counts[:, None]

        labels = np.where(chosen, ids, NO_LABEL)
        row, place = np.nonzero(chosen)
        fate = below(hashed(key_of(key, "fate"), names)[row], place, 10 * len(self._ordinary_ids))
        replacement = np.where(fate % 10 < 8, self._mask, self._ordinary_ids[fate // 10])
        ids[row, place] = np.where(fate % 10 < 9, replacement, ids[row, place])
        return labels


class _JoinedMasked(_Masked):
    """As for RoBERTa, a sequence has the tokenizer's special tokens around it, and the closing one after each text."""

    joiner: Joiner

    def __init__(self, view: View, multiple: int, options: Masked) -> None:
        super().__init__(view, multiple, options)
        self._template, pack = view.tokenizer("input_ids").single, options.pack or 0
        if pack <= self._template.added:
            raise bad_option("Masked", f"pack to be more than {self._template.added}", pack)
        name, shift = f"Masked(pack={pack})", -len(self._template.prefix)
        self.joiner = Joiner(name, Endings(view, None), pack, pack - self._template.added, shift)

    def target_count(self, selection: Selection, key: int) -> int:
        return int(self._counts_in(self.joiner.pieces(selection)).sum())

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        pieces = self.joiner.pieces(selection)
        ids = pieces.read(fetched, self.joiner.endings)
        framed = apply_template(self._template, [Ragged(ids.values, ids.offsets[pieces.bounds]).segments()])
        arrays = laid_out(framed, np.arange(len(framed) + 1), self.joiner.length, self.pad_id("input_ids"))
        del arrays["documents"]
        is_token, names = arrays["attention_mask"] > 0, pieces.names[pieces.bounds[:-1]]
        return arrays | {"labels": self._mask_ids(arrays["input_ids"], is_token, self._counts_in(pieces), names, key)}

    def _counts_in(self, pieces: Pieces) -> Array:
        ends = self.joiner.endings.stored(pieces.rows) - len(self._template.suffix)
        return self._share_of(pieces.by_sequence(np.maximum(0, np.minimum(pieces.stops, ends) - pieces.starts)))


def _favour_whole_words(draws: Array, is_text: Array, continues: Array, count: int) -> None:
    """Lowers the `draws` of some whole words so that they are masked first.

    Their pieces add up to `count`, or come as near below it as possible.
    """
    joins_previous = is_text & continues & np.concatenate(([False], is_text[:-1]))
    starts = np.flatnonzero(is_text & ~joins_previous)
    ends = np.flatnonzero(is_text & ~np.append(joins_previous[1:], False)) + 1
    order = np.argsort(draws[starts], kind="stable")
    words = list(zip(starts[order].tolist(), ends[order].tolist(), strict=True))
    # Subset sum, a bit for each total: reachable[n] holds the totals that the first n words can make.
    reachable, limit = [1], (2 << count) - 1
    for start, end in words:
        if reachable[-1] >> count:
            break
        reachable.append((reachable[-1] | reachable[-1] << (end - start)) & limit)
    left = reachable[-1].bit_length() - 1
    for number in range(len(reachable) - 2, -1, -1):
        if not reachable[number] >> left & 1:
            start, end = words[number]
            draws[start:end] = 0
            left -= end - start


def _continuations(view: View) -> Array:
    """Tells for each id whether its piece continues a word."""
    path = view.tokenizer_file()
    config = read_config(str(path), path.read_bytes())
    vocabulary = config.vocabulary()
    continues = np.zeros(view.manifest.tokenizers[0].vocab_size, bool)
    if config.model.is_unigram or len(config.model.merges):
        # Sentencepiece marks a space as ▁; byte-level BPE spells a space, a line feed and a tab as Ġ, Ċ and ĉ.
        marks = ("▁",) if any(piece.startswith("▁") for piece in vocabulary) else ("Ġ", "Ċ", "ĉ")
        continues[[number for piece, number in vocabulary.items() if not piece.startswith(marks)]] = True
    else:
        continues[[number for piece, number in vocabulary.items() if piece.startswith("##")]] = True
    return continues

"""Batches for masked language models."""

from dataclasses import dataclass

import numpy as np

from silo.encode.config import read_config
from silo.encode.ragged import Array
from silo.errors import OptionError
from silo.load.collate import Arrays, Collation, Collator, pad
from silo.load.randomness import below, hashed, key_of
from silo.load.table import Fetched, Table
from silo.phrases import excerpt
from silo.store.health import stored_tokenizer
from silo.store.manifest import NO_LABEL

_LAST = np.uint64(2**64 - 1)


@dataclass(frozen=True)
class Masked(Collator):
    """Predicts `rate` of each row's pieces, at least one, drawn anew each epoch.

    As for BERT, 80% of them become the mask token, 10% a random token, and 10% stay. With `whole_word`, the
    count is made up of whole words, and a word is split only where no set of them adds up to it.
    Parallel rows are joined, with positions that start again on the target side, as for XLM.
    """

    rate: float = 0.15
    whole_word: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.rate, int | float) and 0 < self.rate <= 1):
            raise OptionError(f"Masked: expected a rate above 0 and up to 1, got {excerpt(self.rate)}")

    def bind(self, table: Table, multiple: int) -> Collation:
        if "source_ids" not in table.columns:
            self._require(table, "input_ids", "one sequence or parallel text in each row")
        elif table.tokenizer("source_ids").sha256 != table.tokenizer("target_ids").sha256:
            raise OptionError(
                "Masked joins the two sides, so they must share a tokenizer. Prepare without --target-tokenizer."
            )
        return _Masked(table, multiple, self)


class _Masked(Collation):
    def __init__(self, table: Table, multiple: int, options: Masked) -> None:
        super().__init__(table, multiple)
        facts = table.tokenizer("input_ids")
        self._mask = self.special_id("mask", "Masked")
        self._columns = ["input_ids"] if "input_ids" in table.columns else ["source_ids", "target_ids"]
        self._lengths: Array = np.add.reduce([table.lengths(column) for column in self._columns], dtype=np.int32)
        added = facts.pair.added if "token_type_ids" in table.columns else facts.single.added * len(self._columns)
        pieces = self._lengths - added
        self._counts = np.minimum(pieces, np.maximum(1, pieces * options.rate + 0.5)).astype(np.int32)
        self._is_control = np.zeros(facts.vocab_size, bool)
        self._is_control[facts.control_ids] = True
        self._ordinary_ids = np.flatnonzero(~self._is_control)
        if (unknown := facts.special_ids["unk"]) is not None and unknown not in (
            *facts.single.prefix,
            *facts.single.suffix,
        ):
            self._is_control[unknown] = False  # It stands for a word of the text.
        self._continues_word = _continuations(table) if options.whole_word else None

    def sizes(self) -> list[Array]:
        return [self._lengths]

    def targets(self) -> Array:
        return self._counts

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        sides = [fetched.lists(column) for column in self._columns]
        arrays = self.pad_ids([np.concatenate(row) for row in zip(*sides, strict=True)], "input_ids") | self.pad_types(
            fetched
        )
        ids, places = arrays["input_ids"], np.arange(arrays["input_ids"].shape[1])
        is_token = places < self._lengths[fetched.rows, None]
        row_keys = hashed(key_of(key, "mask"), fetched.rows)[:, None]
        # Special tokens that stand in the text itself are taken last, and only to make up the count.
        is_text = is_token & ~self._is_control[ids]
        draws = np.where(is_text, hashed(row_keys, places) >> np.uint64(1), _LAST - is_token.astype(np.uint64))
        counts = self._counts[fetched.rows]
        if self._continues_word is not None:
            for at, count in enumerate(counts.tolist()):
                _favour_whole_words(draws[at], is_text[at], self._continues_word[ids[at]], count)
        chosen = np.argsort(np.argsort(draws, axis=1, kind="stable"), axis=1) < counts[:, None]

        arrays["labels"] = np.where(chosen, ids, NO_LABEL)
        row, place = np.nonzero(chosen)
        fate = below(hashed(key_of(key, "fate"), fetched.rows)[row], place, 10 * len(self._ordinary_ids))
        replacement = np.where(fate % 10 < 8, self._mask, self._ordinary_ids[fate // 10])
        ids[row, place] = np.where(fate % 10 < 9, replacement, ids[row, place])
        if len(sides) == 2:
            side = pad(
                [np.repeat([0, 1], [len(source), len(target)]) for source, target in zip(*sides, strict=True)],
                -1,
                self.multiple,
            )[0]
            source_lengths = (side == 0).sum(axis=1, keepdims=True)
            arrays |= {"position_ids": (places - source_lengths * (side == 1)) * is_token, "documents": side}
            if self.table.tokenizer("input_ids").pair.has_types:
                arrays["token_type_ids"] = np.maximum(0, side)
        return arrays


def _favour_whole_words(draws: Array, is_text: Array, continues: Array, count: int) -> None:
    """Puts first in `draws` whole words of `count` pieces in all, or as near below that as there are."""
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


def _continuations(table: Table) -> Array:
    """For each id, whether its piece continues a word."""
    path = stored_tokenizer(table.stores[0].path, table.manifest, 0)
    config = read_config(str(path), path.read_bytes())
    vocabulary = config.vocabulary()
    continues = np.zeros(table.tokenizer("input_ids").vocab_size, bool)
    if config.model.is_unigram or len(config.model.merges):
        # Sentencepiece marks a space as ▁; byte-level BPE spells a space, a line feed and a tab as Ġ, Ċ and ĉ.
        marks = ("▁",) if any(piece.startswith("▁") for piece in vocabulary) else ("Ġ", "Ċ", "ĉ")
        continues[[number for piece, number in vocabulary.items() if not piece.startswith(marks)]] = True
    else:
        continues[[number for piece, number in vocabulary.items() if piece.startswith("##")]] = True
    return continues

"""Batches of sentences with a label on each word, in three layouts."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from silo.arrays import Array, sum_groups
from silo.dataset.fetched import Fetched
from silo.dataset.shards.reader import Block
from silo.dataset.view import Figure, View, figure_of
from silo.format.manifest import Shard
from silo.loader.collators.base import Arrays, Collation, Collator, pad
from silo.options import option
from silo.phrases import bad_option, listing
from silo.schema import NO_LABEL


@dataclass(frozen=True)
class WordLabels(Collator):
    """The default batches of the words task, in which `word_starts` holds the place of each word's first piece."""

    def bind(self, view: View, multiple: int) -> Collation:
        return _WordLabels(view, multiple, view.schema.names("word_label"))


@dataclass(frozen=True)
class TokenLabels(Collator):
    """For token classification: `labels` has `column`'s label on each word's first piece, and -100 elsewhere."""

    column: str = option("tag", "The column of labels.")

    def bind(self, view: View, multiple: int) -> Collation:
        self._require(view, "words", "the words task")
        if self.column not in (columns := view.schema.names("word_label")):
            raise bad_option("TokenLabels", f"one of the columns {listing(columns)}", self.column)
        return _TokenLabels(view, multiple, [self.column])


@dataclass(frozen=True)
class TokenIds(Collator):
    """Gives a tagger only the ids and their mask, for words that have no labels."""

    def bind(self, view: View, multiple: int) -> Collation:
        return _TokenLabels(view, multiple, [])


@dataclass(frozen=True)
class WordGrid(Collator):
    """supar's layout: `input_ids` is [B, 1 + words, pieces], with the root first.

    The labels have a -100 for the root, so that a `head` indexes the grid. `word_mask` is 0 for the root.
    """

    def bind(self, view: View, multiple: int) -> Collation:
        self._require(view, "words", "the words task")
        return _WordGrid(view, multiple, view.schema.names("word_label"))


class _WordLabels(Collation):
    def __init__(self, view: View, multiple: int, columns: list[str]) -> None:
        super().__init__(view, multiple)
        self._columns = columns
        self._prefix = len(view.tokenizer("input_ids").single.prefix)
        self.pad_id("input_ids")

    def sizes(self) -> list[Figure]:
        return [self.lengths("input_ids")]

    def targets(self) -> Figure:
        if not self._columns:
            return self.lengths("word_lengths")
        return figure_of(self.view.measure(f"words with {self._columns}", self._labelled_words))

    def _labelled_words(self, _: Shard, block: Block) -> Array:
        labels = [block.ragged(column) for column in self._columns]
        return sum_groups(np.any([column.values != NO_LABEL for column in labels], axis=0), labels[0].offsets)

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        lengths, is_word = pad(fetched.lists("word_lengths"), 0)
        return {
            **self.pad_ids(fetched.lists("input_ids"), "input_ids"),
            "word_starts": (self._prefix + lengths.cumsum(axis=1) - lengths) * is_word,
            "word_mask": is_word,
            **{column: pad(fetched.lists(column))[0] for column in self._columns},
        }

    def add_stand_in_target(self, arrays: Arrays) -> None:
        for column in self._columns:
            arrays[column][0, arrays["word_mask"][0].argmax()] = 0


class _TokenLabels(_WordLabels):
    def collate(self, fetched: Fetched, key: int) -> Arrays:
        if not self._columns:
            return self.pad_ids(fetched.lists("input_ids"), "input_ids")
        words = super().collate(fetched, key)
        labels = np.full_like(words["input_ids"], NO_LABEL)
        row, word = np.nonzero(words["word_mask"])
        labels[row, words["word_starts"][row, word]] = words[self._columns[0]][row, word]
        return {"input_ids": words["input_ids"], "attention_mask": words["attention_mask"], "labels": labels}

    def add_stand_in_target(self, arrays: Arrays) -> None:
        arrays["labels"][0, self._prefix] = 0


class _WordGrid(_WordLabels):
    def __init__(self, view: View, multiple: int, columns: list[str]) -> None:
        super().__init__(view, multiple, columns)
        has_cls = view.tokenizer("input_ids").special_ids["cls"] is not None
        self._root = self.special_id("cls" if has_cls else "bos", "WordGrid", "input_ids")

    def sizes(self) -> list[Figure]:
        longest_word = self.view.measure("longest word", lambda _, block: block.ragged("word_lengths").maxima())
        words = self.lengths("word_lengths")
        return [lambda rows: words(rows) + 1, figure_of(longest_word)]

    def cells(self, sizes: Sequence[Array]) -> Array:
        return self.padded(sizes[0]) * sizes[1]

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        def with_root(column: str, root: int, fill: int) -> Array:
            return pad([np.concatenate(([root], row)) for row in fetched.lists(column)], fill, self.multiple)[0]

        lengths = with_root("word_lengths", 1, 0)
        is_piece = np.arange(lengths.max()) < lengths[:, :, None]
        rows = zip(fetched.lists("input_ids"), (lengths.sum(axis=1) - 1).tolist(), strict=True)
        grid = np.full(is_piece.shape, self.pad_id("input_ids"), np.int64)
        parts = [part for ids, count in rows for part in ([self._root], ids[self._prefix : self._prefix + count])]
        grid[is_piece] = np.concatenate(parts)
        word_mask = (lengths > 0).astype(np.int64)
        word_mask[:, 0] = 0
        labels = {column: with_root(column, NO_LABEL, NO_LABEL) for column in self._columns}
        return {"input_ids": grid, "attention_mask": is_piece.astype(np.int64), "word_mask": word_mask, **labels}

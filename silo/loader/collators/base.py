"""What a collator is, and the padding that all of them use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from silo.arrays import Array, trained_counts
from silo.dataset.fetched import Fetched
from silo.dataset.order import Order
from silo.dataset.shards.reader import Block
from silo.dataset.view import Figure, View, figure_of
from silo.errors import DatasetError, OptionError
from silo.format.manifest import Shard
from silo.loader.blocks import Blocks
from silo.loader.epochs import Epoch, Selection
from silo.loader.joiner import Joiner
from silo.loader.lines import Claims
from silo.options import Options, Positive
from silo.phrases import bad_option, flag
from silo.schema import NO_LABEL

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Collator(Options, ABC):
    """The user's choice of how rows become a batch."""

    @abstractmethod
    def bind(self, view: View, multiple: int) -> "Collation":
        """Gives the collation for one dataset, or refuses data that it cannot serve.

        Sequences are padded to a `multiple`.
        """

    def _require(self, view: View, column: str, what: str) -> None:
        if column not in (*view.columns, *view.schema.passage_lists):
            task, columns = view.manifest.provenance.recipe.task, ", ".join(view.columns)
            raise OptionError(f"{type(self).__name__} needs {what}, but the {task} data has the columns {columns}")

    def _require_multiple(self, pack: int | None, multiple: int) -> None:
        if pack and pack % multiple:
            raise bad_option(type(self).__name__, f"pack to be a multiple of pad_to_multiple_of={multiple}", pack)

    def _require_texts(self, view: View) -> None:
        self._require(view, "input_ids", "one sequence in each row")
        if view.schema.names("type_ids", "mask"):
            raise OptionError(f"{type(self).__name__} needs single texts here, and not pairs or chats")


@dataclass(frozen=True, kw_only=True)
class BatchOptions(Options):
    """All that the sequence of batches depends on, besides the data and the epoch."""

    collate: Collator
    batch_size: Positive | None = None
    max_tokens: Positive | None = None
    shuffle: bool = True
    blocks: Blocks | None = None
    seed: int = 0
    pad_to_multiple_of: Positive = 1
    whole_records: bool = False
    by_source: bool = False
    by_length: bool = False
    drop_last: bool = False
    padding_side: Literal["right", "left"] = "right"


class Collation(ABC):
    """A collator that is bound to one dataset. It measures the rows, and makes the arrays of their batches."""

    may_pad_left = labels_follow_ids = False
    joiner: Joiner | None = None
    """What joins its rows and cuts them into sequences, if anything does."""

    def __init__(self, view: View, multiple: int) -> None:
        self.view, self.multiple = view, multiple
        self._type_columns = view.schema.names("type_ids") if view.manifest.tokenizers[0].pair.has_types else []

    @abstractmethod
    def sizes(self) -> list[Figure]:
        """Gives a function that measures rows for each dimension that padding stretches to the largest in a batch."""

    def cells(self, sizes: Sequence[Array]) -> Array:
        """Gives the id cells that one row takes in a batch whose largest dimensions are `sizes`."""
        return np.sum([self.padded(size) for size in sizes], axis=0)

    def targets(self) -> Figure | None:
        """Gives a function that counts the terms that each row adds to a mean loss, or None if each adds one."""
        return None

    def claims(self, repeats_rows: bool) -> Claims | None:
        """Gives a function that tells which rows may not share a batch, or None if any may.

        `repeats_rows` says that an epoch draws some row more than once, as that of a mix may.
        """
        return None

    def kinds(self) -> Figure | None:
        """Gives a function that numbers rows so that those of a batch have one number, or None if any may meet."""
        return None

    @abstractmethod
    def collate(self, fetched: Fetched, key: int) -> Arrays:
        """Makes the arrays of a batch.

        `key` seeds the epoch's randomness, and a row gets the same draw in any batch.
        """

    # A collation that packs rows into sequences overrides the next three.

    def own_epochs(self, options: BatchOptions) -> Callable[[Order, list[int]], Epoch] | None:
        """Gives a function that makes an epoch from its order and anchor, or None if each row is padded alone."""
        if self.joiner is None:
            return None
        joiner, sequences = self.joiner, sequences_in_a_batch(options, self.joiner.length, self.joiner.name)
        return lambda order, _: joiner.epoch(order, sequences)

    def target_count(self, selection: Selection, key: int) -> int:
        return len(selection.rows) if self.row_targets is None else int(self.row_targets(selection.rows).sum())

    def arrays(self, fetched: Fetched, selection: Selection, key: int, number: int) -> Arrays:
        """Makes the arrays of the batch that has the place `number` in its epoch."""
        return self.collate(fetched, key)

    @cached_property
    def row_targets(self) -> Figure | None:
        return self.targets()

    def add_stand_in_target(self, arrays: Arrays) -> None:
        """Makes up one target in a batch that has none, since a mean over none is NaN even at a weight of 0."""
        labels = np.asarray(arrays["labels"])  # A torch tensor shares its memory with this.
        labels[(0, *[slice(None) if labels.dtype.kind == "f" else -1] * (labels.ndim - 1))] = 0

    def move_padding_left(self, arrays: Arrays) -> None:
        """Moves the padding to the left.

        A seq2seq model's labels stay as they are, since its decoder starts at the left.
        """
        for side in [name.removesuffix("attention_mask") for name in arrays if name.endswith("attention_mask")]:
            mask = arrays[f"{side}attention_mask"]
            sources = (np.arange(mask.shape[-1]) + mask.sum(axis=-1, keepdims=True)) % mask.shape[-1]
            for name in ("input_ids", "attention_mask", "token_type_ids", *["labels"] * self.labels_follow_ids):
                if (array := arrays.get(side + name)) is not None:
                    arrays[side + name] = np.take_along_axis(array, sources, -1)
            if self.labels_follow_ids:
                arrays[f"{side}labels"][sources == 0] = NO_LABEL  # Or the padding would be taught to predict it.

    def lengths(self, column: str) -> Figure:
        return figure_of(self.view.lengths(column))

    def trained(self, mask: str) -> Figure:
        def count(_: Shard, block: Block) -> Array:
            return trained_counts(block.ragged(mask)) if mask in block else np.zeros(len(block), np.int64)

        return figure_of(self.view.measure(f"trained in {mask}", count))

    def padded(self, length: Any) -> Any:
        return -(-np.maximum(1, length, dtype=np.int64) // self.multiple) * self.multiple

    def special_id(self, role: str, needed_by: str, column: str) -> int:
        facts = self.view.tokenizer(column)
        if (found := facts.special_ids[role]) is None:
            raise DatasetError(
                f"{needed_by} needs a {role} token, and the tokenizer {facts.name} has none. "
                f"Prepare the data with {flag('special', {role: 'TOKEN'})}."
            )
        return found

    def pad_id(self, column: str) -> int:
        """Gives the id to pad with.

        The end-of-text token stands in where there is no pad token, since masks go by length.
        """
        ids = self.view.tokenizer(column).special_ids
        return self.special_id("eos" if ids["pad"] is None and ids["eos"] is not None else "pad", "Padding", column)

    def pad_ids(self, rows: Sequence[Array], column: str, prefix: str = "") -> Arrays:
        ids, attention = pad(rows, self.pad_id(column), self.multiple)
        attention[:, 0] = 1  # Attention over nothing is NaN.
        return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": attention}

    def pad_types(self, fetched: Fetched) -> Arrays:
        return {name: pad(fetched.lists(name), 0, self.multiple)[0] for name in self._type_columns}


def sequences_in_a_batch(options: BatchOptions, length: int, collator: str) -> int:
    most = options.max_tokens
    if options.whole_records or options.by_source or options.by_length:
        others = "neither whole_records nor by_source nor by_length"
        raise OptionError(f"{collator} chooses a batch's rows itself, so it goes with {others}")
    if most and most < length:
        raise OptionError(f"max_tokens={most} cannot hold one sequence of {collator}")
    return min(options.batch_size or 2**31, most // length if most else 2**31)


def pad(rows: Sequence[Array], fill: int = NO_LABEL, multiple: int = 1) -> tuple[Array, Array]:
    """Pads rows of one type into an int64 array, and also gives a mask that is 1 at their values."""
    lengths = list(map(len, rows))
    width = -(-max(1, *lengths) // multiple) * multiple
    # Filled in the stored type, where that holds `fill`, and widened once: a cast for each row takes longer.
    padded = np.full((len(rows), width), fill, rows[0].dtype if fill >= 0 else np.int64)
    for number, row in enumerate(rows):
        padded[number, : len(row)] = row
    step = b"\1" * width + b"\0" * width
    mask = np.frombuffer(b"".join([step[width - length : 2 * width - length] for length in lengths]), np.uint8)
    return padded.astype(np.int64, copy=False), mask.astype(np.int64).reshape(padded.shape)

"""What a collator is, and the padding that all of them use."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from silo.encode.ragged import Array
from silo.errors import DatasetError, OptionError
from silo.load.table import Fetched, Table
from silo.phrases import excerpt
from silo.store.manifest import NO_LABEL

Arrays = dict[str, Any]


@dataclass(frozen=True)
class Collator(ABC):
    """The user's choice of how rows become a batch. Its repr is part of a loader's state."""

    @abstractmethod
    def bind(self, table: Table, multiple: int) -> "Collation":
        """Refuses data that it cannot serve. Sequences are padded to a `multiple`."""

    def _check_count(self, name: str, least: int) -> None:
        value = getattr(self, name)
        if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
            raise OptionError(f"{type(self).__name__}: expected {name} of {least} or more, got {excerpt(value)}")
        object.__setattr__(self, name, int(value))

    def _require(self, table: Table, column: str, what: str) -> None:
        if column not in table.columns:
            task = table.manifest.provenance.recipe.task
            raise OptionError(
                f"{type(self).__name__} needs {what}, but the {task} data has the columns {', '.join(table.columns)}"
            )


class Collation(ABC):
    """A collator at work on one dataset."""

    def __init__(self, table: Table, multiple: int) -> None:
        self.table, self.multiple = table, multiple

    @abstractmethod
    def sizes(self) -> list[Array]:
        """For every row, each of the dimensions that padding stretches to a batch's largest."""

    def cells(self, sizes: Sequence[Array]) -> Array:
        """The id cells that one row takes in a batch whose largest dimensions are `sizes`."""
        total: Array = np.sum([self.padded(size) for size in sizes], axis=0)
        return total

    def targets(self) -> Array | None:
        """How many terms each row adds to a mean loss; None for one each."""
        return None

    @abstractmethod
    def collate(self, fetched: Fetched, key: int) -> Arrays:
        """`key` seeds this epoch's randomness. A row gets the same draw in whatever batch it is."""

    def add_stand_in_target(self, arrays: Arrays) -> None:
        """A mean over no targets is NaN, and a weight of 0 does not cancel that. So such a batch gets one."""
        labels = arrays["labels"]
        labels[(0, *[slice(None) if labels.dtype.kind == "f" else -1] * (labels.ndim - 1))] = 0

    def padded(self, length: Any) -> Any:
        return -(-np.maximum(1, length, dtype=np.int64) // self.multiple) * self.multiple

    def special_id(self, role: str, needed_by: str, column: str = "input_ids") -> int:
        facts = self.table.tokenizer(column)
        if (found := facts.special_ids[role]) is None:
            raise DatasetError(
                f"{needed_by} needs a {role} token, and the tokenizer {facts.name} has none. "
                f"Prepare the data with --special {role}=TOKEN."
            )
        return found

    def pad_id(self, column: str) -> int:
        """The end-of-text token stands in where there is no pad token, since masks go by length."""
        ids = self.table.tokenizer(column).special_ids
        return self.special_id("eos" if ids["pad"] is None and ids["eos"] is not None else "pad", "Padding", column)

    def pad_ids(self, rows: Sequence[Array], column: str, prefix: str = "") -> Arrays:
        ids, attention = pad(rows, self.pad_id(column), self.multiple)
        attention[:, 0] = 1  # Attention over nothing is NaN.
        return {f"{prefix}input_ids": ids, f"{prefix}attention_mask": attention}

    def pad_types(self, fetched: Fetched) -> Arrays:
        if "token_type_ids" in self.table.columns and self.table.tokenizer("input_ids").pair.has_types:
            return {"token_type_ids": pad(fetched.lists("token_type_ids"), 0, self.multiple)[0]}
        return {}


def pad(rows: Sequence[Array], fill: int = NO_LABEL, multiple: int = 1) -> tuple[Array, Array]:
    """Rows of one type as an int64 array, and one that is 1 where they are."""
    lengths = list(map(len, rows))
    width = -(-max(1, *lengths) // multiple) * multiple
    # Filled in the stored type, where that holds `fill`, and widened once: a cast for each row takes longer.
    padded = np.full((len(rows), width), fill, rows[0].dtype if fill >= 0 else np.int64)
    for number, row in enumerate(rows):
        padded[number, : len(row)] = row
    step = b"\1" * width + b"\0" * width
    mask = np.frombuffer(b"".join([step[width - length : 2 * width - length] for length in lengths]), np.uint8)
    return padded.astype(np.int64, copy=False), mask.astype(np.int64).reshape(padded.shape)

"""The default batches of the text, pairs and parallel tasks, and batches made by the user's own function."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from silo.encode.ragged import Array
from silo.errors import OptionError
from silo.load.collate import Arrays, Collation, Collator, pad
from silo.load.dataset import read_row
from silo.load.passages import Passages
from silo.load.table import Fetched, Table
from silo.load.words import WordLabels
from silo.phrases import excerpt
from silo.store.manifest import ID_COLUMNS, NO_LABEL, Shard
from silo.store.reader import Block


def choose_collator(collate: Any, table: Table) -> Collator:
    if isinstance(collate, Collator):
        return collate
    if collate is None:
        return Passages() if "positive_ids" in table.columns else WordLabels() if "words" in table.columns else Padded()
    if isinstance(collate, type) or not callable(collate):
        raise OptionError(
            "collate: expected a collator such as silo.Causal(), or a function of a list of rows, got "
            f"{excerpt(collate)}"
        )
    return Custom(collate)


@dataclass(frozen=True)
class Padded(Collator):
    def bind(self, table: Table, multiple: int) -> Collation:
        return _Padded(table, multiple)


class _Padded(Collation):
    def __init__(self, table: Table, multiple: int) -> None:
        super().__init__(table, multiple)
        self._columns = [name for name in table.columns if name in ID_COLUMNS]
        self._label_kind = table.options["label_kind"] if "label" in table.columns else None
        self.pad_id(self._columns[0])

    def sizes(self) -> list[Array]:
        return [self.table.lengths(column) for column in self._columns]

    def targets(self) -> Array | None:
        if "target_ids" in self._columns:
            return self.table.lengths("target_ids")
        may_lack_labels = any(
            store.manifest.provenance.recipe.options.get("keep_unlabelled") or store.manifest.summary["unknown_labels"]
            for store in self.table.stores
        )
        return (
            self.table.measure("labelled", self._is_labelled, np.int8) if self._label_kind and may_lack_labels else None
        )

    def _is_labelled(self, _: Shard, block: Block) -> Array:
        return ~np.isnan(block.values["label"]) if self._label_kind == "number" else block.is_present("label")

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        arrays: Arrays = {}
        for column in self._columns:
            if column == "target_ids":
                arrays["labels"] = pad(fetched.lists(column), NO_LABEL, self.multiple)[0]
            else:
                prefix = "" if column in ("input_ids", "source_ids") else column.removesuffix("ids")
                arrays |= self.pad_ids(fetched.lists(column), column, prefix)
        arrays |= self.pad_types(fetched)
        if self._label_kind == "class":
            arrays["labels"] = fetched.values("label").astype(np.int64)
        elif self._label_kind == "number":
            arrays["labels"] = np.nan_to_num(fetched.values("label"), nan=NO_LABEL).astype(np.float32)
        elif self._label_kind == "multi":
            arrays["labels"] = self._multi_hot(fetched)
        return arrays

    def _multi_hot(self, fetched: Fetched) -> Array:
        labels = np.zeros((len(fetched.rows), len(self.table.manifest.labels["label"])), np.float32)
        for hot, active, (block, row) in zip(labels, fetched.lists("label"), fetched.places, strict=True):
            hot[active] = 1
            if not len(active) and block.python("label", row) is None:
                hot[:] = NO_LABEL
        return labels


@dataclass(frozen=True, repr=False)
class Custom(Collator):
    function: Callable[[list[dict[str, Any]]], Mapping[str, Any]]

    def __repr__(self) -> str:
        return f"the function {getattr(self.function, '__qualname__', type(self.function).__name__)}"

    def bind(self, table: Table, multiple: int) -> Collation:
        return _Custom(table, multiple, self)


class _Custom(Collation):
    """Rows are grouped as the task's default batches would group them, and each counts as one target."""

    def __init__(self, table: Table, multiple: int, options: Custom) -> None:
        super().__init__(table, multiple)
        self._options = options

    def sizes(self) -> list[Array]:
        return choose_collator(None, self.table).bind(self.table, self.multiple).sizes()

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        return dict(self._options.function([read_row(self.table, row) for row in fetched.rows.tolist()]))

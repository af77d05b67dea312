"""The default batches of most tasks: each column padded as its role asks."""

from dataclasses import dataclass

import numpy as np

from silo.arrays import Array
from silo.dataset.fetched import Fetched
from silo.dataset.shards.reader import Block
from silo.dataset.view import Figure, View, figure_of
from silo.format.manifest import Shard
from silo.loader.collators.base import Arrays, Collation, Collator, pad
from silo.schema import NO_LABEL


@dataclass(frozen=True)
class Padded(Collator):
    def bind(self, view: View, multiple: int) -> Collation:
        return _Padded(view, multiple)


class _Padded(Collation):
    def __init__(self, view: View, multiple: int) -> None:
        super().__init__(view, multiple)
        self._columns, self._label_kind = view.schema.names("ids"), view.schema.label_kind
        self._keys = {name: view.schema[name].batch_name or name for name in view.schema.names("ids", "mask")}
        self._positions = [view.schema[name] for name in view.schema.names("position")]
        self.may_pad_left = not (self._positions or view.schema.names("mask", "words"))
        self.pad_id(self._columns[0])

    def sizes(self) -> list[Figure]:
        return list(map(self.lengths, self._columns))

    def targets(self) -> Figure | None:
        if target := next((name for name in self._columns if self._keys[name] == "labels"), None):
            return self.lengths(target)
        if self.view.lacks_answers and self.view.manifest.preparation.untagged == self.view.manifest.preparation.kept:
            return np.zeros_like
        may_lack_labels = (
            any(
                store.manifest.provenance.recipe.options.get("keep_unlabelled")
                or store.manifest.preparation.unknown_labels
                for store in self.view.stores
            )
            or self.view.manifest.labels.get("label") == []
        )
        is_measured = self._label_kind and may_lack_labels
        return figure_of(self.view.measure("labelled", self._is_labelled)) if is_measured else None

    def _is_labelled(self, _: Shard, block: Block) -> Array:
        if self._label_kind == "class":
            return block.values["label"] != NO_LABEL
        return ~np.isnan(block.values["label"]) if self._label_kind == "number" else block.is_present("label")

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        arrays: Arrays = {}
        for column, name in self._keys.items():
            if column in self._columns and name != "labels":
                arrays |= self.pad_ids(fetched.lists(column), column, name.removesuffix("input_ids"))
            elif name == "labels":
                arrays[name] = pad(fetched.lists(column), NO_LABEL, self.multiple)[0]
            else:
                arrays[name] = pad(self.view.masks(fetched, column), 0, self.multiple)[0]
        arrays |= self.pad_types(fetched)
        arrays |= {column.batch_name: fetched.values(column.name).astype(np.int64) for column in self._positions}
        if self._label_kind == "class":
            arrays["labels"] = fetched.values("label").astype(np.int64)
        elif self._label_kind == "number":
            arrays["labels"] = np.nan_to_num(fetched.values("label"), nan=NO_LABEL).astype(np.float32)
        elif self._label_kind == "multi":
            arrays["labels"] = self._multi_hot(fetched)
        return arrays

    def _multi_hot(self, fetched: Fetched) -> Array:
        labels = np.zeros((len(fetched.rows), len(self.view.manifest.labels["label"])), np.float32)
        for hot, active, (block, row) in zip(labels, fetched.lists("label"), fetched.places, strict=True):
            hot[active] = 1
            if not len(active) and block.python("label", row) is None:
                hot[:] = NO_LABEL
        return labels

"""The default batches of most tasks: each column padded as its role asks."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.fetched import Fetched
from silo.dataset.shards.reader import Block
from silo.dataset.view import Figure, View, figure_of
from silo.format.manifest import Shard
from silo.loader.collators.base import Arrays, Collation, Collator, pad
from silo.schema import NO_LABEL, SHARES, Column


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
        self._labels = [view.schema[name] for name in view.schema.names("label")]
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
        for label in self._labels:
            arrays["labels" if label.name == "label" else label.name] = self._label(fetched, label)
        return arrays

    def _label(self, fetched: Fetched, column: Column) -> Array:
        if column.kind == "class":
            return fetched.values(column.name).astype(np.int64)
        if column.kind == "number":
            return np.nan_to_num(fetched.values(column.name), nan=NO_LABEL).astype(np.float32)
        labels = np.zeros((len(fetched.rows), len(self.view.manifest.labels[column.name])), np.float32)
        shares: Iterable[Any] = fetched.lists(SHARES.name) if SHARES in self.view.schema.columns else repeat(1)
        for own, classes, share in zip(labels, fetched.lists(column.name), shares, strict=False):
            own[classes] = share
        labels[~np.array(fetched.are_present(column.name))] = NO_LABEL
        return labels

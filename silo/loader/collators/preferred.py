"""Batches of a chosen and a rejected answer, or of one answer and its label. A row is one target."""

from dataclasses import dataclass

import numpy as np

from silo.dataset.fetched import Fetched
from silo.dataset.view import Figure, View
from silo.loader.collators.base import Arrays, Collation, Collator, pad
from silo.schema import NO_LABEL


@dataclass(frozen=True)
class Preferred(Collator):
    def bind(self, view: View, multiple: int) -> Collation:
        return _Preferred(view, multiple)


class _Preferred(Collation):
    may_pad_left = labels_follow_ids = True

    def __init__(self, view: View, multiple: int) -> None:
        super().__init__(view, multiple)
        self._columns = view.schema.names("ids")
        self.pad_id(self._columns[0])

    def sizes(self) -> list[Figure]:
        return list(map(self.lengths, self._columns))

    def collate(self, fetched: Fetched, key: int) -> Arrays:
        arrays: Arrays = {}
        for column, mask in zip(self._columns, self.view.schema.names("mask"), strict=True):
            arrays |= self.pad_ids(fetched.lists(column), column, side := column.removesuffix("ids"))
            is_trained = pad(fetched.lists(mask), 0, self.multiple)[0]
            arrays[f"{side}labels"] = np.where(is_trained, arrays[f"{side}input_ids"], NO_LABEL)
        if self.view.schema.label_kind:
            arrays["label"] = fetched.values("label").astype(np.int64)
        return arrays

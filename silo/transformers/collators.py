"""The kind of batch that a model needs, and transformers' own collators as silo's."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.documents import ended, is_plain_text, with_column
from silo.dataset.fetched import Fetched
from silo.dataset.for_models import ForModels, tag_column
from silo.dataset.shards.reader import ragged_of
from silo.dataset.tables import gathered
from silo.dataset.view import View
from silo.errors import OptionError
from silo.loader.collators.base import Collation, Collator
from silo.loader.collators.causal import Causal
from silo.loader.collators.choose import Custom, CustomRows
from silo.loader.collators.masked import Masked
from silo.loader.collators.words import TokenIds, TokenLabels
from silo.schema import NO_LABEL, WEIGHT
from silo.transformers import models

_TRIAL_ROWS = 8


def collator_for(view: View, model: Any) -> Collator | None:
    """Chooses the collator that a model needs, or None for the data's own."""
    if view.schema.names("words"):
        return TokenLabels(column) if (column := tag_column(view)) else TokenIds()
    if [name for name in view.columns if name != WEIGHT.name] == ["input_ids"] and models.is_causal(model):
        return Causal(max_length=models.setting(model, "max_position_embeddings"))
    if view.schema.names("ids") == ["input_ids"] and models.is_a(model, "ForMaskedLM"):
        return Masked()
    return None


@dataclass(frozen=True)
class Stock(Custom):
    """A Trainer's `data_collator`, which takes rows as `to_datasets` gives them."""

    kept: tuple[str, ...] = ()
    """The kept fields that the collator gets."""
    ends_texts: bool = False

    def bind(self, view: View, multiple: int) -> Collation:
        return _StockRows(view, multiple, self)

    def check_keeps_masks(self, view: View) -> None:
        """Raises OptionError if the collator overwrites a chat's mask with labels of its own.

        It tries single rows, since a collator that makes its own labels may be unable to pad the given ones.
        """
        if not view.schema.mask_of("input_ids"):
            return
        for row in _StockRows(view, 1, self).rows_at(np.arange(min(len(view), _TRIAL_ROWS))):
            given = Counter(row["labels"])
            made = Counter(np.asarray(self.function([row]).get("labels", [])).ravel().tolist())
            if (made - given).keys() - {NO_LABEL}:
                name = getattr(self.function, "__name__", type(self.function).__name__)
                raise OptionError(
                    f"Trainer: {name} overwrites the mask with labels of its own, so prompts would be trained too. "
                    "Leave data_collator out, or pass DataCollatorForSeq2Seq, which keeps the labels."
                )


class _StockRows(CustomRows):
    def __init__(self, view: View, multiple: int, options: Stock) -> None:
        super().__init__(view, multiple, options)
        self._columns = ForModels([view], kept=list(options.kept))
        self._facts = view.manifest.tokenizers[0]
        self._eos = self._facts.special_ids["eos"] if options.ends_texts and is_plain_text(view) else None
        self._is_last = view.ends_record() if self._eos is not None else None

    def rows(self, fetched: Fetched) -> list[dict[str, Any]]:
        return self.rows_at(fetched.rows)

    def rows_at(self, rows: Array) -> list[dict[str, Any]]:
        table = gathered(self.view, rows, self._columns.columns).table
        if self._eos is not None and self._is_last is not None:
            ids, limit = ragged_of(table["input_ids"]), self._facts.model_max_length
            table = with_column(table, "input_ids", ended(self.view, ids, self._is_last[rows], self._eos, limit))
        return self._columns.batch(table).to_pylist()

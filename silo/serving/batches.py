"""Pads the rows of requests, with the collations that made the training's batches wherever those need no dataset."""

from typing import Any, cast

import numpy as np

from silo.dataset.fetched import Fetched
from silo.dataset.held import AsFetched, HeldRows
from silo.loader.batch import Batch
from silo.loader.collators.base import Arrays, Collation, Collator
from silo.loader.collators.choose import choose_collator
from silo.loader.collators.padded import Padded
from silo.loader.collators.reranking import PairMaker, Reranking
from silo.loader.collators.words import TokenIds, TokenLabels, WordGrid
from silo.schema import NO_LABEL
from silo.serving.saved import Serving

SERVED_COLLATORS = TokenIds, TokenLabels, WordGrid, Reranking
"""Those that shape what a model takes. The others, such as `Masked`, only make an objective."""


class BatchMaker:
    """Makes the batches of requests whose rows have one schema."""

    def __init__(self, like: HeldRows, collate: Collator | None, serving: Serving) -> None:
        schema, self._serving = like.schema, serving
        self._lists, self._mask = schema.names("id_lists"), schema.mask_of("input_ids")
        if isinstance(collate, TokenLabels) and collate.column not in like.columns:
            collate = TokenIds()
        is_padded = self._lists or schema.collator == "Causal" or isinstance(collate, Reranking)
        self._collation: Collation = (Padded() if is_padded else choose_collator(collate, like)).bind(like, 1)
        joins_pairs = schema.collator == "EachChoice" or (isinstance(collate, Reranking) and self._lists)
        self._pairs = PairMaker(self._collation, getattr(collate, "max_length", None)) if joins_pairs else None
        is_prompt = like.manifest.provenance.recipe.chat and not schema.names("mask")
        self._pads_left = (serving.padding_side or ("left" if is_prompt else "right")) == "left"

    def batch(self, rows: HeldRows) -> Batch:
        fetched = cast(Fetched, AsFetched(rows))
        arrays = self._with_lists(rows) if self._lists else self._collation.collate(fetched, 0)
        if self._mask and self._mask in arrays:
            arrays["labels"] = np.where(arrays.pop(self._mask), arrays["input_ids"], NO_LABEL)
            self._collation.labels_follow_ids = True
        if self._pads_left:
            self._collation.move_padding_left(arrays)
        if not self._serving.takes_type_ids:
            arrays.pop("token_type_ids", None)
        if self._serving.pad_id is not None and "input_ids" in arrays:
            arrays["input_ids"][arrays["attention_mask"] == 0] = self._serving.pad_id
        return Batch(arrays)

    def _with_lists(self, rows: HeldRows) -> Arrays:
        """Gives each question with all its passages or choices, in their order."""
        column = rows.columns[0]
        own = [[text for texts in lists for text in texts] for lists in zip(*map(rows.lists, self._lists), strict=True)]
        width, nothing = max(1, *map(len, own)), np.empty(0, rows.tokenizer(self._lists[0]).dtype)
        texts = [text for each in own for text in [*each, *[nothing] * (width - len(each))]]
        mask: dict[str, Any] = {
            "passage_mask": (np.arange(width) < np.array(list(map(len, own)))[:, None]).astype(np.int64)
        }
        if rows.schema.collator == "EachChoice":
            mask = {"labels": np.array(rows.lists("label"), np.int64)} if "label" in rows.columns else {}
        if self._pairs:
            return self._pairs.by_question(rows.lists(column), texts) | mask
        passages = self._collation.pad_ids(texts, self._lists[0], "passage_")
        shaped = {name: array.reshape(len(own), width, -1) for name, array in passages.items()}
        return self._collation.pad_ids(rows.lists(column), column, "query_") | shaped | mask

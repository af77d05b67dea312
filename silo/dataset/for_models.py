"""Rows under the names that transformers' models and collators know."""

from typing import Any

import numpy as np
import pyarrow as pa

from silo.arrays import Array, Ragged, offsets_of
from silo.dataset.arrow import Plain, as_lists, trained_labels
from silo.dataset.shards.reader import ragged_of
from silo.dataset.view import View
from silo.phrases import bad_option, listing
from silo.schema import NO_LABEL, SHARES, Column

_AS_THEY_ARE = ("ids", "id_lists", "references", "scores", "position", "weight")


def tag_column(view: View, given: str | None = None) -> str | None:
    """Names the column whose labels a tagger learns: the `given` one, or else the first with classes."""
    columns = [name for name in view.schema.names("word_label") if name in view.manifest.labels]
    if given not in (None, *columns):
        raise bad_option("column", f"a column of words' labels ({listing(columns)})", given)
    return given or next(iter(columns), None)


def class_column(view: View) -> str:
    """Names the column whose classes a model's one head predicts, even if the data lacks it."""
    return (tag_column(view) or "tag") if view.schema.names("words") else "label"


class ForModels(Plain):
    def __init__(self, views: list[View], column: str | None = None, kept: list[str] | None = None) -> None:
        """Chooses the columns for a model. `column` has the labels that a tagger learns.

        `kept` names the kept fields to give, and by default those that the user asked for.
        """
        self._tags = tag_column(views[0], column)
        super().__init__(views, views[0].options["keep"] if kept is None else kept)

    def class_names(self) -> dict[str, list[str]]:
        column = self._tags or ("label" if self.view.schema.label_kind == "class" else None)
        return {"labels": self.view.manifest.labels[column]} if column else {}

    def _arrays(self, table: Any) -> dict[str, Any]:
        plain, schema, arrays = super()._arrays(table), self.view.schema, {}
        for column in map(schema.__getitem__, self.columns):
            name, array = column.batch_name or column.name, plain[column.name]
            if column.role == "ids" and name != "labels":
                side, ids = name.removesuffix("input_ids").removesuffix("ids"), ragged_of(array)
                arrays[f"{side}input_ids"] = array
                arrays[f"{side}attention_mask"] = as_lists(Ragged(np.ones(len(ids.values), np.int8), ids.offsets))
                if mask := schema.mask_of(column.name):
                    arrays[f"{side}labels"] = trained_labels(array, table[mask])
                    arrays |= {column.name: array}  # RewardTrainer knows a pair's ids by their own names.
            elif column.role == "label":
                shares = ragged_of(table[SHARES.name]).values if SHARES in schema.columns else None
                arrays["labels" if name == "label" else name] = self._label(column, array, shares)
            elif column.name == self._tags:
                arrays["labels"] = self._on_pieces(ragged_of(array).values, table)
            elif column.role in _AS_THEY_ARE or (column.role == "type_ids" and self._uses_types):
                arrays[name] = array
        kept = schema.names("kept")
        return arrays | {
            f"kept_{name}" if name in arrays else name: plain[name] for name in self.columns if name in kept
        }

    @property
    def _uses_types(self) -> bool:
        return self.view.manifest.tokenizers[0].pair.has_types

    def _label(self, column: Column, array: Any, shares: Array | None) -> Any:
        if (kind := column.kind) != "multi":
            return array.fill_null(NO_LABEL).cast(pa.float32() if kind == "number" else pa.int64(), safe=False)
        active, count = ragged_of(array), len(self.view.manifest.labels[column.name])
        hot = np.zeros((len(active), count), np.float32)
        hot[np.arange(len(active)).repeat(active.lengths), active.values] = 1 if shares is None else shares
        hot[array.is_null().to_numpy(zero_copy_only=False)] = NO_LABEL
        return as_lists(Ragged(hot.ravel(), np.arange(len(hot) + 1) * count))

    def _on_pieces(self, tags: Array, table: Any) -> Any:
        ids, words = ragged_of(table["input_ids"]), ragged_of(table["word_lengths"])
        pieces_before = offsets_of(words.values)
        shifts = (
            ids.offsets[:-1] + len(self.view.tokenizer("input_ids").single.prefix) - pieces_before[words.offsets[:-1]]
        )
        labels = np.full(len(ids.values), NO_LABEL, np.int64)
        labels[pieces_before[:-1] + shifts.repeat(words.lengths)] = tags
        return as_lists(Ragged(labels, ids.offsets))

"""From a batch to what one model's forward takes."""

from typing import Any

import torch

from silo.dataset.view import View
from silo.loader.batch import Batch
from silo.loader.fields import as_numbers, is_numeric, is_whole_in
from silo.schema import NO_LABEL
from silo.transformers import models
from silo.transformers.packing import unknown_boundaries


class ModelInputs:
    def __init__(self, view: View, model: Any, kept: list[str], pad_id: int | None, shifts_labels: bool) -> None:
        """Finds out what the model's forward takes.

        Batches will get the `kept` fields, and `pad_id` if that is given.
        """
        self._view, self._kept, self._pad_id = view, kept, pad_id
        self.fractional_fields = [name for name in kept if not is_whole_in(view, name)]
        self._unknown = unknown_boundaries(model) if "input_ids" in models.parameters(model) else frozenset()
        self._takes_types = models.takes_type_ids(model)
        self._shift = getattr(model, "prepare_decoder_input_ids_from_labels", None) if shifts_labels else None

    def of(self, batch: Batch) -> dict[str, Any]:
        unknown = self._unknown if "cu_seq_lens_q" in batch else ()
        inputs = {name: value for name, value in batch.items() if name not in unknown}
        if not self._takes_types:
            inputs.pop("token_type_ids", None)
        if self._pad_id is not None and {"input_ids", "attention_mask"} <= inputs.keys():
            inputs["input_ids"] = inputs["input_ids"].masked_fill(inputs["attention_mask"] == 0, self._pad_id)
        if self._shift and "labels" in inputs:
            inputs.setdefault("decoder_input_ids", self._shift(labels=inputs["labels"]))
        return inputs | {name: self._field(name, batch) for name in self._kept if name not in inputs}

    def with_labels(self, inputs: dict[str, Any]) -> dict[str, Any]:
        """Leaves out the rows whose number or set of classes is missing, since those losses do not ignore -100."""
        if self._view.schema.label_kind not in ("number", "multi") or not torch.is_tensor(inputs.get("labels")):
            return inputs
        is_labelled = labelled_rows(inputs["labels"])
        if is_labelled.all() or not is_labelled.any():
            return inputs
        return {name: _rows_of(value, is_labelled) for name, value in inputs.items()}

    def _field(self, name: str, batch: Batch) -> Any:
        """Gives a kept field of a batch's rows.

        Numbers become a tensor, and lists of them are padded with 0. Anything else stays a list.
        """
        values = self._view.fetch(batch._made_of).kept(name)
        if not any(map(is_numeric, values)):
            return values
        return torch.as_tensor(as_numbers(self._view, batch._made_of, name, values, name not in self.fractional_fields))


def labelled_rows(labels: Any) -> Any:
    return labels.reshape(len(labels), -1).ne(NO_LABEL).any(dim=1)


def _rows_of(value: Any, is_wanted: Any) -> Any:
    if isinstance(value, list) and len(value) == len(is_wanted):
        return [item for item, wanted in zip(value, is_wanted.tolist(), strict=True) if wanted]
    return value[is_wanted] if torch.is_tensor(value) and value.shape[:1] == is_wanted.shape else value

"""What a model needs of the data: the kind of batch, and ids that mean the same to both."""

import contextlib
import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from silo.dataset.dataset import Dataset
from silo.dataset.fetched import Fetched
from silo.dataset.for_models import ForModels, tag_column
from silo.dataset.mix import Mix
from silo.dataset.tables import gathered
from silo.dataset.view import View
from silo.errors import DatasetError, TokenizerError
from silo.loader.collators.base import Collation, Collator
from silo.loader.collators.causal import Causal
from silo.loader.collators.choose import Custom, CustomRows
from silo.loader.collators.masked import Masked
from silo.loader.collators.padded import Padded
from silo.loader.collators.words import TokenLabels

_SPARE_EMBEDDINGS = 1024
"""Models round their vocabulary up, and users add tokens."""


def _bare(model: Any) -> Any:
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def _setting(model: Any, name: str) -> Any:
    return getattr(getattr(model, "config", None), name, None)


def is_causal(model: Any) -> bool:
    return hasattr(model, "can_generate") and model.can_generate() and not _setting(model, "is_encoder_decoder")


def takes_type_ids(model: Any) -> bool:
    parameters = inspect.signature(_bare(model).forward).parameters
    return bool(_setting(model, "type_vocab_size")) or ("token_type_ids" in parameters and not is_causal(model))


def collator_for(view: View, model: Any) -> Collator | None:
    """None for the data's own."""
    if view.schema.names("words"):
        return TokenLabels(column) if (column := tag_column(view)) else Padded()
    if view.columns == ["input_ids"] and is_causal(model):
        return Causal(max_length=_setting(model, "max_position_embeddings"))
    if view.schema.names("ids") == ["input_ids"] and type(_bare(model)).__name__.endswith("ForMaskedLM"):
        return Masked()
    return None


def doubts(data: Dataset | Mix, model: Any, tokenizer: Any, training_data: Dataset | Mix | None) -> Iterator[str]:
    checks: dict[str, Any] = {"tokenizer": tokenizer if hasattr(tokenizer, "backend_tokenizer") else None}
    with contextlib.suppress(AttributeError, NotImplementedError):
        checks["vocab_size"] = model.get_input_embeddings().num_embeddings
    if training_data not in (None, data):
        checks["like"] = next(iter(training_data.parts.values())) if isinstance(training_data, Mix) else training_data
    for name, value in checks.items():
        try:
            data.check(**{name: value})
        except (DatasetError, TokenizerError) as error:
            yield str(error)
    view = data._view
    path, facts = view.stores[0].path, view.manifest.tokenizers[0]
    if not checks["tokenizer"] and (size := checks.get("vocab_size", 0)) > facts.vocab_size * 1.02 + _SPARE_EMBEDDINGS:
        yield (
            f"{path}: its tokenizer {facts.name} has {facts.vocab_size:,} ids, but the model has {size:,}. "
            "Prepare the data with the model's own tokenizer, or pass that as processing_class to have it compared."
        )
    classes = [len(names) for names in data.labels.values()] or [1] * (view.schema.label_kind == "number")
    if classes and "Classification" in type(_bare(model)).__name__ and _setting(model, "num_labels") not in classes:
        yield f"{path}: it needs num_labels={classes[0]}, but the model has {_setting(model, 'num_labels')}."


@dataclass(frozen=True)
class Stock(Custom):
    """A Trainer's `data_collator`, which takes rows as `to_datasets` gives them."""

    def bind(self, view: View, multiple: int) -> Collation:
        return _StockRows(view, multiple, self)


class _StockRows(CustomRows):
    def __init__(self, view: View, multiple: int, options: Custom) -> None:
        super().__init__(view, multiple, options)
        self._columns = ForModels([view], with_kept=False)

    def rows(self, fetched: Fetched) -> list[dict[str, Any]]:
        table = gathered(self.view, fetched.rows, self._columns.columns).table
        return self._columns.batch(table).to_pylist()

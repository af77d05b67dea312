"""A dataset's batches in the form in which each kind of loss takes them."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from silo.arrays import Array, as_array
from silo.dataset.dataset import Dataset
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.loader.batch import Batch
from silo.loader.collators.padded import Padded
from silo.loader.collators.passages import Passages
from silo.loader.collators.reranking import PairMaker, Reranking
from silo.phrases import counted, flag
from silo.serving.saved import Serving
from silo.torch import DataLoader
from silo.transformers import checks
from silo.transformers.feed import Feed

_OF_ONE_PAIR = ("BinaryCrossEntropyLoss", "CrossEntropyLoss", "MSELoss")
_OF_A_LIST = ("LambdaLoss", "RankNetLoss", "ListNetLoss", "ListMLELoss", "PListMLELoss", "ADRMSELoss")
_OF_A_TEACHER = ("MSELoss", "MarginMSELoss", "DistillKLDivLoss")
_OF_JUDGMENTS = ("BinaryCrossEntropyLoss", "CrossEntropyLoss", "LambdaLoss")
"""These take 1 and 0 even where there is a teacher, whose logits would be no probabilities and no gains."""
_KNOWN = {*_OF_ONE_PAIR, *_OF_A_LIST, *_OF_A_TEACHER}


def loss_name(loss: Any) -> str:
    """Names the library's loss that a loss is, wraps or is derived from. It gives "" for one that takes columns."""
    kinds = (kind for part in loss.modules() for kind in type(part).__mro__)
    return next((kind.__name__ for kind in kinds if _is_known(kind)), "")


def _is_known(kind: type) -> bool:
    return kind.__name__ in _KNOWN and kind.__module__.startswith("sentence_transformers.")


class Inputs(NamedTuple):
    """Stands in for `ModelInputs`."""

    of: Callable[[Batch], dict[str, Any]]

    def with_labels(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return inputs


class _Feed(Feed):
    takes_joined_pairs = False

    def __init__(self, trainer: Any, given: Dataset, training: Dataset | None) -> None:
        """Checks the data against the model and the loss. Raises DatasetError or OptionError."""
        self._trainer, self._given, self.data, view = trainer, given, given, given._view
        self._padding_tokenizer, self.other_classes, self._classes = None, {}, {}
        self._loss, self._has_passages = loss_name(trainer.loss), view.schema.collator == "Passages"
        may_use_other_rows = not _is_known(type(trainer.loss))
        self._collate = (trainer.collate or Passages(distinct=may_use_other_rows)) if self._has_passages else Padded()
        checks.check_parallelism(trainer)
        checks.check_ids(view, trainer.model.transformers_model, trainer.processing_class, None)
        checks.check_lengths(view, trainer.model.transformers_model, self._collate)
        self._check_kind(view)
        self._check_labels(view)

    @cached_property
    def inputs(self) -> Any:
        return Inputs(self._of_passages if self._has_passages else self._of_pairs)

    def for_training(self) -> DataLoader:
        """Gives ranks that gather their passages one step to share, with equally many questions for each."""
        gathers = any(getattr(part, "gather_across_devices", False) for part in self._trainer.loss.modules())
        if gathers and self._trainer.args.world_size > 1:
            self._trainer.loader_options = {"by_source": True, "drop_last": True} | self._trainer.loader_options
        return super().for_training()

    def _serving(self) -> Serving:
        joins = self.takes_joined_pairs and self._has_passages
        return Serving(collate=Reranking(max_length=self._trainer.model.max_seq_length).identity() if joins else None)

    def _of_passages(self, batch: Batch) -> dict[str, Any]:
        raise NotImplementedError

    def _of_pairs(self, batch: Batch) -> dict[str, Any]:
        raise NotImplementedError

    def _check_kind(self, view: View) -> None:
        args, name = self._trainer.args, type(self._trainer).__name__
        if args.prompts or args.router_mapping:
            remedy = f"Prepare the data with {flag('query_prefix')} and {flag('passage_prefix')}."
            raise OptionError(
                f"{name}: prompts and router_mapping do not apply to texts that are ids already. {remedy}"
            )
        is_joined = self.takes_joined_pairs and bool(view.schema.names("type_ids")) and len(view.columns) <= 3
        if not (self._has_passages or "second_ids" in view.columns or is_joined):
            pairs = "pairs" if self.takes_joined_pairs else f"pairs with {flag('separate', True)}"
            task = view.manifest.provenance.recipe.task
            raise OptionError(f"{name}: expected retrieval data, or {pairs}, got data of the {task} task.")
        # Pairs accept Passages too, since a trainer that learns from passages may be evaluated on pairs.
        if not isinstance(self._trainer.collate, Passages | None):
            raise OptionError(f"{name}: expected silo.Passages(…) or no collate, since the loss joins the texts.")

    def _check_labels(self, view: View) -> None:
        path, has_scores = view.stores[0].path, bool(view.schema.names("scores"))
        if view.schema.names("weight"):
            raise DatasetError(f"{path}: has weights, which these losses would ignore. Prepare it without them.")
        if not self._has_passages:
            label_counts = [store.manifest.preparation.unknown_labels for store in view.stores]
            if view.schema.label_kind and (view.options["keep_unlabelled"] or any(label_counts)):
                raise DatasetError(f"{path}: may have pairs without a label, which these losses would take for -100.")
            return
        if self._loss in _OF_A_TEACHER and not has_scores:
            remedy = f"Prepare it with {flag('scores')}, or from records that have pos_scores and neg_scores."
            raise DatasetError(f"{path}: {self._loss} needs a teacher's scores, and the data has none. {remedy}")
        with_gaps = (store.manifest for store in view.stores if not store.manifest.provenance.recipe.options["scores"])
        if self._takes_scores and (count := sum(each.preparation.passages_unscored for each in with_gaps)):
            remedy = "Score them, or drop their records in a transform."
            raise DatasetError(f"{path}: has {counted(count, 'passage')} without a teacher's score. {remedy}")

    @property
    def _takes_scores(self) -> bool:
        return bool(self._loss) and self._loss not in _OF_JUDGMENTS and bool(self.data._view.schema.names("scores"))

    def _filled(self, batch: Batch) -> Array:
        """Gives the place of the passage that stands in each place of each row, counted through the batch.

        Under a teacher, a row that lacks a negative repeats one of its own, since no other has a score for it.
        """
        if self._loss not in _OF_A_TEACHER:
            return batch._filled_places()
        is_real = as_array(batch["passage_mask"]).astype(bool)
        places = np.arange(is_real.size).reshape(is_real.shape)
        for own, real in zip(places, is_real, strict=True):
            own[~real] = np.resize(own[real][1:] if real.sum() > 1 else own[0], (~real).sum())
        return places


class EmbeddingFeed(_Feed):
    def _of_passages(self, batch: Batch) -> dict[str, Any]:
        places = self._filled(batch)
        sides = enumerate(batch._sides_at(places))
        inputs = {f"text{at}_{name}": array for at, side in sides for name, array in side.items()}
        return inputs | ({"label": batch["passage_scores"].ravel()[places]} if "passage_scores" in batch else {})

    def _of_pairs(self, batch: Batch) -> dict[str, Any]:
        return {"label" if name == "labels" else name: array for name, array in batch.items()}


class Ids:
    """Stands for a text on its way through a cross-encoder's loss, which hands it to the model's `preprocess`."""

    def __init__(self, ids: Array, types: Array | None = None) -> None:
        self.ids, self.types = ids, types


class RerankingFeed(_Feed):
    takes_joined_pairs = True

    def preprocess(self, pairs: list[tuple[Ids, Ids | None]]) -> dict[str, Any]:
        """Does what a cross-encoder's `preprocess` does. A pair that is joined already has no second text."""
        firsts, seconds = [first.ids for first, _ in pairs], [second.ids for _, second in pairs if second]
        if seconds:
            arrays = self._pairs.arrays(firsts, seconds)
        else:
            arrays = self._pairs.padded(firsts, [first.types for first, _ in pairs if first.types is not None])
        batch = Batch(arrays)
        if self._trainer.processing_class.padding_side == "left":
            self._padding.move_padding_left(batch)
        return dict(batch.to("cpu"))

    @cached_property
    def _padding(self) -> Any:
        return Padded().bind(self.data._view, 1)

    @cached_property
    def _pairs(self) -> PairMaker:
        return PairMaker(self._padding, self._trainer.model.max_seq_length)

    def _of_passages(self, batch: Batch) -> dict[str, Any]:
        queries, passages = _texts(batch, "query_"), _texts(batch, "passage_")
        is_real = as_array(batch["passage_mask"]).astype(bool)
        labels = (
            batch["passage_scores"] if self._takes_scores else torch.eye(1, is_real.shape[1]).repeat(len(queries), 1)
        )
        if self._loss in _OF_ONE_PAIR:
            rows, places = np.nonzero(is_real)[0], np.flatnonzero(is_real)
            texts = {"query": [queries[at] for at in rows], "passage": [passages[at] for at in places]}
            own = labels.ravel()[places]
            return texts | {"label": own.long() if self._loss == "CrossEntropyLoss" else own}
        if self._loss in _OF_A_LIST:
            lists = [row * is_real.shape[1] + np.flatnonzero(real) for row, real in enumerate(is_real)]
            texts = {"query": queries, "passages": [[passages[at] for at in own] for own in lists]}  # type: ignore[misc]
            return texts | {"label": [labels.ravel()[own] for own in lists]}
        filled = self._filled(batch)
        columns = {f"passage{at}": [passages[place] for place in own] for at, own in enumerate(filled.T)}
        return {"query": queries, **columns, "label": labels.ravel()[filled]}

    def _of_pairs(self, batch: Batch) -> dict[str, Any]:
        is_joined = "input_ids" in batch
        firsts = _texts(batch, "" if is_joined else "first_")
        texts = {"first": firsts, "second": [None] * len(firsts) if is_joined else _texts(batch, "second_")}
        return texts | ({"label": batch["labels"]} if "labels" in batch else {})


def _texts(batch: Batch, side: str) -> list[Ids]:
    """Takes the padding off each sequence of one side again."""
    names = (f"{side}{name}" for name in ("attention_mask", "input_ids", "token_type_ids"))
    masks, *columns = (as_array(batch[name].flatten(end_dim=-2)) for name in names if name in batch)
    return [Ids(*(column[at][mask > 0] for column in columns)) for at, mask in enumerate(masks)]

"""The trainers. They get their batches, their ranks and their resuming from `TrainerMixin`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sentence_transformers

from silo.dataset.dataset import Dataset
from silo.errors import OptionError
from silo.sentence_transformers.feeds import EmbeddingFeed, Ids, RerankingFeed
from silo.transformers.trainer import TrainerMixin, replaced


class _Mixin(TrainerMixin):
    _DATA_COLLATOR_AT = 6

    def preprocess_dataset(self, dataset: Any = None, dataset_name: str | None = None) -> Any:
        if dataset_name == "train" and isinstance(dataset, dict) and _has_ours(dataset):
            raise OptionError("expected one dataset to train on, got a dict of them. Join them with silo.mix.")
        return dataset if _has_ours(dataset) else super().preprocess_dataset(dataset, dataset_name)

    def add_model_card_callback(self, default_args_dict: dict[str, Any]) -> None:
        """Keeps silo's datasets from the model card, which would quote their texts."""
        ours = {name: None for name in ("train_dataset", "eval_dataset") if _has_ours(getattr(self, name))}
        with replaced(self, **ours):
            super().add_model_card_callback(default_args_dict)


def _has_ours(data: Any) -> bool:
    return any(isinstance(each, Dataset) for each in (data.values() if isinstance(data, dict) else [data]))


class SentenceTransformerTrainer(_Mixin, sentence_transformers.SentenceTransformerTrainer):  # type: ignore[misc]
    """The library's trainer of embeddings, on retrieval data or on pairs with `separate`.

    `collate=silo.Passages(…)` says how many negatives to draw. A teacher's scores are the loss's labels.
    """

    _feed_class = EmbeddingFeed


class CrossEncoderTrainer(_Mixin, sentence_transformers.CrossEncoderTrainer):  # type: ignore[misc]
    """The library's trainer of rerankers, on retrieval data or on pairs.

    `collate=silo.Passages(…)` says how many negatives to draw. Each loss gets pairs, columns or lists, as it needs.
    """

    _feed_class = RerankingFeed

    def training_step(self, *arguments: Any, **keywords: Any) -> Any:
        with self._taking_ids():  # A cached loss reads its texts again in the backward pass.
            return super().training_step(*arguments, **keywords)

    def prediction_step(self, *arguments: Any, **keywords: Any) -> Any:
        with self._taking_ids():
            return super().prediction_step(*arguments, **keywords)

    @contextmanager
    def _taking_ids(self) -> Iterator[None]:
        """Lets the model's `preprocess` take the ids that stand for texts, since these losses call it themselves."""
        of_texts = self.model.preprocess

        def preprocess(pairs: Any, *others: Any, **keywords: Any) -> Any:
            if not isinstance(pairs[0][0], Ids):
                return of_texts(pairs, *others, **keywords)
            feed: Any = next(iter(self._feeds.values()))
            return feed.preprocess(pairs)

        with replaced(self.model, preprocess=preprocess):
            yield

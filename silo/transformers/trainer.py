"""The mixin. It overrides only what Trainer offers for that, and leaves other kinds of dataset to Trainer."""

import contextlib
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from silo.dataset.dataset import Dataset
from silo.errors import DatasetError, OptionError, SiloError
from silo.loader.batch import Batch
from silo.loader.checkpoint import note_data, state_in
from silo.loader.collators.choose import Custom
from silo.loader.collators.packed import Packed
from silo.loader.loader import Loader
from silo.loader.skips import checked_rows, checked_steps
from silo.phrases import warn
from silo.schema import NO_LABEL
from silo.torch import DataLoader
from silo.transformers import models
from silo.transformers.collators import Stock
from silo.transformers.evaluation import Evaluation, Result, across, as_numpy
from silo.transformers.feed import Feed
from silo.transformers.inputs import labelled_rows
from silo.transformers.losses import mean_loss, weighted_gradients
from silo.transformers.packing import check_keeps_rows_apart
from silo.transformers.training import TrainingBatches, silo_loader

if TYPE_CHECKING:
    from transformers import Trainer as _Base
else:
    _Base = object


class TrainerMixin(_Base):  # type: ignore[misc]
    """Put it before a Trainer among your class's bases. The datasets may then be silo's, or mixes of them.

    With `max_tokens`, batches are sized by it and not by the arguments. `collate` is as for `silo.Loader`, and by
    default suits the model. `loader_options` holds any others of the loader's, such as `pad_to_multiple_of`.
    """

    _DATA_COLLATOR_AT = 2
    """Its place among the Trainer's arguments."""
    _feed_class: type[Feed] = Feed

    def __init__(
        self,
        *arguments: Any,
        max_tokens: int | None = None,
        collate: Any = None,
        loader_options: dict[str, Any] | None = None,
        **keywords: Any,
    ) -> None:
        if not hasattr(transformers.Trainer, "get_resumed_dataloader"):
            raise OptionError(f"silo.transformers needs transformers 5.27 or newer, got {transformers.__version__}.")
        loader_options = dict(loader_options or {})
        collate = loader_options.pop("collate", collate)
        if data_collator := keywords.get("data_collator") or next(iter(arguments[self._DATA_COLLATOR_AT :]), None):
            if collate is not None:
                raise OptionError("Trainer: expected collate or data_collator, got both")
            collate = Stock(data_collator)
        self.max_tokens, self.collate, self.loader_options = max_tokens, collate, loader_options
        self._training_batches: TrainingBatches | None = None
        self._feeds: dict[Dataset, Feed] = {}
        self._state_to_resume: dict[str, Any] | None = None
        self._skips: list[tuple[set[int], list[range]]] = []
        self._has_tried_packing = False
        super().__init__(*arguments, **keywords)
        self.add_callback(silo_loader)
        dev_sets = self.eval_dataset.values() if isinstance(self.eval_dataset, dict) else [self.eval_dataset]
        for data in filter(_is_ours, (self.train_dataset, *dev_sets)):
            self._feed(data)

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        checkpoint, self._state_to_resume = resume_from_checkpoint, None
        with contextlib.suppress(OSError, DatasetError):  # Trainer itself says what is wrong with a checkpoint.
            if checkpoint := get_last_checkpoint(self.args.output_dir) if checkpoint is True else checkpoint:
                self._state_to_resume = state_in(Path(checkpoint))[0].as_json()
        return super().train(resume_from_checkpoint, *arguments, **keywords)

    def skip(self, rows: Iterable[int] = (), steps: Iterable[int] = ()) -> None:
        """Leaves out these rows of the training data, and these steps as the log counts them, from 1.

        Call it on every rank, before `train` or from a callback. A skipped step is counted, but changes no weight.
        """
        if not _is_ours(self.train_dataset):
            raise OptionError("skip: expected a train_dataset from silo")
        asked = checked_rows(rows, len(self.train_dataset._view)), checked_steps(steps)
        if any(0 in own for own in asked[1]):
            raise OptionError("skip: a Trainer counts its steps from 1, as its log does, got 0")
        self._skips.append(asked)
        if self._training_batches and self._training_batches.has_begun:
            self._training_batches.skip(*asked)

    def get_train_dataloader(self) -> Any:
        if not _is_ours(self.train_dataset):
            return super().get_train_dataloader()
        self._has_tried_packing = False
        return TrainingBatches(self._feed(self.train_dataset).for_training(), self)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, TrainingBatches):
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        *others, max_steps = super().set_initial_training_values(args, dataloader)
        self._training_batches = ours = dataloader if isinstance(dataloader, TrainingBatches) else None
        return (*others, ours.steps if ours and args.max_steps <= 0 else max_steps)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: Any) -> Any:
        if not self._training_batches:
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        batches = list(islice(epoch_iterator, num_batches))
        self._training_batches.is_step_empty = any(batch._is_step_empty for batch in batches)
        if self._training_batches.is_step_empty:  # The fillers' loss keeps the logged mean right.
            for batch in batches:
                batch.weight = 1 / len(batches)
        elif self._counts_labels:
            counts = [self._targets(batch) * bool(len(batch.rows)) for batch in batches]
            total = self.accelerator.reduce(torch.tensor(float(sum(counts)), device=device), "sum").item()
            for batch, own in zip(batches, counts, strict=True):
                batch.weight = own * self.accelerator.num_processes / (total or 1)
        return batches, None

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not isinstance(inputs, Batch):
            return super().training_step(model, inputs, num_items_in_batch)
        feed = self._feed(self.train_dataset)
        if isinstance(self.collate, Packed) and not self._has_tried_packing:
            vocab_size = feed.data._view.manifest.tokenizers[0].vocab_size
            check_keeps_rows_apart(self.model, model, vocab_size, self.args.device)
            self._has_tried_packing = True
        with self._mean_loss_times(inputs.weight, inputs, feed):
            return super().training_step(model, feed.inputs.with_labels(feed.inputs.of(inputs)))

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        return self._feed(data).for_evaluation() if _is_ours(data) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if _is_ours(test_dataset):
            return self._feed(test_dataset).for_evaluation(may_group=True)
        return super().get_test_dataloader(test_dataset)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(dataloader, DataLoader):
            return super().evaluation_loop(*arguments)
        loader, predict = dataloader.loader, self.prediction_step
        feed = next((each for each in self._feeds.values() if each.data is loader.data), None) or self._feed(
            loader.data
        )
        is_shuffled = loader._batcher.options.shuffle or loader._batcher.options.by_length
        evaluation = Evaluation(self, len(loader), description == "Prediction", feed.other_classes, is_shuffled)

        def keep_result(model: Any, batch: Batch, *others: Any, **keywords: Any) -> tuple[None, None, None]:
            inputs = feed.inputs.of(batch)
            labelled = feed.inputs.with_labels(inputs)
            with self._mean_loss_times(1, batch, feed):
                loss, logits, labels = predict(model, inputs, *others, **keywords)
                if labelled is not inputs:
                    loss = predict(model, labelled, True)[0]
            evaluation.add(self._result(batch, loss, logits, labels) if len(batch.rows) else None)
            return None, None, None

        # Trainer's loop prepares the model and tells the callbacks, but could gather only batches of one size.
        with replaced(self, prediction_step=keep_result):
            of_subclass = super().evaluation_loop(*arguments).metrics
        outcome = evaluation.outcome(metric_key_prefix)
        return outcome._replace(metrics=of_subclass | outcome.metrics)

    def save_model(self, *arguments: Any, **keywords: Any) -> None:
        """Saves the model with the data's tokenizer and preparation.

        Without a tokenizer, AutoTokenizer would silently load an empty one.
        """
        tokenizer = self.processing_class
        if tokenizer is None and _is_ours(self.train_dataset) and self.args.should_save:
            try:
                tokenizer = self._feed(self.train_dataset).tokenizer
            except SiloError as error:  # It must not cost the weights.
                warn(f"the model is saved without its tokenizer: {error}")
        with replaced(self, processing_class=tokenizer):
            super().save_model(*arguments, **keywords)
        folder = Path(next(iter(arguments), None) or keywords.get("output_dir") or self.args.output_dir)
        if not (_is_ours(self.train_dataset) and self.args.should_save):
            return
        if folder.name.startswith(PREFIX_CHECKPOINT_DIR):
            note_data(self.train_dataset, folder)
        try:
            self._feed(self.train_dataset).save_preparation(folder)
        except SiloError as error:
            warn(f"the model is saved without what silo.processor needs: {error}")

    def _feed(self, data: Dataset) -> Feed:
        """Gives a dataset's `Feed`. It is made once, so that each dataset is checked against the model once."""
        if data not in self._feeds:
            training = self.train_dataset if _is_ours(self.train_dataset) else None
            self._feeds[data] = self._feed_class(self, data, training)
        return self._feeds[data]

    @property
    def _counts_labels(self) -> bool:
        """Whether targets are counted from each batch's labels, because a user's collator does not tell them."""
        return callable(self.collate) or (isinstance(self.collate, Custom) and self.collate.targets is None)

    def _targets(self, batch: Batch) -> float:
        """Counts the terms of a batch's mean loss, each times its row's weight."""
        labels, weights = batch.get("labels"), batch.row_weights
        if not torch.is_tensor(labels) or not (self._counts_labels or weights is not None):
            return batch.targets
        counts = self._row_targets(labels)
        return int(counts.sum()) if weights is None else float((counts * weights).sum())

    def _row_targets(self, labels: Any) -> Any:
        if labels.is_floating_point():
            return labelled_rows(labels).long()
        shifted = labels[..., 1:] if models.is_causal(self.model) and labels.ndim > 1 else labels
        return shifted.ne(NO_LABEL).reshape(len(labels), -1).sum(dim=1)

    @contextlib.contextmanager
    def _mean_loss_times(self, weight: float, batch: Batch, feed: Feed) -> Iterator[None]:
        """Gives a context in which `compute_loss` returns the batch's mean loss times `weight`.

        It wraps whatever `compute_loss` a subclass has, which an override here would not.
        """
        compute, function = self.compute_loss, self.compute_loss_func
        is_soft, has_weights = feed.data._view.options.get("label_kind") == "soft", batch.row_weights is not None
        is_stock = type(self).compute_loss is transformers.Trainer.compute_loss
        is_stock = is_stock and not (function or self.args.label_smoothing_factor)
        labels = batch.get("labels")

        def row_weights(count: int) -> Any:
            """Gives those of all rows, or of those with labels if the others were left out."""
            own = torch.as_tensor(batch.row_weights) if has_weights else torch.ones(len(labels))  # type: ignore[arg-type]
            return own if len(own) == count else own[labelled_rows(labels)]

        def weighted(model: Any, inputs: Any, *arguments: Any, **keywords: Any) -> Any:
            with contextlib.ExitStack() as stack:
                if has_weights and not is_stock and torch.is_tensor(given := inputs.get("labels")):
                    stack.enter_context(weighted_gradients(model, row_weights(len(given)), self._row_targets(given)))
                found = compute(model, inputs, *arguments, **keywords | {"num_items_in_batch": None})
            return (found[0] * weight, *found[1:]) if isinstance(found, tuple) else found * weight

        def own_mean(outputs: Any, given: Any, num_items_in_batch: None) -> Any:
            if function:
                count = int(self._row_targets(labels).sum()) if has_weights else self._targets(batch)
                return function(outputs, given, num_items_in_batch=max(1, count))
            weights = row_weights(len(given)) if is_stock else torch.ones(len(given))
            return mean_loss(outputs["logits"], given, weights, is_soft=is_soft, is_causal=models.is_causal(self.model))

        has_own_loss = function or (labels is not None and (is_soft or (has_weights and is_stock)))
        with replaced(
            self,
            compute_loss=weighted,
            compute_loss_func=own_mean if has_own_loss else None,
            loss_is_scaled_for_ga=True,
        ):
            yield

    def _result(self, batch: Batch, loss: Any, logits: Any, labels: Any) -> Result:
        if not batch.has_targets:
            labels = across(lambda stand_in: torch.full_like(stand_in, NO_LABEL), labels)
        if logits is not None and self.preprocess_logits_for_metrics:
            logits = self.preprocess_logits_for_metrics(logits, labels)
        inputs = batch.get("input_ids") if "inputs" in self.args.include_for_metrics else None
        outputs = across(as_numpy, (logits, labels, inputs))
        return Result(batch.rows, self._targets(batch), None if loss is None else loss.item(), *outputs)


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """transformers' Trainer with `TrainerMixin`."""


class Seq2SeqTrainer(TrainerMixin, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """transformers' Seq2SeqTrainer with `TrainerMixin`."""


def _is_ours(data: Any) -> bool:
    if isinstance(data, Loader | DataLoader):
        raise OptionError("Trainer: expected a dataset, got a loader. Give its data, with max_tokens= and collate=.")
    return isinstance(data, Dataset)


@contextlib.contextmanager
def replaced(owner: object, **values: Any) -> Iterator[None]:
    before = {name: vars(owner)[name] for name in values if name in vars(owner)}
    vars(owner).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(owner)[name]
        vars(owner).update(before)

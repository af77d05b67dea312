"""The mixin. It overrides only what Trainer offers for that, and leaves other kinds of dataset to Trainer."""

import contextlib
from collections.abc import Iterator
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING, Any

import torch
import transformers

from silo.dataset.dataset import Dataset
from silo.dataset.mix import Mix
from silo.errors import OptionError, SiloError
from silo.loader.batch import Batch
from silo.loader.collators.choose import Custom
from silo.loader.collators.packed import Packed
from silo.loader.loader import Loader
from silo.phrases import warn
from silo.schema import NO_LABEL
from silo.torch import DataLoader
from silo.transformers import fit
from silo.transformers.evaluation import Result, across, as_numpy, outcome
from silo.transformers.tokenizer import tokenizer_of
from silo.transformers.training import TrainingBatches

if TYPE_CHECKING:
    from transformers import Trainer as _Base
else:
    _Base = object


class TrainerMixin(_Base):  # type: ignore[misc]
    """Put it before a Trainer among your class's bases. The datasets may then be silo's, or mixes of them.

    With `max_tokens`, batches are sized by it and not by the arguments. `collate` is as for `silo.Loader`, and by
    default suits the model. `loader_options` holds any others of the loader's, such as `pad_to_multiple_of`.
    """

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
        if data_collator := keywords.get("data_collator") or next(iter(arguments[2:]), None):
            if collate is not None:
                raise OptionError("Trainer: expected collate or data_collator, got both")
            collate = fit.Stock(data_collator)
        self.max_tokens, self.collate, self.loader_options = max_tokens, collate, loader_options or {}
        self._training_batches: TrainingBatches | None = None
        self._checked: list[Dataset | Mix] = []
        super().__init__(*arguments, **keywords)
        for data in filter(_is_ours, (self.train_dataset, self.eval_dataset)):
            self._check(data)

    def get_train_dataloader(self) -> Any:
        if not _is_ours(self.train_dataset):
            return super().get_train_dataloader()
        args = self.args
        options = {"accumulate": args.gradient_accumulation_steps, "drop_last": args.dataloader_drop_last}
        batches = self._batches(self.train_dataset, self.collate, args.train_batch_size, options | self.loader_options)
        return TrainingBatches(batches, self)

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
        self._training_batches.note_position()
        if self._counts_labels:
            counts = [self._targets(batch) * bool(len(batch.rows)) for batch in batches]
            total = self.accelerator.reduce(torch.tensor(sum(counts), device=device), "sum").item()
            for batch, own in zip(batches, counts, strict=True):
                batch.weight = own * self.accelerator.num_processes / max(1, total)
        return batches, None

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not isinstance(inputs, Batch):
            return super().training_step(model, inputs, num_items_in_batch)
        with self._mean_loss_times(inputs.weight, inputs):
            return super().training_step(model, self._for_model(inputs))

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        data = self.eval_dataset if eval_dataset is None else eval_dataset
        data = self.eval_dataset[data] if isinstance(data, str) else data
        return self._in_order(data) if _is_ours(data) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        return self._in_order(test_dataset) if _is_ours(test_dataset) else super().get_test_dataloader(test_dataset)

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
        results: dict[int, Result] = {}
        numbers, predict = count(dataloader.loader.rank, dataloader.loader.world_size), self.prediction_step

        def keep_result(model: Any, batch: Batch, *others: Any, **keywords: Any) -> tuple[None, None, None]:
            with self._mean_loss_times(1, batch):
                outputs = predict(model, self._for_model(batch), *others, **keywords)
            if len(batch.rows):
                results[next(numbers)] = self._result(batch, *outputs)
            return None, None, None

        # Trainer's loop prepares the model and tells the callbacks, but could gather only batches of one size.
        with _replaced(self, prediction_step=keep_result):
            super().evaluation_loop(*arguments)
        return outcome(results, self, metric_key_prefix)

    def save_model(self, output_dir: str | None = None, *others: Any, **keywords: Any) -> None:
        """From a folder without a tokenizer, AutoTokenizer would load an empty one, and say nothing."""
        lacks_tokenizer = self.processing_class is None and getattr(self.data_collator, "tokenizer", None) is None
        if lacks_tokenizer and _is_ours(self.train_dataset) and self.args.should_save:
            try:
                self._datas_tokenizer.save_pretrained(output_dir or self.args.output_dir)
            except SiloError as error:  # It must not cost the weights.
                warn(f"the model is saved without its tokenizer: {error}")
        super().save_model(output_dir, *others, **keywords)

    @cached_property
    def _datas_tokenizer(self) -> Any:
        return tokenizer_of(self.train_dataset._view, fit.takes_type_ids(self.model))

    def _batches(self, data: Dataset | Mix, collate: Any, batch_size: int, options: dict[str, Any]) -> DataLoader:
        self._check(data)
        args, sharing = self.args, self.get_tp_size() * self.get_cp_size() * self.get_sp_size()
        own = {
            "max_tokens": self.max_tokens,
            "batch_size": None if self.max_tokens else batch_size,
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "rank": args.process_index // sharing,
            "world_size": args.world_size // sharing,
            "collate": collate or fit.collator_for(data._view, self.model),
            # In a thread, a user's collator would draw from torch's random numbers at the same time as dropout.
            "prefetch": not (callable(collate) or isinstance(collate, Custom)),
        }
        return DataLoader(Loader(data, **own | options), num_workers=args.dataloader_num_workers)

    def _in_order(self, data: Dataset | Mix) -> DataLoader:
        options = self.loader_options | {"shuffle": False, "drop_last": False, "accumulate": 1, "whole_records": False}
        collate = self.collate.unpacked() if isinstance(self.collate, Packed) else self.collate
        return self._batches(data, collate, self.args.eval_batch_size, options)

    def _check(self, data: Dataset | Mix) -> None:
        if data not in self._checked:
            self._checked.append(data)
            training_data = self.train_dataset if _is_ours(self.train_dataset) else None
            for doubt in fit.doubts(data, self.model, self.processing_class, training_data):
                warn(doubt)

    @property
    def _counts_labels(self) -> bool:
        """The loader cannot know the targets of a user's collator, unless that tells them."""
        return callable(self.collate) or (isinstance(self.collate, Custom) and self.collate.targets is None)

    def _targets(self, batch: Batch) -> int:
        labels = batch.get("labels")
        if not (self._counts_labels and torch.is_tensor(labels) and labels is not None) or labels.is_floating_point():
            return batch.targets
        return int((labels[..., 1:] if fit.is_causal(self.model) and labels.ndim > 1 else labels).ne(NO_LABEL).sum())

    def _for_model(self, batch: Batch) -> dict[str, Any]:
        inputs = dict(batch)
        if "token_type_ids" in inputs and not fit.takes_type_ids(self.model):
            del inputs["token_type_ids"]
        # Trainer then keeps the labels from the model, which would have made these of them.
        shift = getattr(self.model, "prepare_decoder_input_ids_from_labels", None)
        if shift and "labels" in inputs and (self.args.label_smoothing_factor or self.compute_loss_func):
            inputs.setdefault("decoder_input_ids", shift(labels=inputs["labels"]))
        return inputs

    def _mean_loss_times(self, weight: float, batch: Batch) -> contextlib.AbstractContextManager[None]:
        """Around whatever `compute_loss` a subclass has, which an override here would not be."""
        compute, function, targets = self.compute_loss, self.compute_loss_func, max(1, self._targets(batch))

        def weighted(*arguments: Any, **keywords: Any) -> Any:
            found = compute(*arguments, **keywords | {"num_items_in_batch": None})
            return (found[0] * weight, *found[1:]) if isinstance(found, tuple) else found * weight

        def own_mean(outputs: Any, labels: Any, num_items_in_batch: None) -> Any:
            return function(outputs, labels, num_items_in_batch=targets)

        return _replaced(
            self, compute_loss=weighted, compute_loss_func=function and own_mean, loss_is_scaled_for_ga=True
        )

    def _result(self, batch: Batch, loss: Any, logits: Any, labels: Any) -> Result:
        if not batch.has_targets:
            labels = across(lambda stand_in: torch.full_like(stand_in, NO_LABEL), labels)
        if logits is not None and self.preprocess_logits_for_metrics:
            logits = self.preprocess_logits_for_metrics(logits, labels)
        inputs = batch.get("input_ids") if "inputs" in self.args.include_for_metrics else None
        outputs = across(as_numpy, (logits, labels, inputs))
        return Result(len(batch.rows), self._targets(batch), None if loss is None else loss.item(), *outputs)


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """transformers' Trainer with `TrainerMixin`."""


class Seq2SeqTrainer(TrainerMixin, transformers.Seq2SeqTrainer):  # type: ignore[misc]
    """transformers' Seq2SeqTrainer with `TrainerMixin`."""


def _is_ours(data: Any) -> bool:
    if isinstance(data, Loader | DataLoader):
        raise OptionError("Trainer: expected a dataset, got a loader. Give its data, with max_tokens= and collate=.")
    return isinstance(data, Dataset | Mix)


@contextlib.contextmanager
def _replaced(owner: object, **values: Any) -> Iterator[None]:
    before = {name: vars(owner)[name] for name in values if name in vars(owner)}
    vars(owner).update(values)
    try:
        yield
    finally:
        for name in values:
            del vars(owner)[name]
        vars(owner).update(before)

"""One dataset as one Trainer's model takes it: checked, with the model's ids for its labels, and in batches."""

import contextlib
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from silo.dataset.checks import check_same_tokens
from silo.dataset.dataset import Dataset
from silo.dataset.mixes.mix import Mix
from silo.dataset.tokenizer_check import check_tokenizer
from silo.errors import DatasetError
from silo.loader.collators.choose import Custom
from silo.loader.collators.packed import Packed
from silo.loader.collators.passages import Passages
from silo.loader.loader import Loader
from silo.phrases import warn
from silo.serving import saved
from silo.serving.batches import SERVED_COLLATORS
from silo.torch import DataLoader
from silo.transformers import checks, classes, models, tokenizer
from silo.transformers.collators import Stock, collator_for
from silo.transformers.inputs import ModelInputs


class Feed:
    def __init__(self, trainer: Any, given: Dataset, training: Dataset | None) -> None:
        """Checks the data against the model, and numbers its labels to match. Raises DatasetError or OptionError."""
        self._trainer, self._given, model, view = trainer, given, trainer.model, given._view
        self._padding_tokenizer = getattr(getattr(trainer.collate, "function", None), "tokenizer", None)
        self._collate = self._collator()
        checks.check_parallelism(trainer)
        checks.check_ids(view, model, trainer.processing_class, self._padding_tokenizer)
        for part in (
            [given.parts[name] for name in given.parts if given.counts[name]] if isinstance(given, Mix) else [given]
        ):
            checks.check_lengths(part._view, model, self._collate)
        if training is not None and training is not given:
            check_same_tokens(view, training._view)
        if isinstance(self._collate, Stock):
            self._collate.check_keeps_masks(view)
        self._classes = classes.classes_for(view, model, None if training is None else training._view, self._collate)
        self.data = classes.with_classes(given, self._classes)
        self.other_classes = {name: own for name, own in self._classes.items() if own != given.labels.get(name)}
        """The model's classes, where they are not the data's own."""

    @property
    def _models_own_pad_id(self) -> int | None:
        """The id by which the model finds a row's end, if that is not the data's padding."""
        differs = self._pad_id != tokenizer.pad_id(self.data._view)
        return self._pad_id if differs and tokenizer.pools_by_padding(self._trainer.model) else None

    @cached_property
    def inputs(self) -> ModelInputs:
        trainer, view = self._trainer, self.data._view
        is_ours = not _is_users(self._collate)
        # Trainer then keeps the labels from the model, which would have made its decoder's inputs of them.
        shifts_labels = bool(trainer.args.label_smoothing_factor or trainer.compute_loss_func)
        pad_id = self._models_own_pad_id if is_ours else None
        return ModelInputs(view, trainer.model, self._named_fields() if is_ours else [], pad_id, shifts_labels)

    @cached_property
    def tokenizer(self) -> Any:
        """The tokenizer to save with the model: the collator's if that gives the data's ids, or else the data's."""
        if hasattr(self._padding_tokenizer, "backend_tokenizer"):
            with contextlib.suppress(DatasetError):
                check_tokenizer(self.data._view, self._padding_tokenizer)
                return self._padding_tokenizer
        own = tokenizer.tokenizer_of(self.data._view, self._trainer.model)
        if tokenizer.pools_by_padding(self._trainer.model):
            own.pad_token_id = self._pad_id
        return own

    def for_training(self) -> DataLoader:
        trainer, args = self._trainer, self._trainer.args
        tokenizer.align_stopping(trainer.model, self.data._view)
        classes.name_head(trainer.model, self.data._view, self._classes, self._collate)
        if args.train_sampling_strategy not in ("random", "sequential") and not trainer.max_tokens:
            warn(f"{args.train_sampling_strategy} does not apply to silo's data. Pass max_tokens to group by length.")
        batch_size = trainer._train_batch_size  # auto_find_batch_size lowers it.
        options = {
            "max_tokens": trainer.max_tokens and trainer.max_tokens * batch_size // args.train_batch_size,
            "shuffle": args.train_sampling_strategy != "sequential",
            "accumulate": args.gradient_accumulation_steps,
            "drop_last": args.dataloader_drop_last,
        }
        options |= trainer.loader_options
        return self._batches(self._collate, batch_size, options, args.dataloader_persistent_workers)

    def save_preparation(self, folder: Path) -> None:
        saved.save(saved.preparations_of(self._given), folder, self._serving(), self._classes)

    def _serving(self) -> saved.Serving:
        model, view = self._trainer.model, self._given._view
        collate = self._collate if isinstance(self._collate, SERVED_COLLATORS) else collator_for(view, model)
        is_causal = models.is_causal(model)
        return saved.Serving(
            collate=collate.identity() if isinstance(collate, SERVED_COLLATORS) else None,
            takes_type_ids=models.takes_type_ids(model),
            pad_id=self._models_own_pad_id,
            fractional_fields=self.inputs.fractional_fields,
            padding_side="left" if is_causal else None,
            most_ids=None if is_causal else models.most_ids(model),
        )

    def for_evaluation(self, may_group: bool = False) -> DataLoader:
        """Gives the batches to evaluate on, unpacked. They keep the data's order, unless it `may_group` by length.

        Only retrieval's questions are shuffled, since neighbours that share a passage leave each other no negatives.
        """
        collate = self._collate.unpacked() if isinstance(self._collate, Packed) else self._collate
        has_passages = collate is None and self.data._view.schema.collator == "Passages"
        shuffle = has_passages or (isinstance(collate, Passages) and collate.distinct)
        options = {"shuffle": shuffle, "drop_last": False, "accumulate": 1, "whole_records": False}
        args = self._trainer.args
        keeps_order = not args.eval_do_concat_batches or args.batch_eval_metrics or isinstance(self._given, Mix)
        if may_group and not (shuffle or keeps_order or _is_users(collate) or getattr(collate, "pack", None)):
            options["by_length"] = True
        self._given._view.stores[0].classes_of_trainer = self.other_classes
        return self._batches(collate, self._trainer.args.eval_batch_size, self._trainer.loader_options | options)

    def _batches(self, collate: Any, size: int, options: dict[str, Any], is_persistent: bool = False) -> DataLoader:
        trainer, args, sharing = self._trainer, self._trainer.args, self._trainer.get_tp_size()
        tokenizer.align_padding(trainer.model, self._pad_id)
        own = {
            "max_tokens": trainer.max_tokens,
            "batch_size": None if trainer.max_tokens else size,
            "seed": args.seed if args.data_seed is None else args.data_seed,
            "rank": args.process_index // sharing,
            "world_size": args.world_size // sharing,
            "collate": collate,
            # In a thread, a user's collator would draw from torch's random numbers at the same time as dropout.
            "prefetch": not _is_users(collate),
        }
        return DataLoader(
            Loader(self.data, **own | options),
            num_workers=args.dataloader_num_workers,
            persistent_workers=is_persistent,
            prefetch_factor=args.dataloader_prefetch_factor,
            multiprocessing_context=args.dataloader_multiprocessing_context,
            pin_memory=args.dataloader_pin_memory,
        )

    @property
    def _pad_id(self) -> int | None:
        """The pad id of the tokenizer that pads the batches, or that will pad the saved model's."""
        ids = (
            getattr(each, "pad_token_id", None) for each in (self._padding_tokenizer, self._trainer.processing_class)
        )
        return next((own for own in ids if own is not None), tokenizer.pad_id(self.data._view))

    def _collator(self) -> Any:
        trainer, view = self._trainer, self._given._view
        if not isinstance(trainer.collate, Stock):
            return trainer.collate or collator_for(view, trainer.model)
        return replace(trainer.collate, kept=tuple(self._named_fields()), ends_texts=models.is_causal(trainer.model))

    def _named_fields(self) -> list[str]:
        """Lists the kept fields that forward or label_names ask for, or all if unused ones are to stay."""
        view = self._given._view
        kept = [name for name in view.options["keep"] if name in view.schema.names("kept")]
        named = {*models.parameters(self._trainer.model), *self._trainer.label_names}
        return [name for name in kept if name in named or not self._trainer.args.remove_unused_columns]


def _is_users(collate: Any) -> bool:
    return callable(collate) or isinstance(collate, Custom)

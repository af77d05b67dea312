"""Refusals of data that does not suit a model, and of runs that the loader cannot serve."""

import contextlib
from typing import Any

from transformers import AutoTokenizer

from silo.dataset import checks
from silo.dataset.tokenizer_check import check_tokenizer, share_of_same_ids
from silo.dataset.view import View
from silo.encode.tokenizer import inspect_tokenizer
from silo.errors import DatasetError, OptionError
from silo.loader.collators.choose import Custom
from silo.loader.collators.words import WordGrid
from silo.phrases import warn
from silo.transformers import models
from silo.transformers.collators import Stock

_SPARE_EMBEDDINGS = 1024
"""How many embeddings a model may have beyond its tokenizer's ids. Models round up, and users add tokens."""
_LEAST_SAME_IDS = 0.98
"""The least share of tokens to which two tokenizers must give the same ids.

A chat model's tokenizer may add or rename a few of its base model's tokens.
"""


def check_parallelism(trainer: Any) -> None:
    for size, mode in ((trainer.get_cp_size(), "context"), (trainer.get_sp_size(), "sequence")):
        if size > 1:
            raise OptionError(
                f"Trainer: silo does not serve {mode} parallelism, under which its loss would be weighted wrongly. "
                "Turn that off, or give data.to_datasets() to transformers' own Trainer."
            )
    if trainer.args.n_gpu > 1:
        raise OptionError(
            f"Trainer: one process has {trainer.args.n_gpu} GPUs, so it would use DataParallel, which weights the "
            "loss wrongly. Start the script with torchrun, or choose one GPU with CUDA_VISIBLE_DEVICES."
        )


def check_ids(view: View, model: Any, saved_tokenizer: Any, padding_tokenizer: Any) -> None:
    """Checks the model's tokenizers against the data.

    A tokenizer that is saved with the model must give the data's ids. One that only pads must mean the same.
    """
    if is_given := hasattr(saved_tokenizer, "backend_tokenizer"):
        check_tokenizer(view, saved_tokenizer)
    elif is_given := hasattr(padding_tokenizer, "backend_tokenizer"):
        _check_vocabulary(view, inspect_tokenizer(padding_tokenizer, {}), "the data_collator's tokenizer")
    if (size := models.embedding_count(model)) is None:
        return
    checks.check_vocab_size(view, size)
    if is_given:
        return
    facts = view.manifest.tokenizers[0]
    if (own := _own_tokenizer(model)) and own.spec.facts.vocab_size <= size <= _with_spare(own.spec.facts.vocab_size):
        _check_vocabulary(view, own, "the model's own")
    elif size > _with_spare(facts.vocab_size):
        warn(
            f"{view.stores[0].path}: its tokenizer {facts.name} has {facts.vocab_size:,} ids, but the model has "
            f"{size:,}. If the model has a tokenizer of its own, pass that as processing_class to have it compared."
        )


def check_lengths(view: View, model: Any, collate: Any) -> None:
    """Checks that the rows fit the model.

    It checks nothing for a user's function, which may cut rows, or for a grid, which makes sequences of its own.
    """
    is_opaque = callable(collate) or (isinstance(collate, Custom | WordGrid) and not isinstance(collate, Stock))
    if is_opaque or (limit := models.most_ids(model)) is None:
        return
    remedy = "To extend the model's context, raise max_position_embeddings in its config."
    if pack := getattr(collate, "pack", None):
        if pack > limit:
            raise OptionError(f"Trainer: the model takes {limit} ids, but the sequences have {pack}. {remedy}")
        return
    try:
        checks.check_max_length(view, limit)
    except DatasetError as error:
        raise DatasetError(f"the model takes {limit} ids. {error}") from None


def _own_tokenizer(model: Any) -> Any:
    """Loads the tokenizer that lies beside a model's pretrained weights, or gives None.

    A model that was made from a configuration has learnt no ids, and so has none.
    """
    if getattr(models.bare(model), "_weight_conversions", None) is not None and (name := model.config.name_or_path):
        with contextlib.suppress(Exception):  # transformers raises all kinds where there is none that it can load.
            return inspect_tokenizer(AutoTokenizer.from_pretrained(name, trust_remote_code=False), {})
    return None


def _check_vocabulary(view: View, other: Any, whose: str) -> None:
    if (share := share_of_same_ids(view, other)) < _LEAST_SAME_IDS:
        raise DatasetError(
            f"{view.stores[0].path} was prepared with the tokenizer {view.manifest.tokenizers[0].name}, but {whose}, "
            f"{other.spec.facts.name}, has the same id for only {share:.0%} of the tokens. Prepare the data with that "
            "one. If the model is to learn new ids, pass the data's tokenizer as processing_class."
        )


def _with_spare(vocab_size: int) -> float:
    return vocab_size * 1.02 + _SPARE_EMBEDDINGS

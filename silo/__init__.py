"""Prepares text for training: tokenized Arrow shards inside the memory it is given, and batches from them."""

# ruff: noqa: F403, F405, RUF022

import importlib
import pkgutil
from typing import TYPE_CHECKING

from silo.errors import *
from silo.jobs import JOBS
from silo.tasks import TASKS

if TYPE_CHECKING:
    from silo.api import clean, dedup, export, prepare, run, save, split
    from silo.dataset.dataset import Dataset
    from silo.dataset.mixes.make import mix
    from silo.dataset.mixes.mix import Mix
    from silo.dataset.mixes.stored import open_data as open
    from silo.derive.grep import grep
    from silo.filters.drop import Drop
    from silo.filters.user.classes import Transform
    from silo.loader.batch import Batch
    from silo.loader.blocks import Blocks
    from silo.loader.collators.causal import Causal
    from silo.loader.collators.choose import Custom
    from silo.loader.collators.filling import FillInMiddle
    from silo.loader.collators.masked import Masked
    from silo.loader.collators.packed import Packed
    from silo.loader.collators.passages import Passages
    from silo.loader.collators.reranking import Reranking
    from silo.loader.collators.span_corruption import SpanCorruption
    from silo.loader.collators.words import TokenLabels, WordGrid
    from silo.loader.loader import Loader
    from silo.serving.processor import Processor, processor
    from silo.sources.read import read
    from silo.tasks.chat import Chat
    from silo.tasks.choices import Choices
    from silo.tasks.pairs import Pairs
    from silo.tasks.parallel import Parallel
    from silo.tasks.preference import Preference
    from silo.tasks.prompts import Prompts
    from silo.tasks.qa import QA
    from silo.tasks.retrieval import Retrieval
    from silo.tasks.text import Text
    from silo.tasks.unpaired import Unpaired
    from silo.tasks.words import Words

__version__ = "0.1.0"
__all__ = [
    "prepare", "clean", "dedup", "split", "save", "export", "run", "open", "read", "mix", "grep",
    "processor", "Processor",
    "Dataset", "Mix", "Drop", "Transform", "Text", "Pairs", "Parallel", "Words", "Retrieval",
    "QA", "Chat", "Preference", "Unpaired", "Prompts", "Choices", "Packed", "Reranking",
    "FillInMiddle", "SpanCorruption",
    "Loader", "Batch", "Blocks", "Causal", "Custom", "Masked", "Passages", "TokenLabels", "WordGrid",
    "SiloError", "SiloWarning", "DatasetError", "InputError", "OptionError", "OutputError", "ResourceError",
    "StorageError", "TokenizerError", "WorkerError",
]  # fmt: skip

# Imported on first use, so that a worker or a training loop loads only its own part.
_HOMES = {
    **dict.fromkeys(("prepare", "clean", "dedup", "split", "save", "export", "run"), "api"),
    "Custom": "loader.collators.choose",
    "Drop": "filters.drop",
    "Transform": "filters.user.classes",
    "read": "sources.read",
    "Dataset": "dataset.dataset",
    "open": "dataset.mixes.stored",
    "Mix": "dataset.mixes.mix",
    "mix": "dataset.mixes.make",
    **dict.fromkeys(("Processor", "processor"), "serving.processor"),
    "grep": "derive.grep",
    "FillInMiddle": "loader.collators.filling",
    "SpanCorruption": "loader.collators.span_corruption",
    **dict.fromkeys(("TokenLabels", "WordGrid"), "loader.collators.words"),
    **{name: f"loader.{name.lower()}" for name in ("Batch", "Blocks", "Loader")},
    **{name: f"loader.collators.{name.lower()}" for name in ("Causal", "Masked", "Packed", "Passages", "Reranking")},
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in ("lightning", "sentence_transformers", "torch", "transformers"):
            return importlib.import_module(f"silo.{name}")
        if task := next((place for place in TASKS.values() if place.endswith(f":{name}")), None):
            return pkgutil.resolve_name(task)
        if name in JOBS and name not in _HOMES:
            return importlib.import_module("silo.api").function_of(name)
        if name not in _HOMES:
            raise AttributeError(f"module 'silo' has no attribute {name!r}")
        return getattr(importlib.import_module(f"silo.{_HOMES[name]}"), "open_data" if name == "open" else name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]

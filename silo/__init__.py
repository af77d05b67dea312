"""Prepares text for training: tokenized Arrow shards inside the memory it is given, and batches from them."""

import importlib
from typing import TYPE_CHECKING

from silo.errors import (
    DatasetError,
    InputError,
    OptionError,
    OutputError,
    ResourceError,
    SiloError,
    SiloWarning,
    StorageError,
    TokenizerError,
    WorkerError,
)

if TYPE_CHECKING:
    from silo.api import prepare
    from silo.load.batch import Batch
    from silo.load.blocks import Blocks
    from silo.load.causal import Causal
    from silo.load.dataset import Dataset
    from silo.load.dataset import open_dataset as open
    from silo.load.loader import Loader
    from silo.load.masked import Masked
    from silo.load.mix import Mix, mix
    from silo.load.passages import Passages
    from silo.load.words import TokenLabels, WordGrid
    from silo.sources.read import read
    from silo.tasks.options import Pairs, Parallel, Retrieval, Text, Words

__all__ = [
    "Batch",
    "Blocks",
    "Causal",
    "Dataset",
    "DatasetError",
    "InputError",
    "Loader",
    "Masked",
    "Mix",
    "OptionError",
    "OutputError",
    "Pairs",
    "Parallel",
    "Passages",
    "ResourceError",
    "Retrieval",
    "SiloError",
    "SiloWarning",
    "StorageError",
    "Text",
    "TokenLabels",
    "TokenizerError",
    "WordGrid",
    "Words",
    "WorkerError",
    "mix",
    "open",
    "prepare",
    "read",
]

# Imported on first use, so that a worker or a training loop loads only its own part.
_HOMES = {
    "prepare": "api",
    "read": "sources.read",
    **dict.fromkeys(("Text", "Pairs", "Parallel", "Words", "Retrieval"), "tasks.options"),
    **dict.fromkeys(("Dataset", "open"), "load.dataset"),
    **dict.fromkeys(("Mix", "mix"), "load.mix"),
    **dict.fromkeys(("TokenLabels", "WordGrid"), "load.words"),
    **{name: f"load.{name.lower()}" for name in ("Batch", "Blocks", "Causal", "Loader", "Masked", "Passages")},
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name == "torch":
            return importlib.import_module("silo.torch")
        if name not in _HOMES:
            raise AttributeError(f"module 'silo' has no attribute {name!r}")
        return getattr(importlib.import_module(f"silo.{_HOMES[name]}"), "open_dataset" if name == "open" else name)

    def __dir__() -> list[str]:
        return __all__

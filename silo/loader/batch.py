"""A batch: a dict of what a model takes, with the rest as attributes."""

import contextlib
import copy
import functools
import importlib
import sys
from typing import Any, Literal

import numpy as np

from silo.arrays import Array
from silo.errors import OptionError
from silo.phrases import NO_LIMIT, excerpt, listing


class Batch(dict[str, Any]):
    """A dict of the arrays that a model takes. The rest are attributes."""

    rows: Array
    """The rows' indices in the dataset. Empty for a filler, which only keeps ranks in step."""
    records: Array
    """A number for each row's record. Windows of one record share it."""
    sources: list[str]
    """For each row the name of its part of a mix, or else of its input."""
    weight: float
    """Multiply a mean loss by it. Gradients summed over a step and averaged over ranks are then the whole step's."""
    ends_step: bool
    """Whether the optimizer should step after this batch."""
    targets: int
    """The terms of its mean loss: tokens, words or rows."""
    has_targets: bool
    """False if no row has a label. The batch then has weight 0 and one made-up label, so that its loss is not NaN."""
    row_weights: Array | None = None
    """If the data has weights, that of each row. The batch's mean loss is then to be weighted by them."""
    documents: Array | None = None
    """For packed or joined rows, the number of each token's document in its sequence; -1 in the padding."""
    passages: Array | None = None
    """For rows that refer to a corpus, the id of each passage as the corpus has it; None in an empty place."""
    queries: list[Any] | None = None
    """For such rows, the id of each question."""
    _made_of: Array
    """The rows that the batch was made of. Unlike `rows`, a filler has them too: those of the batch that it copies."""
    _step_start: int
    """The number of its step's first batch in the epoch."""
    _is_step_empty: bool = False
    """Whether all rows of its step are skipped."""

    _requests: Any = None
    """For a processor's batch, what its predictions need."""

    def __init__(self, *arrays: Any, **named: Any) -> None:
        super().__init__(*arrays, **named)
        if "jax" in sys.modules:
            _register_with_jax()

    def copy(self) -> "Batch":
        """Another batch with the same arrays and attributes."""
        return copy.copy(self)

    def to(self, device: Any, non_blocking: bool = False) -> "Batch":
        """Gives the same batch with torch tensors on `device`."""
        try:
            import torch
        except ImportError as error:
            raise OptionError("batch.to needs torch. Install it, or use the NumPy arrays as they are.") from error
        moved = copy.copy(self)
        for name, value in self.items():
            if hasattr(value, "shape"):
                moved[name] = torch.as_tensor(value).to(device, non_blocking=non_blocking)
        if self.row_weights is not None:
            moved.row_weights = torch.as_tensor(self.row_weights).to(device, non_blocking=non_blocking)
        return moved

    def sides(self) -> list[dict[str, Any]]:
        """Gives the questions, their positives and each of their negatives apart, for sentence-transformers' losses.

        Each side has one sequence for each question. A negative that a question lacks is replaced with another
        question's, and a batch without any negative has only the first two sides.
        """
        if "passage_input_ids" not in self or "passage_mask" not in self:
            raise OptionError(f"sides: expected a batch of questions with passages, got one with {listing(self)}")
        return self._sides_at(self._filled_places())

    def _filled_places(self) -> Array:
        """Gives the place of the passage that stands in each place of each row, counted through the batch."""
        is_real = np.array(self["passage_mask"].tolist(), bool)
        places: Array = np.arange(is_real.size).reshape(is_real.shape)
        if not len(negatives := places[:, 1:][is_real[:, 1:]]):
            return places[:, :1]
        places[~is_real] = np.resize(negatives, (~is_real).sum())
        return places

    def _sides_at(self, places: Array) -> list[dict[str, Any]]:
        (queries,), (passages,) = (self.chunks(side, NO_LIMIT) for side in ("query", "passage"))
        return [queries, *({name: array[own] for name, array in passages.items()} for own in places.T.tolist())]

    def chunks(self, side: Literal["query", "passage"], size: int) -> list[dict[str, Any]]:
        """Slices of `size` sequences for gradient caching, each with `input_ids` and `attention_mask`.

        Passages are flattened from [B, P, L] to [B × P, L]. The list can be gone through any number of times.
        """
        if side not in ("query", "passage") or f"{side}_input_ids" not in self:
            raise OptionError(f"chunks: expected 'query' or 'passage' on a retrieval batch, got {excerpt(side)}")
        if not (hasattr(size, "__index__") and size > 0):
            raise OptionError(f"chunks: expected a positive number of sequences, got {excerpt(size)}")
        arrays = {name: self[f"{side}_{name}"] for name in ("input_ids", "attention_mask")}
        flat = {name: array.reshape(-1, array.shape[-1]) for name, array in arrays.items()}
        starts = range(0, len(flat["input_ids"]), size)
        return [{name: array[start : start + size] for name, array in flat.items()} for start in starts]


@functools.cache
def _register_with_jax() -> None:
    """Has JAX take a batch as it takes a dict. Its attributes would make every batch another type, so they stay out."""
    tree_util = importlib.import_module("jax.tree_util")

    def flattened(batch: Batch) -> tuple[list[tuple[Any, Any]], tuple[str, ...]]:
        return [(tree_util.DictKey(name), batch[name]) for name in sorted(batch)], tuple(sorted(batch))

    with contextlib.suppress(ValueError):  # Another thread was sooner.
        tree_util.register_pytree_with_keys(
            Batch, flattened, lambda names, arrays: Batch(zip(names, arrays, strict=True))
        )

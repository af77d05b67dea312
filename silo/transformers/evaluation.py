"""What a model gives for each batch on each rank, put together in the dataset's order."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import EvalPrediction
from transformers.trainer_utils import EvalLoopOutput, denumpify_detensorize

from silo.arrays import Array
from silo.dataset.class_order import ClassNames, with_classes
from silo.schema import NO_LABEL


class Result(NamedTuple):
    """What the model gave for one batch. Each output is an array, or a nest of them."""

    rows: Array
    targets: float
    loss: float | None
    logits: Any
    labels: Any
    inputs: Any


def across(action: Callable[..., Any], *nests: Any) -> Any:
    """Applies `action` to the arrays that have the same place in each nest."""
    if isinstance(first := nests[0], tuple | list):
        return tuple(across(action, *parts) for parts in zip(*nests, strict=True))
    if isinstance(first, dict):
        return {key: across(action, *(nest[key] for nest in nests)) for key in first}
    return action(*nests) if hasattr(first, "shape") else None


def as_numpy(tensor: Any) -> Any:
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().numpy()


def _stacked(*arrays: Any) -> Any:
    arrays = tuple(map(np.atleast_1d, arrays))
    widest = np.max([array.shape[1:] for array in arrays], axis=0).astype(int)
    whole, start = np.full((sum(map(len, arrays)), *widest), np.array(NO_LABEL).astype(arrays[0].dtype)), 0
    for array in arrays:
        whole[(slice(start, start := start + len(array)), *map(slice, array.shape[1:]))] = array
    return whole


class Evaluation:
    """One pass over a dataset. Every rank adds a result in each round, or None for a filler."""

    def __init__(self, trainer: Any, rounds: int, keeps_outputs: bool, classes: ClassNames, is_shuffled: bool) -> None:
        """Begins a pass of `rounds` batches on each rank.

        `classes` are the model's, where they are not the data's own.
        """
        self._trainer, self._args, self._rounds = trainer, trainer.args, rounds
        self._keeps_outputs, self._classes, self._is_shuffled = keeps_outputs, classes, is_shuffled
        self._own: list[Result | None] = []
        self._metrics: dict[str, Any] = {}

    def add(self, result: Result | None) -> None:
        if self._args.batch_eval_metrics:
            self._measure(self._of_all_ranks([result]), compute_result=len(self._own) + 1 == self._rounds)
            if result and not self._keeps_outputs:
                result = result._replace(logits=None, labels=None, inputs=None)
        self._own.append(result)

    def outcome(self, prefix: str) -> EvalLoopOutput:
        """Gathers the results of all ranks. All must call it, and all get the same."""
        results = self._of_all_ranks(self._own)
        logits, labels, _ = outputs = self._joined(results)
        if not self._args.batch_eval_metrics:
            self._measure(results, outputs)
        metrics = denumpify_detensorize(self._metrics)
        if losses := [(each.loss, each.targets) for each in results if each.targets and each.loss is not None]:
            metrics["loss"] = sum(loss * count for loss, count in losses) / sum(count for _, count in losses)
        named = {f"{prefix}_{name.removeprefix(f'{prefix}_')}": value for name, value in metrics.items()}
        return EvalLoopOutput(logits, labels, named, sum(len(result.rows) for result in results))

    def _of_all_ranks(self, own: list[Result | None]) -> list[Result]:
        """Gathers the results of all ranks, round by round and without fillers.

        Ranks that share a model have the same batches, so only the first of them counts.
        """
        ranks = gather_object([own])[:: self._trainer.get_tp_size()]
        return [result for turn in zip(*ranks, strict=True) for result in turn if result]

    def _joined(self, results: list[Result]) -> tuple[Any, Any, Any]:
        """Gives the logits, the labels and the inputs."""
        logits, labels, inputs = (
            self._in_order(list(nests), results) for nests in list(zip(*results, strict=True))[3:]
        )
        if self._classes and self._args.eval_do_concat_batches:
            logits = across(lambda array: with_classes(array, self._classes), logits)
        return logits, labels, inputs

    def _in_order(self, nests: list[Any], results: list[Result]) -> Any:
        if nests[0] is not None and not self._args.eval_do_concat_batches:
            return nests
        whole = across(_stacked, *nests)
        if not self._is_shuffled:
            return whole
        order = np.argsort(np.concatenate([result.rows for result in results]), kind="stable")
        return across(lambda array: array[order] if len(array) == len(order) else array, whole)

    def _measure(self, results: list[Result], outputs: tuple[Any, ...] = (), **keywords: bool) -> None:
        if not self._trainer.compute_metrics or results[0].logits is None or results[0].labels is None:
            return
        logits, labels, inputs = outputs or self._joined(results)
        losses = None
        if "loss" in self._args.include_for_metrics:
            losses = np.repeat([result.loss for result in results], [len(result.rows) for result in results])
            order = np.argsort(np.concatenate([result.rows for result in results]), kind="stable")
            losses = losses[order] if self._is_shuffled else losses
        if self._args.batch_eval_metrics:
            logits, labels = across(lambda array: torch.as_tensor(array, device=self._args.device), (logits, labels))
        given = EvalPrediction(logits, labels, inputs=inputs, losses=losses)
        self._metrics = self._trainer.compute_metrics(given, **keywords) or {}

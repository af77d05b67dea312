"""What a model gives for each batch on each rank, put together in the dataset's order."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from accelerate.utils import gather_object
from transformers import EvalPrediction
from transformers.trainer_utils import EvalLoopOutput

from silo.schema import NO_LABEL


class Result(NamedTuple):
    """Of one batch. Each output is an array, or a nest of them."""

    rows: int
    targets: int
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


def outcome(own: dict[int, Result], trainer: Any, prefix: str) -> EvalLoopOutput:
    """`own` has this rank's results by their batch's number. All ranks call it, and all get the same."""
    numbered = {number: result for found in gather_object([own]) for number, result in found.items()}
    results, args = [numbered[number] for number in sorted(numbered)], trainer.args

    def joined(nests: list[Any]) -> Any:
        return across(_stacked, *nests) if args.eval_do_concat_batches or nests[0] is None else nests

    logits, labels, inputs = (joined(list(nests)) for nests in list(zip(*results, strict=True))[3:])
    metrics: dict[str, Any] = {}
    if trainer.compute_metrics and logits is not None and labels is not None:
        more = {"inputs": inputs}
        if "loss" in args.include_for_metrics:
            more["losses"] = np.repeat([result.loss for result in results], [result.rows for result in results])
        if args.batch_eval_metrics:
            as_tensors = EvalPrediction(*across(torch.as_tensor, (logits, labels)), **more)
            metrics = trainer.compute_metrics(as_tensors, compute_result=True)
        else:
            metrics = trainer.compute_metrics(EvalPrediction(logits, labels, **more))
    if losses := [(result.loss, result.targets) for result in results if result.targets and result.loss is not None]:
        metrics = metrics | {"loss": sum(loss * count for loss, count in losses) / sum(count for _, count in losses)}
    named = {
        f"{prefix}_{name.removeprefix(f'{prefix}_')}": value.item() if getattr(value, "ndim", 1) == 0 else value
        for name, value in metrics.items()
    }
    return EvalLoopOutput(logits, labels, named, sum(result.rows for result in results))

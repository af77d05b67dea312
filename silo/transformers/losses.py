"""The losses that a model's own does not give: with a weight for each row, and for soft labels."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch.nn import functional

from silo.schema import NO_LABEL


def mean_loss(logits: Any, labels: Any, weights: Any, *, is_soft: bool, is_causal: bool) -> Any:
    """Gives the loss that transformers' heads compute, as a mean in which each row's targets count by its weight."""
    logits, labels = logits.float(), labels.to(logits.device)
    if is_causal and labels.ndim > 1 and not labels.is_floating_point():
        logits, labels = logits[:, :-1], labels[:, 1:]
    is_target = labels.ne(NO_LABEL)
    if is_soft:
        losses, is_target = (
            functional.cross_entropy(logits, labels.clamp(min=0), reduction="none"),
            is_target.any(dim=1),
        )
    elif logits.shape[-1] == 1:
        losses = functional.mse_loss(logits.view(labels.shape), labels.float(), reduction="none")
    elif labels.is_floating_point():
        losses = functional.binary_cross_entropy_with_logits(logits, labels, reduction="none")
    else:
        losses = functional.cross_entropy(logits.flatten(end_dim=-2), labels.flatten(), reduction="none")
    shares = _by_row(weights, is_target) * is_target
    return (losses.view(shares.shape) * shares).sum() / shares.sum().clamp(min=torch.finfo(torch.float32).tiny)


@contextlib.contextmanager
def weighted_gradients(model: Any, weights: Any, counts: Any) -> Iterator[None]:
    """Scales the gradient of each row's logits, so that a plain mean over their `counts` of targets is weighted."""
    factors = weights * counts.sum() / (weights * counts).sum().clamp(min=torch.finfo(torch.float32).tiny)

    def scale(module: Any, inputs: Any, outputs: Any) -> None:
        logits = outputs["logits"] if isinstance(outputs, Mapping) else outputs
        if logits.requires_grad:
            logits.register_hook(lambda gradient: (gradient * _by_row(factors, gradient)).to(gradient.dtype))

    with model.register_forward_hook(scale):
        yield


def _by_row(weights: Any, like: Any) -> Any:
    return weights.to(like.device).view(-1, *[1] * (like.ndim - 1))

"""Whether a model keeps packed rows apart. It is tried, since no list of models would stay true."""

from typing import Any

import numpy as np
import torch

from silo.errors import OptionError
from silo.loader.batch import Batch
from silo.loader.collators.packed import boundaries
from silo.transformers import models

_LENGTHS = np.array([11, 9, 6])
_ROUNDING = 1e-6
"""The change in an output that counts as rounding, as a share of the largest output.

Any greater change must also exceed what a later row causes, which is rounding alone.
"""
_OTHER_SHAPE = 0.05
"""How far a row's outputs alone may differ from those when it is packed, as a share of the largest output.

A row alone is computed in other kernels, which round otherwise, and much so in half precision.
"""
BOUNDARIES = frozenset(boundaries(_LENGTHS))


def check_keeps_rows_apart(model: Any, wrapped: Any, vocab_size: int, device: Any) -> None:
    """Tries the model on packed rows, and raises OptionError if one row affects another.

    It runs `wrapped`, which is the model as it is trained, and leaves its mode and the random numbers as they were.
    """
    if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
        raise _refusal(model, "its learnt prompt is put before the first row only")
    try:
        problem = _Trial(model, wrapped, vocab_size, device).problem()
    except (ValueError, TypeError, IndexError, RuntimeError, NotImplementedError) as error:
        if isinstance(error, torch.cuda.OutOfMemoryError):
            raise
        raise _refusal(model, f"it fails on them ({error})") from error
    if problem:
        raise _refusal(model, problem)


def unknown_boundaries(model: Any) -> frozenset[str]:
    """Names the inputs with the boundaries of packed rows that the model's forward does not take."""
    return frozenset() if models.takes_any_keyword(model) else BOUNDARIES.difference(models.parameters(model))


def _refusal(model: Any, problem: str) -> OptionError:
    return OptionError(
        f"Trainer: {type(models.bare(model)).__name__} does not keep packed rows apart, as {problem}. Leave "
        "silo.Packed out, and pass max_tokens, which wastes little on padding."
    )


class _Trial:
    def __init__(self, model: Any, wrapped: Any, vocab_size: int, device: Any) -> None:
        self._wrapped, self._device, self._unknown = wrapped, device, unknown_boundaries(model)
        self._required = [name for name in ("labels", *BOUNDARIES) if models.requires(model, name)]
        # From the middle of the vocabulary, which has no special tokens.
        draw: Any = np.random.default_rng(0).integers
        self._rows, self._others = ([draw(vocab_size // 4, vocab_size // 2, n) for n in _LENGTHS] for _ in range(2))

    def problem(self) -> str | None:
        first, second, third = self._rows
        own = self._second_row([first, second, third])
        scale = own.abs().max()
        by_earlier = (self._second_row([self._others[0], second, third]) - own).abs().max()
        by_later = (self._second_row([first, second, self._others[2]]) - own).abs().max()
        if by_earlier > 4 * by_later + _ROUNDING * scale or by_later > _OTHER_SHAPE * scale:
            return "one row changes the outputs for another"
        alone = self._outputs({"input_ids": second[None], "use_cache": False}, is_training=False)
        if (self._second_row(self._rows, is_training=False) - alone).abs().max() > _OTHER_SHAPE * scale:
            return "a packed row gets other outputs than it gets alone"
        return None

    def _second_row(self, rows: list[Any], is_training: bool = True) -> Any:
        outputs = self._outputs({"input_ids": np.concatenate(rows)[None]} | boundaries(_LENGTHS), is_training)
        return outputs[_LENGTHS[0] : _LENGTHS[:2].sum()]

    def _outputs(self, inputs: dict[str, Any], is_training: bool) -> Any:
        """Runs the model on a probe.

        Some layers take another path in training. Dropout is then the same in each call.
        """
        usual = boundaries(np.array([inputs["input_ids"].size])) | {"labels": inputs["input_ids"]}
        inputs = {name: usual[name] for name in self._required} | inputs
        modes = [(module, module.training) for module in self._wrapped.modules()]
        batch = Batch({name: value for name, value in inputs.items() if name not in self._unknown}).to(self._device)
        devices = [] if self._device.type == "cpu" else [self._device]
        try:
            with torch.no_grad(), torch.random.fork_rng(devices, device_type=self._device.type):
                self._wrapped.train(is_training)
                found = self._wrapped(**batch)
        finally:
            for module, was_training in modes:
                module.training = was_training
        logits = found["logits"] if isinstance(found, dict) and "logits" in found else _first_array(found)
        if logits.shape[:2] != batch["input_ids"].shape:
            raise ValueError("it gives no output for each token")
        return logits[0].float()


def _first_array(outputs: Any) -> Any:
    parts = outputs.values() if isinstance(outputs, dict) else [outputs] if torch.is_tensor(outputs) else outputs
    return next((part for part in parts if torch.is_tensor(part) and part.ndim), torch.empty(0))

"""A loader's epochs as the one run of batches that a Trainer takes its steps from."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from silo.errors import DatasetError, OptionError
from silo.loader.batch import Batch
from silo.phrases import warn
from silo.torch import DataLoader

STATE_KEY = "silo_loader"


class TrainingBatches:
    """A Trainer needs epochs of one length, and under a token budget they differ by a few batches.

    So its epochs are equal shares of all the steps, and each goes on where the one before it ended.
    """

    def __init__(self, batches: DataLoader, trainer: Any) -> None:
        self.loader, self.dataset = batches.loader, batches.loader.data
        self._batches, self._trainer, self._stream = batches, trainer, self._all_epochs()
        epochs = trainer.args.num_train_epochs if trainer.args.max_steps <= 0 else 1
        steps = [self._steps_of(epoch) for epoch in reversed(range(math.ceil(epochs) or 1))]
        if not all(steps):
            raise OptionError("with dataloader_drop_last there is no batch: the data is less than one step.")
        self.steps = math.ceil(sum(steps) - (len(steps) - epochs) * steps[0] - 1e-9)
        self._length = math.ceil(sum(steps) / len(steps)) * self.loader.accumulate

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        return islice(self._stream, self._length)

    def note_position(self) -> None:
        """In the Trainer's own state, so that no checkpoint can be without it."""
        self._trainer.state.stateful_callbacks[STATE_KEY] = self.loader.state_dict()

    def _steps_of(self, epoch: int) -> int:
        self.loader.set_epoch(epoch)
        return self.loader.steps

    def _all_epochs(self) -> Iterator[Batch]:
        # By the time of the first batch, the Trainer has loaded its checkpoint.
        if self._trainer.is_in_train and self._trainer.state.global_step:
            self._restore(self._trainer.state.stateful_callbacks.get(STATE_KEY))
        while True:
            yield from self._batches

    def _restore(self, saved: dict[str, Any] | None) -> None:
        try:
            if saved is None:
                raise DatasetError("the checkpoint has no state of a silo loader.")
            self.loader.load_state_dict(saved)
        except DatasetError as error:
            if not self._trainer.args.ignore_data_skip:
                raise DatasetError(f"{error} To start the data anew, set ignore_data_skip=True.") from error
            warn(f"{error} The data starts anew.")

"""A loader's epochs as the one run of batches that a Trainer takes its steps from."""

import contextlib
import copy
import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

from transformers import TrainerCallback

from silo.errors import DatasetError, OptionError
from silo.loader.batch import Batch
from silo.loader.checkpoint import STATE_KEY
from silo.phrases import warn
from silo.torch import DataLoader


class silo_loader(TrainerCallback):  # type: ignore[misc]
    """Notes the loader's position in the Trainer's own state, so that no checkpoint can be without it.

    Checkpoints hold the position under this class's name, by which the Trainer looks for its owner.
    """

    def on_optimizer_step(self, args: Any, state: Any, control: Any, train_dataloader: Any = None, **_: Any) -> None:
        """Notes the loader's state after a step.

        A checkpoint that is made earlier in a step has neither that step's update nor its batches.
        """
        if isinstance(train_dataloader, TrainingBatches):
            state.stateful_callbacks[STATE_KEY] = train_dataloader.loader.state_dict()

    def on_pre_optimizer_step(
        self, *_: Any, train_dataloader: Any = None, optimizer: Any = None, **others: Any
    ) -> None:
        """Keeps a step whose rows are all skipped from changing the model, as momentum would."""
        if isinstance(train_dataloader, TrainingBatches) and train_dataloader.is_step_empty:
            optimizer.zero_grad(set_to_none=True)


class TrainingBatches:
    """The loader's batches, divided into epochs of one length as a Trainer needs them.

    Under a token budget, the loader's own epochs differ by a few batches.
    So the Trainer's are equal shares of all the steps, and each goes on where the one before it ended.
    """

    def __init__(self, batches: DataLoader, trainer: Any) -> None:
        self.loader, self.dataset = batches.loader, batches.loader.data
        self._batches, self._trainer, self._stream = batches, trainer, self._all_epochs()
        self._is_trainers_turn = self.is_step_empty = self.has_begun = False
        self.loader._fills_skipped_steps = True
        epochs = trainer.args.num_train_epochs if trainer.args.max_steps <= 0 else 1
        steps = [self._steps_of(epoch) for epoch in reversed(range(math.ceil(epochs) or 1))]
        if not all(steps):
            raise OptionError("with dataloader_drop_last there is no batch: the data is less than one step.")
        self.steps = math.ceil(sum(steps) - (len(steps) - epochs) * steps[0] - 1e-9)
        self._length = math.ceil(sum(steps) / len(steps)) * self.loader.accumulate

    def __len__(self) -> int:
        return self._length

    def set_epoch(self, epoch: int) -> None:
        """Notes that the Trainer is about to iterate. Callbacks do not call it."""
        self._is_trainers_turn = True

    def __iter__(self) -> Iterator[Batch]:
        """Gives the Trainer its next epoch.

        Anyone else gets the batches of a copy, and so takes none from the training.
        """
        is_trainer, self._is_trainers_turn = self._is_trainers_turn, False
        return islice(self._stream, self._length) if is_trainer else iter(DataLoader(copy.copy(self.loader)))

    def _steps_of(self, epoch: int) -> int:
        """Counts an epoch's steps. A phase that was added after a short last step may make them one more."""
        self.loader.set_epoch(epoch)
        if not epoch and self.dataset._phase_ids and (saved := self._trainer._state_to_resume):
            with contextlib.suppress(DatasetError):  # It is refused when the training begins.
                (resumed := copy.copy(self.loader)).load_state_dict(saved)
                return (self.loader if resumed.epoch else resumed).steps
        return self.loader.steps

    def _all_epochs(self) -> Iterator[Batch]:
        # By the time of the first batch, the Trainer has loaded its checkpoint.
        if self._trainer.is_in_train and self._trainer.state.global_step:
            self._restore(self._trainer.state.stateful_callbacks.get(STATE_KEY))
        self.has_begun = True
        for rows, steps in self._trainer._skips:
            self.skip(rows, steps)
        while True:
            yield from self._batches

    def skip(self, rows: set[int], steps: list[range]) -> None:
        """Takes the steps as the log counts them, from 1."""
        self.loader.skip(rows)
        for own in steps:
            self.loader.skip(steps=range(own.start - 1, own.stop - 1))

    def _restore(self, saved: dict[str, Any] | None) -> None:
        try:
            if saved is None:
                raise DatasetError("the checkpoint has no state of a silo loader.")
            self.loader.load_state_dict(saved)
        except DatasetError as error:
            if not self._trainer.args.ignore_data_skip:
                raise DatasetError(f"{error} To start the data anew, set ignore_data_skip=True.") from error
            warn(f"{error} The data starts anew.")

"""silo's datasets as a LightningDataModule."""

import copy
from collections.abc import Iterator
from typing import Any

from lightning.pytorch import LightningDataModule

from silo.dataset.dataset import Dataset
from silo.dataset.mix import Mix
from silo.errors import OptionError
from silo.loader.batch import Batch
from silo.loader.loader import Loader
from silo.phrases import listing
from silo.torch import DataLoader

__all__ = ["DataModule"]

_OF_THE_TRAINER = {"rank", "world_size", "accumulate"}


class DataModule(LightningDataModule):  # type: ignore[misc]
    """Gives Lightning's Trainer the batches of a `silo.Loader` with these `options`, for each stage that has data.

    The ranks, the accumulation and the epoch are the Trainer's, and its checkpoints hold the position.
    """

    def __init__(
        self,
        train: Dataset | Mix | None = None,
        val: Dataset | Mix | None = None,
        test: Dataset | Mix | None = None,
        predict: Dataset | Mix | None = None,
        *,
        num_workers: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        if taken := _OF_THE_TRAINER & options.keys():
            raise OptionError(f"DataModule: it takes {listing(sorted(taken))} from the Trainer. Leave that out.")
        self._data = {"train": train, "val": val, "test": test, "predict": predict}
        self._options, self._num_workers = options, num_workers
        self._training: _Epoch | None = None
        self._saved: dict[str, Any] = {}
        self._last_batch = Batch()

    def setup(self, stage: str) -> None:
        """Has the Trainer count each epoch's batches, since their number may differ."""
        if stage == "fit":
            self.trainer.reload_dataloaders_every_n_epochs = 1
            self._training, self._saved = None, {}

    def train_dataloader(self) -> "_Epoch":
        if self._training is None:
            loader = self._loader("train", accumulate=self.trainer.accumulate_grad_batches if self.trainer else 1)
            self._training = _Epoch(self, loader)
        self._training.begin(self.trainer.current_epoch if self.trainer else 0, self._saved)
        loop = self.trainer and self.trainer.fit_loop.epoch_loop
        if loop and loop.restarted_on_train_batch_end and loop.batch_progress.is_last_batch:
            # Lightning counts from 0 after an epoch's last batch only if the next epoch is no longer than that one.
            loop.batch_progress.current.completed = len(self._training)
        return self._training

    def val_dataloader(self) -> "_Epoch | list[_Epoch]":
        is_optional = self._data["val"] is None and self._data["train"] is not None
        return [] if is_optional else self._for_evaluation("val")

    def test_dataloader(self) -> "_Epoch":
        return self._for_evaluation("test")

    def predict_dataloader(self) -> "_Epoch":
        return _Epoch(self, self._loader("predict", shuffle=False, drop_last=False))

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """Gives a batch its attributes back, since Lightning makes the dict anew to change its precision."""
        if isinstance(batch, Batch) and not vars(batch):
            vars(batch).update(vars(self._last_batch))
        return batch

    def state_dict(self) -> dict[str, Any]:
        if self._training is None or self.trainer is None:
            return self._saved
        return self._training.state_after(self.trainer.fit_loop.epoch_loop.batch_progress.current.processed)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._saved = state_dict
        if self._training is not None:
            self._training.begin(self._training.loader.epoch, state_dict)

    def _for_evaluation(self, stage: str) -> "_Epoch":
        """Questions are shuffled, since neighbours that share a passage would leave each other no negatives."""
        data = self._data[stage]
        has_passages = data is not None and data._view.schema.collator == "Passages"
        return _Epoch(self, self._loader(stage, shuffle=has_passages, drop_last=False))

    def _loader(self, stage: str, **options: Any) -> Loader:
        if (data := self._data[stage]) is None:
            raise OptionError(f"DataModule: expected a dataset for this stage. Pass it as {stage}=.")
        ranks = (self.trainer and self.trainer.distributed_sampler_kwargs) or {"rank": 0, "num_replicas": 1}
        return Loader(data, rank=ranks["rank"], world_size=ranks["num_replicas"], **self._options | options)


class _Epoch:
    """One epoch of a loader, in every pass. It is no torch DataLoader, so Lightning leaves it as it is."""

    def __init__(self, module: DataModule, loader: Loader) -> None:
        self._module, self.loader = module, loader
        self._at_start, self._given_at_start = loader.state_dict(), 0
        self._given, self._before_last = 0, loader._position

    def begin(self, epoch: int, saved: dict[str, Any]) -> None:
        """Goes to the start of an epoch, or to the `saved` position if that is in it."""
        if saved:
            self.loader.load_state_dict(saved["loader"])
        is_resumed = bool(saved) and self.loader.epoch == epoch
        self.loader.set_epoch(epoch)
        self._at_start = self.loader.state_dict()
        self._given = self._given_at_start = saved["batches"] if is_resumed else 0

    def __len__(self) -> int:
        """Lightning counts the batches from before a resume too, whatever the number of ranks was then."""
        start, loader = self.loader._start, self.loader
        steps_before = -(-start.step_start // (loader.world_size * loader.accumulate))
        return self._given_at_start + len(loader) - steps_before * loader.accumulate - start.within_step

    def __iter__(self) -> Iterator[Batch]:
        self.loader.load_state_dict(self._at_start)
        self._given, position = self._given_at_start, self.loader._position
        for batch in DataLoader(self.loader, num_workers=self._module._num_workers):
            self._given, self._before_last, position = self._given + 1, position, self.loader._position
            batch.weight *= self.loader.accumulate  # Lightning divides the loss by it.
            batch.targets *= len(batch.rows) > 0  # So that a filler adds nothing to a logged mean.
            self._module._last_batch = batch
            yield batch

    def state_after(self, processed: int) -> dict[str, Any]:
        """A checkpoint that is made upon an exception lacks the batch in hand."""
        loader, given = self.loader, self._given
        if given == processed + 1:
            loader, given = copy.copy(loader), processed
            loader._position = self._before_last
        return {"loader": loader.state_dict(), "batches": given}

    def state_dict(self) -> dict[str, Any]:
        """Tells Lightning that it resumes. The module holds the state, which every kind of checkpoint restores."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """As `state_dict`."""

"""silo's datasets as a LightningDataModule."""

import copy
from collections.abc import Iterator
from itertools import chain
from typing import Any

from lightning.pytorch import LightningDataModule

from silo.dataset.dataset import Dataset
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
        train: Dataset | None = None,
        val: Dataset | None = None,
        test: Dataset | None = None,
        predict: Dataset | None = None,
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
        if self.trainer is None:
            return self._training
        self._begin(self.trainer.current_epoch)
        loop = self.trainer.fit_loop.epoch_loop
        if loop.restarted_on_train_batch_end and loop.batch_progress.is_last_batch:
            # The checkpoint is from an epoch's last batch. Lightning sees that only if the count of the batches that
            # were done reaches this epoch's length, and would otherwise skip as many of this epoch.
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
            self._begin(self._training.number)

    def _begin(self, epoch: int) -> None:
        assert self._training is not None
        if self._training.has_given:
            self._saved = {}
        limit = self.trainer.limit_train_batches
        self._training.begin(epoch, self._saved, is_limited=isinstance(limit, int) or limit < 1)

    def _for_evaluation(self, stage: str) -> "_Epoch":
        """Questions are shuffled, since neighbours that share a passage would leave each other no negatives."""
        data = self._data[stage]
        has_passages = isinstance(data, Dataset) and data._view.schema.collator == "Passages"
        return _Epoch(self, self._loader(stage, shuffle=has_passages, drop_last=False))

    def _loader(self, stage: str, **options: Any) -> Loader:
        if (data := self._data[stage]) is None:
            raise OptionError(f"DataModule: expected a dataset for this stage. Pass it as {stage}=.")
        ranks = (self.trainer and self.trainer.distributed_sampler_kwargs) or {"rank": 0, "num_replicas": 1}
        return Loader(data, rank=ranks["rank"], world_size=ranks["num_replicas"], **self._options | options)


class _Epoch:
    """One of Lightning's epochs, in every pass. It is no torch DataLoader, so Lightning leaves it as it is."""

    def __init__(self, module: DataModule, loader: Loader) -> None:
        self._module, self._loader = module, loader
        self.begin(0, {}, is_limited=False)

    def begin(self, number: int, saved: dict[str, Any], is_limited: bool) -> None:
        """Goes on from the `saved` position, or else starts the loader's epoch of that number.

        Lightning ends its epoch when a run stops at `max_steps`. The next one then has the rest of that first.
        """
        loader, self.number, self._furthest = self._loader, number, 0
        self._counted = saved["batches"] if saved and saved["epoch"] == number else 0
        """The batches that Lightning has counted in this epoch before it was resumed."""
        if saved:
            loader.load_state_dict(saved["loader"])
        if not saved or saved["epoch"] > number or (is_limited and saved["epoch"] < number):
            loader._begin_epoch(number)
        self._passes = [loader, *(_at_epoch(loader, later) for later in range(loader.epoch + 1, number + 1))]
        if (self._counted - loader._start.within_step) % loader.accumulate:
            raise OptionError(
                f"DataModule: the checkpoint is {self._counted} batches into an epoch, where no step of "
                f"accumulate_grad_batches={loader.accumulate} ends. Keep the earlier value until the epoch is over."
            )

    @property
    def has_given(self) -> bool:
        return self._furthest > 0

    def __len__(self) -> int:
        return self._counted + sum(loader._batches_left() for loader in self._passes)

    def __iter__(self) -> Iterator[Batch]:
        """Goes through copies, so that a callback may look at a batch."""
        passes = (DataLoader(copy.copy(loader), num_workers=self._module._num_workers) for loader in self._passes)
        for count, batch in enumerate(chain.from_iterable(passes), 1):
            self._furthest = max(self._furthest, count)
            batch.weight *= self._loader.accumulate  # Lightning divides the loss by it.
            # A filler adds nothing to a logged mean, and Lightning would round a whole count as it averages the ranks.
            batch.targets = float(batch.targets) if len(batch.rows) else 0.0  # type: ignore[assignment]
            self._module._last_batch = batch
            yield batch

    def state_after(self, processed: int) -> dict[str, Any]:
        """Goes by Lightning's own count, which lacks a batch that has failed."""
        count = rest = max(0, min(processed - self._counted, self._furthest))
        loader, *later = self._passes
        while later and rest >= loader._batches_left():
            rest -= loader._batches_left()
            loader, *later = later
        return {"loader": loader._state_after(rest), "epoch": self.number, "batches": self._counted + count}

    def state_dict(self) -> dict[str, Any]:
        """Gives nothing, since the module holds the state. Without it, Lightning warns that it cannot resume."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Does nothing, since the module restores the state."""


def _at_epoch(loader: Loader, number: int) -> Loader:
    other = copy.copy(loader)
    other.set_epoch(number)
    return other

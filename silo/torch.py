"""A silo.Loader as a torch DataLoader, for code that expects one."""

import random
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
import torch
from torch.utils import data as torch_data

from silo.dataset.randomness import key_of
from silo.errors import OptionError
from silo.loader.batch import Batch
from silo.loader.batcher import Batcher, Planned
from silo.loader.loader import Loader
from silo.loader.state import Position
from silo.phrases import bad_option, listing

__all__ = ["DataLoader"]


class DataLoader(torch_data.DataLoader):  # type: ignore[misc]
    """Yields the loader's batches as tensors on `device`.

    The main process plans each batch and counts it as it is given out, and workers only fill in its arrays.
    So no row is repeated and `state_dict` is never stale. Arrays come back through pipes, not /dev/shm.
    """

    def __init__(
        self,
        loader: Loader,
        *,
        device: Any = "cpu",
        num_workers: int = 0,
        persistent_workers: bool = False,
        prefetch_factor: int | None = None,
        multiprocessing_context: Any = None,
        pin_memory: bool = False,
        **sampling: Any,
    ) -> None:
        if not isinstance(loader, Loader):
            raise bad_option("loader", "a silo.Loader, such as silo.Loader(data, batch_size=32)", loader)
        # Lightning makes a DataLoader anew around a batch sampler of its own, which this one has no use for.
        if sampling and "batch_sampler" not in sampling:
            raise OptionError(f"DataLoader: it takes no {listing(sampling)}, as the silo.Loader makes the batches.")
        self.loader, self.device, self._told_length = loader, device, 0
        workers: dict[str, Any] = {"num_workers": num_workers, "persistent_workers": persistent_workers}
        workers |= {"prefetch_factor": prefetch_factor, "multiprocessing_context": multiprocessing_context}
        batch_sampler = _NotToBeRebuilt(SimpleNamespace(set_epoch=self._follow))
        super().__init__(_Batches(loader._batcher), batch_sampler=batch_sampler, pin_memory=pin_memory, **workers)
        # With a generator of its own, starting a pass draws nothing from the one that dropout uses.
        made = {"batch_size": None, "collate_fn": _unchanged, "generator": torch.Generator().manual_seed(0)}
        self._plans = _Plans(loader)
        self._workers = torch_data.DataLoader(self.dataset, sampler=self._plans, **made, **workers)

    def __iter__(self) -> Iterator[Batch]:
        """Yields the batches.

        The pass begins with its first batch, since Lightning names the epoch only after it has asked for this.
        """
        self.loader._start_pass()
        for batch in self.loader._deliver(self._from_workers) if self.num_workers else self.loader:
            yield _pinned(batch).to(self.device, True) if self.pin_memory else batch.to(self.device)

    def _from_workers(self, position: Position) -> Iterator[Batch]:
        self._plans.position = position
        return iter(self._workers)

    def __len__(self) -> int:
        self._told_length = len(self.loader)
        return self._told_length

    def _follow(self, epoch: int) -> None:
        """Goes to the epoch that Lightning names. That counts the batches once, and would cut a longer epoch short."""
        self.loader.set_epoch(epoch)
        if self._told_length not in (0, len(self.loader)):
            raise OptionError(
                f"epoch {epoch} has {len(self.loader):,} batches, but the trainer expects {self._told_length:,}, as "
                "an earlier one had. With Lightning, give the data to silo.lightning.DataModule."
            )

    def __repr__(self) -> str:
        return f"<silo.torch.DataLoader to {self.device} from {self.loader!r}>"

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.loader.load_state_dict(state)


class _NotToBeRebuilt:
    """Accelerate makes a new DataLoader around the batch sampler of the one that it is given."""

    batch_size, drop_last = None, False

    def __init__(self, sampler: Any, **_: Any) -> None:
        self.sampler = sampler

    def __iter__(self) -> NoReturn:
        raise OptionError(
            "a silo loader cannot go through Accelerate's prepare or skip_first_batches, as it divides batches among "
            "ranks and resumes by itself. Leave it out of prepare, and give silo.Loader rank=accelerator.process_index "
            "and world_size=accelerator.num_processes."
        )

    __len__ = __iter__


class _Plans:
    def __init__(self, loader: Loader) -> None:
        self._loader, self.position = loader, Position()

    def __iter__(self) -> Iterator[Planned]:
        return self._loader._planned_from(self.position)

    def __len__(self) -> int:
        return len(self._loader)


class _Batches:
    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher

    def __len__(self) -> int:
        return len(self._batcher.data)

    def __getitem__(self, planned: Planned) -> Batch:
        """Runs in a worker. A collator's random draws then depend on the batch, and not on who makes it."""
        seed = key_of(self._batcher.options.seed, planned.epoch, planned.number) % 2**32
        for set_seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            set_seed(seed)
        return self._batcher.make(planned)


def _pinned(batch: Batch) -> Batch:
    tensors = batch.to("cpu")
    if torch.cuda.is_available():
        tensors.update({name: value.pin_memory() for name, value in tensors.items() if torch.is_tensor(value)})
    return tensors


def _unchanged(batch: Batch) -> Batch:
    return batch

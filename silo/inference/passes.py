"""One pass of a model over a dataset, in batches of like length, that goes on after a kill."""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from silo.arrays import Array, as_array
from silo.dataset.dataset import Dataset
from silo.errors import OutputError
from silo.files import durable, lock
from silo.loader.batch import Batch
from silo.loader.batcher import Batcher, Planned
from silo.loader.collators.base import BatchOptions, Collator
from silo.loader.epochs import PooledEpoch, Selection
from silo.loader.grouped import Steps
from silo.loader.prefetch import prefetched
from silo.output.own_files import put_in_place, refuse_if_read, require_replaceable
from silo.report.progress import Reporter

Model = Callable[[Batch], Any]
_USUAL_BATCH_SIZE = 64
_TARGETS = ("labels", "start_positions", "end_positions")
_PROBED_VALUES = 4096
_SAME_MODEL = 0.01
"""By what share of their spread a model's outputs may differ from one machine or run to the next."""


class _Progress(msgspec.Struct):
    request: str
    probe: list[float]
    """Some of the model's outputs for the first batch, by which another model is noticed."""
    pools: int = 0
    size: int = 0
    """Of the file, after those pools."""


def batcher_for(
    data: Dataset, collate: Collator, batch_size: int | None, max_tokens: int | None, padding_side: str = "right"
) -> Batcher:
    """Gives batches that have whole records of like length. Each pool of them covers the next stretch of the data."""
    sizes: dict[str, Any] = {"batch_size": batch_size or (None if max_tokens else _USUAL_BATCH_SIZE)}
    sizes |= {"max_tokens": max_tokens, "padding_side": padding_side}
    return Batcher(data, BatchOptions(collate=collate, shuffle=False, by_length=True, whole_records=True, **sizes))


class Pass(contextlib.ExitStack):
    """Until it is finished, its file and its progress lie in a hidden folder beside `path`."""

    def __init__(self, batcher: Batcher, model: Model, path: Path, kind: str, overwrite: bool) -> None:
        super().__init__()
        self._batcher, self._model, self._path, self._kind = batcher, model, path, kind
        epoch = batcher.epoch(0, [0, 0], Steps())
        assert isinstance(epoch, PooledEpoch)
        self._epoch, self.pools_done = epoch, 0
        refuse_if_read(path, [store.manifest for store in batcher.data._view.stores])
        if path.exists() and not path.is_file():
            raise OutputError(f"{path}: expected a file, since the work must be able to go on in it after a stop.")
        self._known = require_replaceable(path, kind, overwrite)
        self.folder = path.resolve().with_name(f".{path.name}.unfinished")
        with durable.writing(path):
            self.enter_context(lock.exclusive(self.folder / "lock", self._tell_of_wait))
            self.file = self.enter_context(open(os.open(self.folder / "output", os.O_RDWR | os.O_CREAT, 0o666), "r+b"))  # noqa: SIM115

    @cached_property
    def first(self) -> tuple[Batch, Any]:
        """The first batch, and the model's outputs for it."""
        batch = self._batch(self._epoch.batches_of(0)[0])
        return batch, self._model(batch)

    def pools(self, request: str) -> Iterator[Iterator[tuple[Batch, Any]]]:
        """Yields for each pool that is left its batches with the model's outputs.

        A pool counts as done once the next is asked for. `request` has all the options that decide the file.
        """
        outputs = self.first[1]
        options = vars(self._batcher.options) | {"collate": self._batcher.options.collate.identity()}
        request = f"{self._batcher.data._view.fingerprint} {options} {request}"
        progress = self._progress(_Progress(request, _probe(outputs).tolist()))
        self.file.truncate(self.file.seek(progress.size))
        while selections := self._epoch.batches_of(progress.pools):
            self.pools_done = progress.pools
            batches = enumerate(prefetched(map(self._batch, selections)))
            yield ((batch, self._model(batch) if progress.pools or at else outputs) for at, batch in batches)
            with durable.writing(self._path):
                progress.pools, progress.size = progress.pools + 1, self.file.seek(0, os.SEEK_END)
                self.file.flush()
                os.fsync(self.file.fileno())
                durable.write_atomically(self.folder / "progress", [msgspec.json.encode(progress)], self.folder)
        self.pools_done = progress.pools

    def finish(self, finished: Path | None = None) -> None:
        """Puts the file in its place, or else a `finished` one that was made of it."""
        with durable.writing(self._path):
            self.file.flush()
            os.fsync(self.file.fileno())
            (self.folder / "progress").unlink(missing_ok=True)
            put_in_place(finished or self.folder / "output", self._path, self._kind, self._known)
            shutil.rmtree(self.folder)

    def _batch(self, selection: Selection) -> Batch:
        batch = self._batcher.make(Planned(selection, 0, 0, len(selection.rows), False, 1.0, True, ()))
        for name in _TARGETS:
            batch.pop(name, None)
        return batch

    def _progress(self, fresh: _Progress) -> _Progress:
        """Gives the progress of an earlier pass of the same model over the same data, or else the `fresh` one."""
        path = self.folder / "progress"
        with contextlib.suppress(OSError, ValueError):
            saved = msgspec.json.decode(path.read_bytes(), type=_Progress)
            is_whole = saved.size <= self.file.seek(0, os.SEEK_END)
            is_alike = (saved.request, len(saved.probe)) == (fresh.request, len(fresh.probe))
            most_off = _SAME_MODEL * np.std(fresh.probe)
            if is_whole and is_alike and np.allclose(saved.probe, fresh.probe, rtol=0, atol=most_off):
                return saved
        path.unlink(missing_ok=True)
        return fresh

    def _tell_of_wait(self) -> None:
        Reporter().notice(f"another process is writing {self._path}; waiting for it")


def _probe(outputs: Any) -> Array:
    """Gives some numbers that stand for a model's outputs, whatever their form."""
    if isinstance(outputs, dict | tuple | list):
        parts = outputs.values() if isinstance(outputs, dict) else outputs
        return np.concatenate([np.empty(0), *map(_probe, parts)])[:_PROBED_VALUES]
    if isinstance(outputs, str):
        return np.frombuffer(outputs.encode(errors="replace"), np.uint8).astype(np.float64)
    values = as_array(outputs).ravel()[:_PROBED_VALUES]
    if values.dtype.kind == "U":
        return _probe(values.tolist())
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0) if values.dtype.kind in "biuf" else np.empty(0)

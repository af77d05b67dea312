"""The records behind a view's rows: from the dataset if it stores them, and otherwise from its inputs."""

import json
import pickle
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.decoder import own_tokenizer
from silo.dataset.view import View
from silo.encode.spellings import Spellings
from silo.errors import DatasetError
from silo.format.manifest import Manifest
from silo.preparing.reread import Rereader
from silo.schema import WHOLE_RECORD
from silo.sources.base import BadRecord, Record
from silo.tasks import task_class
from silo.tasks.base import Task


def task_of(manifest: Manifest) -> Task:
    recipe = manifest.provenance.recipe
    kind = task_class(recipe.task)
    return kind(**{name: value for name, value in recipe.options.items() if name in kind.declared})


class RecordsOfView:
    def __init__(self, view: View, transform: Any, heartbeat: Callable[[], None] = lambda: None) -> None:
        """Raises DatasetError if the records are not to be had."""
        self._view, self._task = view, task_of(view.manifest)
        self._rereader = (
            None if self._task.store_records else Rereader(view.stores[0], self._task, transform, heartbeat=heartbeat)
        )

    def as_seen(self) -> Iterator[Record]:
        """Gives each record once, where its first row is, and chats in TRL's layouts."""
        return self._presented(self.raw())

    def _presented(self, records: Iterator[Record]) -> Iterator[Record]:
        try:
            yield from map(self._task.presenter(self._view.manifest.provenance.recipe.chat), records)
        except BadRecord as bad:
            problem = f"{self._view.stores[0].path}: has a record that this release refuses, and must be prepared again"
            raise DatasetError(f"{problem}: {bad.problem}.") from None

    def for_trainer(self) -> Iterator[Record]:
        """Gives what a trainer needs that tokenizes for itself. Raises DatasetError if it would misread one."""
        view, spellings = self._view, None
        if view.manifest.preparation.special_in_messages and not self._task.reads_specials:
            spellings = Spellings(own_tokenizer(view, view.columns[0]).spec, self._task.writable_tokens)
        return (self._task.for_trainer(record, spellings) for record in self.as_seen())

    def raw(self) -> Iterator[Record]:
        view = self._view
        numbers = view.all_records()
        firsts = np.sort(np.unique(numbers, return_index=True)[1]) if view.has_windows else slice(None)
        if self._rereader is None:
            rows = view.whole.all_records().searchsorted(numbers[firsts])
            return (json.loads(view.whole.cell(row, WHOLE_RECORD.name)) for row in rows)
        wanted = (numbers if self._rereader.has_variants else view.all_origins())[firsts].astype(np.int64)
        if (np.diff(wanted) > 0).all():
            return self._rereader.records(wanted)
        rising, places = np.unique(wanted, return_inverse=True)
        return _reordered(self._rereader.records(rising), len(rising), places)


def _reordered(records: Iterator[Record], count: int, places: Array) -> Iterator[Record]:
    """Yields the records at some places, by way of the disk."""
    starts = np.empty(count, np.int64)
    with tempfile.TemporaryFile() as file:
        for number, record in enumerate(records):
            starts[number] = file.tell()
            pickle.dump(record, file)
        for place in places:
            file.seek(starts[place])
            yield pickle.load(file)

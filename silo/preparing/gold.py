"""What predictions are compared with, read from the records themselves where the rows have lost it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.predictions.coverage import Original
from silo.dataset.tables import tables
from silo.dataset.view import View
from silo.preparing.records import RecordsOfView, task_of
from silo.preparing.reread import Rereader, settled_as_stored
from silo.sources.base import BadRecord, Record
from silo.tasks.fields import MISSING, lookup
from silo.tasks.labelling.labelled import Labelled
from silo.tasks.labelling.record_label import RecordLabel


class Gold:
    """Its methods raise DatasetError if the records are not to be had."""

    def __init__(self, view: View, transform: Any) -> None:
        self._view, self._transform, self._task = view, transform, task_of(view.manifest)
        recipe = view.manifest.provenance.recipe
        # Without the known labels, so that one which was ignored has its name here.
        is_a_label = view.schema.label_kind == "number" or any("-1" in own for own in view.manifest.labels.values())
        settled = replace(settled_as_stored(self._task, recipe), minus_one_is_missing=not is_a_label)
        self._read = self._task.gold_reader(settled)
        if isinstance(self._task, Labelled) and self._task.label_kind == "separate":
            self._read = partial(_fields_of, self._task.label_fields)
        elif isinstance(self._task, Labelled):
            self._read = partial(_label_of, RecordLabel(self._task, settled) if self._task.label else None)

    def of_rows(self) -> Iterator[Record | None]:
        """Gives that of each of the view's records, in the order of their first rows."""
        return map(self._read, RecordsOfView(self._view, self._transform).raw())

    def of_left_out(self) -> Iterator[Original]:
        """Yields the records that have something to compare with, and no row."""
        rereader, view = Rereader(self._view.stores[0], self._task, self._transform, for_dropped=True), self._view
        for number, origin, record in rereader.all_but(_has_rows(view)):
            with contextlib.suppress(BadRecord):
                if (gold := self._read(record)) is not None:
                    values = {name: gold.get(name, lookup(record, name)) for name in view.schema.names("kept")}
                    kept = {name: None if value is MISSING else value for name, value in values.items()}
                    yield Original(number, origin, gold, kept)


def _label_of(label: RecordLabel | None, record: Record) -> Record | None:
    """Reads a record's gold label. A record without a label is to be predicted only if such records were to be kept."""
    found = label.of(record) if label else None
    return None if found is None and label and label.is_needed else {"label": found}


def _fields_of(fields: Sequence[str], record: Record) -> Record:
    return {name: None if (value := lookup(record, name)) is MISSING else value for name in fields}


def _has_rows(view: View) -> Array:
    """Tells for each record of a dataset whether it has a row."""
    found = np.zeros(view.record_count, bool)
    for rows in tables(view, []):
        found[rows.records] = True
    return found

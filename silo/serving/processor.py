"""`silo.processor`, which is safe in threads and after a fork because no two calls share what can change."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec.structs import replace

from silo.dataset.dataset import Dataset
from silo.dataset.held import HeldRows
from silo.dataset.model_outputs import ClassOrder, PathName
from silo.dataset.predictions.outputs import Wishes
from silo.dataset.predictions.records import classes_of, joiner_of_batch, line_of
from silo.dataset.view import View
from silo.errors import InputError, OptionError
from silo.filters import filter_class, specs
from silo.filters.base import Filter, Site
from silo.filters.batches import Entry, ParsedRecords
from silo.filters.chain import Chain, Loaded
from silo.filters.user.as_filter import UsersTransform
from silo.filters.user.transform import load_transform
from silo.loader.batch import Batch
from silo.loader.collators.base import Collator
from silo.loader.collators.choose import collator_named
from silo.loader.fields import are_whole, as_numbers, is_whole_in
from silo.phrases import bad_option, excerpt, listing
from silo.preparing.reread import settled_as_stored
from silo.serving import saved
from silo.serving.batches import SERVED_COLLATORS, BatchMaker
from silo.serving.requests import RequestReader, Requests, task_for_requests, tokenizers_of
from silo.sources.base import BadRecord, Record
from silo.tasks.fields import MISSING, lookup


def processor(
    source: Dataset | PathName,
    *,
    transform: Any = None,
    no_transform: bool = False,
    collate: Collator | None = None,
    padding_side: Literal["right", "left"] | None = None,
    fields: Sequence[str] = (),
    part: str | None = None,
) -> "Processor":
    """Gives what prepares requests as `source` was prepared: a dataset, or a model that silo's Trainer saved.

    If that had a `transform`, pass it again, or pass `no_transform`. `collate`, `padding_side` and `fields` are as for
    the loader. `part` chooses among the parts of a mix that were prepared differently.
    """
    if not isinstance(source, Dataset | str | os.PathLike):
        raise bad_option("processor", "a prepared dataset or a saved model's folder", source)
    view, serving = saved.load(source, part)
    if (name := view.manifest.provenance.recipe.transform) and transform is None and not no_transform:
        raise OptionError(
            f"processor: the data was prepared with the transform {name}. Pass it again as transform=, or pass "
            "no_transform=True if requests need none."
        )
    if collate is not None and not isinstance(collate, SERVED_COLLATORS):
        raise bad_option("collate", "silo.TokenLabels, silo.WordGrid or silo.Reranking", collate)
    if padding_side not in (None, "right", "left"):
        raise bad_option("padding_side", "right or left", padding_side)
    chosen = collate.identity() if collate else serving.collate
    fields = [fields] if isinstance(fields, str) else fields
    fractional = [name for name in fields if name in view.schema.names("kept") and not is_whole_in(view, name)]
    serving = replace(
        serving,
        collate=chosen,
        padding_side=padding_side or serving.padding_side,
        fractional_fields=sorted({*serving.fractional_fields, *fractional}),
    )
    return Processor(view, serving, transform and load_transform(transform), fields)


class _Served(NamedTuple):
    """What a batch remembers for its predictions."""

    requests: Requests
    records: list[Record]
    numbers: list[int]
    """The request that each record came from. A transform may make several of one."""


class Processor:
    """Turns records into a batch in memory, and a model's outputs for it into predictions.

    Get one from `silo.processor`. Call it with a list of records, or of bare texts. Labels and targets are optional,
    and every record gets a row. For retrieval, `only=` says that the texts are queries or passages.
    """

    def __init__(self, view: View, serving: saved.Serving, transform: Any, fields: Sequence[str]) -> None:
        self._view, self._serving, self._transform, self._fields = view, serving, transform, list(fields)
        self._task, self._tokenizers = task_for_requests(view), tokenizers_of(view)
        self._collate = serving.collate and collator_named(serving.collate)
        stored = ((each, filter_class(each.name)) for each in view.manifest.provenance.recipe.filters)
        filters: list[Filter] = [
            specs.from_stored(each) for each, kind in stored if kind.rewrites and not (kind.reasons or kind.looks_back)
        ]
        self._filters = list(map(Loaded.of, [UsersTransform(transform=transform)] * bool(transform) + filters))
        self._kept = [name for name in view.schema.names("kept") if name in view.options["keep"]]
        self._idle = [_Worker(self)]

    def __reduce__(self) -> tuple[Any, ...]:
        return Processor, (self._view, self._serving, self._transform, self._fields)

    def __repr__(self) -> str:
        return f"<silo.Processor of {self._task.name} requests, as in {self._view.stores[0].path}>"

    @property
    def labels(self) -> dict[str, list[str]]:
        """For each label column, the class names in the order of their ids."""
        return {
            name: list(own) for name, own in (self._view.manifest.training_labels | self._view.manifest.labels).items()
        }

    def __call__(self, records: Any, *, only: Literal["queries", "passages"] | None = None) -> Batch:
        given = [records] if isinstance(records, str | Mapping) or not isinstance(records, Iterable) else records
        requests = [each if type(each) is dict else self._as_record(at, each, only) for at, each in enumerate(given)]
        if not requests:
            raise OptionError("processor: expected at least one record, got none")
        if only is not None and ("only" not in self._task.declared or only not in ("queries", "passages")):
            raise bad_option("only", "queries or passages, for retrieval data", only)
        worker = self._take_worker()
        try:
            return worker.batch(requests, only)
        finally:
            self._idle.append(worker)

    def predictions(
        self, batch: Batch, outputs: Any, *, labels: ClassOrder | None = None, **options: Any
    ) -> list[dict[str, Any]]:
        """Gives a prediction for each record of a batch, as `Dataset.predictions` does and with its options.

        `outputs` is what the model returned, or its logits or generated ids.
        """
        if not isinstance(served := getattr(batch, "_requests", None), _Served):
            raise OptionError(f"predictions: expected a batch that a processor made, got {excerpt(batch)}")
        worker = self._take_worker()
        try:
            rows, wishes = worker.held(served), Wishes(**options) if options else _USUAL_WISHES
            of_model = {} if labels is None else classes_of(rows, outputs, labels)
            joiner, own = joiner_of_batch(rows, batch, outputs, of_model, wishes), dict[int, list[int]]()
            for row, owner in enumerate(served.requests.owners):
                own.setdefault(owner, []).append(row)
            return [
                line_of(
                    (None, served.numbers[at]), self._kept_of(served, at, rows_of[0]), joiner.of_rows(rows_of, None)
                )
                for at, rows_of in own.items()
            ]
        finally:
            self._idle.append(worker)

    def save(self, folder: PathName, *, labels: ClassOrder | None = None) -> None:
        """Stores it beside a model that you have trained yourself. `labels` has its classes, if they differ."""
        classes = {} if labels is None else classes_of(self._view, None, labels)
        serving = replace(self._serving, most_ids=saved.limit_in(Path(folder), self._view))
        saved.save({"": self._view}, Path(folder), serving, classes)

    def _take_worker(self) -> "_Worker":
        """Takes one that no thread is using. One that a thread was using at a fork never comes back in the child."""
        try:
            return self._idle.pop()
        except IndexError:
            return _Worker(self)

    def _as_record(self, number: int, given: Any, only: str | None) -> Record:
        if isinstance(given, Mapping):
            return dict(given)
        if isinstance(given, str):
            return {"text": given} if only else self._task.as_request(given)
        if isinstance(given, list) and self._view.manifest.provenance.recipe.chat:
            return {"messages": given}
        expected = f"a dict with fields such as {listing(self._task.expectation().required[0])}, or a text"
        raise InputError(f"request {number}: expected {expected}, got {excerpt(given)}.")

    def _kept_of(self, served: _Served, at: int, row: int) -> dict[str, Any]:
        own = {name: served.requests.columns[name][row] for name in served.requests.schema.names("kept")}
        return own | {
            name: None if (value := lookup(served.records[at], name)) is MISSING else value for name in self._kept
        }


_USUAL_WISHES = Wishes()


class _Worker:
    """All that one call changes: the encoders with their caches, the filters and the collations."""

    def __init__(self, owner: Processor) -> None:
        self._owner, self._view = owner, View(owner._view.stores)
        self._reader = RequestReader(self._view, owner._task, owner._tokenizers)
        self._settled = settled_as_stored(owner._task, self._view.manifest.provenance.recipe)
        self._filters = Chain(owner._filters, Site(self._settled))
        self._batch_makers: dict[tuple[str, ...], BatchMaker] = {}

    def batch(self, requests: list[Record], only: str | None) -> Batch:
        records, numbers = self._filtered(requests) if self._filters else (requests, list(range(len(requests))))
        served = _Served(self._reader.read(records, numbers, only), records, numbers)
        rows, owners = self.held(served), served.requests.owners
        if (key := tuple(served.requests.columns)) not in self._batch_makers:
            like = HeldRows(self._view, rows.schema, 0, lambda name: [], str)
            self._batch_makers[key] = BatchMaker(like, self._owner._collate or None, self._owner._serving)
        batch = self._batch_makers[key].batch(rows)
        for name in self._owner._fields:
            values = [None if (value := lookup(records[at], name)) is MISSING else value for at in owners]
            is_whole = are_whole(values) and name not in self._owner._serving.fractional_fields
            batch[name] = as_numbers(rows, rows.rows, name, values, is_whole)
        batch.rows, batch.records, batch._requests = rows.rows, np.array([numbers[at] for at in owners]), served
        return batch

    def held(self, served: _Served) -> HeldRows:
        schema, columns, owners = served.requests
        return HeldRows(
            self._view, schema, len(owners), columns.__getitem__, lambda row: f"request {served.numbers[owners[row]]}"
        )

    def _filtered(self, requests: list[Record]) -> tuple[list[Record], list[int]]:
        """Gives what the transform and the filters that rewrite make of each request."""
        entries = [Entry(0, at, copy.deepcopy(record)) for at, record in enumerate(requests)]
        records, numbers = [], []
        for batch in self._filters.run(ParsedRecords("<requests>", entries, self._settled)):
            for _, number, record in batch.entries:
                if isinstance(record, BadRecord):
                    raise InputError(f"request {number}: {record.problem.rstrip()}")
                if not isinstance(record, dict):
                    raise InputError(
                        f"request {number}: the transform dropped it, but a request must get an answer. Serve with "
                        "a transform that drops nothing."
                    )
                records.append(record)
                numbers.append(number)
        return records, numbers

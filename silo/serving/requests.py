"""Makes the rows of some requests with the task's own builder, and holds them in memory."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np

from silo.arrays import Array, Lists, Ragged, Values
from silo.dataset.view import View
from silo.encode.encoder import Encoder
from silo.encode.tokenizer import Tokenizer, inspect_tokenizer
from silo.errors import InputError
from silo.format.counts import Counts
from silo.phrases import MIB
from silo.schema import NO_LABEL, Column, Schema
from silo.sources.base import BadRecord, Record
from silo.tasks import task_class
from silo.tasks.base import FirstRecords, Task
from silo.tasks.fields import check_is_text
from silo.tasks.ledger import Dropped, Ledger
from silo.tasks.rows import RowMaker, encoder_options

_CACHE_BYTES = 8 * MIB
_NAMING_A_FIELD = re.compile(r"\. Name (the|it|them) [^.]*with \w+=[^.]*\.?$")
"""A remedy that is for preparing. A request must have the fields that the training data had."""


def task_for_requests(view: View) -> Task:
    """Gives the task as `like=` would inherit it, so that it drops nothing."""
    recipe = view.manifest.provenance.recipe
    kind = task_class(recipe.task)
    options = kind.passed_on(
        {name: value for name, value in recipe.options.items() if name in kind.declared}, {}, recipe.word_columns
    )
    return kind(**options | {"store_records": False})


def tokenizers_of(view: View) -> list[Tokenizer]:
    """Reads a dataset's tokenizers, with the settings that they had."""
    found = []
    for number, facts in enumerate(view.manifest.tokenizers):
        tokenizer = inspect_tokenizer(view.tokenizer_file(number), {})
        found.append(tokenizer._replace(spec=msgspec.structs.replace(tokenizer.spec, facts=facts)))
    return found


class Form(NamedTuple):
    """What makes the rows of the requests that have one form."""

    maker: RowMaker
    schema: Schema


class Requests(NamedTuple):
    """The rows of some requests, a column at a time."""

    schema: Schema
    columns: dict[str, list[Any]]
    owners: list[int]
    """The request that each row was made of."""


class RequestReader:
    """It keeps state between calls, so each thread needs one of its own."""

    def __init__(self, view: View, task: Task, tokenizers: list[Tokenizer]) -> None:
        self._view, self._task, self._tokenizers = view, task, tokenizers
        self._encoders = [
            Encoder(each.spec, each.compiled or each.content, **encoder_options(task)) for each in tokenizers
        ]
        for encoder in self._encoders:
            encoder.set_cache_bytes(_CACHE_BYTES)
        self._forms: dict[str, Form] = {}
        self._ids = {name: {label: at for at, label in enumerate(own)} for name, own in self._classes().items()}

    def read(self, records: Sequence[Record], numbers: Sequence[int], form: str | None) -> Requests:
        """Gives rows for every record. `numbers` name them in errors, and `form` is that of all, if it is known."""
        places: dict[str, list[int]] = {}
        items = []
        for at, record in enumerate(records):
            try:
                name = self._task.form_of(record) if form is None else form
                items.append(self._form(name).maker.extract(record))
            except BadRecord as bad:
                raise _refusal(numbers[at], bad) from None
            places.setdefault(name, []).append(at)
        parts = [self._built(self._forms[name], own, items, numbers) for name, own in places.items()]
        return (
            parts[0]
            if len(parts) == 1 and len(set(parts[0].owners)) == len(records)
            else self._joined(parts, len(records))
        )

    def _classes(self) -> dict[str, list[str]]:
        return self._view.manifest.training_labels | self._view.manifest.labels

    def _form(self, name: str) -> Form:
        if name not in self._forms:
            recipe = self._view.manifest.provenance.recipe
            settled = replace(self._task.for_requests(name, self._no_records(), recipe), keeps_all=True)
            columns = [column for column in settled.task.columns(settled) if column.role not in settled.unused_roles]
            self._forms[name] = Form(RowMaker(settled, self._encoders), Schema(columns, settled.task.collator))
        return self._forms[name]

    def _no_records(self) -> FirstRecords:
        nothing: Any = None
        return FirstRecords(
            read=list,
            source="",
            format=nothing,
            columns=list,
            class_names=lambda column, field: None,
            class_order=lambda field: None,
            inherited=self._classes(),
            has_transform=False,
            chat=nothing,
            tokenizers=[(each.spec.facts, each.languages) for each in self._tokenizers],
            earlier=Counts(),
        )

    def _built(self, form: Form, places: list[int], items: list[Any], numbers: Sequence[int]) -> Requests:
        places = [at for at in places if not isinstance(items[at], Dropped)]
        built, ledger = Requests(form.schema, {column.name: [] for column in form.schema.columns}, []), Ledger(Counts())
        try:
            for rows in form.maker.rows_of([items[at] for at in places], ledger) if places else ():
                built.owners.extend(places[at] for at in rows.items.tolist())
                for column in form.schema.columns:
                    built.columns[column.name] += self._by_row(column, rows.columns[column.name])
        except UnicodeEncodeError:
            for at in places:
                try:
                    check_is_text(items[at])
                except BadRecord as bad:
                    raise _refusal(numbers[at], bad) from None
            raise
        for at, problem in ledger.rejected:
            raise _refusal(numbers[places[at]], problem)
        return built

    def _by_row(self, column: Column, values: Values) -> list[Any]:
        rows = _each(values)
        if column.role == "kept":
            return list(map(msgspec.json.decode, rows))
        if column.role == "trace":
            return [own.tolist() if isinstance(own, np.ndarray) else own for own in rows]
        if (ids := self._ids.get(column.name)) is None:
            return rows
        if column.kind == "class":
            return [ids.get(name, NO_LABEL) for name in rows]
        return [None if own is None else np.array([ids.get(name, NO_LABEL) for name in own], np.int32) for own in rows]

    def _joined(self, parts: list[Requests], count: int) -> Requests:
        """Puts the rows of several forms in the order of their requests, with a row for each request that has none."""
        columns = {column.name: column for part in parts for column in part.schema.columns}
        firsts = {part.schema.columns[0].name for part in parts}
        if len(firsts) > 1 or len({part.schema.collator for part in parts} - {"Padded"}) > ("query_ids" not in firsts):
            raise InputError("processor: these requests are of kinds that cannot share a batch. Send each kind apart.")
        widest = max((part.schema for part in parts), key=lambda schema: len(schema.columns))
        rows = [
            (owner, {name: own[at] for name, own in part.columns.items()})
            for part in parts
            for at, owner in enumerate(part.owners)
        ]
        rows += [(owner, {}) for owner in set(range(count)).difference(*(part.owners for part in parts))]
        rows.sort(key=lambda row: row[0])
        filled: dict[str, list[Any]] = {name: [] for name in columns}
        for _, row in rows:
            for name, column in columns.items():
                row[name] = row[name] if name in row else self._blank(column, row, "token_type_ids" in columns)
                filled[name].append(row[name])
        return Requests(Schema(list(columns.values()), widest.collator), filled, [owner for owner, _ in rows])

    def _blank(self, column: Column, row: dict[str, Any], is_pair: bool) -> Any:
        """Gives what a row has in a column for which its request has nothing."""
        facts = self._view.manifest.tokenizers[-1 if column.tokenizer else 0]
        template = facts.pair if is_pair else facts.single
        if column.role == "ids":
            ids = [] if column.batch_name == "labels" else [token for piece in template.pieces for token in piece.ids]
            return np.array(ids, facts.dtype)
        if column.role == "type_ids":
            return np.array([piece.type_id for piece in template.pieces for _ in piece.ids], np.uint8)
        if column.role in ("mask", "word_label", "word_lengths", "shares"):
            fill, like = (
                (NO_LABEL, "words") if column.role == "word_label" else (0, "input_ids" * (column.role == "mask"))
            )
            return np.full(len(row.get(like, ())), fill, np.int32)
        if column.role == "label":
            return {"number": float("nan"), "multi": None}.get(column.kind or "", NO_LABEL)
        others: dict[str, Any] = {"trace_window": [0, 0, 0, 0], "trace_context": ""}
        return {"position": 0, "words": [], "id_lists": []}.get(column.role, others.get(column.name))


def _each(values: Values) -> list[Any]:
    """Gives a column's value for each row."""
    if isinstance(values, Ragged):
        numbers: Array = values.values
        return [numbers[start:stop] for start, stop in pairwise(values.offsets.tolist())]
    if isinstance(values, Lists):
        items = _each(values.items)
        rows = [items[start:stop] for start, stop in pairwise(values.offsets.tolist())]
        return (
            rows
            if values.present is None
            else [own if is_there else None for own, is_there in zip(rows, values.present, strict=True)]
        )
    return values.tolist() if isinstance(values, np.ndarray) else values


def _refusal(number: int, bad: BadRecord) -> InputError:
    problem = _NAMING_A_FIELD.sub("", bad.problem)
    return InputError(f"request {number}: {problem.rstrip('. ')}.")

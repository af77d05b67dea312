"""Reads a dataset's inputs again, to give the records that its rows were made from."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import count, islice, takewhile
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.shards.stored import StoredDataset
from silo.errors import DatasetError, InputError
from silo.filters import filter_class, specs
from silo.filters.base import Filter, Site
from silo.filters.batches import Entry, ParsedRecords
from silo.filters.chain import Chain, Loaded
from silo.filters.user import transform, used_files
from silo.filters.user.as_filter import UsersTransform
from silo.format.manifest import Settings
from silo.phrases import NO_LIMIT, flag
from silo.preparing.raw_inputs import RawInputs
from silo.preparing.transform_trial import transform_identity
from silo.sources.base import Record
from silo.tasks.base import SettledTask, Task

_RECORDS_AT_ONCE = 64


class Rereader:
    def __init__(
        self,
        store: StoredDataset,
        task: Task,
        function: transform.Function | str | None,
        for_dropped: bool = False,
        heartbeat: Callable[[], None] = lambda: None,
    ) -> None:
        """Raises DatasetError unless the records can be made again. Storing them is no remedy `for_dropped` ones."""
        self._for_dropped = for_dropped
        self._store, self._provenance = store, store.manifest.provenance
        self._settled = settled_as_stored(task, self._provenance.recipe)
        self._filters = Chain(self._checked_filters(function), Site(self._settled, heartbeat))
        are_unchanged = used_files.checker()
        for file in (file for shard in store.manifest.shards for file in shard.used_files or ()):
            if not are_unchanged([file]):
                raise self._refusal(f"its transform read {file.path}, which has changed", "Put it back as it was")
        self.has_variants = bool(store.manifest.preparation.records_added)
        """Whether the transform made several records of one, so that they are numbered otherwise than the inputs'."""
        if self.has_variants and store.derivation:
            raise self._refusal("its transform made several records of one, and silo cannot tell which of them it has")
        self._inputs = RawInputs(store.manifest, task, self._refusal, heartbeat)

    def records(self, numbers: Array) -> Iterator[Record]:
        """Checks the inputs now, and then yields the records with some rising numbers."""
        needed = self._inputs.numbers if self.has_variants else np.unique(self._store.inputs_of(numbers)).tolist()
        for number in needed:
            self._inputs.check(number)
        return self._read(needed, numbers)

    def all_but(self, is_known: Array) -> Iterator[tuple[int, int, Record]]:
        """Yields the other records that the task saw, each with its number and that of its origin."""
        for number in self._inputs.numbers:
            self._inputs.check(number)
        known = is_known.data
        for place, origin, record in self._made(self._inputs.numbers, lambda origin: not known[origin]):
            if isinstance(record, dict) and not known[place]:
                yield place, origin, record

    def _read(self, inputs: list[int], numbers: Array) -> Iterator[Record]:
        if not len(numbers):
            return
        listed = numbers.data

        def is_wanted(number: int) -> bool:
            return listed[min(bisect_left(listed, number), len(listed) - 1)] == number

        for place, _, record in self._made(inputs, is_wanted, last=listed[-1]):
            if is_wanted(place):
                yield self._required(record)
            if place == listed[-1]:
                return
        self._required(None)

    def _made(
        self, inputs: list[int], is_wanted: Callable[[int], bool], last: int = NO_LIMIT
    ) -> Iterator[tuple[int, int, Any]]:
        """Yields what the filters make of records, with its number and its origin's.

        Where those are the same, only the records that are wanted are filtered.
        """
        places = count()
        for number in inputs:
            numbered = enumerate(self._inputs.records(number), int(self._store.input_starts[number]))
            numbered = takewhile(lambda found: found[0] <= last, numbered)  # type: ignore[assignment]
            entries = (
                Entry(0, origin, record) for origin, record in numbered if self.has_variants or is_wanted(origin)
            )
            source = self._provenance.inputs[number].name
            while some := list(islice(entries, _RECORDS_AT_ONCE if self._filters else 1)):
                for batch in self._filters.run(ParsedRecords(source, some, self._settled)):
                    for _, origin, record in batch.entries:
                        yield next(places) if self.has_variants else origin, origin, record

    def _required(self, record: Any) -> Record:
        if not isinstance(record, dict):
            raise self._refusal("its inputs or its transform no longer give the records that they gave")
        return dict(record)

    def _checked_filters(self, given: transform.Function | str | None) -> list[Loaded]:
        """Gives those of the dataset's filters that are needed again. A kept record needs only its rewriting."""
        stored = self._provenance.recipe.filters
        for each in (each for each in stored if filter_class(each.name).looks_back):
            remedy = f"Apply {each.name} with clean, and prepare from its output"
            raise self._refusal(f"what {each.name} removed from a record depends on all that came before", remedy)
        if not self._for_dropped:
            rewrites = any(filter_class(each.name).rewrites for each in stored)
            stored = [each for each in stored if rewrites and _bears_on_text(filter_class(each.name))]
        try:
            filters = list(map(specs.from_stored, stored))
        except InputError as error:
            raise self._refusal(str(error).rstrip("."), "Put it back as it was") from None
        if function := self._checked_transform(given):
            filters.insert(0, UsersTransform(transform=function))
        return list(map(Loaded.of, filters))

    def _checked_transform(self, given: transform.Function | str | None) -> transform.Function | None:
        """Gives the transform after checking that it is the dataset's own.

        A transform is never loaded by what a folder says, since that would run a stranger's code.
        """
        identity = self._provenance.recipe.transform
        if given is None and self._store.transform:
            return transform.load_transform(self._store.transform)
        if given is None and identity is None:
            return None
        remedy = "Pass the same function as transform="
        if given is None:
            raise self._refusal(f"it was prepared with the transform {identity}", remedy)
        function = transform.load_transform(given)
        if identity is None or transform_identity(function, None)[0].removesuffix(")") not in identity:
            raise self._refusal(f"it was prepared with {identity or 'no transform'}, and not with this one", remedy)
        return function

    def _refusal(self, cause: str, remedy: str = "") -> DatasetError:
        again = f"prepare the data again. With {flag('store_records', True)}, it keeps its records itself."
        advice = f"{remedy}, or {again}" if remedy else f"Prepare the data again with {flag('store_records', True)}."
        if self._for_dropped:
            advice = f"{remedy or 'Prepare the data from a file'}."
        return DatasetError(f"{self._store.path}: its records cannot be read again, as {cause}. {advice}")


def settled_as_stored(task: Task, recipe: Settings) -> SettledTask:
    """Gives as much of a settled task as it takes to find a record's texts and labels."""
    return SettledTask(task, word_fields=recipe.word_columns, class_names=recipe.class_names, found=recipe.found)


def _bears_on_text(kind: type[Filter]) -> bool:
    return kind.rewrites or kind.finds_languages

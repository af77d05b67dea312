"""Reads a dataset's inputs again, to give the records that its rows were made from."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from silo.arrays import Array
from silo.dataset.shards.stored import StoredDataset
from silo.errors import DatasetError, InputError
from silo.filters.user import transform, used_files
from silo.format.manifest import InputInfo, Part
from silo.phrases import flag
from silo.preparing.resolve import transform_identity
from silo.preparing.reuse import unchanged_parts
from silo.sources.base import BadRecord, Expectation, Record
from silo.sources.formats.columnar_file import ColumnarFile
from silo.sources.inputs import Input
from silo.sources.options import ReadOptions
from silo.sources.read import parsed_records
from silo.sources.resolve import Paths, resolve_inputs
from silo.tasks.base import Task
from silo.tasks.settle import expectation


class Rereader:
    def __init__(
        self, store: StoredDataset, task: Task, function: transform.Transform | str | None, for_dropped: bool = False
    ) -> None:
        """Raises DatasetError unless the records can be made again. Storing them is no remedy `for_dropped` ones."""
        self._for_dropped = for_dropped
        self._store, self._provenance, self._task = store, store.manifest.provenance, task
        self._function = self._checked_transform(function)
        are_unchanged = used_files.checker()
        for file in (file for shard in store.manifest.shards for file in shard.used_files or ()):
            if not are_unchanged([file]):
                raise self._refusal(f"its transform read {file.path}, which has changed", "Put it back as it was")
        self._wanted = expectation(task, has_transform=self._function is not None)
        self.has_variants = bool(store.manifest.preparation.records_added)
        """Whether the transform made several records of one, so that they are numbered otherwise than the inputs'."""
        if self.has_variants and store.derivation:
            raise self._refusal("its transform made several records of one, and silo cannot tell which of them it has")
        if (parts := store.manifest.input_parts) is None:
            raise self._refusal("an earlier release derived it, and did not note what its inputs held")
        self._parts: dict[int, list[Part]] = defaultdict(list)
        for part in parts:
            self._parts[part.input].append(part)

    def records(self, numbers: Array) -> Iterator[Record]:
        """Checks the inputs now, and then yields the records with some rising numbers."""
        needed = sorted(self._parts) if self.has_variants else np.unique(self._store.inputs_of(numbers)).tolist()
        for number in needed:
            self._check(number)
        return self._read(needed, iter(numbers))

    def all_but(self, numbers: Array) -> Iterator[tuple[int, int, Record]]:
        """Yields the other records that the task saw, each with its number and that of its origin."""
        place, known = 0, set(numbers.tolist())
        for number in sorted(self._parts):
            self._check(number)
            parsed = parsed_records(self._open(number, True), self._provenance.max_record_bytes, skips=True)
            for origin, (_, _, record) in enumerate(parsed, int(self._store.input_starts[number])):
                for made in self._made_of(record) if self.has_variants or place not in known else [None]:
                    if made is not None and place not in known:
                        yield place, origin, made
                    place += 1

    def _read(self, inputs: list[int], numbers: Iterator[int]) -> Iterator[Record]:
        wanted, place = next(numbers, None), 0
        for number in inputs:
            place = place if self.has_variants else int(self._store.input_starts[number])
            for _, _, record in parsed_records(self._open(number, True), self._provenance.max_record_bytes, skips=True):
                for made in self._made_of(record) if self.has_variants or place == wanted else [None]:
                    if place == wanted:
                        yield self._required(made)
                        if (wanted := next(numbers, None)) is None:
                            return
                    place += 1
        if wanted is not None:
            self._required(None)

    def _made_of(self, record: Record | BadRecord) -> list[Record | None]:
        """Gives what the task saw of a record. None stands for one that it did not get."""
        if isinstance(record, BadRecord):
            return [None]
        try:
            return [*transform.apply(self._function, record)] or [None] if self._function else [record]
        except BadRecord:
            return [None]

    def _required(self, record: Record | None) -> Record:
        if record is None:
            raise self._refusal("its inputs or its transform no longer give the records that they gave")
        return dict(record)

    def _open(self, number: int, with_all_fields: bool = False) -> Input:
        info: InputInfo = self._provenance.inputs[number]
        if info.is_read_once:
            raise self._refusal(f"its input {info.name} cannot be read twice")
        is_aligned = self._task.takes_two_files(self._function is not None) and " + " in info.location
        wanted = replace(self._wanted, all_columns=True) if with_all_fields else self._wanted
        source = self._resolved(info, wanted, is_aligned)
        source.name = info.name
        return source

    def _resolved(self, info: InputInfo, wanted: Expectation, is_aligned: bool) -> Input:
        paths = Paths(info.location.split(" + ") if is_aligned else [info.location])
        options = ReadOptions(**self._provenance.recipe.reading)
        try:
            return resolve_inputs(paths, options, wanted, merges_splits=True, aligned=is_aligned)[0]
        except InputError as error:
            raise self._refusal(f"its input {info.name} is gone or cannot be read ({error})", "Put it back") from None

    def _check(self, number: int) -> None:
        source, parts = self._open(number), self._parts[number]
        if all(part.stamp == source.stamp() for part in parts):
            return
        try:
            is_same = len(list(unchanged_parts(source, parts))) == len(parts)
            if isinstance(source, ColumnarFile):  # Its hashes cover only the columns that were read.
                is_same &= source.likeness() == self._provenance.inputs[number].likeness
        except InputError:
            is_same = False
        if not is_same:
            raise self._refusal(f"its input {source.name} has changed since it was prepared", "Put the old one back")

    def _checked_transform(self, given: transform.Transform | str | None) -> transform.Transform | None:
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

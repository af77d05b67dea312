"""Opens a dataset's inputs again, after checking that they are as they were."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from silo.errors import DatasetError, InputError
from silo.format.manifest import InputInfo, Manifest, Part
from silo.preparing.reuse import unchanged_parts
from silo.sources.base import BadRecord, Expectation, Record
from silo.sources.formats.columnar_file import ColumnarFile
from silo.sources.inputs import Input
from silo.sources.options import ReadOptions
from silo.sources.read import parsed_records
from silo.sources.resolve import Paths, resolve_inputs
from silo.tasks.base import Task
from silo.tasks.settle import expectation, with_fields

Refusal = Callable[[str, str], DatasetError]
"""Makes the error from a cause and a remedy, which may be empty."""


class RawInputs:
    def __init__(
        self, manifest: Manifest, task: Task, refusal: Refusal, heartbeat: Callable[[], None] = lambda: None
    ) -> None:
        self._heartbeat = heartbeat
        self._provenance, self._refusal = manifest.provenance, refusal
        recipe = manifest.provenance.recipe
        self._takes_two_files = task.takes_two_files(recipe.transform is not None)
        wanted = expectation(task, has_transform=recipe.transform is not None)
        self._wanted = with_fields(wanted, [each.options["field"] for each in recipe.filters])
        if (parts := manifest.input_parts) is None:
            raise refusal("an earlier release derived it, and did not note what its inputs held", "")
        self._parts: dict[int, list[Part]] = defaultdict(list)
        for part in parts:
            self._parts[part.input].append(part)

    @property
    def numbers(self) -> list[int]:
        return sorted(self._parts)

    def check(self, number: int) -> None:
        source, parts = self._open(number, self._wanted), self._parts[number]
        if all(part.stamp == source.stamp() for part in parts):
            return
        try:
            # Of a table, the hashes cover only the columns that were read, and earlier releases made them otherwise.
            is_table = isinstance(source, ColumnarFile)
            is_same = not is_table or source.likeness() == self._provenance.inputs[number].likeness
            if is_same and (not is_table or parts[0].in_rows):
                is_same = len(list(unchanged_parts(source, parts))) == len(parts)
        except InputError:
            is_same = False
        if not is_same:
            raise self._refusal(f"its input {source.name} has changed since it was prepared", "Put the old one back")

    def records(self, number: int) -> Iterator[Record | BadRecord]:
        """Yields every record of one input, with all of its fields."""
        source = self._open(number, replace(self._wanted, all_columns=True))
        for _, _, record in parsed_records(source, self._provenance.max_record_bytes, skips=True):
            self._heartbeat()
            yield record

    def _open(self, number: int, wanted: Expectation) -> Input:
        info: InputInfo = self._provenance.inputs[number]
        if info.is_read_once:
            raise self._refusal(f"its input {info.name} cannot be read twice", "")
        is_aligned = self._takes_two_files and " + " in info.location
        paths = Paths(info.location.split(" + ") if is_aligned else [info.location])
        options = ReadOptions(**self._provenance.recipe.reading)
        try:
            source = resolve_inputs(paths, options, wanted, merges_splits=True, aligned=is_aligned)[0]
        except InputError as error:
            raise self._refusal(f"its input {info.name} is gone or cannot be read ({error})", "Put it back") from None
        source.name = info.name
        return source

"""Calls the user's transform, and checks what it returns."""

import contextlib
import copy
import textwrap
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from silo.errors import OptionError
from silo.filters.drop import FILTERED, Drop
from silo.filters.user.classes import Transform
from silo.filters.user.transform import Function, takes_batches, takes_source
from silo.phrases import excerpt, flag
from silo.sources.base import BadRecord, Lenient, Record
from silo.tasks.fields import lookup

Made = list[Record] | Drop | BadRecord
"""The records that a transform has made of one, or why there are none."""


class Caller:
    def __init__(
        self, transform: Function, named: Sequence[str] = (), watch: AbstractContextManager[Any] | None = None
    ) -> None:
        """Sets the transform up. It runs inside `watch`.

        The integers of the `named` fields stand for classes, so it may not change them into other integers.
        """
        # The user's own instance stays as it was, so that it is the same transform in the next run.
        self.transform = copy.deepcopy(transform) if isinstance(transform, Transform) else transform
        self._named = named
        self._watch = watch or contextlib.nullcontext()
        self._takes_source, self._takes_batches = takes_source(transform), takes_batches(transform)
        if isinstance(self.transform, Transform) and isinstance(
            failed := self._attempt(self.transform.setup), BadRecord
        ):
            raise OptionError(f"in its setup, {failed.problem.rstrip()}")

    def outcomes(self, records: list[Record], source: str) -> Iterator[Made]:
        """Yields what becomes of each of some records of the input `source`."""
        more = (source,) if self._takes_source else ()
        if self._takes_batches:
            yield from self._of_batch(records, more)
            return
        for record in records:
            before = self._classes_of(record)
            yield self._checked(self._attempt(self.transform, dict(record), *more), before)

    def _of_batch(self, records: list[Record], more: tuple[str, ...]) -> Iterator[Made]:
        """Gives the records to `batch`. If that fails, it halves them until the one at fault is found."""
        results = self._attempt(self.transform.batch, list(map(_copy, records)), *more)  # type: ignore[union-attr]
        if isinstance(results, BadRecord) and len(records) > 1:
            half = len(records) // 2
            yield from self._of_batch(records[:half], more)
            yield from self._of_batch(records[half:], more)
            return
        if not (isinstance(results, BadRecord) or (isinstance(results, list) and len(results) == len(records))):
            expected = f"a list with a result for each of its {len(records):,} records"
            results = BadRecord(
                f"expected the transform's batch to return {expected}, got {excerpt(results)}", fatal=True
            )
        for place, record in enumerate(records):
            yield results if isinstance(results, BadRecord) else self._checked(results[place], self._classes_of(record))

    def _attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls the user's code. An exception becomes a bad record, with the user's part of the traceback."""
        try:
            with self._watch:
                return function(*arguments)
        except MemoryError:
            raise
        except (Exception, SystemExit) as error:
            frames = error.__traceback__
            while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
                frames = frames.tb_next
            shown = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
            return BadRecord(f"the transform raised {type(error).__name__}:\n{textwrap.indent(shown, '  ', bool)}\n  ")

    def _classes_of(self, record: Record) -> list[Any]:
        return [copy.copy(lookup(record, field)) for field in self._named]

    def _checked(self, result: Any, classes_before: list[Any]) -> Made:
        if isinstance(result, Drop | BadRecord):
            return result
        if result is None or (isinstance(result, list) and not result):
            return FILTERED
        results = result if isinstance(result, list) else [result]
        if not all(isinstance(each, Mapping) for each in results):
            problem = f"expected the transform to return a dict, a list of dicts, None or a Drop, got {excerpt(result)}"
            return BadRecord(problem, fatal=True)
        made: list[Record] = list(map(Lenient, results))
        for field, old in zip(self._named, classes_before, strict=True):
            for new in (lookup(each, field) for each in made):
                has_integers = any(type(item) is int for item in (new if isinstance(new, list) else [new]))
                if has_integers and str(new) != str(old):
                    return BadRecord(
                        f"field {excerpt(field)}: its integers have names, but the transform changed {excerpt(old)} to "
                        f"{excerpt(new)}. Have it return a class's name, or list the new integers in {flag('labels')}",
                        fatal=True,
                    )
        return made


def _copy(value: Any) -> Any:
    """Copies a record's objects and lists, since one that `batch` has changed before it failed is given again."""
    if isinstance(value, dict):
        return {key: _copy(item) for key, item in value.items()}
    return list(map(_copy, value)) if isinstance(value, list) else value

"""The user's own function: found, sent to workers and called there."""

import copy
import functools
import pickle
import textwrap
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from silo.errors import OptionError
from silo.filters.drop import FILTERED, Drop
from silo.filters.user.user_modules import import_anew
from silo.format.manifest import UsedFile
from silo.phrases import bad_option, excerpt, flag
from silo.sources.base import BadRecord, Lenient, Record
from silo.tasks.fields import lookup

Transform = Callable[[Record], Record | list[Record] | Drop | None]


class Shipped(NamedTuple):
    """A transform on its way to the workers."""

    packed: bytes
    has_cache: bool
    used_files: list[UsedFile]
    """Those that it has read in this process, and may not read again here."""


def load_transform(transform: Transform | str) -> Transform:
    found: Any = transform
    if isinstance(transform, str):
        module, _, name = transform.rpartition(":")
        if not module or not name:
            raise bad_option("transform", "MODULE:FUNCTION", transform)
        try:
            found = functools.reduce(getattr, name.split("."), import_anew(module))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise OptionError(f"{flag('transform', transform)}: cannot be imported: {cause}") from error
    if not callable(found):
        raise bad_option("transform", "a function", found)
    return found


def pack(transform: Transform) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(transform))
    except Exception as error:
        remedy = "Open files, locks and connections inside the function."
        raise OptionError(f"transform: cannot be sent to the workers ({error}). {remedy}") from error


def unpack(packed: bytes) -> Transform:
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise OptionError(f"transform: a worker cannot load it: {type(error).__name__}: {error}") from error


def keeps_state() -> OptionError:
    return OptionError(
        "the transform changed a value that it refers to. Each worker has a copy of its own and may see a record "
        "twice, so the rows would depend on the workers. Make it keep no state, and use dedup to remove repeats. If "
        f"that value is only a cache, or a model that it loads once, pass {flag('transform_caches', True)}."
    )


def apply(transform: Transform, record: Record) -> list[Record]:
    """Gives the records that the transform makes of one. Raises BadRecord."""
    made = outcome(transform, record)
    return [] if isinstance(made, Drop) else made


def outcome(transform: Transform, record: Record, named: Sequence[str] = ()) -> list[Record] | Drop:
    """Gives the records that the transform makes of one, or why it makes none. Raises BadRecord.

    The integers of the `named` fields stand for classes, so it may not change them into other integers.
    """
    before = [copy.copy(lookup(record, field)) for field in named]
    try:
        result = transform(dict(record))
    except MemoryError:
        raise
    except (Exception, SystemExit) as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        shown = "".join(traceback.format_exception(type(error), error, frames)).rstrip()
        raise BadRecord(
            f"the transform raised {type(error).__name__}:\n{textwrap.indent(shown, '  ', bool)}\n  "
        ) from None
    if isinstance(result, Drop):
        return result
    if result is None or (isinstance(result, list) and not result):
        return FILTERED
    results = result if isinstance(result, list) else [result]
    if not all(isinstance(each, Mapping) for each in results):
        problem = f"expected the transform to return a dict, a list of dicts, None or a Drop, got {excerpt(result)}"
        raise BadRecord(problem, fatal=True)
    made: list[Record] = list(map(Lenient, results))
    for field, old in zip(named, before, strict=True):
        for new in (lookup(each, field) for each in made):
            if str(new) != str(old) and any(type(item) is int for item in (new if isinstance(new, list) else [new])):
                raise BadRecord(
                    f"field {excerpt(field)}: its integers have names, but the transform changed {excerpt(old)} to "
                    f"{excerpt(new)}. Have it return a class's name, or list the new integers in {flag('labels')}",
                    fatal=True,
                )
    return made


def text_size(value: Any) -> int:
    """Estimates the characters in a value. A transform may return far more than it got, such as a file for its path."""
    if isinstance(value, dict | list | tuple):
        return sum(map(text_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 8

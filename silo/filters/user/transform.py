"""Finds the user's transform, and sends it to the workers."""

import functools
import inspect
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

from silo.errors import OptionError
from silo.filters.drop import Drop
from silo.filters.user.classes import Transform
from silo.filters.user.user_modules import import_anew
from silo.format.manifest import UsedFile
from silo.phrases import bad_option, flag
from silo.sources.base import Record

Function = Callable[..., Record | list[Record] | Drop | None]


class Shipped(NamedTuple):
    """A transform on its way to the workers."""

    packed: bytes
    has_cache: bool
    used_files: list[UsedFile]
    """Those that it has read in this process, and may not read again here."""


def load_transform(transform: Function | str) -> Function:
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
    if isinstance(found, type) and issubclass(found, Transform):
        try:
            return found()
        except Exception as error:
            raise OptionError(f"transform: {found.__name__}() raised {type(error).__name__}: {error}") from error
    return found


def pack(transform: Function) -> bytes:
    import cloudpickle

    try:
        return bytes(cloudpickle.dumps(transform))
    except Exception as error:
        remedy = "Open files, locks and connections inside the function."
        raise OptionError(f"transform: cannot be sent to the workers ({error}). {remedy}") from error


def unpack(packed: bytes) -> Function:
    try:
        return pickle.loads(packed)
    except Exception as error:
        raise OptionError(f"transform: a worker cannot load it: {type(error).__name__}: {error}") from error


def keeps_state() -> OptionError:
    return OptionError(
        "the transform changed a value that it refers to. Each worker has a copy of its own and may see a record "
        "twice, so the rows would depend on the workers. Make it keep no state, and use dedup to remove repeats. If "
        f"that value is only a cache, pass {flag('transform_caches', True)}. Load a model in a silo.Transform's setup."
    )


def takes_source(transform: Function) -> bool:
    """Tells whether a transform has a second parameter without a default, which gets the name of the input."""
    try:
        parameters = inspect.signature(transform.batch if takes_batches(transform) else transform).parameters  # type: ignore[attr-defined]
    except (TypeError, ValueError):  # One that is written in C may not tell.
        return False
    positional = (
        each for each in parameters.values() if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
    )
    return sum(each.default is each.empty for each in positional) == 2


def takes_batches(transform: Function) -> bool:
    return isinstance(transform, Transform) and type(transform).batch is not Transform.batch


def text_size(value: Any) -> int:
    """Estimates the characters in a value. A transform may return far more than it got, such as a file for its path."""
    if isinstance(value, dict | list | tuple):
        return sum(map(text_size, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 8

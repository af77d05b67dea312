"""Tells whether a transform has changed: since the last run, or by running."""

import contextlib
import copyreg
import dis
import functools
import hashlib
import importlib.util
import os
import re
import types
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from silo.filters.user.transform import Function
from silo.filters.user.user_modules import is_users_package, users_modules
from silo.phrases import MIB

_MAX_DEPTH = 100
_MOST_PARTS = 200_000
"""Of one object from a library. A larger one, such as a model, is not looked into."""
_WITHOUT_DATA = {"Logger", "RootLogger", "lock", "RLock", "object", "_abc_data", "_tuplegetter", "member_descriptor"}


class Fingerprint(NamedTuple):
    digest: str
    opaque: list[str]
    """The types of the values whose content it does not cover."""


def fingerprint(transform: Function, heartbeat: Callable[[], None] = lambda: None) -> Fingerprint:
    """Hashes the function's code and the values it refers to. A pickle would differ from run to run."""
    module = getattr(getattr(transform, "func", transform), "__module__", None)
    describer, hasher = _Describer({module, "__main__", *users_modules()}), hashlib.sha256()
    for number, part in enumerate(describer.parts(transform, 0)):
        hasher.update(("\0" * bool(number) + part).encode(errors="replace"))
        heartbeat()
    return Fingerprint(hasher.hexdigest()[:12], describer.opaque)


class _Describer:
    def __init__(self, own_modules: set[Any]) -> None:
        self._own = own_modules
        self._seen: dict[int, tuple[int, Any]] = {}
        self.opaque: list[str] = []

    def parts(self, value: Any, depth: int) -> Iterator[str]:
        if isinstance(value, str | bytes | int | float | complex | range | os.PathLike | None):
            yield repr(value)
        elif id(value) in self._seen:
            yield f"... {self._seen[id(value)][0]}"
        elif depth > _MAX_DEPTH:
            self.opaque.append(f"deeply nested {type(value).__name__}")
        elif isinstance(value, set | frozenset):
            yield from sorted("\0".join(self.parts(item, depth + 1)) for item in value)
        else:
            if isinstance(value, dict | list | type | types.FunctionType):
                self._seen[id(value)] = len(self._seen), value
            if isinstance(inside := self._inside(value, depth), str):
                yield inside
            elif inside is None:
                yield from self._as_pickled(value, depth)
            else:
                for inner in inside:
                    yield from self.parts(inner, depth + 1)
            for detail in _details(value, self._own):
                yield from self.parts(detail, depth + 1)

    def _inside(self, value: Any, depth: int) -> Any:
        """Gives the values that it consists of, or its name; None for an object of a library."""
        if isinstance(value, list | tuple):
            return len(value), *value
        if isinstance(value, dict | types.MappingProxyType):
            return value.items()
        if isinstance(value, re.Pattern):
            return value.pattern, value.flags
        if isinstance(value, types.CodeType):
            return value.co_code, value.co_consts, value.co_names
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if isinstance(value, property):
            return [value.fget]
        if isinstance(value, types.MethodType | types.BuiltinMethodType):
            return getattr(value, "__func__", value.__name__), value.__self__
        if isinstance(value, types.FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
            if value.__module__ in self._own or depth <= 2:
                used = self._used_globals(value) if value.__module__ in self._own else []
                return value.__code__, value.__defaults__, value.__kwdefaults__, *cells, *used
            if cells and not hasattr(value, "__wrapped__"):
                return value.__name__, *cells
        if isinstance(value, type) and value.__module__ in self._own:
            members = [member for name, member in vars(value).items() if name[:2] != "__" or _is_in(value, member)]
            return *(getattr(member, "__func__", member) for member in members), *value.__bases__
        if hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        if isinstance(value, type | types.ModuleType | types.FunctionType):
            return value.__name__
        if hasattr(value, "tobytes") and getattr(value, "dtype", None) != "O":
            return hashlib.sha256(value.tobytes()).hexdigest()
        if type(value).__module__ in (*self._own, "argparse", "types"):
            slots = [one for kind in type(value).__mro__ for one in vars(kind).values() if _is_slot(one)]
            return type(value), getattr(value, "__dict__", None), *(getattr(value, one.__name__, ...) for one in slots)
        return (type(value), None) if type(value).__name__ in _WITHOUT_DATA else None

    def _as_pickled(self, value: Any, depth: int) -> list[str]:
        """Describes an object by what pickle would store of it.

        A tensor's pickle holds an address, so its numbers serve.
        """
        self._seen[id(value)], seen, found = (len(self._seen), value), len(self._seen) + 1, None
        try:
            if not hasattr(value, "tolist"):
                reduce = copyreg.dispatch_table.get(type(value))
                reduced = reduce(value) if reduce else value.__reduce_ex__(4)
                found = [list(part) if isinstance(part, Iterator) else part for part in reduced]
            elif getattr(value, "nbytes", 0) < 8 * MIB:
                found = [value.tolist(), getattr(value, "index", None)]
            if found and len(parts := list(islice(self.parts(found, depth + 1), _MOST_PARTS))) < _MOST_PARTS:
                return parts
        except Exception:  # Each library refuses in its own way.
            pass
        self._seen = dict(islice(self._seen.items(), seen))
        self.opaque.append(type(value).__name__)
        return [*self.parts(type(value), depth + 1), "None"]

    def _used_globals(self, function: types.FunctionType) -> list[Any]:
        """Lists the globals that a function names, and what it names inside the user's modules that it imports."""
        names = sorted(_names_in(function.__code__))
        used = [function.__globals__[name] for name in names if name in function.__globals__]
        if imported := list(_imported_in(function.__code__, function.__globals__.get("__package__"))):
            used += imported
            self._own |= users_modules().keys()
        for value in used:
            if isinstance(value, types.ModuleType) and value.__name__ in self._own:
                inside = [vars(value)[name] for name in names if name in vars(value)]
                used += [found for found in inside if not any(found is known for known in used)]
        return used


def _details(value: Any, own_modules: set[Any]) -> list[Any]:
    """Gives what tells two values apart, though they consist of the same."""
    if isinstance(value, type):
        return [" ".join(name for name in vars(value) if name[:2] != "__")] if value.__module__ in own_modules else []
    if isinstance(value, dict | list | tuple) and type(value) not in (dict, list, tuple):
        return [type(value), *(getattr(value, name, None) for name in ("__dict__", "default_factory", "_fields"))]
    if isinstance(value, types.FunctionType):
        return [vars(value)] if vars(value) and value.__module__ in own_modules else []
    return [str(getattr(value, name, "")) for name in ("shape", "dtype")] if hasattr(value, "tobytes") else []


def _is_in(kind: type, member: Any) -> bool:
    """Tells whether a special method is written in the class's body, and not made by `dataclass` or the like."""
    code = getattr(getattr(member, "__wrapped__", member), "__code__", None)
    return code is not None and (f"{kind.__name__}." in code.co_qualname or member is vars(kind).get("__call__"))


def _is_slot(member: Any) -> bool:
    return isinstance(member, types.MemberDescriptorType) and member.__name__ != "__dict__"


def _imported_in(code: types.CodeType, package: str | None) -> Iterator[types.ModuleType]:
    """Imports the user's modules that a function's body imports, and yields them."""
    instructions = list(dis.get_instructions(code))
    for level, members, statement in zip(instructions, instructions[1:], instructions[2:], strict=False):
        if statement.opname == "IMPORT_NAME":
            with contextlib.suppress(Exception):  # The function may never come there, or may catch that.
                name = importlib.util.resolve_name("." * level.argval + statement.argval, package)
                if is_users_package(name.partition(".")[0]):
                    yield __import__(name, fromlist=members.argval or ["__name__"])
    for inner in (constant for constant in code.co_consts if isinstance(constant, types.CodeType)):
        yield from _imported_in(inner, package)


def _names_in(code: types.CodeType) -> set[str]:
    inner = [constant for constant in code.co_consts if isinstance(constant, types.CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))

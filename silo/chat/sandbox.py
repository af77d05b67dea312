"""Jinja's sandbox, with the settings and the helpers that transformers gives a chat template."""

import functools
import json
import re
from collections.abc import Iterable, Sized
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment

from silo.chat.bounds import Bounds

TODAY = datetime(2024, 7, 26)
"""What a template gets for the date. Llama 3.1 has the same day written in."""
_OF_LOOPS = frozenset(("index", "index0", "first", "last"))
_OF_DICTS = frozenset(dir(dict))
_HARMLESS = frozenset(("strip", "lstrip", "rstrip", "split", "startswith", "endswith", "get", "items"))
_OF_JINJA = ("_loop_vars", "_block_vars")
_GROWING = frozenset(
    ("batch", "center", "expandtabs", "format", "format_map", "indent", "join", "ljust", "replace", "rjust", "slice")
) | {"tojson", "zfill"}
"""The filters and methods whose result may be far larger than what they are given."""


class Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(("*", "**", "%"))

    def __init__(self, bounds: Bounds, *extensions: Any) -> None:
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", *extensions])
        self.filters["tojson"] = _to_json
        self.globals.update(raise_exception=_refuse, strftime_now=lambda format: TODAY.strftime(format))
        self.globals.update(dict=_DictMaker(), namespace=_Namespace)
        del self.globals["lipsum"]
        self._bounds = bounds
        for name in self.filters.keys() & _GROWING:
            self.filters[name] = self._bounded(name, self.filters[name])

    def concat(self, pieces: Iterable[str]) -> str:
        """Joins what a macro or a block has written."""
        listed = list(pieces)
        self._bounds.allow(sum(map(len, listed)))
        return "".join(listed)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "%" or isinstance(left, str):
            self._bounds.allow(_size_of_result(operator, left, [right]))
        return super().call_binop(context, operator, left, right)

    def call(self, context: Context, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        name = getattr(function, "__name__", None)
        if name in _HARMLESS and type(getattr(function, "__self__", None)) in (str, dict):
            return function(*arguments, **{key: item for key, item in keywords.items() if key not in _OF_JINJA})
        if name in _GROWING:
            owner = getattr(getattr(function, "__wrapped__", function), "__self__", "")
            self._bounds.allow(_size_of_result(name, owner, [*arguments, *keywords.values()]))
        return super().call(context, function, *arguments, **keywords)

    def _bounded(self, name: str, function: Any) -> Any:
        first = hasattr(function, "jinja_pass_arg")

        @functools.wraps(function)
        def bounded(*arguments: Any, **keywords: Any) -> Any:
            value, *others = arguments[first:]
            if name == "join":
                value = list(value)
                arguments = (*arguments[:first], value, *others)
            if others or name == "join" or any(type(each) is not bool for each in keywords.values()):
                self._bounds.allow(_size_of_result(name, value, [*others, *keywords.values()]))
            return function(*arguments, **keywords)

        return bounded

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Looks up an attribute for a template. It skips Jinja's checks, which are slow, for what is always safe."""
        if type(obj) is dict and attribute not in _OF_DICTS:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) is str and attribute in _HARMLESS and attribute not in _OF_DICTS:
            return getattr(obj, attribute)
        if type(obj) is LoopContext and attribute in _OF_LOOPS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)


def _size_of_result(operation: str, value: Any, arguments: list[Any]) -> int:
    """Estimates an upper bound for the size of an operation's result, before the result is made."""
    numbers = [abs(each) for each in arguments if isinstance(each, int)]
    if operation in ("*", "**") and isinstance(value, int):
        if not numbers:
            return abs(value) * len(str(arguments))
        # Large numbers take long, so each of their bits counts for many bytes.
        return 256 * (value.bit_length() * numbers[0] if operation == "**" else (value + numbers[0]).bit_length())
    text, added = str(value), len(str(arguments))
    if operation == "*":
        return len(text) * max(numbers, default=1)
    if operation == "replace":
        return len(text) + text.count(str(arguments[0])) * added
    if operation == "join":
        items, separator = (value, str(arguments)) if isinstance(value, list) else (arguments[0], text)
        return len(text) + added + (len(items) if isinstance(items, Sized) else 1) * len(separator)
    if operation in ("%", "format", "format_map"):
        numbers += map(int, re.findall(r"[%:][^\d\s]{0,3}(\d{1,18})", text))
        return len(text) + max(numbers, default=0) + added * (text.count("{") + text.count("%("))
    lines = 1 + sum(map(text.count, "\n\t,"))
    return len(text) + lines * max(numbers, default=0)


def _to_json(
    value: Any, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Writes a value as JSON, in place of Jinja's own `tojson`, which escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


class _DictMaker:
    """Stands in for `dict` in a template. The class itself would offer methods that change their arguments."""

    __call__ = staticmethod(lambda *arguments, **keywords: dict(*arguments, **keywords))
    fromkeys = staticmethod(lambda *arguments: dict.fromkeys(*arguments))


class _Namespace(jinja2.utils.Namespace):
    """Jinja's `namespace`, but it refuses names with a leading underscore, which could stand in for Python's own."""

    def __init__(self, /, *arguments: Any, **keywords: Any) -> None:
        super().__init__()
        for name, value in dict(*arguments, **keywords).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if str(name).startswith("_"):
            raise jinja2.exceptions.SecurityError(f"a name in a namespace may not start with _, as {name!r} does")
        super().__setitem__(name, value)

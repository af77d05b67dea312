"""Filters as the user names them, and as a manifest stores them."""

import difflib
import json
import os
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import xxhash

from silo import phrases
from silo.errors import InputError, OptionError
from silo.files import hub
from silo.files.paths import location_of, path_at
from silo.filters import FILTERS, filter_class
from silo.filters.base import Filter
from silo.format.health import checksum_of
from silo.format.manifest import StoredFilter
from silo.options import essence, without_defaults
from silo.phrases import bad_option, excerpt, flag, listing

_BETWEEN_OPTIONS = re.compile(r",\s*(?=[A-Za-z][\w-]*=)")
_YES_OR_NO = {"true": True, "on": True, "false": False, "off": False}


def parse(spec: str) -> Filter:
    """Reads NAME or NAME:OPTION=VALUE,OPTION=VALUE."""
    name, _, rest = (part.strip() for part in spec.partition(":"))
    if name.partition(",")[0] in FILTERS and "," in name:
        raise OptionError(
            f"{flag('filter', spec)}: expected one filter. Give {flag('filter')} for each, in their order."
        )
    if name not in FILTERS:
        raise bad_option("filter", f"one of {', '.join(FILTERS)}, with any options after a colon", spec)
    kind, shown = filter_class(name), flag("filter", spec)
    was_in_shell, phrases.in_shell = phrases.in_shell, False  # A filter's options are no flags.
    try:
        return kind(**_options(kind, _BETWEEN_OPTIONS.split(rest) if rest else []))
    except OptionError as error:
        example = f" An example is {name}:{kind.example}" if kind.example else ""
        raise OptionError(f"{shown}: {str(error).rstrip('.')}.{example}") from None
    finally:
        phrases.in_shell = was_in_shell


def _options(kind: type[Filter], pairs: list[str]) -> dict[str, Any]:
    types = {field.name: essence(field.type)[0] for field in fields(kind)}
    values: dict[str, Any] = {}
    for pair in pairs:
        written, has_value, text = pair.partition("=")
        name = written.strip().replace("-", "_")
        if not has_value:
            raise OptionError(f"expected OPTION=VALUE, got {excerpt(pair)}")
        if name not in kind.declared:
            nearest = listing(difflib.get_close_matches(name, kind.declared, 3, 0))
            raise OptionError(f"it has no option {excerpt(written)}. The nearest are {nearest}")
        if name in values:
            raise OptionError(f"expected {name} once. Join several values with +")
        values[name] = _typed(text.strip(), types[name])
    if lacking := [name for name, each in kind.declared.items() if each.flag.get("required") and name not in values]:
        raise OptionError(f"it needs {' and '.join(f'{name}=' for name in lacking)}")
    return values


def _typed(text: str, kind: Any) -> Any:
    """Reads a value as its option's type. Where it is none, the option's own check says so."""
    if kind is Sequence:
        return [item for item in re.split(r"[+,]", text) if item]
    if kind is bool:
        return _YES_OR_NO.get(text.lower(), text)
    try:
        return kind(text) if kind in (int, float) else text
    except ValueError:
        return text


def described(kind: type[Filter]) -> str:
    return " ".join((kind.__doc__ or "").partition("\n\n")[0].split())


def with_files_found(kind: Filter) -> Filter:
    """Gives a filter whose files are downloaded, and named in a way that holds from any working directory."""
    given = {name: path for name in kind.files if (path := getattr(kind, name))}
    return replace(kind, **{name: _found(kind.name, name, path) for name, path in given.items()})


def _found(name: str, option: str, path: str) -> str:
    if hub.is_on_hub(path):
        return os.path.join(*hub.download(path)[1:])
    if not (path_at(path).is_file() or path_at(path).is_dir()):
        raise InputError(f"{flag('filter', name)}: expected a file for {option}=, but {path} does not exist")
    return location_of(str(path_at(path)), os.path.abspath)


def as_stored(kind: Filter) -> StoredFilter:
    options = {field.name: getattr(kind, field.name) for field in fields(kind)}
    contents = {name: _checksum(path) for name in kind.files if (path := options[name])}
    return StoredFilter(kind.name, json.loads(json.dumps(options)), kind.revision, contents, _spelled(kind, options))


def _spelled(kind: Filter, options: dict[str, Any]) -> str:
    given = without_defaults(kind, options).items()
    values = (f"{name}={'+'.join(value) if isinstance(value, tuple) else value}" for name, value in given)
    return f"{kind.name}:{','.join(values)}".removesuffix(":")


def _checksum(name: str) -> str:
    """Hashes a file, or the names and the content of the files in a folder."""
    path = path_at(name)
    if not (isinstance(path, Path) and path.is_dir()):
        return checksum_of(path)
    inside = [(file.name, checksum_of(file)) for file in sorted(path.iterdir()) if file.is_file()]
    return xxhash.xxh3_128_hexdigest(repr(inside).encode(errors="replace"))


def from_stored(stored: StoredFilter) -> Filter:
    """Gives the filter that a dataset was made with. Raises InputError if it would now decide otherwise."""
    if stored.name not in FILTERS or filter_class(stored.name).revision != stored.revision:
        raise InputError(f"its filter {stored.name} is not that of this release")
    kind: Filter = filter_class(stored.name)(**stored.options)
    for name, checksum in stored.contents.items():
        if _checksum(stored.options[name]) != checksum:
            raise InputError(f"its filter {stored.name} read {stored.options[name]}, which has changed")
    return kind

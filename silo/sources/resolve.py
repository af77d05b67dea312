"""From what the user passed to a list of inputs, in a stable order."""

import glob
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

from silo.errors import InputError, OptionError
from silo.files import hub
from silo.files.finding import find_files
from silo.files.paged import PAGE_ITEMS, Paged
from silo.files.paths import Folder, each_file, file_blocks, is_far, is_pipe, may_exist
from silo.phrases import counted, excerpt
from silo.sources import compression
from silo.sources.base import Expectation
from silo.sources.formats import columnar
from silo.sources.inputs import Input, TextFile
from silo.sources.layouts import data_among, refuse_splits, without_leftovers
from silo.sources.options import ReadOptions
from silo.sources.read_once import AlignedFiles, Objects, Pipe, RestOfFile
from silo.sources.readers import MAGIC_BYTES, READERS, format_by_suffix, reader_of_file

_AS_TEXT = "If these strings are texts and not paths, pass them as dicts: {'text': …}."
_MOST_LISTED_PATHS = 10**6


def resolve_inputs(
    given: Any,
    options: ReadOptions,
    wanted: Expectation,
    *,
    merges_splits: bool,
    aligned: bool = False,
    out: Folder | None = None,
) -> Sequence[Input]:
    """Turns what the user passed into a list of inputs.

    With `aligned`, two files are the sides of one input. Nothing inside `out` is taken from a folder or a glob.
    """
    if isinstance(given, str | os.PathLike):
        given = [Path(given) if not isinstance(given, str) else given]
    elif columnar.is_table(given):
        return [Objects(given, wanted)]
    elif isinstance(given, Mapping | bytes) or not isinstance(given, Iterable):
        hint = " Choose one split of it." if isinstance(given, Mapping) else ""
        got = type(given).__name__
        raise OptionError(f"inputs: expected paths, an iterable of str or dict, or a table, got {got}.{hint}")
    elif hasattr(given, "readline"):
        if not (isinstance(name := getattr(given, "name", None), str) and os.path.isfile(name)):
            return [Objects((line.rstrip("\r\n") for line in _text_lines(given) if line.strip()), wanted)]
        # Its format shows only in the file itself.
        if not _is_at_start(given):
            return [RestOfFile(given, options, wanted)]
        encoding = options.encoding or getattr(given, "encoding", None)
        given, options = [name], replace(options, encoding=encoding)
    elif not isinstance(given, list | tuple):
        items = iter(given)
        first = list(islice(items, 1))
        if not any(isinstance(one, os.PathLike) or (isinstance(one, str) and os.path.isfile(one)) for one in first):
            return [Objects(chain(first, items), wanted)]
        given = sorted(chain(first, items), key=str)  # A set or a glob has no fixed order.
    elif not _are_paths(given):
        return [Objects(given, wanted)]

    if aligned and len(given) == 2:
        aligned = all((options.format or format_by_suffix(os.fspath(side))) in (None, "text") for side in given)
        options = replace(options, format="text") if aligned else options
    addresses: dict[str, str] = {}
    names = without_leftovers(Paged(name for pattern in given for name in _names(os.fspath(pattern), out, addresses)))
    if not (merges_splits or (aligned and len(given) == 2)):
        refuse_splits([addresses.get(name, name) for name in names] if addresses else names)
    if names.count("-") > 1:
        raise OptionError("standard input (-) can be read only once")
    aligned = aligned and len(given) == 2
    wanted = replace(wanted, merges_splits=merges_splits)
    opened = each_file(lambda name: _open(name, addresses.get(name, name), options, wanted, aligned), names, str)
    # A pipe cannot be put away and taken up again.
    inputs = Paged(map(_looked_at, opened)) if len(names) > PAGE_ITEMS and not any(map(is_pipe, names)) else [*opened]
    if aligned:
        if len(inputs) != 2:
            raise InputError(f"expected one source file and one target file, got {counted(len(inputs), 'file')}")
        return [AlignedFiles([*inputs], options)]
    return inputs


def _looked_at(source: Input) -> Input:
    """Has an input find out all about itself now, since a copy from a page would forget what it finds later."""
    _ = source.estimated_size(), source.format, source.declared, source.reader_bytes
    return source


class Paths(list[str]):
    """Strings that are known to be paths, as those of a command line are."""


def _names(pattern: str, out: Folder | None, addresses: dict[str, str]) -> Sequence[str]:
    """Files of the hub are read from its cache, and `addresses` gets the name of each for messages."""
    if not hub.is_on_hub(pattern):
        return data_among(pattern, find_files(pattern, out, format_by_suffix))
    repository, folder, path = hub.download(pattern)
    try:
        names = _names(os.path.join(folder, path), out, {})
    except InputError as error:
        raise InputError(str(error).replace(folder, repository)) from None
    addresses |= {name: repository + name.removeprefix(folder) for name in names}
    return names


def _is_at_start(file: Any) -> bool:
    try:
        return file.tell() == 0
    except OSError:  # A text file does not tell once it has been iterated over.
        return False


def _text_lines(file: Any) -> Iterator[str]:
    for line in file:
        if not isinstance(line, str) or line.startswith('{"'):
            raise OptionError("inputs: an open file is read as plain text. Pass its path, so that its format is seen.")
        yield line


def _are_paths(items: list[Any] | tuple[Any, ...]) -> bool:
    if isinstance(items, Paths) or (items and all(isinstance(item, os.PathLike) for item in items)):
        return True
    if not items or len(items) > _MOST_LISTED_PATHS or not all(isinstance(item, str | os.PathLike) for item in items):
        return False
    names = [os.fspath(item) for item in items]
    if all(name == "-" or hub.is_on_hub(name) or may_exist(name) or _looks_like_data_file(name) for name in names):
        return True
    if path := next((name for name in names[:100] if os.path.isfile(name) and "." in name), None):
        missing = next(name for name in names if not os.path.exists(name))
        raise InputError(f"{excerpt(path)} is a file, but {excerpt(missing)} is not. {_AS_TEXT}")
    return False


def _looks_like_data_file(name: str) -> bool:
    if len(name) > 1000 or "\n" in name or "\0" in name or (" " in name and "/" not in name.split(" ")[0]):
        return False
    is_pattern = "*" in name and " " not in name and ("/" in name or ("*." in name and bool(glob.glob(name))))
    return is_pattern or bool(Path(name).name and format_by_suffix(name)) or name.endswith(tuple(compression.SUFFIXES))


def _file(name: str, options: ReadOptions, wanted: Expectation) -> Input:
    if options.format == "squad":  # It names a layout, which Parquet and Arrow may have too.
        options, wanted = replace(options, format=None), replace(wanted, nests_questions=True)
    kind = reader_of_file(name, b"".join(file_blocks(name, 0, MAGIC_BYTES)), options.format)
    if kind and READERS[kind].opens_file:
        return READERS[kind].load()(name, kind, options, wanted)
    return TextFile(name, options, wanted)


def _open(name: str, shown: str, options: ReadOptions, wanted: Expectation, aligned: bool) -> Input:
    if is_pipe(name):
        return Pipe(name, options, wanted)
    source = _file(name, options, wanted)
    source.name = shown
    if is_far(name) and not aligned:
        source.estimated_size()  # Now, while files are opened side by side.
    return source

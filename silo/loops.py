"""Byte loops: from C where it was built, otherwise the slower Python here, with the same results."""

import importlib
import os
import re
from array import array
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from silo.texts import Texts

CELL_START, IN_PLAIN_CELL, IN_QUOTES, AFTER_QUOTE = range(4)

_JSON_MARK = re.compile(rb'["{}\[\],]')
_STRING_BODY = re.compile(rb'(?:[^"\\]++|\\.)*+', re.DOTALL)
_SOLID_AS_X = b" " * 33 + b"x" * 223
_LONG_RUN = re.compile(rb"[!-\xff]{8,}")
_NO_SPACES_NEEDED = re.compile(rb"[\xe3-\xe9]|\xe0[\xb8-\xbf]")


def python_scan_json(block: bytes, depth: int, in_string: bool, escaped: bool) -> tuple[bytes, int, int, bool, bool]:
    """Walks the inside of a JSON array or object.

    Returns the int64 offsets just past each comma at depth 0, the offset of the closing bracket or -1,
    and the state for the next block.
    """
    ends, at = array("q"), 0
    while at < len(block):
        if escaped:
            escaped, at = False, at + 1
        elif in_string:
            body = _STRING_BODY.match(block, at)
            assert body is not None
            stop = block[body.end() : body.end() + 1]
            in_string, escaped, at = stop != b'"', stop == b"\\", body.end() + 1
        elif mark := _JSON_MARK.search(block, at):
            at = mark.end()
            if mark[0] == b'"':
                in_string = True
            elif mark[0] in b"{[":
                depth += 1
            elif mark[0] in b"}]":
                depth -= 1
                if depth < 0:
                    return ends.tobytes(), at - 1, depth, False, False
            elif depth == 0:
                ends.append(at)
        else:
            break
    return ends.tobytes(), -1, depth, in_string, escaped


def python_scan_csv(block: bytes, delimiter: bytes, state: int) -> tuple[bytes, int]:
    """Returns the int64 offsets just past each line feed outside quotes, and the state for the next block."""
    ends, at = array("q"), 0
    marks = re.compile(b"[\n" + re.escape(delimiter) + b"]")
    while at < len(block):
        if state == IN_QUOTES:
            at = block.find(b'"', at) + 1
            if not at:
                break
            state = AFTER_QUOTE
        elif state != IN_PLAIN_CELL and block.startswith(b'"', at):
            state, at = IN_QUOTES, at + 1
        elif mark := marks.search(block, at):
            state, at = CELL_START, mark.end()
            if mark[0] == b"\n":
                ends.append(at)
        else:
            return ends.tobytes(), IN_PLAIN_CELL
    return ends.tobytes(), state


def python_count_lines(data: bytes) -> int:
    return data.count(b"\n")


def python_find_words(packed: bytes, bounds: Any, least: int, most: int) -> tuple[int, dict[bytes, int]]:
    """Counts the runs of bytes above the space, in the parts of a `Texts`.

    Also returns those of `least` bytes or more, cut to `most`, each with the first text that holds it. After every
    512 of them the bar rises, which bounds their number. Runs with kana, Han or Thai are left out: they are phrases.
    """
    count = 0
    long_words: dict[bytes, int] = {}
    for number, (start, end) in enumerate(pairwise(bounds)):
        data = packed[start:end]
        count += (b" " + data).translate(_SOLID_AS_X).count(b" x")
        for run in _LONG_RUN.finditer(data):
            word = data[run.start() : min(run.end(), run.start() + most)]
            if run.end() - run.start() >= least and word not in long_words and not _NO_SPACES_NEEDED.search(word):
                long_words[word] = number
                least += 0 if len(long_words) % 512 else 1 + least // 16
    return count, long_words


def python_copy_segments(target: Any, places: Any, source: Any, starts: Any, lengths: Any, width: int) -> None:
    """target[place : place + length] = source[start : start + length], for arrays of `width`-byte items."""
    for place, start, length in zip(places.tolist(), starts.tolist(), lengths.tolist(), strict=True):
        target[place : place + length] = source[start : start + length]


def python_read_ranges(descriptors: Any, starts: Any, sizes: Any) -> bytes | int:
    """Gives the ranges, which are given in arrays of int64, joined; or the number of one that could not be read
    whole.
    """
    found = []
    for descriptor, start, size in zip(descriptors.tolist(), starts.tolist(), sizes.tolist(), strict=True):
        try:
            found.append(os.pread(descriptor, size, start) if size else b"")
        except OSError:
            return len(found)
        if len(found[-1]) < size:
            return len(found) - 1
    return b"".join(found)


scan_json, scan_csv, read_ranges = python_scan_json, python_scan_csv, python_read_ranges
count_lines, find_words, copy_segments = python_count_lines, python_find_words, python_copy_segments
try:
    _native = importlib.import_module("silo._loops")
except ImportError:
    is_native = False
else:
    is_native = True
    scan_json, scan_csv, read_ranges = _native.scan_json, _native.scan_csv, _native.read_ranges
    count_lines, find_words, copy_segments = _native.count_lines, _native.find_words, _native.copy_segments


def read_json_field(chunk: bytes, field: str, wants_rest: bool) -> tuple[Texts, bytes, int, bytes] | None:
    """Takes one text field from a chunk of JSON Lines, in C.

    It gives the texts that are not blank, an int64 line and record number for each, the number of records and, if it is
    wanted, the chunk with that field emptied. It gives None without C, or unless each line is blank or a plain object
    with such a text.
    """
    found = _native.read_json_field(chunk, field, wants_rest) if is_native else None
    return found and (Texts(found[0], found[1]), *found[2:])


class JsonColumn(NamedTuple):
    """One field of many lines of JSON."""

    before: bytes
    """What stands before its value in each line."""
    data: Any
    bounds: Any
    """Where each text of `data` starts, and where the last ends, as int64."""
    chosen: Any
    """The number of each line's text, as int64."""
    is_json: bool = False
    """Whether the texts are JSON already. Others are quoted and escaped."""


def write_json_lines(columns: Sequence[JsonColumn], lines: int) -> bytes:
    """Writes so many lines, each with every column's value and a closing brace. It needs C."""
    return _native.write_json_lines(tuple(columns), lines)


def offsets(packed: bytes) -> list[int]:
    return array("q", packed).tolist()

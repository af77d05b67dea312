"""Byte loops: from C where it was built, otherwise the slower Python here, with the same results."""

import importlib
import os
import re
from array import array
from itertools import pairwise
from typing import Any

from silo.lazy import np
from silo.texts import Texts

CELL_START, IN_PLAIN_CELL, IN_QUOTES, AFTER_QUOTE = range(4)
RUN_LENGTH = 5
"""The ids in the runs by which records are similar."""
COMPARED_IN_A_BAND = 32
"""The latest so many that stay. Without a limit, a million records of one template would take quadratic time."""
FIRST_SEPARATOR = 0xFFFFFF00
"""Among the ids of a record that is compared, each text ends with this number plus that of its part."""

BASE, MIXER = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93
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
    """The ranges, which are given in arrays of int64, joined; or the number of one that could not be read whole."""
    found = []
    for descriptor, start, size in zip(descriptors.tolist(), starts.tolist(), sizes.tolist(), strict=True):
        try:
            found.append(os.pread(descriptor, size, start) if size else b"")
        except OSError:
            return len(found)
        if len(found[-1]) < size:
            return len(found) - 1
    return b"".join(found)


def python_hash_runs(ids: Any, length: int) -> bytes:
    """A uint64 for each run of `length` among the uint32 `ids`."""
    values = np.frombuffer(ids, np.uint32).astype(np.uint64) + np.uint64(1)
    sums = np.zeros(max(0, len(values) - length + 1), np.uint64)
    for at in range(length if len(sums) else 0):
        sums = (sums + values[at : at + len(sums)]) * np.uint64(BASE)
    return _mixed(sums).tobytes()


def python_band_keys(hashes: Any, starts: Any, counts: Any, factors: Any, rows: int) -> bytes:
    """MinHash: for each stretch of `hashes`, a uint64 for each band of `rows` of the uint32 `factors`."""
    low = np.frombuffer(hashes, np.uint64).astype(np.uint32)
    least = np.full((len(starts), len(factors)), 2**32 - 1, np.uint64)
    for found, start, count in zip(least, starts.tolist(), counts.tolist(), strict=True):
        for at in range(start, start + count, 4096):
            np.minimum(found, (low[at : min(at + 4096, start + count), None] * factors).min(axis=0), out=found)
    keys = np.arange(len(factors) // rows, dtype=np.uint64)
    for row in range(rows):
        keys = keys * np.uint64(BASE) + least[:, row::rows]
    return _mixed(keys * np.uint64(BASE)).tobytes()


def _least_similarity(first: bytes, second: bytes, threshold: float) -> float:
    """Gives the least Jaccard index among two records' texts, or 0 if that is below `threshold`."""
    records = [np.frombuffer(ids, np.uint32) for ids in (first, second)]
    ends = [np.flatnonzero(ids >= FIRST_SEPARATOR) for ids in records]
    if not np.array_equal(records[0][ends[0]], records[1][ends[1]]):
        return 0
    least = 1.0
    for texts in zip(*(np.split(ids, own + 1)[:-1] for ids, own in zip(records, ends, strict=True)), strict=True):
        if not np.array_equal(*texts):
            ours, theirs = (set(array("Q", python_hash_runs(ids[:-1], RUN_LENGTH))) for ids in texts)
            least = min(least, len(ours & theirs) / max(1, len(ours | theirs)))
    return least if least >= threshold else 0


def entry_type(bands: int) -> Any:
    """A record whose uint32 ids lie in a file. `previous` is the entry before it with the same key, in each band."""
    names = ("start", "size", "origin", "label", "label_start", "label_size", "matched", "conflict")
    whole = [(name, np.int64) for name in names]
    return np.dtype([*whole, ("similarity", np.float64), ("previous", np.int64, (bands,))])


def python_match_records(descriptor: int, entries: Any, bands: int, first: int, threshold: float) -> None:
    """Gives the entries from `first` on their `matched` and `similarity`. At the threshold 0, only equal ones match.

    Entries match only if their labels are the same. An equal one with another label becomes the `conflict`.
    """
    previous, matched = entries["previous"], entries["matched"]
    for number in range(first, len(entries)):
        entry, candidates = entries[number], set()
        for band, other in enumerate(previous[number].tolist()):
            other = previous[number, band] = previous[other, band] if matched[other] else other
            for _ in range(COMPARED_IN_A_BAND):
                if not other:
                    break
                candidates.add(other)
                other = previous[other, band]
        own = os.pread(descriptor, entry["size"], entry["start"])
        for other in sorted(candidates):
            theirs = os.pread(descriptor, entries[other]["size"], entries[other]["start"])
            if entry["label"] != entries[other]["label"]:
                if own == theirs and not entry["conflict"]:
                    entry["conflict"] = other
            elif found := 1 if own == theirs else threshold and _least_similarity(own, theirs, threshold):
                entry["matched"], entry["similarity"] = other, found
                break


def _mixed(values: Any) -> Any:
    values = (values ^ values >> np.uint64(32)) * np.uint64(MIXER)
    return values ^ values >> np.uint64(32)


hash_runs, band_keys, match_records = python_hash_runs, python_band_keys, python_match_records
scan_json, scan_csv, read_ranges = python_scan_json, python_scan_csv, python_read_ranges
count_lines, find_words, copy_segments = python_count_lines, python_find_words, python_copy_segments
try:
    _native = importlib.import_module("silo._loops")
except ImportError:
    is_native = False
else:
    is_native = True
    hash_runs, band_keys, match_records = _native.hash_runs, _native.band_keys, _native.match_records
    scan_json, scan_csv, read_ranges = _native.scan_json, _native.scan_csv, _native.read_ranges
    count_lines, find_words, copy_segments = _native.count_lines, _native.find_words, _native.copy_segments


def read_json_field(chunk: bytes, field: str) -> tuple[Texts, bytes, int] | None:
    """From JSON Lines: the texts of `field` that are not blank, an int64 line and record number for each, and the
    number of records. None unless each line is blank or a plain object with such a text, and always without C.
    """
    found = _native.read_json_field(chunk, field) if is_native else None
    return found and (Texts(found[0], found[1]), found[2], found[3])


def write_json_field(opening: bytes, data: Any, bounds: Any) -> bytes:
    """For each text of `data`, a line of `opening`, the escaped text, a quote and a brace. It needs C."""
    return _native.write_json_field(opening, data, bounds)


def offsets(packed: bytes) -> list[int]:
    return array("q", packed).tolist()

"""Loops over runs of ids, which find similar records: from C where it was built, otherwise the slower Python here."""

import importlib
import os
from array import array
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np

from silo import loops

RUN_LENGTH = 5
"""The ids in the runs by which records are similar."""
COMPARED_IN_A_BAND = 32
"""The latest so many that stay. Without a limit, a million records of one template would take quadratic time."""
PHRASE_IDS, END_IDS = 4, 24
FIRST_SEPARATOR = 0xFFFFFF00
"""Among the ids of a record that is compared, each text ends with this number plus that of its part."""
OF_AN_ANSWER = 0x80
"""It is added to the separator of an answer."""

_ANOTHER_PHRASE = -2
BASE, MIXER = 0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93


def python_hash_runs(ids: Any, length: int) -> bytes:
    """Gives a uint64 for each run of `length` among the uint32 `ids`."""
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


class _Own(NamedTuple):
    """The most ids that a text has in one stretch outside all shared runs, and the other text's such stretches lack."""

    anywhere: int
    near_an_end: int
    at_the_end: int


def _differ_in_a_phrase(first: list[int], second: list[int], are_answers: bool) -> bool:
    """Tells whether two similar texts say different things: not if one only adds something, or has another word.

    Less is enough near their ends, where a question stands beside its instruction or context. In answers, so is
    another last word.
    """
    runs = [[tuple(ids[at : at + RUN_LENGTH]) for at in range(len(ids) - RUN_LENGTH + 1)] for ids in (first, second)]
    shared = set(runs[0]) & set(runs[1])
    ours, theirs = (_unshared(ids, own, shared) for ids, own in zip((first, second), runs, strict=True))
    one, other = _own_ids(ours, set(theirs)), _own_ids(theirs, set(ours))
    near_an_end = one.near_an_end, other.near_an_end
    return (
        min(one.anywhere, other.anywhere) >= PHRASE_IDS
        or (all(near_an_end) and sum(near_an_end) >= PHRASE_IDS)
        or (are_answers and min(one.at_the_end, other.at_the_end) > 0)
    )


def _unshared(ids: list[int], runs: list[tuple[int, ...]], shared: set[tuple[int, ...]]) -> list[int | None]:
    """Puts None in the place of each id that is in a shared run."""
    covered = {at + step for at, run in enumerate(runs) if run in shared for step in range(RUN_LENGTH)}
    return [None if at in covered else each for at, each in enumerate(ids)]


def _own_ids(unshared: list[int | None], others: set[int | None]) -> _Own:
    so_far = [0]
    for each in unshared:
        so_far.append(0 if each is None else so_far[-1] + (each not in others))
    return _Own(max(so_far), max(so_far[: END_IDS + 1] + so_far[-END_IDS:]), so_far[-1])


def _least_similarity(first: bytes, second: bytes, threshold: float, heeds_phrases: bool) -> float:
    """Gives the least Jaccard index among two records' texts, or 0 if one is below `threshold`.

    With `heeds_phrases`, it gives _ANOTHER_PHRASE at two texts that are similar but for a phrase.
    """
    least = 1.0
    for ours, theirs in zip_longest(_texts_of(first), _texts_of(second), fillvalue=array("I", [0])):
        if ours[-1] != theirs[-1]:
            return 0
        if ours != theirs:
            runs = [set(array("Q", python_hash_runs(ids[:-1], RUN_LENGTH))) for ids in (ours, theirs)]
            least = min(least, len(runs[0] & runs[1]) / max(1, len(runs[0] | runs[1])))
            if least < threshold:
                return 0
            are_answers = bool(ours[-1] & OF_AN_ANSWER)
            if heeds_phrases and _differ_in_a_phrase(ours[:-1].tolist(), theirs[:-1].tolist(), are_answers):
                return _ANOTHER_PHRASE
    return least


def _texts_of(record: bytes) -> list["array[int]"]:
    """Divides a record's ids after each separator."""
    ids = array("I", record)
    ends = np.flatnonzero(np.frombuffer(record, np.uint32) >= FIRST_SEPARATOR) + 1
    return [ids[start:end] for start, end in pairwise([0, *ends.tolist()])]


def entry_type(bands: int) -> Any:
    """Gives a record whose uint32 ids lie in a file.

    `previous` is the entry before it with the same key, in each band.
    """
    names = ("start", "size", "origin", "label", "label_start", "label_size", "matched", "conflict")
    whole = [(name, np.int64) for name in names]
    return np.dtype([*whole, ("similarity", np.float64), ("previous", np.int64, (bands,))])


def python_match_records(
    descriptor: int, entries: Any, bands: int, first: int, threshold: float, heeds_phrases: bool
) -> None:
    """Gives the entries from `first` on their `matched` and `similarity`. At the threshold 0, only equal ones match.

    Entries match only if their labels are the same. An equal one with another label becomes the `conflict`.
    With `heeds_phrases`, a candidate that is similar but for a phrase shows that the two share a template. The little
    that is the entry's own then decides, so it matches only its equal.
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
        must_be_equal = not threshold
        for other in sorted(candidates):
            theirs = os.pread(descriptor, entries[other]["size"], entries[other]["start"])
            has_same_label = entry["label"] == entries[other]["label"]
            if own == theirs:
                if has_same_label:
                    entry["matched"], entry["similarity"] = other, 1
                    break
                entry["conflict"] = entry["conflict"] or other
            elif not must_be_equal:
                similarity = _least_similarity(own, theirs, threshold, heeds_phrases)
                if similarity == _ANOTHER_PHRASE:
                    must_be_equal = True
                    entry["matched"] = entry["similarity"] = 0
                if similarity > 0 and has_same_label and not entry["matched"]:
                    entry["matched"], entry["similarity"] = other, similarity
                if entry["matched"] and not heeds_phrases:
                    break


def _mixed(values: Any) -> Any:
    values = (values ^ values >> np.uint64(32)) * np.uint64(MIXER)
    return values ^ values >> np.uint64(32)


hash_runs, band_keys, match_records = python_hash_runs, python_band_keys, python_match_records
if loops.is_native:
    _native = importlib.import_module("silo._loops")
    hash_runs, band_keys, match_records = _native.hash_runs, _native.band_keys, _native.match_records

"""Loops over the words of texts: from C where it was built, otherwise the slower Python here, with the same results."""

import importlib
import mmap
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise, takewhile
from typing import Any, NamedTuple

from silo import loops, run_loops
from silo.texts import PADDING

ANCHOR_SIZES = (1, 4, 8, 16, 32)
"""A pattern's anchor has the largest of these sizes that it can. Each size in use costs a look at every word."""
LENGTH_BITS = 28
"""The low bits of an anchor's entry, which hold a pattern's length."""

Fold = Callable[[int], bytes]
"""Gives the letters of a code point. A space among them is a break between words."""


class QuoteIndex(NamedTuple):
    """The patterns of a test set, which are stretches of its `letters`. A pattern's anchor is its first few bytes."""

    anchor_sizes: int
    """The sum of those that are in use."""
    filter: Any
    """A Bloom filter of the anchors, which spares most searches."""
    anchors: Any
    """Sorted uint64, each an anchor's hash above the length of a pattern that has it."""
    patterns: Any
    """Sorted uint64, each a pattern's hash above `place_bits` with its place in `letters`."""
    letters: Any
    place_bits: int


def python_spell(ids: Any, bounds: Any, pieces: Any, piece_bounds: Any) -> tuple[bytes, bytes]:
    """Joins the pieces of uint32 `ids`. Returns the padded bytes of all texts, and their int64 bounds."""
    spellings, starts = bytes(pieces), piece_bounds.tolist()
    texts = [
        b"".join(
            spellings[starts[each] : starts[each + 1]] for each in ids[start:end].tolist() if each < len(starts) - 1
        )
        for start, end in pairwise(bounds.tolist())
    ]
    ends = array("q", [0])
    for text in texts:
        ends.append(ends[-1] + len(text))
    return b"".join([*texts, PADDING]), ends.tobytes()


def python_fold_words(data: bytes, bounds: Any, fold: Fold, keeps_places: bool) -> tuple[bytes, bytes, bytes, bytes]:
    """Folds each character of some padded texts. Bytes that are not UTF-8 are breaks.

    Returns all letters without breaks, and three arrays of int64: where each word starts in them and where the last
    one ends; each text's first word and the number of all; and, if asked, where each word starts in `data`.
    """
    letters, starts, firsts, places = bytearray(), array("q"), array("q", [0]), array("q")
    for place, end in pairwise(bounds.tolist()):
        is_between = True
        for character in data[place:end].decode(errors="surrogateescape"):
            for byte in fold(ord(character)):
                if byte != ord(" ") and is_between:
                    starts.append(len(letters))
                    places.append(place)
                is_between = byte == ord(" ")
                if not is_between:
                    letters.append(byte)
            place += len(character.encode(errors="surrogateescape"))
        firsts.append(len(starts))
    starts.append(len(letters))
    return bytes(letters), starts.tobytes(), firsts.tobytes(), places.tobytes() if keeps_places else b""


def python_hash_ranges(data: Any, starts: Any, ends: Any) -> bytes:
    """Gives a uint64 for each range of the bytes of `data`."""
    content = memoryview(data).cast("B") if len(data) else b""
    return array("Q", (_hash(content[start:end]) for start, end in zip(starts, ends, strict=True))).tobytes()


def python_find_quotes(letters: bytes, starts: Any, firsts: Any, index: QuoteIndex) -> bytes:
    """Finds in each text the first pattern that begins and ends with one of its words.

    Returns two int64 for each: that pattern's place in the test set and the bytes that are equal from there on, or 0.
    """
    found = array("q")
    for first, last in pairwise(firsts.tolist()):
        found.extend(next(_quotes(letters, starts[first : last + 1].tolist(), index), (0, 0)))
    return found.tobytes()


def _quotes(letters: bytes, starts: list[int], index: QuoteIndex) -> Iterator[tuple[int, int]]:
    ends, theirs = set(starts), memoryview(index.letters)
    for start in starts[:-1]:
        for anchor_size in (size for size in ANCHOR_SIZES if size & index.anchor_sizes and start + size <= starts[-1]):
            for size in _low_bits(index.anchors, letters[start : start + anchor_size], LENGTH_BITS):
                pattern = letters[start : start + size]
                for place in _low_bits(index.patterns, pattern, index.place_bits) if start + size in ends else ():
                    if theirs[place : place + size] == pattern:
                        pairs = zip(letters[start : starts[-1]], theirs[place:], strict=False)
                        yield place, sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


def _low_bits(table: Any, content: bytes, bits: int) -> list[int]:
    """Gives what a sorted table holds below the hash of `content`."""
    entries, least = memoryview(table), _hash(content) >> bits << bits
    own = entries[bisect_left(entries, least) : bisect_left(entries, least + (1 << bits))]
    return [entry - least for entry in own]


def _hash(content: Any) -> int:
    found = len(content) * run_loops.BASE % 2**64
    for at in range(0, max(1, len(content)), 8):
        found ^= int.from_bytes(content[at : at + 8], "little")
        found = (found ^ found >> 32) * run_loops.MIXER % 2**64
        found ^= found >> 32
    return found


@cache
def _known_folds(fold: Fold) -> mmap.mmap:
    """Gives the table in which C notes the folds that it has asked for. Only the pages that it touches take room."""
    return mmap.mmap(-1, 16 * 0x110000, flags=mmap.MAP_PRIVATE)


def _native_fold_words(data: bytes, bounds: Any, fold: Fold, keeps_places: bool) -> tuple[bytes, bytes, bytes, bytes]:
    """Folds words in C. That code folds ASCII by itself, keeping digits and lower-casing letters."""
    return _native.fold_words(data, bounds, fold, keeps_places, _known_folds(fold))


spell, fold_words = python_spell, python_fold_words
hash_ranges, find_quotes = python_hash_ranges, python_find_quotes
if loops.is_native:
    _native = importlib.import_module("silo._loops")
    spell, fold_words = _native.spell, _native_fold_words
    hash_ranges, find_quotes = _native.hash_ranges, _native.find_quotes

"""Text as normalised words, in which case, accents, punctuation and white space play no part.

Words are kept as their letters, with nothing between them, and as the places where they start. Texts are compared by
those letters alone. So "don't" equals "dont", and a line may have been broken anywhere.
"""

import unicodedata
from bisect import bisect_right
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from silo import text_loops
from silo.arrays import Array, Ragged
from silo.texts import Texts

WORD = 12
"""The weight of one word in a script with spaces. The weights in UNSPACED are relative to it."""
UNSPACED = (
    (0x0E00, 0x0EFF, 3),  # Thai and Lao
    (0x1000, 0x109F, 3),  # Myanmar
    (0x1780, 0x17FF, 3),  # Khmer
    (0x3005, 0x3007, 7),  # Han
    (0x3040, 0x30FF, 4),  # Kana
    (0x31F0, 0x31FF, 4),
    (0x3400, 0x9FFF, 7),  # Han
    (0xF900, 0xFAFF, 7),
    (0x20000, 0x3FFFF, 7),
)
"""The first and last character of the scripts without spaces, and what a character weighs there.

Each is taken as a word of its own. The weights come from translated news, which has 1.8 Chinese characters, 2.5
Japanese ones or 4.3 Thai letters for each English word.
"""
_FIRSTS = [first for first, _, _ in UNSPACED]


class FoldedWords(NamedTuple):
    """The words of some texts."""

    letters: bytes
    starts: Array
    """Where each word starts in `letters`, and where the last one ends."""
    firsts: Array
    """The number of each text's first word, followed by the count of all words."""
    places: Array
    """Where each word starts in the texts' own bytes, if that was asked for."""

    @classmethod
    def of(cls, texts: Texts, with_places: bool = False) -> "FoldedWords":
        letters, *numbers = text_loops.fold_words(texts.data, texts.bounds, fold, with_places)
        return cls(letters, *(np.frombuffer(each, np.int64) for each in numbers))

    @property
    def bounds(self) -> Array:
        """Where each text starts in `letters`, and where the last one ends."""
        return self.starts[self.firsts]

    def hashes(self) -> Array:
        """Gives a hash of each text."""
        return hashes_between(self.letters, self.bounds[:-1], self.bounds[1:])

    def as_ids(self) -> Ragged:
        """Gives each word a number below 2**31 by its hash, so that words can be compared as ids are."""
        hashes = hashes_between(self.letters, self.starts[:-1], self.starts[1:])
        return Ragged(hashes.view(np.uint32)[1::2] >> np.uint32(1), self.firsts)

    def weights(self) -> Array:
        """Gives each word's weight, by the first two bytes of its first character."""
        letters, starts = np.frombuffer(self.letters + b"\0", np.uint8), self.starts[:-1]
        return _weight_table()[letters[starts], letters[starts + 1]]


def hashes_between(data: Any, starts: Array, ends: Array) -> Array:
    """Hashes ranges of bytes."""
    starts, ends = np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(ends, np.int64)
    return np.frombuffer(text_loops.hash_ranges(data, starts, ends), np.uint64)


@lru_cache(2**14)
def fold(code: int) -> bytes:
    """Gives the letters and digits that a character stands for, with a space wherever it breaks a word.

    It removes all that the usual tokenizers may remove or change, so that their ids give the same words as the text.
    """
    plain = _without_marks(_without_marks(chr(code)).casefold()).replace("ı", "i")  # Its capital is I.
    return "".join(map(_in_a_word, plain)).encode()


def readable(text: str) -> str:
    """Shows a text as its words. It keeps their marks, without which some scripts cannot be read."""
    return " ".join(unicodedata.normalize("NFC", text).translate(_SHOWN_AS).lower().split())


class _ShownAs(dict[int, str]):
    def __missing__(self, code: int) -> str:
        self[code] = chr(code) if unicodedata.category(chr(code))[0] in "LMN" else " "
        return self[code]


_SHOWN_AS = _ShownAs()


def _without_marks(text: str) -> str:
    decomposed = unicodedata.normalize("NFKD", text)
    return "".join(each for each in decomposed if unicodedata.category(each) not in ("Mn", "Me", "Cf"))


def _in_a_word(character: str) -> str:
    code = ord(character)
    first, last, _ = UNSPACED[bisect_right(_FIRSTS, code) - 1]
    # All of the planes of Han count, since each version of Python knows another part of them.
    if unicodedata.category(character)[0] not in "LMN" and not 0x20000 <= code <= 0x3FFFF:
        return " "
    return f" {character} " if first <= code <= last else character


@lru_cache(1)
def _weight_table() -> Array:
    table = np.full((256, 256), WORD, np.uint8)
    for first, last, weight in UNSPACED:
        for code in (*range(first, last, 64), last):
            table[tuple(chr(code).encode()[:2])] = weight
    return table

"""Where the kernel may cut normalized text into words for its cache, without changing the ids.

A cut is safe if the pre-tokenizer always splits there, and splits each side as it would alone. Where nothing splits,
it is safe if no merge can join across it. With no safe cut a text is encoded whole, which is slower but as exact.
"""

from array import array
from enum import IntFlag, auto

from silo.encode.program import PreTokenizer


class Class(IntFlag):
    """Sets of the classes in native/unicode.h."""

    EDGE = auto()
    SPACE = auto()
    LINE_END = auto()
    BLANK = auto()
    UPPER = auto()
    LOWER = auto()
    CASELESS = auto()
    MARK = auto()
    NUMBER = auto()
    APOSTROPHE = auto()
    SLASH = auto()
    ASCII_PUNCTUATION = auto()
    PUNCTUATION = auto()
    SYMBOL = auto()
    METASPACE = auto()
    OTHER = auto()


_COUNT = 16
ANY = 2**_COUNT - 1
WHITE = Class.SPACE | Class.LINE_END | Class.BLANK
SOLID = ANY ^ WHITE ^ Class.EDGE
LETTER = Class.UPPER | Class.LOWER | Class.CASELESS
ASCII_SIGN = Class.APOSTROPHE | Class.SLASH | Class.ASCII_PUNCTUATION
SIGN = ASCII_SIGN | Class.PUNCTUATION | Class.SYMBOL | Class.METASPACE
WORD_START = Class.UPPER | Class.LOWER | ASCII_SIGN
"""The classes that surely start a word: no white space, and nothing that a step for digits or Han splits off."""

Cut = tuple[int, int, int]
"""A safe cut, as the classes of the character before it, of the one after it, and of the one after that.

The last may be narrowed only if the middle character is one byte.
"""

# Every pattern leaves the last space of a run to the word that follows.
_LAST_SPACE = (WHITE, Class.SPACE, WORD_START)
_NUMBERS = [(Class.NUMBER, ANY ^ Class.NUMBER, ANY), (SOLID ^ Class.NUMBER, Class.NUMBER, ANY)]
_GPT2 = [
    (SOLID, WHITE, ANY),
    (WHITE, Class.SPACE | Class.LINE_END, WORD_START),
    (LETTER, SIGN, ANY),
    (SIGN ^ Class.APOSTROPHE, LETTER, ANY),
    *_NUMBERS,
]
# Later patterns join a sign to the letters after it, and to the line ends after it.
_LATER = [
    (SOLID, Class.SPACE | Class.BLANK, ANY),
    _LAST_SPACE,
    (LETTER, Class.LINE_END | SIGN ^ Class.APOSTROPHE, ANY),
    (Class.LINE_END, SOLID ^ Class.SLASH, ANY),
]
_AT_WHITE_SPACE = [(SOLID, WHITE, ANY), _LAST_SPACE]
_BERT_SIGN = ASCII_SIGN | Class.PUNCTUATION
_CASED = Class.UPPER | Class.LOWER
# A run of Han may hold numbers and symbols.
_KIMI = [
    (SOLID, Class.SPACE | Class.BLANK, ANY),
    _LAST_SPACE,
    (LETTER, Class.LINE_END | _BERT_SIGN ^ Class.APOSTROPHE, ANY),
    (Class.LINE_END, SOLID, ANY),
    (Class.NUMBER, WHITE | _CASED | _BERT_SIGN, ANY),
    (_CASED | _BERT_SIGN, Class.NUMBER, ANY),
]
_BY_SPLITTER = {
    "kimi": _KIMI,
    "gpt2": _GPT2,
    "deepseek": _LATER,
    **dict.fromkeys(("cl100k", "cl100k_with_marks", "o200k", "o200k_without_contractions"), _LATER + _NUMBERS),
    **dict.fromkeys(("solid", "words_or_signs"), _AT_WHITE_SPACE),
    "bert": [(SOLID, WHITE | _BERT_SIGN, ANY), (_BERT_SIGN, SOLID, ANY), _LAST_SPACE],
    "metaspace": [(WHITE | SOLID, Class.SPACE, ANY)],
}
_RUNS = ("numeric", "digits", "han_and_kana", "thousands", "punctuation", "punctuation_runs")
"""The splitters that only split off runs of some characters. A pattern after them keeps most of its cuts."""


def cuts_of_splitters(splitters: list[PreTokenizer]) -> list[Cut]:
    kinds = [splitter.kind for splitter in splitters]
    at = next((at for at, kind in enumerate(kinds) if kind not in _RUNS), None)
    if at is None or (at and kinds[at] == "metaspace"):
        return []
    cuts = _BY_SPLITTER.get(kinds[at], [])
    if "thousands" in kinds[:at]:  # Whether digits are grouped depends on what follows them.
        cuts = [
            (before if after | WHITE == WHITE else before & ~Class.NUMBER, after, then) for before, after, then in cuts
        ]
    if {"punctuation", "punctuation_runs"} & {*kinds[:at]}:  # It leaves no space to a sign, and may join signs.
        cuts = [(before, after, _CASED if then == WORD_START else then) for before, after, then in cuts]
    return cuts


def cuts_between_merges(joins: bytes, marks_spaces: bool, knows_every_letter: bool) -> list[Cut]:
    """Finds the pairs of character classes that no merge joins.

    `joins` holds for each class those that a merge joins to its right.
    """
    joined = array("H", joins)
    spaces = Class.SPACE | Class.METASPACE
    if marks_spaces:  # The model sees the one in place of the other.
        joined[Class.SPACE.bit_length() - 1] = joined[Class.METASPACE.bit_length() - 1]
    # Unknown letters fuse or vanish, so then only the mark for a space is sure to be a symbol of its own.
    groups = [spaces if marks_spaces else Class.METASPACE]
    if knows_every_letter:
        groups = [spaces, Class.LINE_END, Class.NUMBER, Class.ASCII_PUNCTUATION, Class.PUNCTUATION]
        groups += [Class.UPPER | Class.LOWER, Class.CASELESS]
    return [
        (sum(1 << left for left in range(1, _COUNT) if not joined[left] & group) & ~(group & ~spaces), group, ANY)
        for group in groups
    ]


def as_rule(cuts: list[Cut]) -> bytes:
    """Packs at most eight cuts into the kernel's CutRule, with a bit for each."""
    return bytes(
        sum((int(cut[side]) >> member & 1) << bit for bit, cut in enumerate(cuts))
        for side in range(3)
        for member in range(_COUNT)
    )

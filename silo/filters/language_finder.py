"""Finds the language of a text with CLD2, from a sample of it."""

import re
from itertools import pairwise
from typing import Any

from silo.errors import OptionError
from silo.filters.language_codes import as_code
from silo.texts import Texts

UNKNOWN = "und"
_WINDOWS, _WINDOW_BYTES = 4, 240
"""A long text is sampled at so many places. They avoid its ends, where a page has its menus."""
_WHOLE_BYTES = 1500
_LONGER_SAMPLE = 8
"""Where the sample is mixed or unclear, one of so many times the windows decides."""
_CLEAR_PERCENT = 90
_BLANKED = bytes.maketrans(bytes([*range(32), 127]), b" " * 33)
_REFUSED = re.compile(
    "[\x80-\x9f\ufdd0-\ufdef" + "".join(f"\\U{plane:04x}fffe\\U{plane:04x}ffff" for plane in range(17)) + "]"
)
"""CLD2 takes controls and non-characters for broken UTF-8."""


def library() -> Any:
    try:
        import pycld2
    except ImportError:
        remedy = "Install it with silo's extra web, or name the language of all texts with language="
        raise OptionError(f"finding a text's language needs pycld2. {remedy}") from None
    return pycld2


def known_languages() -> set[str]:
    cld2 = library()
    return {_code_of(code) for name, code in cld2.LANGUAGES if name in cld2.DETECTED_LANGUAGES} - {UNKNOWN}


def languages_of(texts: Texts) -> list[str]:
    cld2 = library()
    return [_language(cld2, texts.data, start, end) for start, end in pairwise(texts.bounds)]


def _language(cld2: Any, data: bytes, start: int, end: int) -> str:
    sample = _sample(data, start, end, _WINDOWS)
    code, is_clear = _detected(cld2, sample)
    if not is_clear and end - start > _WHOLE_BYTES:
        sample = _sample(data, start, end, _WINDOWS * _LONGER_SAMPLE)
        code, _ = _detected(cld2, sample)
    if code == "sr" and len(sample.decode()) > 0.8 * len(sample):  # Cyrillic takes two bytes a letter.
        return "sr-Latn"
    return _code_of(code)


def _sample(data: bytes, start: int, end: int, windows: int) -> bytes:
    if end - start <= max(_WHOLE_BYTES, windows * _WINDOW_BYTES):
        return data[start:end].translate(_BLANKED)
    step = (end - start) // windows
    firsts = range(start + (step - _WINDOW_BYTES) // 2, start + step * windows, step)
    joined = b" ".join([data[first : first + _WINDOW_BYTES] for first in firsts]).translate(_BLANKED)
    return joined if joined.isascii() else joined.decode(errors="ignore").encode()


def _detected(cld2: Any, sample: bytes) -> tuple[str, bool]:
    """Gives CLD2's code for a sample's language, and whether nearly all of the sample is in it."""
    try:
        found = cld2.detect(sample, isPlainText=True, bestEffort=True)[2]
    except cld2.error:
        found = cld2.detect(_REFUSED.sub(" ", sample.decode()), isPlainText=True, bestEffort=True)[2]
    _, code, percent, _ = found[0]
    return code, percent >= _CLEAR_PERCENT and code != "un"


def _code_of(code: str) -> str:
    return UNKNOWN if code == "un" else code if len(code) == 3 else as_code(code) or UNKNOWN

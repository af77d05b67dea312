"""Finds the places where texts spell special tokens."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from silo.arrays import Array
from silo.encode.spec import TokenizerSpec
from silo.lazy import np
from silo.texts import Texts

_BYTES_A_PASS = 2**18
_MOST_BLANKS = 8
_INSIDE = ("eos", "unk", "mask", "pad")
"""The roles of tokens with which no rendered text starts."""


class Spelled(NamedTuple):
    text: int
    """The number of the text."""
    token: str
    opens: bool
    """Whether the text starts with it, as one does that a template has rendered."""


def any_of(spellings: Iterable[str]) -> str:
    """Gives a pattern that matches the longest of some texts."""
    return "|".join(map(re.escape, sorted(spellings, key=lambda text: (-len(text), text)))) or "(?!)"


class Spellings:
    def __init__(self, spec: TokenizerSpec, allowed: re.Pattern[str] | None = None) -> None:
        """Looks for the tokenizer's special tokens, apart from those in which `allowed` finds something."""
        found = filter(None, map(spec.added_tokens.get, spec.facts.control_ids))
        self.tokens = {token for token in found if not (allowed and allowed.search(token))}
        roles = spec.facts.special_ids
        self._never_opening = {spec.added_tokens.get(roles[role] or 0) for role in _INSIDE if roles[role] is not None}

    def in_texts(self, texts: Texts) -> Iterator[Spelled]:
        """Yields each special token that the texts spell.

        It looks closely only where two bytes could start a token, so that ordinary text costs next to nothing.
        """
        bounds, data = np.frombuffer(texts.bounds, np.int64), texts.data
        for start in range(bounds[0], bounds[-1], _BYTES_A_PASS):
            places = self._candidates(data, start, min(start + _BYTES_A_PASS, bounds[-1]))
            for place, number in zip(places, (bounds.searchsorted(places, "right") - 1).tolist(), strict=True):
                if match := self._byte_pattern.match(data, place, texts.bounds[number + 1]):
                    token, first = match[0].decode(), texts.bounds[number]
                    is_first = place - first <= _MOST_BLANKS and not data[first:place].strip()
                    yield Spelled(number, token, is_first and token not in self._never_opening)

    def in_text(self, text: str) -> list[Spelled]:
        """Lists the special tokens that one text spells.

        It needs no NumPy, which the main process takes long to import.
        """
        first = len(text) - len(text.lstrip())
        return [
            Spelled(0, match[0], match.start() == first and match[0] not in self._never_opening)
            for match in self.pattern.finditer(text)
        ]

    @cached_property
    def pattern(self) -> re.Pattern[str]:
        return re.compile(any_of(self.tokens))

    def _candidates(self, data: bytes, start: int, end: int) -> list[int]:
        values, found = np.frombuffer(data, np.uint8), []
        for first, seconds in self._openings.items():
            if data.find(first, start, end) >= 0:
                places = start + np.flatnonzero(values[start:end] == first)
                found += places[seconds[values[places + 1]]].tolist()
        return found

    @cached_property
    def _openings(self) -> dict[int, Array]:
        """For each byte that starts a token, which bytes may follow it."""
        openings: dict[int, Array] = {}
        for token in map(str.encode, self.tokens):
            openings.setdefault(token[0], np.zeros(256, bool))[token[1] if token[1:] else slice(None)] = True
        return openings

    @cached_property
    def _byte_pattern(self) -> re.Pattern[bytes]:
        return re.compile(any_of(self.tokens).encode())

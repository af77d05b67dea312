"""Finds a question's answers again after a filter has rewritten its context."""

import re
from bisect import bisect_right
from difflib import SequenceMatcher
from itertools import accumulate

from silo.tasks.fields import nearest

_PIECES = re.compile(r"(?:\w+|\W)\s*")
_MANY_PIECES = 5000
"""The number of pieces above which the commonest ones anchor no match, or the time would grow as its square."""


def follow_answers(answers: list[tuple[str, int]], old: str, new: str) -> list[tuple[str, int]]:
    """Gives each answer's text and start in the `new` context. One that has gone keeps its text, and has no start."""
    alignment, followed = _Alignment(old, new), []
    for text, start in answers:
        text = text.strip()
        found = nearest(old, text, start)
        start, end = (0, 0) if found is None else alignment.of_range(found, found + len(text))
        followed.append((new[start:end].rstrip(), start) if new[start:end].strip() else (text, -1))
    return followed


class _Alignment:
    """Which stretches of two texts stand for each other."""

    def __init__(self, old: str, new: str) -> None:
        before, after = _PIECES.findall(old), _PIECES.findall(new)
        old_starts, new_starts = (list(accumulate(map(len, pieces), initial=0)) for pieces in (before, after))
        matcher = SequenceMatcher(None, before, after, autojunk=len(after) > _MANY_PIECES)
        self._stretches = [
            (old_starts[first], kind == "equal", new_starts[new_first], new_starts[new_last])
            for kind, first, last, new_first, new_last in matcher.get_opcodes()
            if last > first
        ]

    def of_range(self, start: int, end: int) -> tuple[int, int]:
        return self._of_character(start)[0], self._of_character(end - 1)[1]

    def _of_character(self, place: int) -> tuple[int, int]:
        """Gives the range of the new text that has taken the place of one old character."""
        number = bisect_right(self._stretches, place, key=lambda stretch: stretch[0]) - 1
        old_start, is_equal, new_start, new_end = self._stretches[number]
        moved = new_start + place - old_start
        return (moved, moved + 1) if is_equal else (new_start, new_end)

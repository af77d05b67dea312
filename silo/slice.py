"""One of the processes of a job array."""

import re
from typing import NamedTuple

from silo.phrases import bad_option

_MOST_SLICES = 10**6


class Slice(NamedTuple):
    number: int
    """From 0."""
    total: int

    @classmethod
    def parse(cls, text: str) -> "Slice":
        found = re.fullmatch(r"(\d{1,7})/(\d{1,7})", text)
        if not (found and int(found[1]) < int(found[2]) <= _MOST_SLICES):
            raise bad_option("slice", "I/N with I from 0 to N - 1, as in 0/4, 1/4, 2/4 and 3/4", text)
        return cls(int(found[1]), int(found[2]))

    @property
    def name(self) -> str:
        return f"{self.number}-of-{self.total}"

    def __str__(self) -> str:
        return f"{self.number}/{self.total}"

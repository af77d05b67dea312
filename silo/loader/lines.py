"""Units that wait for their batch."""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import islice

import numpy as np

from silo.arrays import Array

Claims = Callable[[Array], Sequence[Sequence[int]]]
"""A function that gives some numbers for each unit. Two units that have one in common may not share a batch."""


class Line:
    """A queue of units, which gives them out in their order."""

    def __init__(self, places: Array) -> None:
        self._places, self._start = places, 0

    def first(self) -> int | None:
        return int(self._places[self._start]) if self._start < len(self._places) else None

    def take(self, most: int) -> Array:
        taken = self._places[self._start : self._start + most]
        self._start += len(taken)
        return taken

    def put_back(self, last_taken: Array) -> None:
        self._start -= len(last_taken)


class DistinctLine:
    """A queue of units, which gives out together only those that have no claim in common.

    If others `may_pass` it, a unit steps aside for a later batch. Otherwise it ends the batch.
    """

    def __init__(self, places: Array, claims: Sequence[Sequence[int]], may_pass: bool) -> None:
        self._waiting, self._claims, self._may_pass = deque(places.tolist()), claims, may_pass
        self._aside: dict[int, deque[int]] = {}
        """The units that have stepped aside, by the claim that was already taken.

        A batch tries one unit for each claim, so a claim that many have costs no more time.
        """

    def first(self) -> int | None:
        return next((line[0] for line in (*islice(self._aside.values(), 1), self._waiting) if line), None)

    def take(self, most: int) -> Array:
        taken: list[int] = []
        claimed: set[int] = set()
        self._recall(most)
        while self._waiting and len(taken) < most:
            claims = self._claims[self._waiting[0]]
            if claimed.isdisjoint(claims):
                taken.append(self._waiting.popleft())
                claimed.update(claims)
            elif self._may_pass:
                self._aside.setdefault(min(claimed.intersection(claims)), deque()).append(self._waiting.popleft())
            else:
                break
        return np.array(taken)

    def put_back(self, last_taken: Array) -> None:
        self._waiting.extendleft(reversed(last_taken.tolist()))

    def _recall(self, most: int) -> None:
        """Brings the units that have waited longest back to the front."""
        for claim in reversed(list(islice(self._aside, most))):
            self._waiting.appendleft(self._aside[claim].popleft())
            if not self._aside[claim]:
                del self._aside[claim]

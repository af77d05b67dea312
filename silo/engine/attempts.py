"""A span, the attempts at it, and the narrowing down of a record that kills its worker."""

import time
from dataclasses import dataclass, field
from typing import Any

from silo.engine.staging import StagedFile
from silo.engine.worker.protocol import SPAN_START, Place, Stopped, WorkOrder
from silo.errors import ResourceError, SiloError, WorkerError
from silo.phrases import flag, size_option, size_text
from silo.resources.planner import Budget, Plan

_DEATHS_IN_A_ROW = 4
"""In a chunk, in a small part of it, and twice in one record of that."""
_DEATHS_IN_ALL = 20
_WAITS, _WAIT_SECONDS = 10, 3


@dataclass
class Span:
    """The unit of work, retry and resume."""

    stretches: list[Any] = field(default_factory=list)
    staged: StagedFile | None = None
    size: int = 0
    """Decoded bytes, estimated where a worker decompresses."""
    stored_size: int = 0
    """The same as progress counts it."""

    def release(self) -> None:
        if self.staged:
            self.staged.close()


@dataclass(order=True)
class Attempts:
    number: int
    span: Span = field(compare=False)
    needs_bytes: int = field(default=0, compare=False)
    suspect: Place | None = field(default=None, compare=False)
    deaths: int = field(default=0, compare=False)
    deaths_in_a_row: int = field(default=0, compare=False)
    not_before: float = field(default=0, compare=False)
    waits: int = field(default=0, compare=False)

    def waits_for_memory(self) -> bool:
        """Puts the next attempt off. False once that has been done long enough."""
        self.waits, self.not_before = self.waits + 1, time.monotonic() + _WAIT_SECONDS
        return self.waits <= _WAITS

    @property
    def one_by_one(self) -> bool:
        return self.deaths_in_a_row >= 2

    def order(self, budget: Budget) -> WorkOrder:
        return WorkOrder(self.span.stretches, budget, self.suspect, self.one_by_one)

    def died(self, place: Place | None, manner: str, remedy: str) -> Stopped | None:
        """Notes a death or a stall at `place`. Returns the error if another attempt is pointless."""
        again = bool(place and self.suspect and place.overlaps(self.suspect))
        self.deaths_in_a_row = self.deaths_in_a_row + 1 if again else 1
        self.deaths, self.suspect = self.deaths + 1, place
        if place and self.deaths_in_a_row >= _DEATHS_IN_A_ROW:
            what = "this record" if place.is_one_record else "the records from here on"
            problem = f"each of {self.deaths_in_a_row} workers that took {what} {manner}. {remedy}"
            return Stopped(place, WorkerError, problem)
        if self.deaths >= _DEATHS_IN_ALL or (not place and self.deaths >= 2 * _DEATHS_IN_A_ROW):
            problem = f"{self.deaths} workers died on the span that starts here, at no one record; the last {manner}"
            return Stopped(SPAN_START, WorkerError, f"{problem}. {remedy}")
        return None


@dataclass
class Failure:
    """Why the run cannot finish, and in which span."""

    attempts: Attempts
    error: SiloError | Stopped


def too_little_memory(short: Stopped, plan: Plan) -> Stopped:
    needed = plan.memory_for_worker(short.enough_bytes)
    problem = (
        f"{short.problem} needs about {size_text(needed)} of memory at worst, but {size_text(plan.memory_bytes)} is "
        f"available. Give the job that much ({flag('memory', size_option(needed))}), or shorten the record; finished "
        "shards are kept."
    )
    return Stopped(short.place, ResourceError, problem)

"""What the parent and a worker say to each other."""

import pkgutil
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from silo.engine.worker.memory import MemoryGuard
from silo.errors import SiloError
from silo.resources.planner import Budget


class Place(NamedTuple):
    """Lines of one stretch of a span, counted from the stretch's start."""

    stretch: int
    line: int
    last_line: int
    is_one_record: bool = False

    def overlaps(self, other: "Place") -> bool:
        return self.stretch == other.stretch and self.line <= other.last_line and other.line <= self.last_line


SPAN_START = Place(0, 0, 0)
"""For a fault at no record in particular."""


@dataclass(frozen=True)
class WorkOrder:
    """One attempt at a span."""

    stretches: list[Any]
    """What they are is up to the stage."""
    budget: Budget
    suspect: Place | None = None
    """Where the last worker died. It is taken in small chunks."""
    one_by_one: bool = False
    name: str = field(default_factory=lambda: uuid.uuid4().hex)
    """No other attempt has it, so one that is given up for lost can harm no other."""


Report = Callable[[int, Place | None], None]
"""Hears how many bytes are done, and where the work is, before that is done."""
Runner = Callable[[WorkOrder, int | None, Report], Any]
"""Takes an order and the descriptor of its staged file. Returns a small result, or raises Stopped or a SiloError."""


class Stage:
    """What an executor does with each span of a run. It is pickled to every worker."""

    runner: ClassVar[str]
    """MODULE:NAME of what makes a Runner from the arguments of `start`. Only a process that runs spans imports it."""

    def start(self, memory: MemoryGuard, descriptors: Sequence[int] = ()) -> Runner:
        return pkgutil.resolve_name(self.runner)(self, memory, descriptors)

    def descriptors(self) -> list[int]:
        """Open files that each worker on this machine gets."""
        return []

    def discard(self, order: WorkOrder) -> None:
        """Clears away what an attempt that was cut short has left."""


class Ready(NamedTuple):
    loaded_bytes: int
    """What it took to start the stage."""


class Done(NamedTuple):
    result: Any


class Progress(NamedTuple):
    bytes_done: int
    place: Place | None
    bytes_per_input_byte: float = 0


class Stopped(Exception):
    """A span cannot go on past one record. The parent works out the record's line in its file."""

    def __init__(
        self, place: Place, kind: type[SiloError], problem: str, needs_bytes: int = 0, enough_bytes: int = 0
    ) -> None:
        """With `needs_bytes`, the span can go on in a worker that may hold so much; with `enough_bytes`, to its end."""
        super().__init__(place, kind, problem, needs_bytes, enough_bytes)
        self.place, self.kind, self.problem = place, kind, problem
        self.needs_bytes, self.enough_bytes = needs_bytes, max(needs_bytes, enough_bytes)

"""What every way of running spans provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from silo.engine.attempts import Failure, Span
from silo.engine.worker.protocol import Stage
from silo.report.progress import Reporter

Commit = Callable[[Any], None]
"""Takes each span's result, in any order."""


class Halted(Exception):
    """Raised in the thread that feeds spans once one of them has failed."""


class Executor(ABC):
    def __init__(self, stage: Stage, commit: Commit, reporter: Reporter) -> None:
        self._stage, self._commit, self._reporter = stage, commit, reporter
        self.retries = 0
        self.failure: Failure | None = None
        """The first in row order. Every span before it is finished, which is how its line becomes known."""

    @abstractmethod
    def submit(self, span: Span) -> None:
        """Takes the span over, and waits until there is room for another."""

    @abstractmethod
    def finish(self) -> None:
        """Waits for all spans, or for all before the failure."""

    @abstractmethod
    def close(self) -> None:
        """Stops at once."""

    def check(self) -> None:
        if self.failure:
            raise Halted

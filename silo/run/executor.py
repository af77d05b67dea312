"""What every way of running spans provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from silo.report.progress import Reporter
from silo.run.attempts import Attempts, Failure
from silo.run.governor import Governor
from silo.run.job import Budget, Job, Order
from silo.run.splitter import Span
from silo.store.durable import temporary_name
from silo.store.manifest import WORK_FOLDER, Shard


class Halted(Exception):
    """Raised in the thread that feeds spans once one of them has failed."""


class Executor(ABC):
    def __init__(self, job: Job, governor: Governor, commit: Callable[[Shard], None], reporter: Reporter) -> None:
        self._job, self._governor, self._commit, self._reporter = job, governor, commit, reporter
        self.retries = 0
        self.slow_because: str | None = None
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

    def _order(self, attempts: Attempts, budget: Budget) -> Order:
        file = f"{WORK_FOLDER}/{temporary_name(self._job.out).name}"
        return Order(attempts.span.stretches, file, budget, attempts.suspect, attempts.one_by_one)

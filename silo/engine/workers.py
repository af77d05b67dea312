"""Plans a job's workers, on this machine or on Ray, and runs its stages on them."""

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING, NamedTuple

from silo.engine.attempts import Failure, Span
from silo.engine.executor import Commit, Executor, Halted
from silo.engine.inline import InlineExecutor
from silo.engine.options import RunOptions
from silo.engine.pool.process import Host
from silo.engine.pool.supervisor import Pool
from silo.engine.worker.protocol import Stage, Stopped
from silo.errors import SiloError
from silo.files.paths import Folder
from silo.phrases import flag, size_text
from silo.report.progress import Reporter
from silo.resources.governor import Governor
from silo.resources.limits import MemoryGauge, detect_limits, with_memory
from silo.resources.planner import Costs, Plan

if TYPE_CHECKING:
    from silo.engine.ray.cluster import Cluster

_MUCH_LARGER = 4


class Demands(NamedTuple):
    """What a job asks of whatever runs it."""

    costs: Costs
    stored_bytes: int | None
    """What progress counts up to."""
    reads: Mapping[str, str]
    """A few of the files that its workers read, each with its stamp."""


def local_planner(options: RunOptions, costs: Costs) -> Governor:
    """Plans a job for this machine. Raises ResourceError if it cannot fit."""
    found = detect_limits()
    limits = with_memory(found, options.memory_bytes)
    is_detection_wrong = limits.memory_bytes > found.memory_bytes
    return Governor(limits, costs, options.worker_count, None if is_detection_wrong else MemoryGauge())


class Workers(contextlib.ExitStack):
    def __init__(
        self,
        options: RunOptions,
        demands: Callable[[], Demands],
        writes: Sequence[Folder],
        reporter: Reporter,
        host: Host,
    ) -> None:
        """Raises ResourceError if the job cannot fit. `demands` is called once any cluster is connected."""
        super().__init__()
        self._options, self._reporter, self._host = options, reporter, host
        self._untried = list(writes)
        self.on_cluster = options.executor == "ray"
        self.retries = 0
        self._executor: Executor | None = None
        with contextlib.ExitStack() as stack:
            if self.on_cluster:
                from silo.engine.ray.connection import connected

                stack.enter_context(connected())
            self._demands = demands()
            self._planner = self._cluster() if self.on_cluster else local_planner(options, self._demands.costs)
            self.enter_context(stack.pop_all())
        self._has_warned = False
        self._warn_if_fewer()

    @property
    def plan(self) -> Plan:
        return self._planner.plan

    def run(
        self, stage: Stage, spans: Iterable[Span], commit: Commit, where: Callable[[Failure], str], little: int = 0
    ) -> None:
        """Has every span done, and commits each result. `where` names the place of a record that stops the work.

        If what is left of a larger job is a `little` bytes at most, this process does it.
        """
        self._require_reach()
        is_little = False
        if little and (self._demands.stored_bytes or 0) > _MUCH_LARGER * little:
            is_little, spans = _fit_into(spans, little)
        self._executor = executor = self._executor_for(stage, commit, is_little)
        with contextlib.closing(executor), self._reporter.progress(self._demands.stored_bytes):
            _feed(executor, spans)
        self.retries += executor.retries
        if failure := executor.failure:
            raise _error_of(failure, where)
        self._warn_if_fewer()

    def check(self) -> None:
        """Raises Halted if a span has failed. Whoever makes the spans calls it while waiting for input."""
        if self._executor:
            self._executor.check()

    def _cluster(self) -> "Cluster":
        from silo.engine.ray.cluster import Cluster

        memory = self._options.memory_bytes
        return Cluster(with_memory(detect_limits(), memory), self._demands.costs, self._options.worker_count, memory)

    def _require_reach(self) -> None:
        """Checks once that every node can read and write the job's files."""
        while self.on_cluster and self._untried:
            from silo.engine.ray.reach import require_reach

            require_reach(self._untried.pop(0), self._demands.reads)

    def _executor_for(self, stage: Stage, commit: Commit, is_little: bool) -> Executor:
        planner, stall_timeout = self._planner, self._options.stall_timeout
        if not isinstance(planner, Governor):
            from silo.engine.ray.executor import RayExecutor

            return RayExecutor(stage, planner, commit, self._reporter, stall_timeout)
        if planner.plan.in_process or is_little:
            return InlineExecutor(stage, planner, commit, self._reporter)
        return Pool(stage, planner, commit, self._reporter, stall_timeout, self._host)

    def _warn_if_fewer(self) -> None:
        if not isinstance(self._planner, Governor) or self._has_warned:
            return  # On a cluster, --workers is only a ceiling.
        asked, plan = self._options.worker_count, self._planner.first_plan
        if asked and plan.workers < asked:
            self._has_warned = True
            self._reporter.warn(
                f"{flag('workers', asked)} lowered to {plan.workers}: each needs {size_text(plan.worker_bytes)}, "
                f"and {size_text(plan.memory_bytes)} of memory is available"
            )


def _fit_into(spans: Iterable[Span], size: int) -> tuple[bool, Iterable[Span]]:
    """Tells whether some spans have so many bytes at most, and gives them all again."""
    rest, first = iter(spans), []
    for span in rest:
        first.append(span)
        if (size := size - span.size) < 0:
            break
    return size >= 0, chain(first, rest)


def _feed(executor: Executor, spans: Iterable[Span]) -> None:
    try:
        for span in spans:
            executor.submit(span)
    except Halted:
        pass
    except Exception:
        # What was read before the fault is worth keeping, and may hold an earlier one.
        executor.finish()
        if not executor.failure:
            raise
    executor.finish()


def _error_of(failure: Failure, where: Callable[[Failure], str]) -> SiloError:
    error = failure.error
    return error.kind(f"{where(failure)}: {error.problem}") if isinstance(error, Stopped) else error

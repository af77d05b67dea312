"""Each span is a Ray task. Ray places it; the driver only bounds how many are out, and takes the receipts."""

import contextlib
import os
import time
import uuid
from typing import Any

import ray

from silo import __version__, phrases
from silo.engine.attempts import Attempts, Failure, Span, too_little_memory
from silo.engine.executor import Commit, Executor
from silo.engine.ray import node
from silo.engine.ray.cluster import Cluster, as_task
from silo.engine.ray.connection import answers, head_address, last_line, passing_signals_on
from silo.engine.worker.protocol import SPAN_START, Done, Stage, Stopped
from silo.errors import ResourceError, SiloError, WorkerError
from silo.files.reading import descriptor_blocks
from silo.phrases import flag, size_text
from silo.report.progress import Reporter

_DEATHS = 5
_MOST_STAGED = 16
"""One stream feeds only so many workers, and each span of it waits in Ray's object store."""
_TICK_SECONDS, _CENSUS_SECONDS = 0.2, 2
_HEADLESS_SECONDS = float(os.environ.get("RAY_gcs_rpc_server_reconnect_timeout_s", 60)) / 2  # noqa: SIM112
"""After twice as long, Ray ends this process itself."""


class RayExecutor(Executor):
    def __init__(
        self, stage: Stage, cluster: Cluster, commit: Commit, reporter: Reporter, stall_timeout: float
    ) -> None:
        super().__init__(stage, commit, reporter)
        self._cluster, self._stall_timeout, self._name = cluster, stall_timeout, uuid.uuid4().hex
        planned = cluster.costs, cluster.plans, cluster.memory
        assignment = node.Assignment(stage, *planned, __version__, stall_timeout, phrases.in_shell)
        self._shipped, self._head = [ray.put(assignment)], head_address()
        # Ray could retry by itself, but tells nobody; so the driver asks again, and counts.
        self._task = as_task(node.run_span).options(max_retries=0, num_cpus=1, memory=cluster.task_bytes)
        self._out: dict[Any, Attempts] = {}
        self._staged: dict[int, Any] = {}
        self._submitted, self._slots = 0, cluster.plan.workers
        self._counted = self._had_head = self._had_nodes = self._heard = time.monotonic()

    @passing_signals_on()
    def submit(self, span: Span) -> None:
        attempts, self._submitted = Attempts(self._submitted, span), self._submitted + 1
        try:
            if span.staged:
                blocks = descriptor_blocks(span.staged.fileno(), 0, span.staged.size)
                self._staged[attempts.number] = ray.put(b"".join(blocks))
        finally:
            span.release()
        self._start(attempts)
        # Tasks that wait are what tells an autoscaler to add nodes.
        while not self.failure and self._is_full():
            self._listen(_TICK_SECONDS)
        super().check()

    def check(self) -> None:
        self._listen(0)
        super().check()

    def finish(self) -> None:
        while self._out:
            self._listen(_TICK_SECONDS)

    def close(self) -> None:
        self._abandon_from(0)

    def _is_full(self) -> bool:
        most_out = min(self._cluster.most_workers, 2 * self._slots + 2)
        return len(self._out) >= most_out or len(self._staged) >= _MOST_STAGED

    def _start(self, attempts: Attempts) -> None:
        needs = attempts.needs_bytes
        task = self._task.options(memory=self._cluster.declaration_for(needs)) if needs else self._task
        call = task.remote(self._name, self._shipped, attempts.span.stretches, self._staged.get(attempts.number), needs)
        self._out[call] = attempts

    @passing_signals_on()
    def _listen(self, seconds: float) -> None:
        if self._out and ray.wait(list(self._out), timeout=seconds)[0]:
            for call in ray.wait(list(self._out), num_returns=len(self._out), timeout=0)[0]:
                if attempts := self._out.pop(call, None):
                    self._take(call, attempts)
            self._heard = time.monotonic()
        if time.monotonic() - self._counted >= _CENSUS_SECONDS:
            self._count_nodes()

    def _take(self, call: Any, attempts: Attempts) -> None:
        try:
            result = ray.get(call)
        except ray.exceptions.RayError as error:
            self._died(attempts, error)
            return
        if isinstance(result, Done):
            self._staged.pop(attempts.number, None)
            self._commit(result.result)
            self._reporter.advance(attempts.span.stored_size)
        elif isinstance(result, Stopped) and result.needs_bytes:
            attempts.needs_bytes = int(max(result.needs_bytes, attempts.needs_bytes) * 1.05)
            if self._cluster.slots(attempts.needs_bytes):
                self._start(attempts)
            else:
                self._fail(attempts, too_little_memory(result, self._cluster.plan))
        else:
            self._fail(attempts, result)

    def _died(self, attempts: Attempts, error: Exception) -> None:
        is_node_lost = isinstance(error, ray.exceptions.NodeDiedError)
        attempts.deaths += not is_node_lost
        manner = "was lost with its node" if is_node_lost else "died or stalled"
        if isinstance(error, ray.exceptions.RayTaskError | ray.exceptions.OutOfMemoryError):
            manner = f"failed ({last_line(error)})"
        if attempts.deaths < _DEATHS:
            self.retries += 1
            self._reporter.notice(f"a worker {manner}; its span is tried again")
            self._start(attempts)
        else:
            problem = (
                f"each of {_DEATHS} workers that took the span from here on {manner}. With "
                f"{flag('executor', 'local')}, the same command names the record. If it is only slow, raise "
                f"{flag('stall_timeout')}."
            )
            self._fail(attempts, Stopped(SPAN_START, WorkerError, problem))

    def _fail(self, attempts: Attempts, error: SiloError | Stopped) -> None:
        self.failure = Failure(attempts, error)
        self._abandon_from(attempts.number)

    def _abandon_from(self, number: int) -> None:
        for call in [call for call, attempts in self._out.items() if attempts.number >= number]:
            del self._out[call]
            with contextlib.suppress(Exception):  # The cluster itself may be what has gone.
                ray.cancel(call, force=True)

    def _count_nodes(self) -> None:
        """Ray lets a task wait for ever, and in silence, for a node that can run it."""
        now = self._counted = time.monotonic()
        if not answers(self._head):
            if now - self._had_head > min(_HEADLESS_SECONDS, self._stall_timeout):
                self._out.clear()  # There is nobody to call them off with.
                remedy = "Run the same command once it is back; finished shards are kept."
                raise ResourceError(f"the Ray head at {self._head} no longer answers. {remedy}")
            return
        self._cluster.look_again()
        self._had_head, self._slots = now, self._cluster.slots()
        needs = max((attempts.needs_bytes for attempts in self._out.values()), default=0)
        if self._cluster.slots(needs) or not self._out:
            self._had_nodes = now
        if now - self._had_nodes > self._stall_timeout:
            raise ResourceError(
                f"for {self._stall_timeout:g} s the Ray cluster has had no node with a CPU and "
                f"{size_text(self._cluster.declaration_for(needs))} of memory. Add one and run the same command again; "
                f"if nodes are slow to start, raise {flag('stall_timeout')}."
            )
        if self._out and now - self._heard > self._stall_timeout:
            self._heard = now
            self._reporter.notice("no span has finished for a while; `ray status` shows whether the cluster is busy")

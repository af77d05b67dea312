"""Runs the stages of one command, on this machine or on Ray."""

import contextlib
from collections.abc import Iterable

from silo.dataset.view import View
from silo.derive.job import Derive
from silo.engine.attempts import Span
from silo.engine.choose import cluster_planner, executor_for, local_planner
from silo.engine.executor import Commit, Halted
from silo.engine.pool.process import Host
from silo.engine.worker.protocol import Stage, Stopped
from silo.files.paths import client_bytes
from silo.phrases import MIB
from silo.report.progress import Reporter
from silo.resources.planner import Costs

_BLOCK_BYTES = 24 * MIB
"""Arrow's functions, and the arrays for one block of rows."""


def costs_of(request: Derive, view: View) -> Costs:
    client = client_bytes([str(request.out), str(view.stores[0].path)])
    libraries = {"parent_library_bytes": client, "worker_library_bytes": client}
    return Costs(view.stores[0].size, 0, worker_reader_bytes=_BLOCK_BYTES, **libraries)  # type: ignore[arg-type]


class Workers(contextlib.ExitStack):
    def __init__(self, request: Derive, view: View, reporter: Reporter, host: Host) -> None:
        """Raises ResourceError if the job cannot fit."""
        super().__init__()
        self._request, self._view, self._reporter, self._host, self.retries = request, view, reporter, host, 0
        with contextlib.ExitStack() as stack:
            if request.executor == "ray":
                from silo.engine.ray.connection import connected

                stack.enter_context(connected())
            self.planner = (cluster_planner if request.executor == "ray" else local_planner)(
                request, costs_of(request, view)
            )
            self.enter_context(stack.pop_all())

    def run(self, stage: Stage, spans: Iterable[Span], commit: Commit) -> None:
        executor = executor_for(self.planner, stage, commit, self._reporter, self._request, self._host)
        with contextlib.closing(executor), self._reporter.progress(self._view.stores[0].size):
            with contextlib.suppress(Halted):
                for span in spans:
                    executor.submit(span)
            executor.finish()
        self.retries += executor.retries
        if executor.failure:
            if isinstance(error := executor.failure.error, Stopped):
                raise error.kind(f"{self._view.stores[0].path}: {error.problem}")
            raise error

"""Forks a command's workers before it reads anything, since on a job of seconds imports take as long as the work."""

import contextlib
import importlib
import os
import threading
from collections.abc import Iterator
from functools import partial

from silo.engine.job import Job
from silo.engine.pool.forked import Forked
from silo.engine.pool.process import WorkerProcess
from silo.format.layout import WORK_FOLDER
from silo.phrases import GIB, MIB
from silo.preparing.request import Request
from silo.resources.limits import detect_limits

_INPUT_BYTES_A_WORKER = 8 * MIB
_MEMORY_A_WORKER = GIB // 2
"""With so much to spare, what they hold when the plan is made does not change it."""


@contextlib.contextmanager
def early_workers(job: Job) -> Iterator[list[WorkerProcess]]:
    """Starts as many workers as a first run will surely use. Those that nobody takes from the list are stopped."""
    workers: list[WorkerProcess] = []
    with contextlib.ExitStack() as stack:
        stack.callback(lambda: [worker.stop() for worker in workers])
        if "OPENBLAS_NUM_THREADS" not in os.environ:
            # On import NumPy starts a thread for each core, and they spin while the workers need the cores.
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            stack.callback(os.environ.pop, "OPENBLAS_NUM_THREADS")
        with contextlib.suppress(OSError):
            for _ in range(_surely_used(job)):
                importlib.import_module("silo.preparing.run")
                workers.append(WorkerProcess(partial(Forked, ["silo.preparing.shard_maker"])))
        yield workers


def _surely_used(job: Job) -> int:
    """Counts the workers that a run will surely use, from the sizes of the files that it names."""
    # A transform changes the path that workers import from, and the others may mean fewer workers, or none.
    if not isinstance(job, Request) or job.transform or job.dry_run or job.slice or job.executor != "local":
        return 0
    if threading.active_count() > 1 or os.path.isdir(f"{job.out}/{WORK_FOLDER}"):
        return 0
    if not (count := sum(map(os.path.getsize, job.inputs[:100])) // _INPUT_BYTES_A_WORKER):
        return 0
    limits = detect_limits()
    memory = min(limits.memory_bytes, job.memory_bytes or limits.memory_bytes)
    return min(count, job.worker_count or count, int(limits.cpus), memory // _MEMORY_A_WORKER)

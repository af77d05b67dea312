"""Starts workers before the parent has loaded its own code, since on a job of seconds both take as long as the work."""

import contextlib
import os
import re
import signal
from itertools import pairwise, takewhile

from silo.engine.pool.process import WorkerProcess
from silo.format.layout import WORK_FOLDER
from silo.phrases import GIB, MIB
from silo.resources.limits import detect_limits
from silo.tasks import TASKS

_INPUT_BYTES_A_WORKER = 8 * MIB
_MEMORY_A_WORKER = GIB // 2
"""With so much to spare, what they hold when the plan is made does not change it."""
# A transform changes the path that workers import from, and the others may mean fewer workers, or none.
_UNFORESEEABLE = re.compile(r"(--|SILO_)(transform|memory|workers|executor|dry.run|out=|OUT|help)", re.IGNORECASE)


class HeadStart(contextlib.ExitStack):
    """Only as many workers as a first run will surely use. Those that nobody takes from the list are stopped."""

    def __init__(self, arguments: list[str]) -> None:
        super().__init__()
        self.workers: list[WorkerProcess] = []
        self.callback(lambda: [worker.stop() for worker in self.workers])
        if "OPENBLAS_NUM_THREADS" not in os.environ:
            # On import NumPy starts a thread for each core, and they spin while the workers need the cores.
            os.environ["OPENBLAS_NUM_THREADS"] = "1"
            self.callback(os.environ.pop, "OPENBLAS_NUM_THREADS")
        # Workers inherit this, so Ctrl-C reaches the parent alone.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        with contextlib.suppress(OSError):
            self.workers.extend(WorkerProcess("silo.preparing.shard_maker") for _ in range(_surely_used(arguments)))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _surely_used(arguments: list[str]) -> int:
    """Counts the workers that a run will surely use, from a glance at the arguments.

    Parsing them would take too long.
    """
    outs = [out for name, out in pairwise(arguments) if name in ("-o", "--out")]
    is_rerun = any(os.path.isdir(f"{out}/{WORK_FOLDER}") for out in outs)
    if (
        is_rerun
        or not any(name in TASKS for name in arguments[:1])
        or any(map(_UNFORESEEABLE.match, [*arguments, *os.environ]))
    ):
        return 0
    inputs = takewhile(lambda argument: not argument.startswith("-"), arguments[1:100])
    if not (count := sum(map(os.path.getsize, inputs)) // _INPUT_BYTES_A_WORKER):
        return 0
    limits = detect_limits()
    return min(count, int(limits.cpus), limits.memory_bytes // _MEMORY_A_WORKER)

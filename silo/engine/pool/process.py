"""The parent's handle on one worker process.

Workers are new interpreters, not `multiprocessing` children: nothing of the caller is forked or imported
again, and neither a main guard nor /dev/shm is needed. Only silo's own command forks, as `forked.py` says.
"""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple, Protocol

from silo.engine.worker.channel import Channel
from silo.phrases import MIB
from silo.resources.cgroup import read_text

_START = (
    "import gc, json, sys; gc.disable(); sys.path[:] = json.loads(sys.argv[1]); "
    "from silo.engine.worker.main import main; main(int(sys.argv[2]), int(sys.argv[3]))"
)
WORKER_ENVIRONMENT = {
    "TOKENIZERS_PARALLELISM": "false",
    **dict.fromkeys(("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    # A chunk's buffers are reused without page faults, and a large record's go back to the system.
    "MALLOC_MMAP_THRESHOLD_": str(4 * MIB),
    "MALLOC_TRIM_THRESHOLD_": str(16 * MIB),
}


class Child(Protocol):
    pid: int

    def poll(self) -> int | None: ...

    def wait(self, timeout: float) -> int: ...

    def kill(self) -> None: ...


def _new_interpreter(channel: socket.socket) -> Child:
    path = json.dumps([os.path.abspath(folder) for folder in sys.path])
    with _waking_stopped_children():
        return subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _START, path, str(channel.fileno()), str(os.getpid())],
            stdin=subprocess.DEVNULL,
            stdout=2,  # What a transform prints must not mix with the results.
            pass_fds=[channel.fileno()],
            env=os.environ | WORKER_ENVIRONMENT,
            # Until the worker has tied itself to this process. If it is stopped before then and this
            # process dies, the kernel hangs up on its orphaned group.
            process_group=0,
        )


class WorkerProcess:
    def __init__(self, start: Callable[[socket.socket], Child] = _new_interpreter) -> None:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as stack:
            stack.enter_context(ours)
            self._process = start(theirs)
            stack.pop_all()
        ours.setblocking(False)
        self.pid = self._process.pid
        self.channel = Channel(ours)

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        self._process.kill()

    def stop(self, grace_seconds: float = 0) -> int:
        """Returns the exit status. One that is exiting by itself is given `grace_seconds` to tell how."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_seconds)
        self._process.kill()
        self.channel.close()
        try:
            return self._process.wait(2)
        except subprocess.TimeoutExpired:  # Stuck in the kernel, on a dead mount say.
            return -signal.SIGKILL


@contextlib.contextmanager
def _waking_stopped_children() -> Iterator[None]:
    """Popen waits for its child's exec, and so for ever if the child is stopped before that."""
    children, started = Path(f"/proc/self/task/{threading.get_native_id()}/children"), threading.Event()

    def wake() -> None:
        while not started.wait(0.5):
            for pid in read_text(children).split()[-1:]:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGCONT)

    waker = threading.Thread(target=wake, name="silo-waker", daemon=True)
    with contextlib.suppress(RuntimeError):  # At the limit on processes, Popen gives the clearer error.
        waker.start()
    try:
        yield
    finally:
        started.set()
        if waker.is_alive():
            waker.join()


def fill_standard_streams() -> None:
    """Opens /dev/null for any closed standard stream. Otherwise the next file would take its number, and its output."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout, sys.stderr = (stream or open(os.devnull, "w") for stream in (sys.stdout, sys.stderr))  # noqa: SIM115


def start_seconds(stall_timeout: float) -> float:
    """Gives how long a worker may take to load its libraries and its tokenizer."""
    return max(120, 10 * stall_timeout)


def manner_of_death(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    name = signal.Signals(-status).name if -status in tuple(signal.Signals) else f"signal {-status}"
    return f"was killed by {name}" + (", as happens when memory runs out" if status == -signal.SIGKILL else "")


def reap_orphans(own: set[int]) -> None:
    """PID 1 inherits every orphan of its container, and they stay zombies until it waits for them."""
    with contextlib.suppress(ChildProcessError):
        while (child := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and child.si_pid not in own:
            os.waitpid(child.si_pid, 0)


class Host(NamedTuple):
    """What the calling program lends to the pool."""

    early_workers: list[WorkerProcess]
    is_init: bool = False
    """The command runs as PID 1. A library may not reap orphans: it would take its caller's children too."""

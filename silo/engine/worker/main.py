"""A worker process: takes a stage, then orders, until its parent goes."""

import contextlib
import ctypes
import gc
import importlib
import os
import select
import signal
import socket
import time
from collections import deque
from pathlib import Path
from typing import Any

from silo.engine.worker.channel import Channel
from silo.engine.worker.memory import MemoryGuard
from silo.engine.worker.protocol import Done, Place, Progress, Ready, Stopped, WorkOrder
from silo.errors import SiloError
from silo.resources.planner import INTERPRETER_BYTES, Budget
from silo.resources.usage import held_bytes, take_peak_bytes

_HEARTBEAT_SECONDS = 0.1
_MEASUREMENT_SECONDS = 0.05
_PR_SET_PDEATHSIG = 1


def main(descriptor: int, parent: int, *modules: str) -> None:
    """Serves the parent until it goes. `modules` are imported while the stage is on its way."""
    _die_with(parent)
    with contextlib.suppress(OSError):
        # Where one process must go, the parent can make up for a worker, but not the other way round.
        Path("/proc/self/oom_score_adj").write_text("1000")
    os.set_inheritable(descriptor, False)
    for module in modules:
        importlib.import_module(module)
    with contextlib.suppress(EOFError):
        Worker(Channel(socket.socket(fileno=descriptor))).serve()


def _die_with(parent: int) -> None:
    """Has the kernel kill this process with its parent, even if it is stopped or stuck in native code by then."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os._exit(0)
    with contextlib.suppress(OSError):
        os.setpgid(0, os.getpgid(parent))  # So that Ctrl-Z suspends the whole job.


class Worker:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._inbox: deque[Any] = deque()
        self._poller = select.poll()
        self._poller.register(channel.socket, select.POLLIN)
        self._progress = Progress(0, None)
        self._next_heartbeat = self._next_measurement = 0.0
        self._held = self._cached = 0

    def serve(self) -> None:
        stage, self._memory = self._next(), MemoryGuard(owns_process=True, heartbeat=self._heartbeat)
        try:
            run = stage.start(self._memory, list(self._channel.descriptors))
        except SiloError as error:
            self._channel.send(error)
            return
        self._channel.descriptors.clear()
        self._channel.send(Ready(max(0, take_peak_bytes() - INTERPRETER_BYTES)))
        gc.freeze()
        gc.enable()
        gc.set_threshold(50_000)  # Records make many containers and no cycles.
        while True:
            order = self._next()
            self._memory.set_budget(order if isinstance(order, Budget) else order.budget)
            if not isinstance(order, WorkOrder):
                continue
            staged = self._channel.descriptors.popleft() if self._channel.descriptors else None
            self._progress = Progress(0, None)
            try:
                self._channel.send(Done(run(order, staged, self._report)))
            except (Stopped, SiloError) as error:
                self._channel.send(error)
            finally:
                if staged is not None:
                    os.close(staged)

    def _next(self) -> Any:
        while not self._inbox:
            self._inbox += self._channel.receive()
        return self._inbox.popleft()

    def _heartbeat(self) -> None:
        if time.monotonic() >= self._next_heartbeat:
            self._send(self._progress)

    def _report(self, bytes_done: int, place: Place | None) -> None:
        self._send(Progress(bytes_done, place, self._measure(bytes_done - self._progress.bytes_done)))
        if self._poller.poll(0):
            for budget in self._channel.receive():
                self._memory.set_budget(budget)

    def _send(self, progress: Progress) -> None:
        self._progress, self._next_heartbeat = progress, time.monotonic() + _HEARTBEAT_SECONDS
        self._channel.send(progress)

    def _measure(self, input_bytes: int) -> float:
        """Gives the memory that the last chunk took for each of its bytes, if it was an ordinary one."""
        chunk_bytes = self._memory.budget.chunk_bytes
        if input_bytes < chunk_bytes // 2 or time.monotonic() < self._next_measurement:
            return 0
        self._next_measurement = time.monotonic() + _MEASUREMENT_SECONDS * bool(self._held)
        held, cached = self._held, self._cached
        self._held, self._cached = held_bytes(os.getpid()), self._memory.cache_bytes()
        taken = take_peak_bytes() - held - self._memory.scratch_bytes - max(0, self._cached - cached)
        return taken / input_bytes if held and input_bytes <= 2 * chunk_bytes else 0

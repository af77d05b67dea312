"""Workers that are copies of the command's own process, and so need not import its code again."""

import contextlib
import ctypes
import gc
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from typing import NoReturn

from silo.engine.pool.process import WORKER_ENVIRONMENT
from silo.engine.worker.main import main

_MALLOPT = {"MALLOC_TRIM_THRESHOLD_": -1, "MALLOC_MMAP_THRESHOLD_": -3}
"""The C library reads these variables only as a program starts. Each has its number for `mallopt`."""


class Forked:
    """A forked worker, with the methods of `subprocess.Popen` that the pool calls.

    Only a process that has one thread and no open work may make one.
    """

    def __init__(self, modules: list[str], channel: socket.socket) -> None:
        self._status: int | None = None
        parent = os.getpid()
        # Until the child has dropped the parent's handlers.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self.pid = os.fork()
            if not self.pid:
                _serve(channel.detach(), parent, modules)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def poll(self) -> int | None:
        if self._status is None:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
            except ChildProcessError:  # The command was started with SIGCHLD ignored.
                pid, status = self.pid, 0
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status

    def wait(self, timeout: float) -> int:
        end = time.monotonic() + timeout
        while (status := self.poll()) is None:
            if time.monotonic() >= end:
                raise subprocess.TimeoutExpired("worker", timeout)
            time.sleep(0.001)
        return status

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def _serve(channel: int, parent: int, modules: list[str]) -> NoReturn:
    """Makes the child what a new worker would be, and never returns to the parent's code."""
    try:
        gc.disable()
        for number in (signal.SIGTERM, signal.SIGHUP):
            if callable(signal.getsignal(number)):
                signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGINT])
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, channel}:
            with contextlib.suppress(OSError):  # One was the listing's own.
                os.close(descriptor)
        os.environ.update(WORKER_ENVIRONMENT)
        if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
            for name, setting in _MALLOPT.items():
                mallopt(setting, int(WORKER_ENVIRONMENT[name]))
        main(channel, parent, *modules)
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(1)

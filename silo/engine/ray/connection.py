"""The connection to a Ray cluster. Ray waits for minutes, and in silence, for a head that is gone."""

import contextlib
import logging
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

import ray

from silo.errors import ResourceError
from silo.resources.cgroup import read_text


@contextlib.contextmanager
def connected() -> Iterator[None]:
    """Connects to Ray for a while. A connection that the caller has made already is used, and left open."""
    with passing_signals_on(), contextlib.ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _initialize()
        yield


@contextlib.contextmanager
def passing_signals_on() -> Iterator[None]:
    """Lets a signal's exception through, which Ray would wrap in a SystemError or turn into a lost connection."""
    try:
        yield
    except SystemError as error:
        raise error.__cause__ or error from None
    except ConnectionError as error:
        remedy = "Run the same command once it is back; finished shards are kept."
        raise ResourceError(f"the connection to Ray was lost ({last_line(error)}). {remedy}") from error


def head_address() -> str:
    """Gives the address of Ray's head. Through a ray:// address it is empty, since Ray's client watches that itself."""
    from ray.util import client

    return "" if client.ray.is_connected() else ray.get_runtime_context().gcs_address


def answers(address: str) -> bool:
    """Tells whether an address takes connections. One that is not a host and a port counts as doing so."""
    if found := re.fullmatch(r"(?:ray://)?\[?([^/]+?)\]?:(\d+)", address):
        try:
            socket.create_connection((found[1], int(found[2])), timeout=5).close()
        except (OSError, OverflowError):
            return False
    return True


def last_line(error: BaseException) -> str:
    lines = re.sub(r"\x1b\[\d+m", "", str(error)).strip().splitlines()
    return lines[-1][:300] if lines else type(error).__name__


def _initialize() -> None:
    """Connects to RAY_ADDRESS, or else to the cluster last started on this machine, or else to a new local one."""
    address = os.environ.get("RAY_ADDRESS", "")
    temporary = os.environ.get("RAY_TMPDIR") or os.environ.get("TMPDIR") or "/tmp"
    last = read_text(Path(temporary, "ray", "ray_current_cluster")).strip()
    if address in ("", "auto") and not answers(last):
        remedy = "Start it again, or run `ray stop` to forget it."
        raise ResourceError(f"the Ray cluster last started here, at {last}, does not answer. {remedy}")
    handler = signal.getsignal(signal.SIGTERM)
    try:
        if not answers(address):
            raise ConnectionError("nothing answers there")
        with contextlib.redirect_stdout(sys.stderr):
            ray.init(logging_level=logging.WARNING, log_to_driver=False)
    except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
        problem = f"cannot connect to Ray{f' at {address}' if address else ''} ({last_line(error)})"
        raise ResourceError(f"{problem}. Check RAY_ADDRESS and `ray status`.") from error
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)  # Ray has put in its own.

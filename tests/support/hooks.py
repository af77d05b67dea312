"""Transforms that let a test hold a worker at a record, or make it fail there."""

import ctypes
import os
import signal
import sys
import threading
import time
from pathlib import Path


def hold(record):
    """At the record named by $HOLD_AT, tells its pid in $GATE/reached and waits for $GATE/open."""
    if str(record.get("id")) == os.environ.get("HOLD_AT"):
        gate = Path(os.environ["GATE"])
        (gate / f"{os.getpid()}.pid").write_text(str(os.getpid()))
        (gate / f"{os.getpid()}.pid").replace(gate / "reached")
        while not (gate / "open").exists():
            time.sleep(0.01)
    return record


def as_the_gate_says(record):
    """For workers whose environment a test cannot set. Notes its process, and heeds the files in $GATE."""
    gate, number = Path(os.environ.get("GATE", "")), record.get("id", 1)
    if number % 100 == 0 and "GATE" in os.environ:
        (gate / f"{os.getpid()}.seen").touch()
        if (hold := gate / f"hold-{number}").exists():
            (gate / f"{os.getpid()}.pid").write_text(str(os.getpid()))
            (gate / f"{os.getpid()}.pid").replace(gate / "reached")
            while hold.exists():
                time.sleep(0.01)
        if (fault := gate / f"fail-{number}").exists():
            FAULTS[fault.read_text()]()
    return record


def fail(record):
    """At the record named by $FAIL_AT, fails as $FAULT says: once if there is a $GATE, else every time."""
    if str(record.get("id")) == os.environ.get("FAIL_AT"):
        if gate := os.environ.get("GATE"):
            if Path(gate, "failed").exists():
                return record
            Path(gate, "failed").touch()
        FAULTS[os.environ["FAULT"]]()
    return record


def look_around(record):
    """Notes whether the worker has imported `tokenizers`, and the files of tables that it maps."""
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines() if "silo-tables" in line]
    return record | {"seen": [os.getpid(), "tokenizers" in sys.modules, [(fields[1], fields[4]) for fields in maps]]}


def slow(record):
    time.sleep(0.02)
    return record


def expand(record):
    return {"text": record["text"] + " heron" * 30_000}


def _deadlock():
    lock = threading.Lock()
    with lock, lock:
        pass


def _spin():
    while True:
        pass


def _panic():
    raise type("PanicException", (BaseException,), {})("as from Rust")


def _exit_leaving_a_child():
    if os.fork() == 0:
        time.sleep(1)
    os._exit(3)


FAULTS = {
    "segfault": lambda: ctypes.string_at(0),
    "exit": lambda: os._exit(0),
    "kill": lambda: os.kill(os.getpid(), 9),
    "panic": _panic,
    "deadlock": _deadlock,
    "spin": _spin,
    "exit leaving a child": _exit_leaving_a_child,
}


def turn_a_signal_into_an_interrupt(record):
    """As a library does that waits in native code."""
    try:
        signal.raise_signal(signal.SIGTERM)
    except BaseException:
        raise KeyboardInterrupt from None


def shout(record):
    return record | {"text": record["text"].upper()}

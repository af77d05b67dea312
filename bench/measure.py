"""Times whole processes, and samples the memory of their trees."""

import contextlib
import os
import platform
import re
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import psutil


class Run(NamedTuple):
    seconds: float
    peak_mib: float
    """Resident memory without file pages, summed over the process tree, sampled ten times a second."""
    cpu_seconds: float
    """Of all processes."""
    printed: str


def measure(command, env=None):
    peak, cpu_before = 0, sum(os.times()[2:4])
    finished = threading.Event()

    def sample(root):
        nonlocal peak
        while not finished.wait(0.1):
            with contextlib.suppress(psutil.Error):
                sizes = [process.memory_info() for process in (root, *root.children(recursive=True))]
                peak = max(peak, sum(size.rss - size.shared for size in sizes))

    with tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, stderr=errors, env=env, text=True)
        threading.Thread(target=sample, args=[psutil.Process(process.pid)]).start()
        printed = process.communicate()[0]
        seconds = time.perf_counter() - start
        finished.set()
        if process.returncode:
            errors.seek(0)
            raise SystemExit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
    return Run(seconds, peak / 2**20, sum(os.times()[2:4]) - cpu_before, printed)


def median(runs):
    return sorted(runs)[len(runs) // 2]


def warm(path):
    """Reads a file into the page cache, so that no tool pays for the disk because it went first."""
    with Path(path).open("rb", buffering=0) as file:
        while file.read(2**24):
            pass


def hardware():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    cores = len(psutil.Process().cpu_affinity())
    return f"{cores} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}"


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print_row(*names)
    print("|" + "---|" * len(names), flush=True)

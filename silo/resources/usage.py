"""The memory that processes hold, leaving out file pages, which the kernel can take back."""

import contextlib
import os
import re
from pathlib import Path

from silo.resources.cgroup import read_text

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")


def held_bytes(pid: int) -> int:
    if pages := read_text(Path(f"/proc/{pid}/statm")).split():
        return (int(pages[1]) - int(pages[2])) * _PAGE_BYTES
    import psutil

    try:
        return psutil.Process(pid).memory_info().rss
    except psutil.Error:
        return 0


def take_peak_bytes() -> int:
    """Gives the most memory that this process has held since the last call, and resets that peak.

    Where the system does not tell, it gives what the process holds now.
    """
    found = re.findall(r"(VmHWM|RssFile|RssShmem):\s+(\d+) kB", read_text(Path("/proc/self/status")))
    status = {name: int(size) * 1024 for name, size in found}
    with contextlib.suppress(OSError, KeyError):
        Path("/proc/self/clear_refs").write_text("5")
        return status["VmHWM"] - status["RssFile"] - status["RssShmem"]
    return held_bytes(os.getpid())


def cpu_seconds(pid: int) -> float:
    import psutil

    try:
        times = psutil.Process(pid).cpu_times()
    except psutil.Error:
        return 0
    return times.user + times.system


def mapped_bytes() -> int:
    """Gives the file pages that count towards this process's resident size; 0 where the system does not tell."""
    pages = read_text(Path("/proc/self/statm")).split()
    return int(pages[2]) * _PAGE_BYTES if pages else 0

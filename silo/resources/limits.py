"""The memory, CPUs and /dev/shm that this process can really use."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from silo.errors import ResourceError
from silo.phrases import MIB, counted, size_text
from silo.resources import cgroup

ROOT = Path("/")


@dataclass(frozen=True)
class Limits:
    memory_bytes: int
    cpus: float
    shm_bytes: int
    container: str = "none"
    sources: Mapping[str, str] = field(default_factory=dict)
    """Where each of `memory`, `cpus`, `shm` and `container` was read."""
    oom_group: bool = False
    """Whether one kill for lack of memory takes every process, as on Kubernetes."""


def with_memory(limits: Limits, memory: int | None) -> Limits:
    """Puts the memory that the user has stated, if any, in place of what was found."""
    if memory is None:
        return limits
    return replace(limits, memory_bytes=memory, sources={**limits.sources, "memory": "--memory"})


class MemoryGauge:
    """Tells the memory available now. Cheap enough to ask many times a second."""

    def __init__(self, root: Path = ROOT) -> None:
        self._root = root
        total, _ = self._host()
        limits = [(level, level.memory_limit()) for level in cgroup.levels("memory", root)]
        # v1 spells "unlimited" as a huge number.
        self._limited = [(level, *limit) for level, limit in limits if limit and limit[0] < total]

    def available(self) -> tuple[int, str]:
        """Gives the least headroom over the host and every group, and where it was read."""
        total, free = self._host()
        found = [(free, f"the host, which has {size_text(total)}")]
        for level, limit, path in self._limited:
            used = level.memory_used()
            found.append((max(0, limit - used), f"{path}: {size_text(limit)}, of which {size_text(used)} in use"))
        return min(found)

    def _host(self) -> tuple[int, int]:
        meminfo = dict(re.findall(r"(\w+): +(\d+) kB", cgroup.read_text(self._root / "proc/meminfo")))
        if "MemTotal" in meminfo and "MemAvailable" in meminfo:
            return int(meminfo["MemTotal"]) * 1024, int(meminfo["MemAvailable"]) * 1024
        import psutil

        memory = psutil.virtual_memory()
        return memory.total, memory.available


def detect_limits(root: Path = ROOT, environ: Mapping[str, str] = os.environ) -> Limits:
    found = [MemoryGauge(root).available()]
    memory, memory_source = min([*found, *_memory_by_scheduler(environ)])
    cpus, cpu_source = _cpus(root)
    if 0 < (granted := _number(environ, "SLURM_CPUS_PER_TASK")) < cpus:
        cpus, cpu_source = float(granted), "$SLURM_CPUS_PER_TASK"
    shm, shm_source = free_shm(root)
    container, container_source = _container(root, environ)
    sources = {"memory": memory_source, "cpus": cpu_source, "shm": shm_source, "container": container_source}
    oom_group = any(level.number("memory.oom.group") for level in cgroup.levels("memory", root))
    return Limits(memory, cpus, shm, container, sources, oom_group)


def _memory_by_scheduler(environ: Mapping[str, str]) -> Iterator[tuple[int, str]]:
    """Yields each memory limit that a scheduler's variables state, with its source.

    Slurm sites may enforce these by polling, and Lambda by the size of its machine, so no cgroup shows them.
    """
    tasks = _tasks_on_node(environ)
    shared = f", shared by {tasks} tasks" * (tasks > 1)
    cpus, gpus = _number(environ, "SLURM_CPUS_PER_TASK"), _number(environ, "SLURM_GPUS_ON_NODE")
    cpus = cpus or _number(environ, "SLURM_CPUS_ON_NODE") // tasks
    for variable, times, detail in (
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", 1, ""),
        ("SLURM_MEM_PER_NODE", 1 / tasks, shared),
        ("SLURM_MEM_PER_CPU", cpus, f", for {counted(cpus, 'CPU')}"),
        ("SLURM_MEM_PER_GPU", gpus / tasks, f", for {counted(gpus, 'GPU')}{shared}"),
    ):
        if size := int(_number(environ, variable) * times * MIB):
            yield size, f"${variable}{detail}"


def _tasks_on_node(environ: Mapping[str, str]) -> int:
    """Gives the most tasks that srun has started on one node. A batch script is one task, whatever it has reserved."""
    counts = re.findall(r"(?:^|,)(\d+)", environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return max([1, *map(int, counts)])


def _number(environ: Mapping[str, str], variable: str) -> int:
    return int(text) if (text := environ.get(variable, "")).isdecimal() else 0


def require_memory(size: int, what: str, in_all: int | None = None) -> None:
    """Checks that `size` bytes are free, for memory that is taken outside the plan. The message asks for `in_all`."""
    if size > MemoryGauge().available()[0]:
        raise ResourceError(f"{what} needs more memory than is free. Give the job {size_text(in_all or size)} more.")


def free_shm(root: Path = ROOT) -> tuple[int, str]:
    folder = root / "dev/shm"
    try:
        stat = os.statvfs(folder)
    except OSError:
        return 0, f"{folder} is missing"
    if stat.f_flag & os.ST_RDONLY or not os.access(folder, os.W_OK):
        return 0, f"{folder} cannot be written"
    return stat.f_bavail * stat.f_frsize, f"{folder}, which holds {size_text(stat.f_blocks * stat.f_frsize)}"


def _cpus(root: Path) -> tuple[float, str]:
    if hasattr(os, "sched_getaffinity"):
        found = [(float(len(os.sched_getaffinity(0))), "CPU affinity")]
    else:
        found = [(float(os.cpu_count() or 1), "the host's CPU count")]
    quotas = filter(None, (level.cpu_quota() for level in cgroup.levels("cpu", root)))
    return min([(cpus, str(path)) for cpus, path in quotas] + found, key=lambda limit: limit[0])


def _container(root: Path, environ: Mapping[str, str]) -> tuple[str, str]:
    for variable, kind in (
        ("KUBERNETES_SERVICE_HOST", "kubernetes"),
        ("SLURM_JOB_ID", "slurm"),
        ("APPTAINER_CONTAINER", "apptainer"),
        ("SINGULARITY_CONTAINER", "apptainer"),
    ):
        if environ.get(variable):
            return kind, f"${variable}"
    if (root / "run/.containerenv").exists():
        return "podman", "/run/.containerenv"
    if environ.get("container") in ("podman", "docker"):
        return environ["container"], "$container"
    # Last, because this file leaks into images that other engines run.
    if (root / ".dockerenv").exists():
        return "docker", "/.dockerenv"
    return "none", "no marker found"

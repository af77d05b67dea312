"""The executor that a plan calls for."""

from typing import TYPE_CHECKING

from silo.engine.executor import Commit, Executor
from silo.engine.inline import InlineExecutor
from silo.engine.options import RunOptions
from silo.engine.pool.process import Host
from silo.engine.pool.supervisor import Pool
from silo.engine.worker.protocol import Stage
from silo.report.progress import Reporter
from silo.resources.governor import Governor
from silo.resources.limits import MemoryGauge, detect_limits, with_memory
from silo.resources.planner import Costs

if TYPE_CHECKING:
    from silo.engine.ray.cluster import Cluster


def local_planner(options: RunOptions, costs: Costs) -> Governor:
    """Plans a job for this machine. Raises ResourceError if it cannot fit."""
    limits = with_memory(found := detect_limits(), options.memory_bytes)
    is_detection_wrong = limits.memory_bytes > found.memory_bytes
    return Governor(limits, costs, options.worker_count, None if is_detection_wrong else MemoryGauge())


def cluster_planner(options: RunOptions, costs: Costs) -> "Cluster":
    """Ray must be connected."""
    from silo.engine.ray.cluster import Cluster

    return Cluster(
        with_memory(detect_limits(), options.memory_bytes), costs, options.worker_count, options.memory_bytes
    )


def executor_for(
    planner: "Governor | Cluster", stage: Stage, commit: Commit, reporter: Reporter, options: RunOptions, host: Host
) -> Executor:
    if not isinstance(planner, Governor):
        from silo.engine.ray.executor import RayExecutor

        return RayExecutor(stage, planner, commit, reporter, options.stall_timeout)
    if planner.plan.in_process:
        return InlineExecutor(stage, planner, commit, reporter)
    return Pool(stage, planner, commit, reporter, options.stall_timeout, host)

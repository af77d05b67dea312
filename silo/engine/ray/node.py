"""What runs on a node: a look at its limits, and the stage."""

import contextlib
import gc
import signal
import tempfile
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ray

from silo import __version__, phrases
from silo.engine.attempts import too_little_memory
from silo.engine.pool.process import start_seconds
from silo.engine.worker.memory import MemoryGuard
from silo.engine.worker.protocol import Done, Runner, Stage, Stopped, WorkOrder
from silo.errors import ResourceError, SiloError, WorkerError
from silo.files.durable import writing
from silo.phrases import NO_LIMIT
from silo.resources.limits import detect_limits, with_memory
from silo.resources.planner import MIN_CACHE, MIN_CHUNK, Budget, Costs, Plan, make_plan


@dataclass(frozen=True)
class Assignment:
    """The same for every task of a run. Ray takes it to each node once."""

    stage: Stage
    costs: Costs
    plans: dict[str, Plan]
    """Of the nodes that were there at the start."""
    memory: int | None
    version: str
    stall_timeout: float
    in_shell: bool


def other_version(name: str, expected: str, found: str) -> WorkerError:
    return WorkerError(f"node {name}: expected silo-prep {expected}, found {found}. Install the same on all.")


def plan_here(costs: Costs, cpus: float, memory: int | None, in_shell: bool) -> tuple[str, Plan | ResourceError]:
    """silo's version on this node, and the node's plan. `cpus` are those that Ray may hand out here."""
    phrases.in_shell = in_shell
    limits = with_memory(replace(detect_limits(), cpus=cpus), memory)
    try:
        return __version__, make_plan(limits, costs, max(1, int(cpus)))
    except ResourceError as error:
        return __version__, error


class _Resident(NamedTuple):
    run: Runner
    memory: MemoryGuard
    plan: Plan | None


_resident: dict[str, _Resident] = {}
"""Ray runs task after task in one process, so what the stage has loaded stays for the next."""


def run_span(
    name: str, shipped: list["ray.ObjectRef"], stretches: list[Any], staged: bytes | None, needs_bytes: int
) -> Done | Stopped | SiloError:
    """Runs the stage on one span.

    `shipped` holds the assignment, in a list so that Ray does not unpack it for every task.
    """
    try:
        if name not in _resident:
            _resident.clear()
            _resident[name] = _move_in(ray.get(shipped[0]))
        run, memory, plan = _resident[name]
        smallest = Budget(MIN_CHUNK, MIN_CACHE, NO_LIMIT)
        memory.set_budget(plan.budget(max(needs_bytes, plan.pool_bytes // plan.workers)) if plan else smallest)
        memory.heartbeat()
        with contextlib.ExitStack() as stack:
            descriptor = None
            if staged is not None:
                with writing(tempfile.gettempdir()):
                    file = stack.enter_context(tempfile.TemporaryFile())
                    file.write(staged)
                    file.flush()
                descriptor = file.fileno()
            return Done(run(WorkOrder(stretches, memory.budget), descriptor, lambda *_: memory.heartbeat()))
    except Stopped as error:
        return too_little_memory(error, plan) if plan and error.needs_bytes > plan.pool_bytes else error
    except SiloError as error:
        return error
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def _move_in(assignment: Assignment) -> _Resident:
    node = ray.get_runtime_context().get_node_id()
    if __version__ != assignment.version:
        raise other_version(node[:8], assignment.version, __version__)
    plan = assignment.plans.get(node)
    if plan is None:
        cpus = next(found["Resources"].get("CPU", 1) for found in ray.nodes() if found["NodeID"] == node)
        # Its other workers may have taken their share already. Then this one goes on as small as can be.
        planned = plan_here(assignment.costs, cpus, assignment.memory, assignment.in_shell)[1]
        if isinstance(planned, ResourceError) and assignment.memory:
            raise planned
        plan = planned if isinstance(planned, Plan) else None
    patience = start_seconds(assignment.stall_timeout)

    def heartbeat() -> None:
        """Puts off the alarm.

        The alarm kills this process, even in native code, and Ray reports that as any other death.
        """
        signal.setitimer(signal.ITIMER_REAL, patience)

    heartbeat()
    memory = MemoryGuard(owns_process=True, heartbeat=heartbeat)
    run = assignment.stage.start(memory)
    patience = assignment.stall_timeout
    gc.freeze()
    return _Resident(run, memory, plan)

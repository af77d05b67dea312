"""What a Ray cluster's nodes can hold."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from silo import __version__, phrases
from silo.engine.pool.process import WORKER_ENVIRONMENT
from silo.engine.ray import node
from silo.engine.ray.connection import last_line
from silo.errors import ResourceError, SiloError, WorkerError
from silo.phrases import MIB, NO_LIMIT, counted, size_text
from silo.resources.limits import Limits
from silo.resources.planner import Costs, Plan, least_worker_bytes, make_plan, span_bytes_for

RAY_WORKER_BYTES = 48 * MIB
"""What Ray itself takes in a worker."""
_ANSWER_SECONDS = 120


class Node(NamedTuple):
    id: str
    name: str
    cpus: float
    memory: float
    """As Ray counts it."""


def working_nodes() -> list[Node]:
    alive = [(one["NodeID"], one["NodeManagerHostname"], one["Resources"]) for one in ray.nodes() if one["Alive"]]
    nodes = [Node(id, f"{host} ({id[:8]})", has.get("CPU", 0), has.get("memory", 0)) for id, host, has in alive]
    return [place for place in nodes if place.cpus >= 1]


def as_task(function: Callable[..., Any]) -> Any:
    return ray.remote(runtime_env={"env_vars": WORKER_ENVIRONMENT})(function)


class Cluster:
    def __init__(self, limits: Limits, costs: Costs, workers: int | None, memory: int | None) -> None:
        """Raises ResourceError if a node cannot hold one worker. `limits` are the driver's."""
        on_node = replace(costs, staged=False, parent_reader_bytes=0, parent_library_bytes=0)
        self.costs = replace(on_node, worker_library_bytes=costs.worker_library_bytes + RAY_WORKER_BYTES)
        self.most_workers, self.memory = workers or 2**31, memory
        self._nodes = working_nodes()
        self.plans: dict[str, Plan] = {}
        self.task_bytes = least_worker_bytes(self.costs)
        """The memory that a task declares."""
        planned = on_each(self._nodes, node.plan_here, lambda place: (self.costs, place.cpus, memory, phrases.in_shell))
        for place, (version, plan) in planned:
            if version != __version__:
                raise node.other_version(place.name, __version__, version)
            if isinstance(plan, SiloError):
                raise ResourceError(f"node {place.name}: {plan}")
            self.plans[place.id] = plan
        self._declare_memory()

        # The driver only reads and stages.
        own = make_plan(limits, replace(costs, tokenizer_bytes=0, worker_reader_bytes=0, worker_library_bytes=0), 1)
        smallest = min(self.plans.values(), key=lambda plan: plan.cache_bytes, default=own)
        slots = max(1, self.slots())
        self.plan = replace(
            smallest,
            workers=slots,
            staging=own.staging,
            span_bytes=min(span_bytes_for(costs.input_bytes, slots), own.span_bytes if costs.staged else NO_LIMIT),
            in_process=False,
            drop_page_cache=own.drop_page_cache,
            bound_by="--workers" if slots == workers else f"Ray's {counted(len(self._nodes), 'node')}",
        )

    def look_again(self) -> None:
        self._nodes = working_nodes()

    def slots(self, needs_bytes: int = 0) -> int:
        """Gives how many tasks Ray can run at once; with `needs_bytes`, of those whose worker must hold so much."""
        size = max(needs_bytes, self.declaration_for(needs_bytes))
        return min(self.most_workers, sum(int(min(place.cpus, place.memory // size)) for place in self._nodes))

    def declaration_for(self, size: int) -> int:
        """Gives what to declare for a worker that holds `size`.

        Ray may count on more memory than a node's plan does.
        """
        scales = [place.memory / self.plans[place.id].pool_bytes for place in self._nodes if place.id in self.plans]
        most = max((place.memory for place in self._nodes), default=size)
        return max(self.task_bytes, int(min(size * max([1, *scales]), most)))

    def _declare_memory(self) -> None:
        """Enough for the smallest node's worker, and so much that Ray gives no node more workers than it planned."""
        planned = [(place, self.plans[place.id]) for place in self._nodes if place.id in self.plans]
        if not planned:
            return
        ratio = self.costs.bytes_per_input_byte
        held = (plan.worker_bytes + plan.cache_bytes + plan.chunk_bytes * ratio for _, plan in planned)
        crowding = [place.memory / (plan.workers + 0.5) for place, plan in planned if plan.workers < int(place.cpus)]
        most = max(place.memory for place, _ in planned)
        if most < self.task_bytes:
            raise ResourceError(
                f"a worker needs {size_text(self.task_bytes)}, but Ray has {size_text(most)} at most on a node. Start "
                "the nodes with more --memory."
            )
        self.task_bytes = int(min(most, max(min(held), *crowding, self.task_bytes)))


def on_each(
    nodes: list[Node], function: Callable[..., Any], arguments: Callable[[Node], tuple[Any, ...]]
) -> Iterator[tuple[Node, Any]]:
    """Leaves out a node that is lost meanwhile."""
    task, calls = as_task(function), []
    for place in nodes:
        there = NodeAffinitySchedulingStrategy(place.id, soft=False)
        calls.append(task.options(num_cpus=0, scheduling_strategy=there).remote(*arguments(place)))
    for place, call in zip(nodes, calls, strict=True):
        try:
            yield place, ray.get(call, timeout=_ANSWER_SECONDS)
        except ray.exceptions.RayError as error:
            if place.id in {alive.id for alive in working_nodes()}:
                raise WorkerError(
                    f"node {place.name} cannot run silo ({last_line(error)}). Install silo and Ray on every "
                    "node, with the driver's version of Python."
                ) from error

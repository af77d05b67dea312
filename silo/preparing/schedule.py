"""Plans the work that is left, and sees it through an executor."""

import contextlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from silo import phrases
from silo.encode.compile import NOT_COMPILED
from silo.encode.program import Compiled
from silo.encode.tokenizer import Tokenizer
from silo.engine.attempts import Failure
from silo.engine.choose import cluster_planner, executor_for, local_planner
from silo.engine.executor import Executor, Halted
from silo.engine.pool.process import Host
from silo.engine.worker.protocol import Stopped
from silo.errors import SiloError
from silo.files.durable import temporary_name, writing
from silo.format.manifest import Shard
from silo.output.base import Output
from silo.phrases import counted, flag, size_text
from silo.preparing.request import Request
from silo.preparing.resolve import ResolvedRequest
from silo.preparing.shard_stage import ShardStage
from silo.preparing.splitter import Splitter
from silo.preparing.unfinished import UnfinishedInputs
from silo.report.progress import Reporter
from silo.resources.governor import Governor
from silo.resources.limits import detect_limits
from silo.resources.planner import Plan
from silo.sources.read import place

if TYPE_CHECKING:
    from silo.engine.ray.cluster import Cluster


@dataclass
class FinishedShards:
    shards: list[Shard]
    reused: int
    plan: Plan
    retries: int = 0
    encoder: str = ""
    slow_because: str | None = None


class Scheduler(contextlib.ExitStack):
    def __init__(self, request: Request, resolved: ResolvedRequest, kept: list[Shard], reporter: Reporter) -> None:
        """Raises ResourceError if what is left to do cannot fit."""
        super().__init__()
        self._request, self._resolved, self._reporter = request, resolved, reporter
        self._unconfirmed = [shard for shard in kept if not shard.parts[0].stamp]
        self._shards = [shard for shard in kept if shard.parts[0].stamp]
        self._fell_back_to_disk = False

        cpus = request.worker_count or detect_limits().cpus
        self._left = UnfinishedInputs(resolved, kept, cpus, on_cluster=request.executor == "ray")
        costs = self._left.costs(os.fspath(request.out), resolved.tokenizers)
        self._planner: Governor | Cluster
        if request.executor == "ray" and not self.is_done:
            from silo.engine.ray import connection
            from silo.preparing import on_ray

            with contextlib.ExitStack() as stack:
                stack.enter_context(connection.connected())
                if not resolved.slow_because and (obstacle := on_ray.kernel_obstacle_on_nodes()):
                    self._resolved = resolved.without_kernel(obstacle)
                    costs = self._left.costs(os.fspath(request.out), self._resolved.tokenizers)
                self._planner = cluster_planner(request, costs)
                self.enter_context(stack.pop_all())
        else:
            self._planner = local_planner(request, replace(costs, shared_is_held=request.memory_bytes is None))
        self._warned_of_workers = False
        self._warn_of_fewer_workers()

    @property
    def plan(self) -> Plan:
        return self._planner.plan

    @property
    def is_done(self) -> bool:
        return not self._left.gaps

    def nothing_to_do(self) -> FinishedShards:
        shards = self._shards
        return FinishedShards(shards, len(shards), self.plan, 0, shards[-1].encoder, self._resolved.slow_because)

    def run(self, folder: Output[Any], host: Host) -> FinishedShards:
        request, resolved, reporter = self._request, self._resolved, self._reporter
        tokenizers = [(each.spec, self._for_workers(each, folder.scratch)) for each in resolved.tokenizers]
        bad_records = request.on_bad == "skip", request.record_limit, request.max_bad_share < 0.5
        stage = ShardStage(
            resolved.settled, tokenizers, resolved.transform, folder.path, *bad_records, phrases.in_shell
        )
        reused, fresh = len(self._shards), []

        def commit(shard: Shard | None) -> None:
            if shard:
                fresh.append(folder.commit(shard))

        kept = f"; {counted(reused, 'finished shard')} kept" if reused else ""
        reporter.note(f"plan: {self.plan.describe()}{kept}")
        if not isinstance(self._planner, Governor):
            from silo.preparing.on_ray import require_reach

            require_reach(stage.out, resolved, self._left)
        executor = executor_for(self._planner, stage, commit, reporter, request, host)
        try:
            with reporter.progress(self._left.stored_bytes()):
                self._feed(stage, folder.scratch, executor)
        finally:
            executor.close()
        shards = sorted(self._shards + fresh, key=lambda shard: shard.position)
        if executor.failure:
            raise _located(executor.failure, shards)
        if resolved.slow_because:
            tell = reporter.notice if resolved.slow_because == NOT_COMPILED else reporter.note
            tell(f"encoded by tokenizers alone, which is slower: {resolved.slow_because}")
        self._warn_of_fewer_workers()
        plan = replace(self.plan, staging="disk") if self._fell_back_to_disk else self.plan
        encoder = (fresh or shards)[-1].encoder
        return FinishedShards(shards, len(self._shards), plan, executor.retries, encoder, resolved.slow_because)

    def _for_workers(self, tokenizer: Tokenizer, scratch: Path) -> Compiled | Path | bytes:
        """Local workers share a file. Ray takes a copy to each node."""
        compiled = tokenizer.compiled
        if not isinstance(self._planner, Governor):
            return compiled._replace(tables=compiled.tables.for_ray()) if compiled else tokenizer.content
        with writing(scratch):
            if not compiled:
                (path := temporary_name(scratch, ".json")).write_bytes(tokenizer.content)
                return path
            if not self.plan.in_process:
                self.enter_context(compiled.tables.move_to_file(scratch))
        return compiled

    def _feed(self, stage: ShardStage, scratch: Path, executor: Executor) -> None:
        splitter = Splitter(self._resolved, stage.give_up_bytes, scratch, lambda: self.plan, self._on_shm_full)
        spans = splitter.spans(self._left, self._unconfirmed, executor.check)
        try:
            for span in spans:
                if isinstance(span, Shard):
                    self._shards.append(span)
                else:
                    executor.submit(span)
        except Halted:
            pass
        except Exception:
            # What was read before the fault is worth keeping, and may hold an earlier one.
            executor.finish()
            if not executor.failure:
                raise
        finally:
            spans.close()
        executor.finish()

    def _on_shm_full(self) -> None:
        if not self._fell_back_to_disk:
            self._fell_back_to_disk = True
            self._reporter.notice("/dev/shm has no room now, so input is staged on disk")

    def _warn_of_fewer_workers(self) -> None:
        if not isinstance(self._planner, Governor):
            return  # On a cluster, --workers is only a ceiling.
        asked, plan = self._request.worker_count, self._planner.first_plan
        if asked and plan.workers < asked and self._left.gaps and not self._warned_of_workers:
            self._warned_of_workers = True
            self._reporter.warn(
                f"{flag('workers', asked)} lowered to {plan.workers}: each needs {size_text(plan.worker_bytes)}, "
                f"and {size_text(plan.memory_bytes)} of memory is available"
            )


def _located(failure: Failure, shards: list[Shard]) -> SiloError:
    """Gives the error with its file and line. A worker knows only the line in its own stretch."""
    if not isinstance(stopped := failure.error, Stopped):
        return stopped
    stretch = failure.attempts.span.stretches[stopped.place.stretch]
    parts = (part for shard in shards for part in shard.parts)
    lines_before = sum(part.lines for part in parts if part.input == stretch.input and part.start <= stretch.start)
    return stopped.kind(f"{place(stretch.name, stretch.format, lines_before + stopped.place.line)}: {stopped.problem}")

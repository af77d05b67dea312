"""Plans the work that is left, and sees it through an executor."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from silo.buckets.client import CLIENT_BYTES
from silo.buckets.path import is_remote
from silo.errors import OutputError, SiloError
from silo.phrases import counted, size_text
from silo.plan.limits import MemoryGauge, detect_limits
from silo.plan.planner import Costs, Plan
from silo.report.progress import Reporter
from silo.request import Request
from silo.run.attempts import Failure
from silo.run.executor import Executor, Halted
from silo.run.governor import Governor
from silo.run.inline import InlineExecutor
from silo.run.job import Job, Stopped
from silo.run.pool import Pool
from silo.run.setup import Setup
from silo.run.splitter import Splitter, find_gaps, inputs_to_stage
from silo.sources.read import place
from silo.store.durable import temporary_name, writing
from silo.store.manifest import Shard
from silo.store.output import Output

if TYPE_CHECKING:
    from silo.run.ray.cluster import Cluster


@dataclass
class Outcome:
    shards: list[Shard]
    reused: int
    plan: Plan
    retries: int = 0
    encoder: str = ""


class Work(contextlib.ExitStack):
    def __init__(self, request: Request, setup: Setup, kept: list[Shard], reporter: Reporter) -> None:
        """Raises ResourceError if what is left to do cannot fit."""
        super().__init__()
        self._request, self._setup, self._reporter = request, setup, reporter
        self._unconfirmed = [shard for shard in kept if not shard.parts[0].stamp]
        self._shards = [shard for shard in kept if shard.parts[0].stamp]
        self._gaps = find_gaps(setup.stamps, kept)
        self._fell_back_to_disk = False

        limits, gauge = detect_limits(), MemoryGauge()
        memory = request.memory_bytes
        is_detection_wrong = memory is not None and memory > limits.memory_bytes
        if memory is not None:
            limits = replace(limits, memory_bytes=memory, sources={**limits.sources, "memory": "--memory"})
        on_cluster = request.executor == "ray" and bool(self._gaps)
        self._staged = inputs_to_stage(setup.inputs, self._gaps, request.worker_count or limits.cpus, on_cluster)
        places = [os.fspath(request.out), *(source.location for source in setup.inputs)]
        client_bytes = CLIENT_BYTES if any(map(is_remote, places)) else 0
        costs = Costs(
            input_bytes=self._bytes_left(),
            tokenizer_bytes=sum(spec.footprint for spec in setup.tokenizers) if self._gaps else 0,
            staged=bool(self._staged),
            parent_reader_bytes=client_bytes
            + max((setup.inputs[number].reader_bytes for number in self._staged), default=0),
            worker_reader_bytes=client_bytes
            + max((setup.inputs[number].reader_bytes for number in self._gaps.keys() - self._staged), default=0),
            isolate=setup.transform is not None,
        )
        self._planner: Governor | Cluster
        if on_cluster:
            from silo.run.ray import cluster

            self._planner = self.enter_context(cluster.connect(limits, costs, request.worker_count, memory))
        else:
            self._planner = Governor(limits, costs, request.worker_count, None if is_detection_wrong else gauge)
        self._warned_of_workers = False
        self._warn_of_fewer_workers()

    @property
    def plan(self) -> Plan:
        return self._planner.plan

    @property
    def is_done(self) -> bool:
        return not self._gaps

    def nothing_to_do(self) -> Outcome:
        return Outcome(self._shards, len(self._shards), self.plan, encoder=self._shards[-1].encoder)

    def run(self, folder: Output[Any]) -> Outcome:
        request, setup, reporter = self._request, self._setup, self._reporter
        job = Job(
            settled=setup.settled,
            tokenizers=list(zip(setup.tokenizers, self._tokenizer_sources(folder.scratch), strict=True)),
            transform=setup.transform,
            out=folder.path,
            skip_bad=request.on_bad == "skip",
            max_record_bytes=request.record_limit,
            drop_page_cache=self.plan.drop_page_cache,
        )
        reused, fresh = len(self._shards), []

        def commit(shard: Shard) -> None:
            fresh.append(folder.commit(shard))

        reporter.note(
            f"plan: {self.plan.describe()}" + (f"; {counted(reused, 'finished shard')} kept" if reused else "")
        )
        executor = self._executor(job, commit)
        try:
            with reporter.progress(self._stored_bytes_left()):
                self._feed(job, folder.scratch, executor)
        finally:
            executor.close()
        shards = sorted(self._shards + fresh, key=lambda shard: shard.position)
        if executor.failure:
            raise _located(executor.failure, shards)
        _require_whole_inputs(shards, setup)
        if executor.slow_because:
            reporter.note(f"encoded by tokenizers alone, which is slower: {executor.slow_because}")
        self._warn_of_fewer_workers()
        plan = replace(self.plan, staging="disk") if self._fell_back_to_disk else self.plan
        return Outcome(shards, len(self._shards), plan, executor.retries, (fresh or shards)[-1].encoder)

    def _tokenizer_sources(self, scratch: Path) -> Sequence[Path | bytes]:
        """Local workers share a file. Ray takes the content to each node."""
        if not isinstance(self._planner, Governor):
            return self._setup.tokenizer_files
        paths = [temporary_name(scratch, ".json") for _ in self._setup.tokenizer_files]
        with writing(scratch):
            for path, content in zip(paths, self._setup.tokenizer_files, strict=True):
                path.write_bytes(content)
        return paths

    def _executor(self, job: Job, commit: Callable[[Shard], None]) -> Executor:
        request, planner = self._request, self._planner
        if not isinstance(planner, Governor):
            from silo.run.ray.executor import RayExecutor

            read_by_nodes = [number for number in self._gaps if number not in self._staged]
            planner.require_reach(
                job.out, {self._setup.inputs[number].location: self._setup.stamps[number] for number in read_by_nodes}
            )
            return RayExecutor(job, planner, commit, self._reporter, request.stall_timeout)
        if self.plan.in_process:
            return InlineExecutor(job, planner, commit, self._reporter)
        return Pool(job, planner, commit, self._reporter, request.stall_timeout, request.is_init)

    def _feed(self, job: Job, scratch: Path, executor: Executor) -> None:
        inputs = self._setup.inputs
        for source in inputs:
            source.while_waiting = executor.check
        splitter = Splitter(job, scratch, inputs, self._setup.stamps, lambda: self.plan, self._on_shm_full)
        spans = splitter.spans(self._gaps, self._staged, self._unconfirmed)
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

    def _bytes_left(self) -> int | None:
        left = 0
        for number, gaps in self._gaps.items():
            if (size := self._setup.inputs[number].estimated_size()) is None:
                return None
            source = self._setup.inputs[number]
            # The size of a stream is a guess, and must not make what is left of it look small.
            left += (
                size
                if number in self._staged or source.stored_size() != size
                else sum((end or size) - start for start, end in gaps)
            )
        return left

    def _stored_bytes_left(self) -> int | None:
        sizes = [self._setup.inputs[number].stored_size() for number in self._gaps]
        if None in sizes:
            return None
        is_exact = all(
            self._setup.inputs[number].estimated_size() == size for number, size in zip(self._gaps, sizes, strict=True)
        )
        return self._bytes_left() if is_exact else sum(filter(None, sizes))

    def _on_shm_full(self) -> None:
        if not self._fell_back_to_disk:
            self._fell_back_to_disk = True
            self._reporter.notice("/dev/shm has no room now, so input is staged on disk")

    def _warn_of_fewer_workers(self) -> None:
        asked, plan = self._request.worker_count, self._planner.first_plan
        if (
            asked
            and plan.workers < asked
            and self._gaps
            and isinstance(self._planner, Governor)
            and not self._warned_of_workers
        ):
            self._warned_of_workers = True
            self._reporter.warn(
                f"--workers {asked} lowered to {plan.workers}: each needs {size_text(plan.worker_bytes)}, "
                f"and {size_text(plan.memory_bytes)} of memory is available"
            )


def _require_whole_inputs(shards: list[Shard], setup: Setup) -> None:
    """The last guard against rows that are lost or doubled in silence."""
    position = (0, 0)
    for part in (part for shard in shards for part in shard.parts):
        if (part.input, part.start) != position:
            break
        position = (part.input + 1, 0) if part.last else (part.input, part.end)
    else:
        if position == (len(setup.inputs), 0):
            return
    name = setup.inputs[min(position[0], len(setup.inputs) - 1)].name
    raise OutputError(
        f"{name}: the shards do not join up at byte {position[1]:,}. Prepare it again in an empty folder."
    )


def _located(failure: Failure, shards: list[Shard]) -> SiloError:
    """The error with its file and line. A worker knows only the line in its own stretch."""
    if not isinstance(failure.error, Stopped):
        return failure.error
    stopped, stretch = failure.error, failure.attempts.span.stretches[failure.error.place.stretch]
    parts = (part for shard in shards for part in shard.parts)
    lines_before = sum(part.lines for part in parts if part.input == stretch.input and part.start < stretch.start)
    where = place(stretch.name, stretch.format, lines_before + stopped.place.line)
    return stopped.kind(f"{where}: {stopped.problem}")

"""The work of preparing: what is left of the inputs goes through the workers, and the shards are published."""

import contextlib
import os
from collections.abc import Callable, Generator
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from silo import phrases
from silo.encode.compile import NOT_COMPILED, kernel_obstacle
from silo.encode.program import Compiled, Tables
from silo.encode.tokenizer import Tokenizer
from silo.engine.attempts import Failure, Span
from silo.engine.job import Outcome
from silo.engine.runner import Target, Work
from silo.engine.worker.protocol import Stopped
from silo.engine.workers import Demands, Workers, local_planner
from silo.files.durable import temporary_name, writing
from silo.files.paths import folder_at
from silo.filters.chain import Loaded
from silo.format.manifest import CorpusInfo, Shard
from silo.output.base import EarlierRun, Output
from silo.output.slices import Slices
from silo.phrases import counted
from silo.preparing import gaps
from silo.preparing.gaps import Gaps
from silo.preparing.places import place_in
from silo.preparing.publish import FinishedShards, publish_dataset
from silo.preparing.request import Request
from silo.preparing.resolve import ResolvedRequest
from silo.preparing.reuse import conflict_with, reusable_shards
from silo.preparing.shard_stage import ShardStage
from silo.preparing.splitter import Splitter
from silo.preparing.unfinished import UnfinishedInputs
from silo.report.account import label_notes, summary_lines
from silo.report.advice import advice
from silo.report.progress import Reporter
from silo.resources.limits import detect_limits
from silo.tasks.labelling.label_checks import label_advice


class Preparing(Work, Target):
    """Prepares all that is left of the inputs. It has one output, and so is its own target."""

    def __init__(self, request: Request, resolved: ResolvedRequest, reporter: Reporter) -> None:
        super().__init__()
        self._request, self._resolved, self._reporter = request, resolved, reporter
        self.path, self.targets = folder_at(request.out), [self]
        self._place_of_shards = self.path
        on_wait = cache(partial(reporter.notice, f"a slice of {self.path} is running; waiting for it"))
        self._slices = Slices(self.path, resolved.provenance, on_wait)
        self._of_slices: list[EarlierRun] = []
        self._filters: list[Loaded] = []
        self._fresh: list[Shard] = []
        self._finished: FinishedShards | None = None
        self._corpus_info: CorpusInfo | None = None
        self._fell_back_to_disk = False
        self.has_written = False
        """Whether it has published the dataset, and not only found it there."""

    def claim(self, stack: ExitStack, on_wait: Callable[[], None]) -> None:
        super().claim(stack, on_wait)
        self._of_slices = self._slices.runs() if self.output.is_writable else []
        if self._of_slices:
            self.output.look_again()

    @property
    def owner(self) -> str:
        return self.output.owner or next((run.provenance.owner for run in self._of_slices), "")

    def conflict(self) -> str | None:
        return conflict_with(self.output, self._resolved.provenance, self._of_slices)

    def take_stock(self) -> bool:
        self.start_from(self._reusable_in(self.output, self.output.earlier_runs() + self._of_slices))
        return bool(self._left.gaps)

    def start_from(self, reusable: list[Shard], left: Gaps | None = None) -> None:
        """Takes over some shards. What is `left` to do is all beside them, unless it is given."""
        self._reusable = reusable
        self._shards = [shard for shard in reusable if shard.parts[0].stamp]
        left = gaps.beside(reusable, len(self._resolved.inputs)) if left is None else left
        cpus = self._request.worker_count or detect_limits().cpus
        self._left = UnfinishedInputs(self._resolved, left, cpus, on_cluster=self._request.executor == "ray")

    def _reusable_in(self, folder: Output[Any], runs: list[EarlierRun]) -> list[Shard]:
        return reusable_shards(folder, runs, self._resolved, skip_bad=self._request.on_bad == "skip")

    def begin(self) -> None:
        self.output.begin(self._resolved.provenance, self._reusable, self._resolved.tokenizer_files)

    def demands(self) -> Demands:
        is_local = self._request.executor == "local" or not self._left.gaps
        if self._left.gaps:
            self._filters = list(map(Loaded.of, self._resolved.filters))
        if not is_local and not self._resolved.slow_because and (obstacle := _kernel_obstacle_on_nodes()):
            self._resolved = self._resolved.without_kernel(obstacle)
        costs = self._left.costs(os.fspath(self._request.out), self._resolved.tokenizers, self._filters)
        costs = replace(costs, shared_is_held=is_local and self._request.memory_bytes is None)
        return Demands(costs, self._left.stored_bytes(), {} if is_local else self._left.some_read_by_workers())

    def do(self, workers: Workers) -> None:
        stage = self._stage(workers)
        kept = f"; {counted(len(self._shards), 'finished shard')} kept" if self._shards else ""
        self._reporter.note(f"plan: {workers.plan.describe()}{kept}")
        with contextlib.closing(self._spans(stage, workers)) as spans:
            workers.run(stage, spans, self._commit, self._where)
        self._finish(workers)

    def _stage(self, workers: Workers) -> ShardStage:
        request, resolved = self._request, self._resolved
        return ShardStage(
            settled=resolved.settled,
            tokenizers=[(each.spec, self._for_workers(each, workers)) for each in resolved.tokenizers],
            filters=[Loaded(kind, tables and self._shared(tables, workers)) for kind, tables in self._filters],
            out=self._place_of_shards,
            skip_bad=request.on_bad == "skip",
            max_record_bytes=request.record_limit,
            gives_up_early=request.max_bad_share < 0.5,
            in_shell=phrases.in_shell,
        )

    def _finish(self, workers: Workers) -> None:
        resolved, reporter = self._resolved, self._reporter
        if resolved.slow_because:
            tell = reporter.notice if resolved.slow_because == NOT_COMPILED else reporter.note
            tell(f"encoded by tokenizers alone, which is slower: {resolved.slow_because}")
        shards = sorted(self._shards + self._fresh, key=lambda shard: shard.position)
        plan = replace(workers.plan, staging="disk") if self._fell_back_to_disk else workers.plan
        encoder = (self._fresh or shards)[-1].encoder
        self._finished = FinishedShards(shards, len(self._shards), plan, workers.retries, encoder)

    def publish(self) -> Outcome:
        request, resolved, is_published = self._request, self._resolved, False
        if self._finished is None:
            plan = local_planner(request, self.demands().costs).plan
            self._finished = FinishedShards(self._shards, len(self._shards), plan, 0, self._shards[-1].encoder)
            if not (is_published := self.output.is_published(resolved.provenance, self._reusable)):
                self.begin()
        finished = self._finished._replace(corpus=self._corpus_info)
        manifest = publish_dataset(request, resolved, self.output, finished, is_published)
        self.has_written = not is_published
        # A run that had nothing to do leaves the slices of another job alone.
        if self.has_written or (self.output.is_writable and not self._slices.are_of_another_job(self._of_slices)):
            assert self.output.manifest is not None
            self._slices.clear(self._of_slices, self.output.manifest.files())
        for note in label_notes(manifest):
            self._reporter.note(note)
        warnings = advice(manifest, resolved.settled.schema, is_like_another=request.like is not None)
        for warning in (*warnings, *label_advice(resolved.settled, manifest)):
            self._reporter.warn(warning)
        heading = "cleaned" if manifest.holds_text else "prepared"
        return Outcome(msgspec.to_builtins(manifest.summary), [(heading, str(request.out)), *summary_lines(manifest)])

    def _for_workers(self, tokenizer: Tokenizer, workers: Workers) -> Compiled | Path | bytes:
        if tokenizer.compiled:
            return tokenizer.compiled._replace(tables=self._shared(tokenizer.compiled.tables, workers))
        if workers.on_cluster:
            return tokenizer.content
        with writing(self.output.scratch):
            path = temporary_name(self.output.scratch, ".json")
            path.write_bytes(tokenizer.content)
        return path

    def _shared(self, tables: Tables, workers: Workers) -> Tables:
        """Puts tables where the workers find them. Local ones share a file, and Ray takes a copy to each node."""
        if workers.on_cluster:
            return tables.for_ray()
        if not workers.plan.in_process:
            with writing(self.output.scratch):
                workers.enter_context(tables.move_to_file(self.output.scratch))
        return tables

    def _spans(self, stage: ShardStage, workers: Workers, cuts_gaps: bool = True) -> Generator[Span, None, None]:
        scratch, unconfirmed = self.output.scratch, [shard for shard in self._reusable if not shard.parts[0].stamp]
        splitter = Splitter(
            self._resolved, stage.give_up_bytes, scratch, lambda: workers.plan, self._on_shm_full, cuts_gaps
        )
        with contextlib.closing(splitter.spans(self._left, unconfirmed, workers.check)) as found:
            for span_or_confirmed in found:
                if isinstance(span_or_confirmed, Shard):
                    self._shards.append(span_or_confirmed)
                else:
                    yield span_or_confirmed

    def _commit(self, shard: Shard | None) -> None:
        if shard:
            self._fresh.append(self.output.commit(shard))

    def _where(self, failure: Failure) -> str:
        """Names the file and the line of a failure. A worker knows only the line in its own stretch."""
        assert isinstance(failure.error, Stopped)
        at = failure.error.place
        stretch = failure.attempts.span.stretches[at.stretch]
        parts = (part for shard in self._shards + self._fresh for part in shard.parts)
        return place_in(self._resolved.inputs[stretch.input], stretch, at.line, parts)

    def _on_shm_full(self) -> None:
        if not self._fell_back_to_disk:
            self._fell_back_to_disk = True
            self._reporter.notice("/dev/shm has no room now, so input is staged on disk")


def _kernel_obstacle_on_nodes() -> str | None:
    """Says why some node of the cluster cannot use compiled tables."""
    from silo.engine.ray.cluster import on_each, working_nodes

    found = on_each(working_nodes(), kernel_obstacle, lambda node: ())
    return next((f"on the node {node.name}, {obstacle}" for node, obstacle in found if obstacle), None)

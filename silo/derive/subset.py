"""Publishes some rows of a dataset as a dataset. The commands differ only in how they choose them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from msgspec import to_builtins
from msgspec.structs import replace

from silo.dataset.view import View
from silo.derive.copying import CopyStage
from silo.derive.job import Derive, Save
from silo.derive.source import Source, is_same_request, spans_of, step_of, view_of
from silo.derive.workers import Workers
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.errors import OptionError, OutputError
from silo.files.durable import writing
from silo.files.paged import Paged
from silo.files.paths import Folder, folder_at, location_of
from silo.format import digest
from silo.format.counts import Summary
from silo.format.health import known_damage, stored_tokenizer, visible_fault
from silo.format.layout import TOKENIZER_FILES
from silo.format.manifest import (
    FORMAT_VERSION,
    NO_STATISTICS,
    Derivation,
    Duplicates,
    Manifest,
    Part,
    Provenance,
    Shard,
    Step,
)
from silo.output.base import Contents, Output
from silo.output.choose import claim_output, remove_dataset
from silo.phrases import flag
from silo.report.account import summary_lines
from silo.report.progress import Reporter


class Chosen(NamedTuple):
    view: View
    dropped: dict[str, int] | None = None
    counts: dict[str, int] | None = None
    """Further figures for the summary."""
    duplicates: Duplicates | None = None
    files: Mapping[str, Iterable[bytes]] | None = None


class Workplace(NamedTuple):
    """What a command may use while it chooses rows."""

    output: Output[Any]
    """One that is yet to be written, and so may hold the command's files."""
    step: Step
    workers: Workers
    stack: ExitStack
    """It is closed when all is published."""


def save(request: Save, reporter: Reporter, host: Host) -> Outcome:
    if not len(view := view_of(request.data)):
        raise OptionError("save: expected a dataset with rows, got an empty view")
    steps = {folder_at(request.out): step_of(request, {}, [view])}
    (manifest,) = write_subsets(request, view, steps, lambda _: [Chosen(view)], reporter, host)
    return outcome_of(manifest, request.out)


def outcome_of(manifest: Manifest, out: object, heading: str = "written") -> Outcome:
    return Outcome(to_builtins(manifest.summary), [(heading, str(out)), *summary_lines(manifest)])


def write_subsets(
    request: Derive,
    source: View,
    steps: dict[Folder, Step],
    choose: Callable[[Workplace], list[Chosen]],
    reporter: Reporter,
    host: Host,
    stale: Sequence[Folder] = (),
) -> list[Manifest]:
    """Writes a dataset for each step, and removes the `stale` ones. Nothing is replaced before all are whole.

    `choose` gives the rows of each, and is not called if all are there already.
    """
    for out, step in steps.items():
        if location_of(str(out)) in map(location_of, step.sources):
            raise OptionError(f"{out} is read, so it cannot be the output too. Choose another {flag('out')}.")

    def waiting_for(out: Folder) -> Callable[[], None]:
        return lambda: reporter.notice(f"another process is writing {out}; waiting for it")

    with ExitStack() as stack:
        # In one order, so that two runs cannot each wait for an output that the other has.
        outputs = {out: stack.enter_context(claim_output(out, waiting_for(out))) for out in sorted(steps, key=str)}
        subsets = [_Subset(outputs[out], source, step, request) for out, step in steps.items()]
        if unfinished := [subset for subset in subsets if subset.manifest is None]:
            workers = stack.enter_context(Workers(request, source, reporter, host))
            for subset in unfinished:
                subset.begin()
            first = unfinished[0]
            with writing(first.output.scratch):
                chosen = choose(Workplace(first.output, first.step, workers, stack))
            work = [(subset, rows) for subset, rows in zip(subsets, chosen, strict=True) if subset in unfinished]
            _copy(source, work, workers)
        for folder in stale:
            remove_dataset(folder, waiting_for(folder))
            reporter.note(f"removed {folder}, which was a part of an earlier split")
        return [subset.publish() for subset in subsets]


def _copy(source: View, work: list[tuple["_Subset", Chosen]], workers: Workers) -> None:
    """Writes the shards of all outputs in one run of the workers."""
    spans = (
        span
        for number, (subset, chosen) in enumerate(work)
        for span in spans_of(chosen.view, number)
        if span.stretches[0].number not in subset.shards
    )
    stage = CopyStage(Source.of(source), [subset.output.path for subset, _ in work])
    workers.run(stage, spans, lambda done: work[done[0]][0].commit(done[1]))
    for subset, chosen in work:
        subset.finish(chosen, workers)


class _Subset:
    """One output, from its claim to its manifest."""

    def __init__(self, output: Output[Any], source: View, step: Step, request: Derive) -> None:
        _refuse_if_different(output, step, request.may_replace(output.owner))
        self.output, self.step, self._source = output, step, source
        self._provenance = replace(_provenance(source, step), owner=request.owner)
        self.shards = _reusable(output, self._provenance)
        self._reused = len(self.shards)
        self._contents: Contents = {}
        """What is still to be published beside the shards."""
        self.manifest: Manifest | None = None
        if output.manifest and output.is_published(self._provenance, list(self.shards.values())):
            summary = replace(output.manifest.summary, shards_reused=self._reused, retries=0)
            self.manifest = replace(output.manifest, summary=summary)

    def begin(self) -> None:
        known, folder = self._source.manifest, self._source.stores[0].path
        tokenizers = [stored_tokenizer(folder, known, at).read_bytes() for at in range(len(known.tokenizers))]
        self._contents = {name: [file] for name, file in zip(TOKENIZER_FILES, tokenizers, strict=False)}
        self.output.begin(self._provenance, list(self.shards.values()), tokenizers)

    def finish(self, chosen: Chosen, workers: Workers) -> None:
        known = self._source.manifest
        shards = [self.shards[number] for number in sorted(self.shards)]
        summary = Summary.of(
            (shard.counts for shard in shards),
            digest=digest.fold((shard.digest, shard.rows) for shard in shards),
            shards=len(shards),
            shards_reused=self._reused,
            retries=workers.retries,
            encoder=known.summary.encoder,
            plan=workers.planner.plan.as_json(),
            **chosen.counts or {},
        )
        summary.dropped |= chosen.dropped or {}
        summary.records += sum(summary.dropped.values())
        self._contents |= chosen.files or {}
        self.manifest = replace(
            known,
            format_version=FORMAT_VERSION,
            provenance=self._provenance,
            summary=summary,
            shards=shards,
            statistics=None,
            schema=self._source.schema,
            duplicates=chosen.duplicates,
        )

    def publish(self) -> Manifest:
        assert self.manifest is not None
        if self._contents:
            self.output.publish(self.manifest, self._contents)
        return self.manifest

    def commit(self, shard: Shard) -> None:
        # A worker's copy of the empty default is not known as the default, and would be written as bad JSON.
        self.shards[shard.position[1]] = self.output.commit(replace(shard, statistics=NO_STATISTICS))


def _refuse_if_different(output: Output[Any], step: Step, overwrite: bool) -> None:
    earlier = (
        output.manifest.provenance if output.manifest else output.journal.provenance if output.journal.shards else None
    )
    if overwrite or not (earlier or output.damage):
        return
    if earlier is None:
        raise OutputError(output.damage)
    old = earlier.derivation.steps[-1] if earlier.derivation else None
    if old is None or not is_same_request(old, step):
        how = f"by {old.name} of {old.sources[0]} with {old.options}" if old else "from raw files"
        remedy = f"Pass {flag('overwrite', True)} to replace it, or choose another {flag('out')}."
        raise OutputError(f"{output.path} holds a dataset that was made differently: {how}. {remedy}")


def _provenance(source: View, step: Step) -> Provenance:
    (store,), known = source.stores, source.manifest
    steps = [*(store.derivation.steps if store.derivation else ()), step]
    counts = Paged(map(int, np.diff(store.input_starts)), int)
    parts = None if (own := known.input_parts) is None else Paged((replace(part, stamp="") for part in own), Part)
    return replace(known.provenance, derivation=Derivation(steps, counts, known.preparation, parts))


def _reusable(output: Output[Any], provenance: Provenance) -> dict[int, Shard]:
    """Finds the earlier shards that still serve, by their piece's number. The same request chooses the same rows."""
    shards = list(output.journal.shards) if provenance.is_like(output.journal.provenance) else []
    shards += output.manifest.shards if output.manifest and provenance.is_like(output.manifest.provenance) else []
    damaged = known_damage(output.path, shards)
    return {
        shard.position[1]: shard
        for shard in shards
        if not visible_fault(shard, output.size_of(shard.file), damaged)
        and (not shard.outline or output.size_of(shard.outline_file) is not None)
    }

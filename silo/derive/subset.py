"""Publishes some rows of a dataset as a dataset. The commands differ only in how they choose them."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from silo.dataset.view import View
from silo.derive.copying import CopyStage
from silo.derive.requests import Derive, Save
from silo.derive.source import Source, is_same_request, spans_of, step_of, view_of
from silo.derive.workers import Workers
from silo.errors import OptionError, OutputError
from silo.executors.pool.process import Host
from silo.phrases import flag
from silo.report.progress import Reporter
from silo.store import digest
from silo.store.choose import claim_output
from silo.store.counts import Summary
from silo.store.files import Folder, folder_at, location_of
from silo.store.health import known_damage, stored_tokenizer, visible_fault
from silo.store.layout import DUPLICATES, TOKENIZER_FILES
from silo.store.manifest import FORMAT_VERSION, NO_STATISTICS, Derivation, Duplicates, Manifest, Provenance, Shard, Step
from silo.store.output import Contents, Output
from silo.store.paged import Paged


class Chosen(NamedTuple):
    view: View
    dropped: dict[str, int] | None = None
    duplicates: Duplicates | None = None
    lines: Iterable[bytes] = ()
    """Of duplicates.jsonl."""


def save(request: Save, reporter: Reporter, host: Host) -> Manifest:
    if not len(view := view_of(request.data)):
        raise OptionError("save: expected a dataset with rows, got an empty view")
    step = step_of(request, {}, [view])
    return write_subset(request, folder_at(request.out), view, step, lambda *_: Chosen(view), reporter, host)


def write_subset(
    request: Derive,
    out: Folder,
    source: View,
    step: Step,
    choose: Callable[[Output[Any], Workers], Chosen],
    reporter: Reporter,
    host: Host,
) -> Manifest:
    """`choose` is not called if the output is there already."""
    if location_of(str(out)) in map(location_of, step.sources):
        raise OptionError(f"{out} is read, so it cannot be the output too. Choose another {flag('out')}.")
    provenance, known = _provenance(source, step), source.manifest
    tokenizers = [
        stored_tokenizer(source.stores[0].path, known, at).read_bytes() for at in range(len(known.tokenizers))
    ]
    with claim_output(out, lambda: reporter.notice(f"another process is writing {out}; waiting for it")) as output:
        refuse_if_different(output, step, request.overwrite)
        shards = _reusable(output, provenance)
        if output.manifest and output.is_published(provenance, list(shards.values())):
            return replace(
                output.manifest, summary=replace(output.manifest.summary, shards_reused=len(shards), retries=0)
            )
        reused = len(shards)

        def commit(shard: Shard) -> None:
            # A worker's copy of the empty default is not known as the default, and would be written as bad JSON.
            shards[shard.position[1]] = output.commit(replace(shard, statistics=NO_STATISTICS))

        with Workers(request, source, reporter, host) as workers:
            output.begin(provenance, list(shards.values()), tokenizers)
            chosen = choose(output, workers)
            spans = (span for span in spans_of(chosen.view) if span.stretches[0].number not in shards)
            workers.run(CopyStage(Source.of(source), output.path), spans, commit)
        ordered = [shards[number] for number in sorted(shards)]
        summary = Summary.of(
            (shard.counts for shard in ordered),
            digest=digest.fold((shard.digest, shard.rows) for shard in ordered),
            shards=len(ordered),
            shards_reused=reused,
            retries=workers.retries,
            encoder=known.summary.encoder,
            plan=workers.planner.plan.as_json(),
        )
        summary.dropped |= chosen.dropped or {}
        summary.records += sum(summary.dropped.values())
        own = {"format_version": FORMAT_VERSION, "provenance": provenance, "summary": summary, "shards": ordered}
        manifest = replace(known, **own, statistics=None, schema=source.schema, duplicates=chosen.duplicates)
        contents: Contents = {name: [file] for name, file in zip(TOKENIZER_FILES, tokenizers, strict=False)}
        output.publish(manifest, contents | ({DUPLICATES: chosen.lines} if chosen.duplicates else {}))
    return manifest


def refuse_if_different(output: Output[Any], step: Step, overwrite: bool) -> None:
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
    return replace(known.provenance, derivation=Derivation(steps, counts, known.preparation))


def _reusable(output: Output[Any], provenance: Provenance) -> dict[int, Shard]:
    """By the number of their piece. The same request on the same rows chooses the same ones."""
    shards = list(output.journal.shards) if output.journal.provenance == provenance else []
    shards += output.manifest.shards if output.manifest and output.manifest.provenance == provenance else []
    damaged = known_damage(output.path, shards)
    return {
        shard.position[1]: shard
        for shard in shards
        if not visible_fault(shard, output.size_of(shard.file), damaged)
        and (not shard.outline or output.size_of(shard.outline_file) is not None)
    }

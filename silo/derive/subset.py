"""Publishes some rows of a dataset as a dataset. The commands differ only in how they choose them."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from msgspec import to_builtins
from msgspec.structs import replace

from silo.dataset.view import View
from silo.derive.copying import CopyStage
from silo.derive.job import Derive, Save
from silo.derive.shared_corpus import share_corpus
from silo.derive.source import (
    LITTLE_BYTES,
    Source,
    demands_of,
    is_same_request,
    provenance_of,
    spans_of,
    step_differences,
    step_of,
    views_of,
)
from silo.engine.attempts import Span
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.engine.runner import Target, Work, carry_out
from silo.engine.workers import Demands, Workers
from silo.errors import OptionError
from silo.files.durable import writing
from silo.files.paths import Folder, folder_at, location_of
from silo.format import digest
from silo.format.counts import Summary
from silo.format.health import known_damage, stored_tokenizer, visible_fault
from silo.format.layout import TOKENIZER_FILES
from silo.format.manifest import (
    FORMAT_VERSION,
    NO_STATISTICS,
    Duplicates,
    Manifest,
    Provenance,
    Shard,
    Step,
)
from silo.output.base import Contents, Output
from silo.output.choose import remove_dataset
from silo.phrases import flag
from silo.report.account import summary_lines
from silo.report.progress import Reporter


class Wish(NamedTuple):
    """A dataset that a job is to write."""

    source: View
    """What it takes its rows from."""
    step: Step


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
    outputs: Mapping[str, Output[Any]]
    """All of the job's, by name."""
    unfinished: Container[str]
    """The names of those that are yet to be written."""

    def of_part(self, name: str, step: Step) -> "Workplace":
        """Gives the place for the files of one of several outputs."""
        return self._replace(output=self.outputs[name] if name in self.unfinished else self.output, step=step)


def save(request: Save, reporter: Reporter, host: Host) -> Outcome:
    views = views_of(request.data)
    if not all(map(len, views.values())):
        raise OptionError("save: expected a dataset with rows, got an empty view")
    wishes = {name: Wish(view, step_of(request, {}, [view])) for name, view in views.items()}
    return write_subsets(request, wishes, lambda _: list(map(Chosen, views.values())), reporter, host)


def write_subsets(
    request: Derive,
    wishes: dict[str, Wish],
    choose: Callable[[Workplace], list[Chosen]],
    reporter: Reporter,
    host: Host,
    stale: Sequence[Folder] = (),
    advise: Callable[[Manifest], Iterable[str]] = lambda manifest: (),
    also_read: Sequence[View] = (),
) -> Outcome:
    """Writes a dataset for each wish, and removes the `stale` ones. Nothing is replaced before all are whole.

    A wish's name is that of its folder inside the job's output, or empty for that output itself. `choose` gives the
    rows of each, and is not called if all are there already.
    """
    work = _Subsetting(request, wishes, choose, reporter, host, stale, advise, also_read)
    return carry_out(request, work, reporter, host)


class _Subsetting(Work):
    def __init__(
        self,
        request: Derive,
        wishes: dict[str, Wish],
        choose: Callable[[Workplace], list[Chosen]],
        reporter: Reporter,
        host: Host,
        stale: Sequence[Folder],
        advise: Callable[[Manifest], Iterable[str]],
        also_read: Sequence[View],
    ) -> None:
        super().__init__()
        self._request, self._choose, self._reporter = request, choose, reporter
        self._host, self._stale, self._advise = host, stale, advise
        out = folder_at(request.out)
        self._subsets = {name: _Subset(out / name if name else out, wish, request) for name, wish in wishes.items()}
        self.targets = list(self._subsets.values())
        self._sources = list(dict.fromkeys([*(wish.source for wish in wishes.values()), *also_read]))
        read = {location_of(source) for wish in wishes.values() for source in wish.step.sources}
        for target in self.targets:
            if location_of(str(target.path)) in read:
                raise OptionError(
                    f"{target.path} is read, so it cannot be the output too. Choose another {flag('out')}."
                )

    def demands(self) -> Demands:
        return demands_of(self._request, self._sources)

    def do(self, workers: Workers) -> None:
        subsets = list(self._subsets.values())
        first = next(subset for subset in subsets if subset.manifest is None)
        outputs = {name: subset.output for name, subset in self._subsets.items()}
        unfinished = {name for name, subset in self._subsets.items() if subset.manifest is None}
        with writing(first.output.scratch):
            chosen = self._choose(Workplace(first.output, first.step, workers, self, outputs, unfinished))
        work = [(subset, rows) for subset, rows in zip(subsets, chosen, strict=True) if subset.manifest is None]
        spans = chain.from_iterable(subset.spans_to_copy(rows.view, at) for at, (subset, rows) in enumerate(work))
        stage = CopyStage([Source.of(subset.source) for subset, _ in work], [subset.path for subset, _ in work])
        workers.run(
            stage, spans, lambda done: work[done[0]][0].commit(done[1]), lambda _: first.step.sources[0], LITTLE_BYTES
        )
        for subset, rows in work:
            subset.finish(rows, workers)

    def publish(self) -> Outcome:
        for folder in self._stale:
            remove_dataset(
                folder, partial(self._reporter.notice, f"another process is writing {folder}; waiting for it")
            )
            self._reporter.note(f"removed {folder}, which was a part of an earlier split")
        for subset in self._subsets.values():
            if corpus := subset.source.stores[0].corpus:
                share_corpus(corpus, self._request, subset.path, self._reporter, self._host)
        manifests = {name: subset.publish() for name, subset in self._subsets.items()}
        for warning in dict.fromkeys(chain.from_iterable(map(self._advise, manifests.values()))):
            self._reporter.warn(warning)
        out = str(self._request.out)
        if whole := manifests.get(""):
            return Outcome(to_builtins(whole.summary), [("written", out), *summary_lines(whole)])
        lines = [line for name, own in manifests.items() for line in [(name, f"{out}/{name}"), *summary_lines(own)]]
        return Outcome({"parts": {name: to_builtins(own.summary) for name, own in manifests.items()}}, lines)


class _Subset(Target):
    """One output, from its claim to its manifest."""

    def __init__(self, path: Folder, wish: Wish, request: Derive) -> None:
        self.path, self.source, self.step = path, wish.source, wish.step
        self._provenance = replace(provenance_of(wish.source, wish.step), owner=request.owner)
        self._contents: Contents = {}
        """What is still to be published beside the shards."""
        self.manifest: Manifest | None = None

    def conflict(self) -> str | None:
        output = self.output
        unfinished = output.journal.provenance if output.journal.shards else None
        if not (earlier := output.manifest.provenance if output.manifest else unfinished):
            return None
        old = earlier.derivation.steps[-1] if earlier.derivation else None
        if old and is_same_request(old, self.step):
            return None
        how = step_differences(old, self.step) if old else "from raw files"
        return f"holds a dataset that was made differently: {how}"

    def take_stock(self) -> bool:
        output = self.output
        self.shards = _reusable(output, self._provenance)
        self._reused = len(self.shards)
        if output.manifest and output.is_published(self._provenance, list(self.shards.values())):
            summary = replace(output.manifest.summary, shards_reused=self._reused, retries=0)
            self.manifest = replace(output.manifest, summary=summary)
        return self.manifest is None

    def begin(self) -> None:
        known, folder = self.source.manifest, self.source.stores[0].path
        tokenizers = [stored_tokenizer(folder, known, at).read_bytes() for at in range(len(known.tokenizers))]
        self._contents = {name: [file] for name, file in zip(TOKENIZER_FILES, tokenizers, strict=False)}
        self.output.begin(self._provenance, list(self.shards.values()), tokenizers)

    def spans_to_copy(self, rows: View, output: int) -> Iterator[Span]:
        """Yields the pieces that have no shard. One of an earlier version serves if it was made of the same rows."""
        earlier = self.output.manifest.shards if self.output.manifest else []
        sound = {(shard.position[1], shard.parts[0].hash): shard for shard in _sound(self.output, earlier)}
        for span in spans_of(rows, output):
            piece = span.stretches[0]
            if piece.number in self.shards:
                continue
            piece = span.stretches[0] = piece._replace(source_hash=f"{piece.identity(rows)}-{self.step.revision}")
            if shard := sound.get((piece.number, piece.source_hash)):
                self.shards[piece.number] = shard
                self._reused += 1
            else:
                yield span

    def finish(self, chosen: Chosen, workers: Workers) -> None:
        known = self.source.manifest
        shards = [self.shards[number] for number in sorted(self.shards)]
        summary = Summary.of(
            (shard.counts for shard in shards),
            digest=digest.fold((shard.digest, shard.rows) for shard in shards),
            shards=len(shards),
            shards_reused=self._reused,
            retries=workers.retries,
            encoder=known.summary.encoder,
            plan=workers.plan.as_json(),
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
            schema=self.source.schema,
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


def _reusable(output: Output[Any], provenance: Provenance) -> dict[int, Shard]:
    """Finds the earlier shards that still serve, by their piece's number. The same request chooses the same rows."""
    shards = list(output.journal.shards) if provenance.is_like(output.journal.provenance) else []
    shards += output.manifest.shards if output.manifest and provenance.is_like(output.manifest.provenance) else []
    return {shard.position[1]: shard for shard in _sound(output, shards)}


def _sound(output: Output[Any], shards: list[Shard]) -> Iterator[Shard]:
    damaged = known_damage(output.path, shards)
    for shard in shards:
        has_outline = not shard.outline or output.size_of(shard.outline_file) is not None
        if has_outline and not visible_fault(shard, output.size_of(shard.file), damaged):
            yield shard

"""The work of preparing with `repeated-lines`: a first reading of all inputs, and then the usual one."""

import contextlib
from collections.abc import Iterator
from dataclasses import fields, replace

import msgspec
import xxhash

from silo.engine.attempts import Span
from silo.engine.workers import Workers
from silo.files.durable import writing
from silo.filters.chain import Loaded
from silo.filters.repeated_lines import LineHashes
from silo.format.manifest import Part
from silo.preparing import gaps
from silo.preparing.repeats.copies import Copies
from silo.preparing.repeats.hashing import HashingStage
from silo.preparing.shard_stage import ShardStage
from silo.preparing.work import Preparing


class PreparingWithoutRepeats(Preparing):
    """A shard depends on all lines before it, so one of an earlier run serves only if the same of its lines go."""

    def take_stock(self) -> bool:
        if not super().take_stock() and self.output.is_published(self._resolved.provenance, self._reusable):
            return False
        parts = (part for shard in self._reusable for part in shard.parts)
        bounds = ((part.input, offset) for part in parts for offset in (part.start, 0 if part.last else part.end))
        self.start_from(self._reusable, gaps.cut_at(gaps.beside([], len(self._resolved.inputs)), bounds))
        return True

    def do(self, workers: Workers) -> None:
        stage = self._stage(workers)
        self._reporter.note(f"plan: {workers.plan.describe()}; the input is read twice")
        candidates, self._shards = self._reusable, []
        copies = self._first_reading(stage, workers)

        def is_as_before(part: Part) -> bool:
            repeats = copies.in_range(part.input, part.start, None if part.last else part.end)
            return xxhash.xxh3_64_hexdigest(repeats) == part.repeats

        reusable = [shard for shard in candidates if all(map(is_as_before, shard.parts))]
        self.start_from(reusable, gaps.cut_at(gaps.beside(reusable, len(self._resolved.inputs)), copies.starts()))
        self.begin()
        if self._left.gaps:
            with contextlib.closing(self._spans(stage, workers, cuts_gaps=False)) as spans:
                workers.run(stage, (_with_repeats(span, copies) for span in spans), self._commit, self._where)
        self._finish(workers)

    def _first_reading(self, of_shards: ShardStage, workers: Workers) -> Copies:
        stage, output, names = self._hashing_stage(of_shards), self.output, []

        def missing(spans: Iterator[Span]) -> Iterator[Span]:
            for span in spans:
                names.append(stage.name_of(span.stretches))
                # A transform may read files, of whose changes the hashes know nothing.
                if output.has_finished(names[-1]) and not stage.has_transform:
                    span.release()
                else:
                    yield span

        with contextlib.closing(self._spans(stage, workers)) as spans:
            workers.run(stage, missing(spans), lambda done: output.commit_file(*done), self._where)
        with writing(output.scratch):
            return Copies(output.scratch, [output.path / name for name in names])

    def _hashing_stage(self, stage: ShardStage) -> HashingStage:
        at, kind = next((at, kind) for at, (kind, _) in enumerate(stage.filters) if kind.looks_back)
        hashes = LineHashes(**{field.name: getattr(kind, field.name) for field in fields(kind)})
        decisive = [self._resolved.provenance.recipe, stage.max_record_bytes, stage.skip_bad]
        request = xxhash.xxh3_64_hexdigest(msgspec.json.encode(decisive, order="sorted"))
        settings = {field.name: getattr(stage, field.name) for field in fields(stage)}
        settings |= {"tokenizers": [], "filters": [*stage.filters[:at], Loaded(hashes, None)]}
        return HashingStage(**settings, request=request)


def _with_repeats(span: Span, copies: Copies) -> Span:
    span.stretches = [
        replace(one, repeats=copies.in_range(one.input, one.start, None if one.last else one.end))
        for one in span.stretches
    ]
    return span

"""The work of an export: workers write its pieces, and those are joined into its files."""

import os
import pkgutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import msgspec

from silo.dataset.dataset import Dataset
from silo.dataset.mixes.stored import open_data
from silo.dataset.randomness import key_of
from silo.derive.export import losses
from silo.derive.export.base import Exported, ExportFormat
from silo.derive.export.job import Export
from silo.derive.source import demands_of, is_same_request, provenance_of, step_differences, step_of
from silo.engine.attempts import Span
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.engine.runner import Target, Work, carry_out
from silo.engine.worker.memory import MemoryGuard
from silo.engine.worker.protocol import Report, Stage, WorkOrder
from silo.engine.workers import Demands, Workers
from silo.errors import OptionError
from silo.files.large import new_file
from silo.files.paths import Folder, folder_at
from silo.format.layout import INTERIM
from silo.format.manifest import Step
from silo.output.choose import claim_output
from silo.output.exported_files import ExportedFiles
from silo.output.own_files import refuse_if_read
from silo.phrases import bad_option, counted, size_text
from silo.report.progress import Reporter

FORMATS = {
    "megatron": "megatron:Megatron",
    "bin": "flat:Flat",
    "parquet": "parquet:Parquet",
    "jsonl": "jsonl:JsonLinesExport",
}


def export(request: Export, reporter: Reporter, host: Host) -> Outcome:
    if isinstance(request.data, str | os.PathLike):
        request = replace(request, data=open_data(request.data))
    if not isinstance(request.data, Dataset):
        raise bad_option("data", "a dataset or a mix, or its path", request.data)
    exported = _drawn(request)
    if not any(map(len, exported.views)):
        raise OptionError("export: expected a dataset with rows, got an empty view")
    losses.refuse(request, request.data._view)
    for warning in losses.warnings(request, request.data._view):
        reporter.warn(warning)
    return carry_out(request, _Exporting(exported), reporter, host)


def _drawn(request: Export) -> Exported:
    parts, stem = request.data._drawn(request.seed), folder_at(request.out).name
    phases = len(request.data._phase_ids) or 1
    if request.phase is None:
        return Exported(request, stem, parts, phases)
    if request.phase > phases:
        raise bad_option("phase", f"a number up to {phases}", request.phase)
    each = len(parts) // phases
    return Exported(request, stem, parts[(request.phase - 1) * each :][:each], 1)


class _Exporting(Work, Target):
    """Its journal and its pieces are in the hidden folder that has the receipt."""

    def __init__(self, exported: Exported) -> None:
        super().__init__()
        request = self._request = exported.request
        self.path, self.targets, self._views = folder_at(request.out), [self], exported.views
        self._format: ExportFormat = pkgutil.resolve_name(f"{__package__}.{FORMATS[request.to]}")(exported)
        self._names = self._format.names()
        seed = {"seed": request.seed} if request.seed and getattr(request.data, "_part_names", None) else {}
        phases = {"phases": exported.phases} if exported.phases > 1 else {}
        self._step = step_of(request, {"to": request.to, "no_eos": request.no_eos} | seed | phases, self._views)
        is_folder = "/" in self._names[0]
        manifests = [store.manifest for view in set(self._views) for store in view.stores]
        for path in [*([self.path] if is_folder else []), *(self.path.parent / name for name in self._names)]:
            refuse_if_read(path, manifests)
        self._files = ExportedFiles(self.path, is_folder)
        self._is_reused = True

    def claim(self, stack: ExitStack, on_wait: Callable[[], None]) -> None:
        """Takes the lock, unless the export is there already, as it may be in a folder that cannot be written."""
        if self._is_up_to_date() or (self.conflict() and not self._request.may_replace(self.owner)):
            return
        self.output = stack.enter_context(claim_output(self._files.work, on_wait, is_own=True))
        self._files.start(self.output.scratch)

    @property
    def owner(self) -> str:
        return self._files.receipt.owner

    @property
    def damage(self) -> str | None:
        return None

    def conflict(self) -> str | None:
        old = self._earlier_step()
        if old is None or is_same_request(old, self._step) or not self._files.has_any():
            return None
        return f"is another export: {step_differences(old, self._step)}"

    def take_stock(self) -> bool:
        self._is_reused = self._is_up_to_date()
        if not self._is_reused:
            self._files.refuse_foreign(self._names, self._request.overwrite)
        return not self._is_reused

    def begin(self) -> None:
        self.output.begin(provenance_of(self._views[0], self._step), [], [])

    def demands(self) -> Demands:
        demands = demands_of(self._request, self._views)
        return demands._replace(costs=self._format.costs(demands.costs))

    def do(self, workers: Workers) -> None:
        units = self._format.units()
        stem = f"{INTERIM}{key_of(self._step.content, self._step.options, self._step.revision, self._names):016x}"
        names = [f"{stem}-{number}" for number in range(len(units))]
        size = (self.demands().stored_bytes or 0) // len(units)
        pieces = zip(names, units, strict=True)
        spans = (
            Span([piece], size=size, stored_size=size) for piece in pieces if not self.output.has_finished(piece[0])
        )
        stage = PieceStage(self._format, self.output.path)
        workers.run(stage, spans, lambda done: self.output.commit_file(*done), lambda _: self._step.sources[0])
        summary = {"format": self._request.to, "rows": sum(map(len, self._views))}
        self._summary = summary | self._format.join([self.output.path / name for name in names], self._files)

    def publish(self) -> Outcome:
        files = self._files
        if not self._is_reused:
            files.refuse_foreign(self._names, self._request.overwrite)
            files.publish(self._names, self._step, self._summary, self._request.owner)
            self.output.clear()
        written = [str(files.beside / name) for name in files.receipt.files]
        size = sum(map(int, files.receipt.files.values()))
        summary = (files.receipt.summary or {}) | {"files": written, "bytes": size, "reused": self._is_reused}
        return Outcome(summary, list(_lines(summary)))

    def _earlier_step(self) -> Step | None:
        receipt = self._files.receipt
        return msgspec.convert(receipt.request, Step) if receipt.summary else None

    def _is_up_to_date(self) -> bool:
        old, new = self._earlier_step(), self._step
        is_same = old and is_same_request(old, new) and (old.content, old.revision) == (new.content, new.revision)
        return bool(is_same) and self._files.is_whole()


@dataclass(frozen=True)
class PieceStage(Stage):
    runner: ClassVar[str] = "silo.derive.export.run:PieceWriter"

    format: ExportFormat
    folder: Folder


class PieceWriter:
    def __init__(self, stage: PieceStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self._stage, self._heartbeat = stage, memory.heartbeat

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> tuple[str, int]:
        ((name, unit),) = order.stretches
        with new_file(self._stage.folder / name, self._heartbeat) as file:
            self._stage.format.write(unit, file, self._heartbeat)
            return name, file.tell()


def _lines(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for number, name in enumerate(summary["files"]):
        yield "" if number else "exported", name
    state = " (it was up to date)" if summary["reused"] else ""
    yield "size", size_text(summary["bytes"]) + state
    yield "rows", f"{summary['rows']:,}"
    if "tokens" in summary:
        yield "tokens", f"{summary['tokens']:,} as {summary['dtype']}, in {counted(summary['documents'], 'document')}"

"""export, top to bottom."""

import importlib
from collections.abc import Iterator
from typing import Any

import msgspec

from silo.dataset.documents import end_token, is_plain_text
from silo.dataset.mix import Mix
from silo.derive.export import losses
from silo.derive.export.job import Export
from silo.derive.export.stream import Stream
from silo.derive.source import is_same_request, step_of, view_of
from silo.derive.workers import costs_of
from silo.engine.choose import local_planner
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.errors import OptionError, OutputError
from silo.files.paths import folder_at
from silo.format.manifest import Step
from silo.output.exported_files import ExportedFiles
from silo.output.own_files import refuse_if_read
from silo.phrases import counted, flag, size_text
from silo.report.progress import Reporter

_MODULES = {"megatron": "megatron", "bin": "flat", "parquet": "parquet"}
"""Each has `names`, for so many files, and `write`."""


def export(request: Export, reporter: Reporter, host: Host) -> Outcome:
    """Writes the files in this process, since they are one stream to the disk."""
    if request.executor == "ray":
        reporter.note("an export is one stream, so it is written by this process and not on the cluster")
    summary = _write(request, reporter)
    return Outcome(summary, list(_lines(summary)))


def _lines(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for number, name in enumerate(summary["files"]):
        yield "" if number else "exported", name
    state = " (it was up to date)" if summary["reused"] else ""
    yield "size", size_text(summary["bytes"]) + state
    yield "rows", f"{summary['rows']:,}"
    if "tokens" in summary:
        yield "tokens", f"{summary['tokens']:,} as {summary['dtype']}, in {counted(summary['documents'], 'document')}"


def _write(request: Export, reporter: Reporter) -> dict[str, Any]:
    is_mix = isinstance(request.data, Mix)
    parts = request.data._passes_of_parts(request.seed) if is_mix else [[view_of(request.data)]]
    views = [view for passes in parts for view in passes]
    if not any(map(len, views)):
        raise OptionError("export: expected a dataset with rows, got an empty view")
    view, out = views[0], folder_at(request.out)
    format = importlib.import_module(f"{__package__}.{_MODULES[request.to]}")
    losses.refuse(request, view)
    for warning in losses.warnings(request, view):
        reporter.warn(warning)
    ends = not request.no_eos and (request.to != "parquet" or is_plain_text(view))
    stream = Stream(parts, end_token(view, f"pass {flag('no_eos', True)}") if ends else None, request.seed)
    seed = {"seed": request.seed} if is_mix and request.seed else {}
    step = step_of(request, {"to": request.to, "no_eos": request.no_eos} | seed, views)
    names = format.names(out.name)
    is_folder = "/" in names[0]
    for path in [out] * is_folder + [out.parent / name for name in names]:
        refuse_if_read(path, [store.manifest for each in set(views) for store in each.stores])
    waiting = f"another process is writing {out}; waiting for it"
    with ExportedFiles(out, is_folder, lambda: reporter.notice(waiting)) as files:

        def is_done() -> bool:
            if not files.receipt.summary:
                return False
            if is_same_request(old := msgspec.convert(files.receipt.request, Step), step):
                return (old.content, old.revision) == (step.content, step.revision) and files.is_whole()
            if request.may_replace(files.receipt.owner) or not files.has_any():
                return False
            remedy = f"Pass {flag('overwrite', True)} to replace it, or choose another {flag('out')}."
            raise OutputError(f"{out} is another export, of {old.sources[0]} with {old.options}. {remedy}")

        if not (is_reused := is_done()):
            local_planner(request, costs_of(request, view))
            files.claim()
            if not (is_reused := is_done()):
                files.refuse_foreign(names, request.overwrite)
                summary = {"format": request.to, "rows": sum(map(len, views))} | format.write(files, stream, out.name)
                files.refuse_foreign(names := format.names(out.name, files.created), request.overwrite)
                files.publish(names, step, summary | {"eos": stream.eos}, request.owner)
        written = [str(files.beside / name) for name in files.receipt.files]
        size = sum(map(int, files.receipt.files.values()))
        return (files.receipt.summary or {}) | {"files": written, "bytes": size, "reused": is_reused}

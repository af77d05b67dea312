"""export, top to bottom."""

import importlib
from collections.abc import Iterator
from typing import Any

import msgspec

from silo.dataset.documents import end_token, is_chat
from silo.dataset.mix import Mix
from silo.dataset.view import View
from silo.derive.requests import Export
from silo.derive.source import is_same_request, step_of, view_of
from silo.derive.workers import costs_of
from silo.errors import OptionError, OutputError
from silo.executors.choose import local_planner
from silo.executors.pool.process import Host
from silo.phrases import excerpt, flag, listing
from silo.report.progress import Reporter
from silo.store.files import folder_at
from silo.store.manifest import Step
from silo.store.plain_files import ExportedFiles

_MODULES = {"megatron": "megatron", "bin": "flat", "parquet": "parquet"}
"""Each has `names`, for so many files, and `write`."""
_NEARLY_ALL, _MANY_PASSES = 0.9, 10


def export(request: Export, reporter: Reporter, host: Host) -> dict[str, Any]:
    """It is one stream to the disk, which more processes would not speed up."""
    views = request.data._an_epoch() if isinstance(request.data, Mix) else [view_of(request.data)]
    if not any(map(len, views)):
        raise OptionError("export: expected a dataset with rows, got an empty view")
    view, out, format = (
        views[0],
        folder_at(request.out),
        importlib.import_module(f"{__package__}.{_MODULES[request.to]}"),
    )
    if isinstance(request.data, Mix) and (doubt := _doubt_of_mix(request.data)):
        reporter.warn(doubt)
    if request.to != "parquet":
        for warning in _losses(view, request.to):
            reporter.warn(warning)
    ends = not request.no_eos and (request.to != "parquet" or (view.columns == ["input_ids"] and not is_chat(view)))
    eos = end_token(view, f"pass {flag('no_eos', True)}") if ends else None
    step = step_of(request, {"to": request.to, "no_eos": request.no_eos}, views)
    with ExportedFiles(out, lambda: reporter.notice(f"another process is writing {out}; waiting for it")) as files:

        def is_done() -> bool:
            if not files.receipt.summary:
                return False
            if is_same_request(old := msgspec.convert(files.receipt.request, Step), step):
                return (old.content, old.revision) == (step.content, step.revision) and files.is_whole()
            if request.may_replace or not files.has_any():
                return False
            remedy = f"Pass {flag('overwrite', True)} to replace it, or choose another {flag('out')}."
            raise OutputError(f"{out} is an export of {old.sources[0]} with {old.options}. {remedy}")

        if not (is_reused := is_done()):
            local_planner(request, costs_of(request, view))
            files.claim()
            if not (is_reused := is_done()):
                files.refuse_foreign(format.names(out.name), request.overwrite)
                summary = {"format": request.to, "rows": sum(map(len, views))} | format.write(
                    files, views, eos, out.name
                )
                files.refuse_foreign(names := format.names(out.name, files.created), request.overwrite)
                files.publish(names, step, summary | {"eos": eos})
        written = [str(files.beside / name) for name in files.receipt.files]
        size = sum(map(int, files.receipt.files.values()))
        return (files.receipt.summary or {}) | {"files": written, "bytes": size, "reused": is_reused}


def _doubt_of_mix(mix: Mix) -> str | None:
    """A loader would come to the other rows in later epochs, but an export never does."""
    least = 0 if mix._has_chosen_size else _NEARLY_ALL
    odd = [
        f"only {passes:.0%} of {excerpt(name)}" if passes < 1 else f"{excerpt(name)} {passes:,.0f} times"
        for name, passes in mix.passes.items()
        if 0 < passes < least or passes > _MANY_PASSES
    ]
    return f"the export has {', and '.join(odd)}. Set the mix's size with tokens=, or its weights." if odd else None


def _losses(view: View, format: str) -> Iterator[str]:
    remedy = f"{flag('to', 'parquet')} keeps every column."
    if view.schema.names("ids", "id_lists") != ["input_ids"]:
        raise OptionError(
            f"{format} holds one sequence for each row, but the data has {listing(view.columns)}. {remedy}"
        )
    if masks := view.schema.names("mask"):
        yield f"{format} holds only ids, so it loses the mask {listing(masks)}, and all tokens are trained. {remedy}"
    elif others := view.columns[1:]:
        yield f"{format} holds only ids, so it loses the labels and other columns: {listing(others)}. {remedy}"
    if view.has_windows and view.options.get("overlap"):
        yield f"the ids that windows share are written twice. To avoid that, prepare without {flag('max_length')}."

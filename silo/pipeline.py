"""A run, top to bottom."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from silo.buckets.path import Folder, folder_at
from silo.report.advice import advice
from silo.report.progress import Reporter
from silo.report.summary import label_notes
from silo.request import Request
from silo.run.conclusion import conclude
from silo.run.reuse import reusable_shards
from silo.run.setup import set_up
from silo.run.work import Work
from silo.store.folder import claim_folder
from silo.store.output import Output


def run(request: Request, reporter: Reporter) -> dict[str, Any]:
    """Returns the summary; for a dry run, the plan alone."""
    setup = set_up(request, reporter)
    if request.dry_run:
        with Work(request, setup, [], reporter) as work:
            return {"plan": work.plan.as_json() | {"description": work.plan.describe()}}

    out = folder_at(request.out)
    with _claim(out, lambda: reporter.notice(f"another process is preparing {request.out}; waiting for it")) as output:
        skip_bad = request.on_bad == "skip"
        reusable = reusable_shards(
            output, setup.provenance, setup.inputs, setup.stamps, overwrite=request.overwrite, skip_bad=skip_bad
        )
        with Work(request, setup, reusable, reporter) as work:
            is_published = work.is_done and output.is_published(setup.provenance, reusable)
            if not is_published:
                output.begin(setup.provenance, reusable, setup.tokenizer_files)
            outcome = work.nothing_to_do() if work.is_done else work.run(output)
        manifest = conclude(request, setup, output, outcome, is_published)

    for note in label_notes(manifest):
        reporter.note(note)
    for warning in advice(manifest, is_like_another=request.like is not None):
        reporter.warn(warning)
    return manifest.summary


def _claim(out: Folder, on_wait: Callable[[], None]) -> AbstractContextManager[Output[Any]]:
    if isinstance(out, Path):
        return claim_folder(out, on_wait)
    from silo.store.bucket import claim_prefix

    return claim_prefix(out, on_wait)

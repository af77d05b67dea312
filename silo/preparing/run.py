"""A run, top to bottom."""

from collections.abc import Container

import msgspec

from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.errors import OutputError, StorageError
from silo.files import hub
from silo.files.finding import find_files
from silo.files.paths import folder_at
from silo.format.manifest import Manifest
from silo.output.choose import claim_output, look_at_output
from silo.preparing.publish import publish_dataset
from silo.preparing.request import Request
from silo.preparing.resolve import ResolvedRequest, resolve_request
from silo.preparing.reuse import earlier_runs, reusable_shards
from silo.preparing.schedule import Scheduler
from silo.report.account import label_notes, summary_lines
from silo.report.advice import advice
from silo.report.progress import Reporter
from silo.resources.planner import Plan
from silo.sources.readers import format_by_suffix
from silo.tasks.labelling.label_checks import label_advice


def prepare(request: Request, reporter: Reporter, host: Host) -> Outcome:
    resolved = resolve_request(request, reporter)
    if request.dry_run:
        plan = _plan(request, resolved, reporter)
        return Outcome({"plan": plan.as_json() | {"description": plan.describe()}}, [("plan", plan.describe())])
    manifest = _run(request, resolved, reporter, host)
    return Outcome(msgspec.to_builtins(manifest.summary), [("prepared", str(request.out)), *summary_lines(manifest)])


def check_sources(request: Request, pending: Container[str]) -> None:
    """Looks at the inputs, and at the tokenizer and options unless those come from a `pending` dataset."""
    if request.like not in pending:
        resolve_request(request, _Silent())
        return
    for pattern in request.inputs:
        if not hub.is_on_hub(pattern):
            find_files(pattern, None, format_by_suffix)


class _Silent(Reporter):
    def note(self, message: str) -> None:
        """Says nothing, since the run itself will."""

    warn = note


def _plan(request: Request, resolved: ResolvedRequest, reporter: Reporter) -> Plan:
    try:
        found = look_at_output(folder_at(request.out))
        earlier_runs(found, resolved.provenance, request.may_replace(found.owner))
    except (OutputError, StorageError) as error:
        reporter.warn(f"the output would be refused: {error}")
    with Scheduler(request, resolved, [], reporter) as scheduler:
        return scheduler.plan


def _run(request: Request, resolved: ResolvedRequest, reporter: Reporter, host: Host) -> Manifest:
    waiting = f"another process is preparing {request.out}; waiting for it"
    with claim_output(folder_at(request.out), lambda: reporter.notice(waiting)) as output:
        overwrite = request.may_replace(output.owner)
        reusable = reusable_shards(output, resolved, overwrite=overwrite, skip_bad=request.on_bad == "skip")
        with Scheduler(request, resolved, reusable, reporter) as scheduler:
            is_published = scheduler.is_done and output.is_published(resolved.provenance, reusable)
            if not is_published:
                output.begin(resolved.provenance, reusable, resolved.tokenizer_files)
            finished = scheduler.nothing_to_do() if scheduler.is_done else scheduler.run(output, host)
        manifest = publish_dataset(request, resolved, output, finished, is_published)

    for note in label_notes(manifest):
        reporter.note(note)
    doubts = label_advice(resolved.settled, manifest)
    for warning in (*advice(manifest, resolved.settled.schema, is_like_another=request.like is not None), *doubts):
        reporter.warn(warning)
    return manifest

"""The ways into preparing: to do it, to plan it, and to check its sources."""

from collections.abc import Container

from silo.encode.tokenizer import inspect_tokenizer
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.engine.runner import carry_out, refuse_to_spoil
from silo.engine.workers import Workers
from silo.errors import OutputError, StorageError
from silo.files import hub
from silo.files.finding import find_files
from silo.filters import specs
from silo.output.choose import look_at_output
from silo.preparing.request import Request
from silo.preparing.resolve import ResolvedRequest, resolve_request
from silo.preparing.work import Preparing
from silo.report.progress import Reporter
from silo.sources.readers import format_by_suffix


def prepare(request: Request, reporter: Reporter, host: Host) -> Outcome:
    resolved = resolve_request(request, reporter)
    if resolved.settled.task.corpus_task():
        from silo.preparing.by_id.run import prepare_by_id

        return prepare_by_id(request, resolved, reporter, host, prepare_resolved)
    return prepare_resolved(request, resolved, reporter, host)


def prepare_resolved(request: Request, resolved: ResolvedRequest, reporter: Reporter, host: Host) -> Outcome:
    if request.dry_run:
        return _plan(request, Preparing(request, resolved, reporter), reporter, host)
    if request.share:
        from silo.preparing.slice_work import prepare_slice

        return prepare_slice(request, resolved, reporter, host)
    if any(kind.looks_back for kind in resolved.filters):
        from silo.preparing.repeats.work import PreparingWithoutRepeats

        return carry_out(request, PreparingWithoutRepeats(request, resolved, reporter), reporter, host)
    return carry_out(request, Preparing(request, resolved, reporter), reporter, host)


def check_sources(request: Request, pending: Container[str]) -> None:
    """Looks at the inputs, the tokenizer and the options, as far as they do not come from a `pending` output."""
    if not any(source in pending for source in (request.like, *request.inputs)):
        resolve_request(request, _Silent())
        return
    for pattern in request.inputs:
        if not (hub.is_on_hub(pattern) or pattern in pending):
            find_files(pattern, None, format_by_suffix)
    for kind in request.filters:
        specs.with_files_found(kind)
    if request.tokenizer is not None:
        inspect_tokenizer(request.tokenizer, dict(request.special or {}), request.revision)


class _Silent(Reporter):
    def note(self, message: str) -> None:
        """Says nothing, since the run itself will."""

    warn = note


def _plan(request: Request, work: Preparing, reporter: Reporter, host: Host) -> Outcome:
    try:
        work.output = look_at_output(work.path)
        refuse_to_spoil(request, work)
    except (OutputError, StorageError) as error:
        reporter.warn(f"the output would be refused: {error}")
    work.start_from([])
    with Workers(request, work.demands, [], reporter, host) as workers:
        plan = workers.plan
    return Outcome({"plan": plan.as_json() | {"description": plan.describe()}}, [("plan", plan.describe())])

"""Prepares a corpus, and then the questions that refer to it."""

from dataclasses import replace
from typing import Any

from msgspec import structs

from silo.dataset.dataset import open_dataset
from silo.dataset.view import View
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.engine.runner import carry_out, refuse_to_spoil
from silo.engine.workers import Workers
from silo.errors import InputError
from silo.files import hub
from silo.files.durable import writing
from silo.files.paths import folder_at, location_of
from silo.format.layout import CORPUS
from silo.format.manifest import CorpusInfo
from silo.output.choose import look_at_output
from silo.phrases import counted, flag
from silo.preparing.by_id.corpus import Prepare, PreparedCorpus, RawCorpus, is_prepared
from silo.preparing.by_id.tables import ReadLinks, passage_table, read_links
from silo.preparing.publish import refuse_missing_passages
from silo.preparing.request import Request
from silo.preparing.resolve import ResolvedRequest
from silo.preparing.work import Preparing
from silo.report.progress import Reporter
from silo.sources.links.files import LinkFiles
from silo.tasks.passages.lookups import Lookups


def prepare_by_id(
    request: Request, resolved: ResolvedRequest, reporter: Reporter, host: Host, prepare: Prepare
) -> Outcome:
    """Does both steps. `prepare` does one that refers to nothing."""
    task: Any = resolved.settled.task
    files = [LinkFiles(kind, pattern, request.merge_splits) for kind, pattern in task.link_files.items()]
    corpus = (
        PreparedCorpus(request, task, resolved)
        if is_prepared(task.corpus)
        else RawCorpus(request, task, reporter, prepare)
    )
    found: dict[str, str] = {each.kind: each.checksum() for each in files}
    paths = {name: _lasting(path) for name, path in (task.link_files | {"corpus": task.corpus}).items()}
    resolved = _with_settings(resolved, paths | corpus.options, found | {"corpus": corpus.likeness})
    if not request.dry_run:  # The corpus of another job's questions must not be touched.
        untouched = Preparing(request, resolved, reporter)
        untouched.output = look_at_output(untouched.path)
        refuse_to_spoil(request, untouched)
    if outcome := corpus.make(reporter, host):
        return outcome
    if request.dry_run:
        return prepare(request, resolved, reporter, host)
    view = open_dataset(str(folder_at(request.out) / CORPUS))._view
    resolved = _with_settings(resolved, {}, {"the corpus's rows": view.manifest.summary.digest})
    request = replace(request, slice=None, executor="local")  # The tables lie on this machine's disk.
    return carry_out(request, _Joining(request, resolved, reporter, view, files), reporter, host)


def _lasting(path: str) -> str:
    return path if hub.is_on_hub(path) else location_of(path).encode(errors="backslashreplace").decode()


def _with_settings(resolved: ResolvedRequest, options: dict[str, Any], found: dict[str, str]) -> ResolvedRequest:
    recipe = resolved.provenance.recipe
    recipe = structs.replace(recipe, options=recipe.options | options, found=recipe.found | found)
    return replace(resolved, provenance=structs.replace(resolved.provenance, recipe=recipe))


class _Joining(Preparing):
    """Prepares the questions, once the parent has made the tables that workers look their passages up in."""

    def __init__(
        self, request: Request, resolved: ResolvedRequest, reporter: Reporter, corpus: View, files: list[LinkFiles]
    ) -> None:
        super().__init__(request, resolved, reporter)
        self._corpus, self._files = corpus, files

    def take_stock(self) -> bool:
        if super().take_stock() or not self.output.is_published(self._resolved.provenance, self._reusable):
            return True
        self._corpus_info = self.output.manifest.corpus if self.output.manifest else None
        return False

    def do(self, workers: Workers) -> None:
        with writing(self.output.scratch):
            passages = passage_table(self.output.scratch, self._corpus)
            read: dict[str, ReadLinks] = {}
            for files in self._files:
                read[files.kind] = read_links(self.output.scratch, files, passages, workers.plan.drop_page_cache)
                self._check(files, read[files.kind])
        judged = read.get("qrels") or read.get("triples")
        for files in self._files:
            if judged and files.kind in ("run", "scores"):
                self._check_questions(files, read[files.kind], judged)
        self._corpus_info = CorpusInfo(
            digest=self._corpus.manifest.summary.digest,
            passages=len(self._corpus),
            passages_named=sum(links.named for links in read.values()),
            passages_missing=sum(links.missing for links in read.values()),
            queries_judged=judged.count_queries() if judged else 0,
        )
        tables = (links and links.table for links in (judged, read.get("run"), read.get("scores")))
        settled = replace(self._resolved.settled, lookups=Lookups(self._corpus.stores[0], passages, *tables))
        self._resolved = replace(self._resolved, settled=settled)
        if self._left.gaps:
            super().do(workers)
        else:
            self._finish(workers)

    def _check(self, files: LinkFiles, links: ReadLinks) -> None:
        task: Any = self._resolved.settled.task
        if files.kind == "qrels" and task.min_grade is None and links.has_fractions():
            raise InputError(
                f"{files.pattern}: expected grades of relevance, got what look like a run's scores. Pass it as "
                f"{flag('run')} or {flag('scores')}, or say with {flag('min_grade')} which grade makes a positive."
            )
        refuse_missing_passages(links.missing, links.named, self._request.max_bad_share, links.first_missing)
        if links.missing:
            self._reporter.warn(
                f"{flag(files.kind, files.pattern)}: {counted(links.missing, 'id')} left out, since the corpus has no "
                f"such passage or an empty one.{links.first_missing}"
            )

    def _check_questions(self, files: LinkFiles, links: ReadLinks, judged: ReadLinks) -> None:
        """Refuses a run or scores that give no judged question anything, and warns if they leave some out."""
        task: Any = self._resolved.settled.task
        first_rank = task.ranks[0] if files.kind == "run" and task.ranks else 1
        total = lacking = most = 0
        for counts in map(links.table.counts, judged.queries()):
            total, lacking = total + len(counts), lacking + int((counts < first_rank).sum())
            most = max(most, int(counts.max(initial=0)))
        if not most:
            raise InputError(f"{files.pattern}: has none of the questions that are judged. Check that both use one id.")
        if lacking == total:
            raise InputError(f"{files.pattern}: ranks {most:,} passages at most, so lower {flag('ranks')}.")
        if lacking:
            effect = "get no hard negatives from it" if files.kind == "run" else "are dropped"
            self._reporter.warn(
                f"{files.pattern}: has nothing for {lacking:,} of {total:,} judged questions, which {effect}."
            )

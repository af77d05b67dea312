"""The corpus that a request names: files that are yet to be prepared, or a dataset."""

import pkgutil
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from silo.dataset.dataset import open_dataset
from silo.dataset.passages import id_column
from silo.dataset.randomness import key_of
from silo.engine.job import Outcome
from silo.engine.pool.process import Host
from silo.errors import InputError, OptionError
from silo.files.paths import folder_at
from silo.format.layout import CORPUS
from silo.format.opening import is_dataset, read_manifest
from silo.phrases import excerpt, flag, listing
from silo.preparing.inherit import choose
from silo.preparing.request import Request
from silo.preparing.resolve import ResolvedRequest, resolve_request
from silo.report.progress import Reporter
from silo.sources.ids import OWN_IDS, PASSAGE_IDS
from silo.sources.options import ReadOptions
from silo.sources.read import sample
from silo.sources.resolve import Paths, resolve_inputs
from silo.tasks.fields import field_names, first_present

Prepare = Callable[[Request, ResolvedRequest, Reporter, Host], Outcome]
_MUST_AGREE = ("max_passage_length", "title", "passage_prefix", "max_word_pieces", "no_special_tokens")


def is_prepared(name: str) -> bool:
    return is_dataset(name) and not read_manifest(folder_at(name)).holds_text


class RawCorpus:
    """Files of passages. The request's filters apply to them too, and its transform and way of reading do not."""

    def __init__(self, request: Request, task: Any, reporter: Reporter, prepare: Prepare) -> None:
        paths, reading, own = Paths([task.corpus]), ReadOptions(encoding=request.encoding), task.corpus_task()
        own = replace(own, keep=[_id_field(paths, reading, own)])
        out = str(folder_at(request.out) / CORPUS)
        self._request = replace(request, inputs=paths, out=out, transform=None, no_transform=True, merge_splits=True)
        choices = choose(request)._replace(task=own, reading=reading, inherits_kept=False)
        self._resolved, self._prepare = resolve_request(self._request, reporter, choices), prepare
        self.likeness = f"{key_of([info.likeness for info in self._resolved.provenance.inputs]):016x}"
        self.options: dict[str, Any] = {}

    def make(self, reporter: Reporter, host: Host) -> Outcome | None:
        """Prepares the corpus inside the output. It gives the outcome of a plan, or of a slice that is not the last."""
        outcome = self._prepare(self._request, self._resolved, reporter, host)
        return outcome if self._request.dry_run or not outcome.goes_on else None


def _id_field(paths: Paths, reading: ReadOptions, task: Any) -> str:
    wanted = replace(task.expectation(), shape="table", all_columns=True)
    name, records = sample(resolve_inputs(paths, reading, wanted, merges_splits=True))
    field = first_present(records[0], (*OWN_IDS, *PASSAGE_IDS)) if records else OWN_IDS[0]
    if field is None or (records and "text" not in records[0]):
        raise InputError(
            f"{name}: expected passages with fields such as '_id' and 'text', found "
            f"{listing(field_names(records[0]))}. Prepare it alone, with {flag('only', 'passages')}, {flag('fields')} "
            f"for the text and {flag('keep')} for the id, and give that folder as {flag('corpus')}."
        )
    return field


class PreparedCorpus:
    """A dataset of passages, or one of questions that has such a corpus."""

    def __init__(self, request: Request, task: Any, resolved: ResolvedRequest) -> None:
        data = open_dataset(task.corpus)
        self._request, self._view = request, (data._view if data.corpus is None else data.corpus._view)
        view, named = self._view, flag("corpus", task.corpus)
        if view.columns != ["passage_ids"] or not id_column(view):
            how = f"{flag('only', 'passages')} and {flag('keep')} for their id"
            raise OptionError(f"{named}: expected passages that were prepared with {how}")
        if view.manifest.tokenizers[-1].sha256 != resolved.tokenizers[-1].spec.facts.sha256:
            raise OptionError(f"{named} was prepared with another tokenizer. Give its files, to prepare them again.")
        stored = view.options | {"passage_prefix": view.schema.parts[0].prefix}
        asked = task.corpus_task().options()
        given = {*(request.task.given() if request.task else ()), "no_special_tokens", "max_word_pieces"}
        given |= {"passage_prefix"} if "prefix" in given else set()
        for name in (name for name in _MUST_AGREE if name in given and asked[name] != stored[name]):
            both = f"{flag(name).rstrip('=')} {excerpt(stored[name])}, and not {excerpt(asked[name])}"
            raise OptionError(f"{named} was prepared with {both}. Give its files, to prepare them again.")
        self.likeness = view.manifest.summary.digest
        self.options = {name: stored[name] for name in _MUST_AGREE if asked[name] != stored[name]}
        """Those of the task's options that the corpus has settled otherwise."""

    def make(self, reporter: Reporter, host: Host) -> Outcome | None:
        if self._request.share:
            raise OptionError(f"{flag('slice')} divides the work on the corpus, which is done. Leave it out.")
        if not self._request.dry_run:
            share = pkgutil.resolve_name("silo.derive.shared_corpus:share_corpus")  # It may have to be copied.
            share(self._view.stores[0], self._request, folder_at(self._request.out), reporter, host)
        return None

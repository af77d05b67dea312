"""A run, top to bottom."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import msgspec

from silo.buckets.path import Folder, folder_at
from silo.errors import InputError, OutputError
from silo.phrases import counted, listing
from silo.report.advice import advice
from silo.report.figures import statistics_as_json
from silo.report.progress import Reporter
from silo.report.summary import dropped_text, label_notes, summarise
from silo.request import Request
from silo.run.job import changed_input
from silo.run.reuse import reusable_shards
from silo.run.setup import Setup, set_up
from silo.run.work import Outcome, Work
from silo.sources.inputs import stamps_of
from silo.store.folder import claim_folder
from silo.store.gathering import gather
from silo.store.manifest import FORMAT_VERSION, REJECTED, STATISTICS, TOKENIZER_FILES, Manifest
from silo.store.output import Contents, Output
from silo.store.rejects import rejected_records
from silo.store.statistics import Statistics
from silo.tasks import labels

FEWEST_BAD_TO_FAIL = 100


def run(request: Request, reporter: Reporter) -> dict[str, Any]:
    """Returns the summary; for a dry run, the plan alone."""
    setup = set_up(request, reporter)
    if request.dry_run:
        with Work(request, setup, [], reporter) as work:
            return {"plan": work.plan.as_json() | {"description": work.plan.describe()}}

    out = folder_at(request.out)
    with _claim(out, lambda: reporter.notice(f"another process is preparing {request.out}; waiting for it")) as folder:
        skip_bad = request.on_bad == "skip"
        kept = reusable_shards(
            folder, setup.provenance, setup.inputs, setup.stamps, overwrite=request.overwrite, skip_bad=skip_bad
        )
        with Work(request, setup, kept, reporter) as work:
            is_published = work.is_done and folder.is_published(setup.provenance, kept)
            if not is_published:
                folder.begin(setup.provenance, kept, setup.tokenizer_files)
            outcome = work.nothing_to_do() if work.is_done else work.run(folder)

        for source, before, now in zip(setup.inputs, setup.stamps, stamps_of(setup.inputs), strict=True):
            if now != before:
                raise changed_input(source.name)
        statistics, lines = (
            (folder.manifest.statistics, []) if is_published and folder.manifest else gather(out, outcome.shards)
        )
        manifest = _manifest(setup, outcome, statistics)
        if problem := _too_little_kept(manifest.summary, request.max_bad_share):
            first = next(rejected_records(out, manifest.shards, setup.provenance.inputs), None)
            raise InputError(
                problem + (" The first bad record: {file}, line {line}: {error}.".format(**first) if first else "")
            )
        if folder.manifest and not request.overwrite:
            _refuse_to_renumber(out, folder.manifest, manifest)
        if not is_published:
            folder.publish(manifest, _other_files(out, setup, manifest) | {STATISTICS: lines.copy})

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


def _other_files(out: Folder, setup: Setup, manifest: Manifest) -> Contents:
    def rejected() -> Iterator[bytes]:
        for entry in rejected_records(out, manifest.shards, setup.provenance.inputs):
            yield msgspec.json.encode(entry) + b"\n"

    tokenizers = zip(TOKENIZER_FILES, setup.tokenizer_files, strict=False)
    contents: Contents = {name: [content].copy for name, content in tokenizers}
    return contents | ({REJECTED: rejected} if manifest.summary["rejected"] else {})


def _manifest(setup: Setup, outcome: Outcome, statistics: Statistics | None) -> Manifest:
    seen: dict[str, set[str]] = {}
    for shard in outcome.shards:
        for column, names in shard.labels.items():
            seen.setdefault(column, set()).update(names)
            labels.check_count(column, len(seen[column]))
    manifest = Manifest(
        format="silo",
        format_version=FORMAT_VERSION,
        provenance=setup.provenance,
        tokenizers=[spec.facts for spec in setup.tokenizers],
        labels={column: labels.ordered(names) for column, names in seen.items()} | setup.settled.known_labels,
        summary=summarise(outcome.shards, outcome.reused, outcome.retries, outcome.encoder, outcome.plan.as_json()),
        shards=outcome.shards,
        statistics=statistics if statistics and statistics.shards else None,
    )
    manifest.summary["statistics"] = statistics_as_json(manifest)
    return manifest


def _too_little_kept(summary: dict[str, Any], max_bad_share: float) -> str | None:
    records, rejected = summary["records"], summary["rejected"]
    if not summary["rows"]:
        fates = ", ".join(filter(None, [dropped_text(summary), f"{rejected:,} bad" if rejected else ""]))
        found = f"none of {counted(records, 'record')} was kept ({fates})" if records else "the input has no records"
        return f"expected at least one row, but {found}. Check the input, its fields and the length options."
    if rejected >= FEWEST_BAD_TO_FAIL and rejected > records * max_bad_share:
        return (
            f"{rejected:,} of {records:,} records are bad ({rejected / records:.1%}), more than the "
            f"{max_bad_share:.1%} "
            "allowed. Mend the input, or raise --max-bad-share."
        )
    return None


def _refuse_to_renumber(out: Folder, old: Manifest, new: Manifest) -> None:
    for column, before in old.labels.items():
        after = new.labels.get(column, [])
        old_ids = {name: number for number, name in enumerate(before)}
        if any(old_ids.get(name, number) != number for number, name in enumerate(after)):
            raise OutputError(
                f"{out}: the new input would renumber the labels of {column} from {listing(before)} to "
                f"{listing(after)}, "
                "which spoils any model trained on the old ids. Pass --overwrite to accept that, with --labels "
                "to fix the order."
            )

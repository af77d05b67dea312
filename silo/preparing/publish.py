"""From finished shards to a dataset: the last checks, and the manifest."""

from typing import Any, NamedTuple

import msgspec

from silo.errors import InputError, OutputError
from silo.files.paths import Folder
from silo.format import digest
from silo.format.counts import Summary
from silo.format.layout import REJECTED, REMOVED, STATISTICS, TOKENIZER_FILES
from silo.format.manifest import FORMAT_VERSION, CorpusInfo, Manifest, Shard
from silo.format.shard_statistics import gather
from silo.format.statistics import Statistics
from silo.output.base import Contents, Output
from silo.output.left_out import rejected_records, removed_records
from silo.phrases import counted, flag, listing
from silo.preparing.request import Request
from silo.preparing.resolve import ResolvedRequest
from silo.preparing.shard_stage import changed_input
from silo.report.account import dropped_text
from silo.report.advice import refuse_lost_text
from silo.report.figures import statistics_as_json
from silo.resources.planner import Plan
from silo.sources.inputs import stamps_of
from silo.tasks import specials
from silo.tasks.base import SettledTask
from silo.tasks.labelling import labels
from silo.tasks.labelling.label_checks import refuse_ambiguous_labels

FEWEST_BAD_TO_FAIL = 100


class FinishedShards(NamedTuple):
    shards: list[Shard]
    reused: int
    plan: Plan
    retries: int
    encoder: str
    corpus: CorpusInfo | None = None


def publish_dataset(
    request: Request, resolved: ResolvedRequest, output: Output[Any], finished: FinishedShards, is_published: bool
) -> Manifest:
    """Publishes the dataset, unless it is there already or should not be."""
    _require_whole_inputs(finished.shards, resolved)
    for number, (before, now) in enumerate(zip(resolved.stamps, stamps_of(resolved.inputs), strict=True)):
        if now != before:
            raise changed_input(resolved.inputs[number].name)
    earlier = output.manifest
    statistics, lines = (earlier.statistics, []) if is_published and earlier else gather(output.path, finished.shards)
    manifest = _manifest(resolved, finished, statistics)
    rejected = rejected_records(output.path, manifest.shards, resolved.provenance.inputs)
    refuse_missing_passages(manifest.summary.passages_missing, manifest.summary.passages_named, request.max_bad_share)
    if problem := _too_little_kept(manifest.summary, request.max_bad_share):
        first = next(rejected, None)
        shown = " The first bad record: {file}, line {line}: {error}.".format(**first) if first else ""
        raise InputError(problem + shown)
    if resolved.checks_specials and not is_published:
        specials.check_all_records(resolved.settled.task, manifest.summary)
    if not is_published:
        refuse_ambiguous_labels(resolved.settled, manifest)
        resolved.settled.task.check_all(manifest.summary)
        if not request.allow_unknown:
            refuse_lost_text(manifest)
    if earlier and not request.may_replace(earlier.provenance.owner):
        _refuse_to_renumber(output.path, earlier, manifest)
    if not is_published:
        files = zip(TOKENIZER_FILES, resolved.tokenizer_files, strict=False)
        contents: Contents = {name: [file] for name, file in files}
        if manifest.summary.rejected:
            contents[REJECTED] = (msgspec.json.encode(entry) + b"\n" for entry in rejected)
        if manifest.summary.removed:
            removed = removed_records(output.path, manifest.shards, resolved.provenance.inputs)
            contents[REMOVED] = (msgspec.json.encode(entry) + b"\n" for entry in removed)
        output.publish(manifest, contents | {STATISTICS: lines})
    return manifest


def _require_whole_inputs(shards: list[Shard], resolved: ResolvedRequest) -> None:
    """Checks that the shards cover every input once.

    The last guard against rows that are lost or doubled in silence.
    """
    position = (0, 0)
    for part in (part for shard in shards for part in shard.parts):
        if (part.input, part.start) != position:
            break
        position = (part.input + 1, 0) if part.last else (part.input, part.end)
    else:
        if position == (len(resolved.inputs), 0):
            return
    name = resolved.inputs[min(position[0], len(resolved.inputs) - 1)].name
    raise OutputError(f"{name}: the shards do not join up at offset {position[1]:,}. Prepare it in an empty folder.")


def _manifest(resolved: ResolvedRequest, finished: FinishedShards, statistics: Statistics | None) -> Manifest:
    seen: dict[str, set[str]] = {}
    for shard in finished.shards:
        for column, names in shard.labels.items():
            seen.setdefault(column, set()).update(names)
            labels.check_count(column, len(seen[column]))
    summary = Summary.of(
        (shard.counts for shard in finished.shards),
        digest=digest.fold((shard.digest, shard.rows) for shard in finished.shards),
        shards=len(finished.shards),
        shards_reused=finished.reused,
        retries=finished.retries,
        encoder=finished.encoder,
        plan=finished.plan.as_json(),
        encoder_reason=resolved.slow_because if finished.encoder != "kernel" else None,
    )
    if corpus := finished.corpus:
        summary.passages_named += corpus.passages_named
        summary.passages_missing += corpus.passages_missing
        summary.queries_missing = max(0, corpus.queries_judged - summary.queries_judged)
    manifest = Manifest(
        format="silo",
        format_version=FORMAT_VERSION,
        provenance=resolved.provenance,
        tokenizers=[tokenizer.spec.facts for tokenizer in resolved.tokenizers],
        labels=_classes(resolved.settled, seen),
        summary=summary,
        shards=finished.shards,
        statistics=statistics if statistics and statistics.shards else None,
        schema=resolved.settled.schema,
        training_labels=resolved.settled.training_labels,
        corpus=finished.corpus,
    )
    summary.statistics = statistics_as_json(manifest)
    return manifest


def _classes(settled: SettledTask, seen: dict[str, set[str]]) -> dict[str, list[str]]:
    classes = {column: labels.classes_among(names) for column, names in seen.items()} | settled.known_labels
    for column, implied in settled.implied_labels.items():
        classes[column] = [*classes[column], *(name for name in implied if name in seen.get(column, ()))]
    return classes


def _too_little_kept(summary: Summary, max_bad_share: float) -> str | None:
    records, rejected = summary.records, summary.rejected
    if not summary.rows:
        fates = ", ".join(filter(None, [dropped_text(summary), f"{rejected:,} bad" if rejected else ""]))
        found = f"none of {counted(records, 'record')} was kept ({fates})" if records else "the input has no records"
        if summary.dropped.get("no_label"):
            return f"expected at least one row, but {found}. To store them, pass {flag('keep_unlabelled', True)}."
        if summary.dropped.get("no_positive") and summary.queries_missing:
            return f"expected at least one row, but {found}. Check that the judgments use these questions' ids."
        if summary.dropped.get("no_positive") and summary.queries_judged:
            return f"expected at least one row, but {found}. Check their grades, and that {flag('scores')} has them."
        if summary.removed:
            return f"expected at least one row, but {found}. Check that the filters and the transform suit this text."
        return f"expected at least one row, but {found}. Check the input, its fields and the length options."
    if rejected >= FEWEST_BAD_TO_FAIL and rejected > records * max_bad_share:
        return (
            f"{rejected:,} of {records:,} records are bad ({rejected / records:.1%}), more than the "
            f"{max_bad_share:.1%} allowed. Mend the input, or raise {flag('max_bad_share')}."
        )
    return None


def refuse_missing_passages(missing: int, named: int, max_bad_share: float, first: str = "") -> None:
    """Refuses ids of which so many are not in the corpus that they are probably those of another."""
    if missing > named * max_bad_share and (missing >= FEWEST_BAD_TO_FAIL or 2 * missing > named):
        raise InputError(
            f"{missing:,} of {named:,} ids of passages are not in the corpus ({missing / named:.1%}), more than the "
            f"{max_bad_share:.1%} allowed.{first} Check that they belong to this {flag('corpus')}, or raise "
            f"{flag('max_bad_share')} to leave them out."
        )


def _refuse_to_renumber(out: Folder, old: Manifest, new: Manifest) -> None:
    for column, before in old.labels.items():
        after = new.labels.get(column, [])
        old_ids = {name: number for number, name in enumerate(before)}
        if any(old_ids.get(name, number) != number for number, name in enumerate(after)):
            raise OutputError(
                f"{out}: the new input would renumber the labels of {column} from {listing(before)} to "
                f"{listing(after)}, which spoils any model trained on the old ids. Pass {flag('overwrite', True)} to "
                f"accept that, with {flag('labels')} to fix the order."
            )

"""The account of a run, as text."""

from collections.abc import Iterator

from silo.format.counts import Summary
from silo.format.layout import CONFLICTS
from silo.format.manifest import Manifest
from silo.phrases import counted, listing
from silo.report.figures import statistics_lines

_NOTED_LABELS = 20


def dropped_text(summary: Summary) -> str:
    return _by_name(summary.dropped)


def summary_lines(manifest: Manifest, most_words: int = 3, with_lengths: bool = True) -> Iterator[tuple[str, str]]:
    summary = manifest.summary
    dropped = sum(summary.dropped.values())
    reasons = f" ({dropped_text(summary)})" if dropped else ""
    fates = f"{summary.kept:,} kept, {dropped:,} dropped{reasons}, {summary.rejected:,} rejected"
    made = f", made of {summary.records - summary.records_added:,} by the transform" if summary.records_added else ""
    yield "records", f"{summary.records:,}{made}: {fates}"
    if summary.rewritten:
        yield "rewritten", _by_name(summary.rewritten)
    if summary.unjudged:
        yield "not judged", f"{_by_name(summary.unjudged)}: the rules have no thresholds for these languages"
    if not manifest.holds_text:
        yield from _lines_on_rows(manifest, most_words, with_lengths)
    reused = "all were up to date" if summary.shards_reused == summary.shards else f"{summary.shards_reused:,} reused"
    why = f", because {summary.encoder_reason}" if summary.encoder_reason else ""
    encoder = "silo's kernel" if summary.encoder == "kernel" else f"tokenizers alone{why}"
    has_encoded = not (manifest.provenance.derivation or manifest.holds_text)
    yield "shards", f"{summary.shards:,} ({reused})" + (f", encoded by {encoder}" if has_encoded else "")
    yield "digest", summary.digest


def _by_name(counts: dict[str, int]) -> str:
    """Lists counts, with the highest first."""
    return ", ".join(f"{count:,} {name}" for name, count in sorted(counts.items(), key=lambda pair: -pair[1]) if count)


def _lines_on_rows(manifest: Manifest, most_words: int, with_lengths: bool) -> Iterator[tuple[str, str]]:
    summary = manifest.summary
    windowed = f", {counted(summary.windowed, 'record')} in several windows" if summary.windowed else ""
    yield "rows", f"{summary.rows:,} with {counted(summary.tokens, 'token')}{windowed}"
    if summary.trained_tokens:
        yield (
            "trained",
            f"{counted(summary.trained_tokens, 'token')}, {summary.trained_tokens / summary.tokens:.1%} of all",
        )
    if summary.truncated:
        yield "truncated", f"{counted(summary.truncated, 'record')} lost {counted(summary.tokens_cut, 'token')}"
    if summary.capped_words:
        yield "capped", f"{counted(summary.capped_words, 'word')} lost {counted(summary.tokens_capped, 'piece')}"
    if manifest.corpus:
        yield "corpus", counted(manifest.corpus.passages, "passage")
    if summary.passages_missing:
        yield "not in the corpus", f"{summary.passages_missing:,} of the {summary.passages_named:,} ids of passages"
    if summary.queries_missing:
        yield "not in the input", f"{counted(summary.queries_missing, 'question')} with judgments"
    if summary.passages_unscored:
        yield "without a score", counted(summary.passages_unscored, "passage")
    if summary.passages_cut:
        yield "left out", counted(summary.passages_cut, "passage")
    spans = {
        "moved": summary.spans_moved,
        "dropped": summary.spans_dropped,
        "inside a word": summary.spans_inside_words,
    }
    if any(spans.values()):
        yield "spans", ", ".join(f"{count:,} {fate}" for fate, count in spans.items() if count)
    if summary.unanswerable:
        yield "no answer", counted(summary.unanswerable, "question")
    if summary.different_labels:
        equal = f"{counted(summary.different_labels, 'record')} kept for differing only in label or answer"
        yield "conflicts", f"{equal}; see {CONFLICTS}"
    if summary.test_items:
        yield "test items", f"{summary.test_items:,}: {summary.test_items_too_short:,} too short to look for"
    yield from statistics_lines(manifest, most_words, with_lengths)


def label_notes(manifest: Manifest) -> Iterator[str]:
    recipe = manifest.provenance.recipe
    kind = recipe.options.get("label_kind")
    if kind == "number":
        yield "label: a number"
    for column, names in manifest.labels.items():
        shown = ", ".join(f"{number}={listing([name])}" for number, name in enumerate(names[:_NOTED_LABELS]))
        rest = f" and {len(names) - _NOTED_LABELS:,} more" if len(names) > _NOTED_LABELS else ""
        is_multi = (recipe.found.get(f"label {column}") or kind) in ("multi", "multi-hot")
        yield f"{column} ({'multi-label' if is_multi else 'class'}): {shown or 'none'}{rest}"

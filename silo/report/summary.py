"""The account of a run: as JSON, as text, and as warnings where something is off."""

from collections.abc import Iterator
from typing import Any

import msgspec

from silo.phrases import counted, listing
from silo.store import digest
from silo.store.counts import total
from silo.store.manifest import REJECTED, Manifest, Shard

TRUNCATION_WARNING_SHARE = 0.05
CAP_WARNING_SHARE = 0.02
UNLABELLED_WARNING_SHARE = 0.1


def summarise(shards: list[Shard], reused: int, retries: int, encoder: str, plan: dict[str, Any]) -> dict[str, Any]:
    counts = msgspec.structs.asdict(total(shard.counts for shard in shards))
    del counts["ends_with_eos"]
    counts["dropped"] = {"empty": 0} | counts["dropped"]
    return counts | {
        "digest": digest.fold((shard.digest, shard.rows) for shard in shards),
        "shards": len(shards),
        "shards_reused": reused,
        "retries": retries,
        "encoder": encoder,
        "plan": plan,
    }


def dropped_text(summary: dict[str, Any]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in summary["dropped"].items() if count)


def summary_lines(summary: dict[str, Any]) -> Iterator[tuple[str, str]]:
    dropped = sum(summary["dropped"].values())
    reasons = f" ({dropped_text(summary)})" if dropped else ""
    yield (
        "records",
        f"{summary['records']:,}: {summary['kept']:,} kept, {dropped:,} dropped{reasons}, {summary['rejected']:,} "
        "rejected",
    )
    windowed = f", {counted(summary['windowed'], 'record')} in several windows" if summary["windowed"] else ""
    yield "rows", f"{summary['rows']:,} with {counted(summary['tokens'], 'token')}{windowed}"
    if summary["truncated"]:
        yield "truncated", f"{counted(summary['truncated'], 'record')}, by {counted(summary['tokens_cut'], 'token')}"
    if summary["capped_words"]:
        yield "capped", f"{counted(summary['capped_words'], 'word')}, by {counted(summary['tokens_capped'], 'piece')}"
    if summary["passages_cut"]:
        yield "left out", counted(summary["passages_cut"], "passage")
    yield "shards", f"{summary['shards']:,} ({summary['shards_reused']:,} reused), encoder: {summary['encoder']}"
    yield "digest", summary["digest"]


def label_notes(manifest: Manifest) -> Iterator[str]:
    kind = manifest.provenance.recipe.options.get("label_kind")
    if kind == "number":
        yield "label: a number"
    for column, names in manifest.labels.items():
        shown = ", ".join(f"{number}={listing([name])}" for number, name in enumerate(names[:20]))
        rest = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
        yield f"{column} ({'multi-label' if kind == 'multi' else 'class'}): {shown}{rest}"


def advice(manifest: Manifest, is_like_another: bool) -> Iterator[str]:
    summary, recipe = manifest.summary, manifest.provenance.recipe
    before = max(1, summary["tokens"] + summary["tokens_cut"] + summary["tokens_capped"])
    length = "--max-passage-length or --max-query-length" if recipe.task == "retrieval" else "--max-length"
    if summary["over_model_limit"]:
        limit = min(facts.model_max_length or 2**62 for facts in manifest.tokenizers)
        yield (
            f"{counted(summary['over_model_limit'], 'sequence')} longer than the model's limit of {limit} tokens. "
            f"Pass {length} {limit}."
        )
    if (share := summary["tokens_cut"] / before) > TRUNCATION_WARNING_SHARE:
        windows = ", or keep them with --overflow window" if recipe.task in ("text", "pairs", "words") else ""
        yield f"truncation lost {share:.0%} of the tokens. Raise {length}{windows}."
    if (share := summary["tokens_capped"] / before) > CAP_WARNING_SHARE:
        yield (
            f"the cap on words removed {share:.0%} of the tokens. Raise --max-word-pieces, or check that the "
            "tokenizer suits the text."
        )
    if summary["windowed"] and recipe.options.get("label"):
        yield (
            f"{counted(summary['windowed'], 'labelled record')} became several windows, and each window carries "
            "its record's label."
        )
    if (unlabelled := summary["dropped"].get("no_label", 0)) > summary["records"] * UNLABELLED_WARNING_SHARE:
        yield (
            f"{counted(unlabelled, 'record')} dropped for having no label. If '-' is a label here, list it in --labels."
        )
    if summary["rejected"]:
        yield f"{counted(summary['rejected'], 'bad record')} left out; see {REJECTED} in the output."
    if summary["unknown_labels"]:
        yield f"{counted(summary['unknown_labels'], 'unknown label')} stored as -100."
    if is_like_another and (dropped := sum(summary["dropped"].values())):
        yield (
            f"{counted(dropped, 'record')} dropped ({dropped_text(summary)}), so a score on this data is not one "
            "on all of it."
        )

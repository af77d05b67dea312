"""A line for each thing about a dataset that is probably not what its user wants."""

from collections.abc import Iterator
from dataclasses import fields

from silo.errors import InputError
from silo.format.counts import Counts, dropped_by_silo, missed_by_reason
from silo.format.layout import REJECTED
from silo.format.manifest import Manifest
from silo.format.statistics import Statistics
from silo.options import essence
from silo.phrases import NO_LIMIT, counted, excerpt, flag
from silo.schema import Schema
from silo.tasks import task_class
from silo.tasks.specials import is_in_doubt

TRUNCATION_WARNING_SHARE = 0.05
CAP_WARNING_SHARE = 0.02
UNLABELLED_WARNING_SHARE = 0.1
UNKNOWN_WARNING_SHARE = 0.03
SPECIAL_WARNING_SHARE = 0.01
MOST_LOST_SHARE = 0.2
MOST = 0.5
LONG_WORD_PIECES = 200


def refuse_lost_text(manifest: Manifest) -> None:
    statistics = manifest.statistics or Statistics()
    shares = [lost / max(1, count) for lost, count in zip(statistics.lost, statistics.characters, strict=True)]
    if (share := max(shares, default=0)) > MOST_LOST_SHARE:
        names = " or ".join(dict.fromkeys(facts.name for facts in manifest.tokenizers))
        raise InputError(
            f"{share:.0%} of the characters in a field are unknown to {names}, so a model would never see them. Choose "
            f"a tokenizer for the text's language, and check its encoding. To go on all the same, pass "
            f"{flag('allow_unknown', True)}; the shards are kept."
        )


def advice(manifest: Manifest, schema: Schema, is_like_another: bool) -> Iterator[str]:
    summary, recipe = manifest.summary, manifest.provenance.recipe
    before = max(1, summary.tokens + summary.tokens_cut + summary.tokens_capped)
    task, limits = task_class(recipe.task), sorted({schema[name].limit for name in schema.names("ids", "id_lists")})
    length = " or ".join(map(flag, limits))
    overflows = next((essence(field.type)[1] for field in fields(task) if field.name == "overflow"), ())
    # Plain text without a limit is for packing or for an export, which take rows of any length.
    is_corpus = schema.names() == ["input_ids"] and not recipe.chat and not recipe.options.get("max_length")
    if summary.over_model_limit and not is_corpus:
        limit = min(facts.model_max_length or NO_LIMIT for facts in manifest.tokenizers)
        remedy = f"Pass {' or '.join(flag(name, limit) for name in limits)}"
        if schema.names() == ["input_ids"]:
            remedy += f", with {flag('overflow', 'window')} to keep all of the text"
        yield (
            f"{counted(summary.over_model_limit, 'sequence')} longer than the model's limit of {limit} tokens. "
            f"{remedy}."
        )
    if (share := summary.tokens_cut / before) > TRUNCATION_WARNING_SHARE:
        remedy = f", or keep them with {flag('overflow', 'window')}" * ("window" in overflows)
        if "turns" in overflows and recipe.options["overflow"] == "truncate":
            remedy = f", or pass {flag('overflow', 'turns')}, since an answer that is cut has no end token"
        cause = flag(task.truncated_by) if task.truncated_by else length
        yield f"truncation lost {share:.0%} of the tokens. Raise {cause}{remedy}."
    elif (share := summary.truncated / max(1, summary.kept)) > MOST and not task.usually_cuts:
        yield f"{share:.0%} of the records were truncated, if only a little. Raise {length}."
    if (share := dropped_by_silo(summary).get("too_long", 0) / max(1, summary.records)) > TRUNCATION_WARNING_SHARE:
        yield f"{share:.0%} of the records were dropped for their length. Raise {length}."
    if (share := summary.tokens_capped / before) > CAP_WARNING_SHARE:
        yield (
            f"the cap on words removed {share:.1%} of the tokens. Raise {flag('max_word_pieces')}, or check that the "
            "tokenizer suits the text."
        )
    yield from _on_the_text(manifest, is_corpus)
    if summary.windowed and recipe.options.get("label"):
        yield (
            f"{counted(summary.windowed, 'labelled record')} became several windows, and each window carries "
            "its record's label."
        )
    unlabelled = dropped_by_silo(summary).get("no_label", 0)
    if unlabelled > summary.records * UNLABELLED_WARNING_SHARE and "keep_unlabelled" in recipe.options:
        yield (
            f"{counted(unlabelled, 'record')} dropped for having no label. To store such records, pass "
            f"{flag('keep_unlabelled', True)}."
        )
    if manifest.labels.get("label") == [] and not any(shard.labels.get("label") for shard in manifest.shards):
        yield f"no record has a label in {excerpt(recipe.options['label'])}. If that is wrong, check {flag('label')}."
    counts = Counts.total(shard.counts for shard in manifest.shards)
    if counts.untagged and schema.names("word_label"):
        yield f"{counted(counts.untagged, 'record')} without the field of labels that others have, stored with -100."
    yield from task.advice(summary, is_like_another)
    if summary.rejected:
        yield f"{counted(summary.rejected, 'bad record')} left out; see {REJECTED} in the output."
    if summary.unknown_labels:
        yield f"{counted(summary.unknown_labels, 'unknown label')} stored as -100."
    if is_like_another and (missed := missed_by_reason(summary)):
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in missed.items())
        yield (
            f"{counted(sum(missed.values()), 'record')} dropped ({reasons}), so a model gets no chance at them. "
            "data.predictions counts them as missed, but a loss or a metric over the rows leaves them out."
        )


def _on_the_text(manifest: Manifest, is_corpus: bool) -> Iterator[str]:
    if (statistics := manifest.statistics) is None:
        return
    if (share := statistics.unknown / max(1, statistics.pieces)) > UNKNOWN_WARNING_SHARE:
        names = " or ".join(facts.name for facts in manifest.tokenizers)
        yield (
            f"{share:.0%} of the tokens are unknown to {names}, so it is probably the wrong tokenizer for this text. "
            "Check its language and the text's encoding."
        )
    options = manifest.provenance.recipe.options
    is_rare = is_corpus and sum(statistics.special.values()) < SPECIAL_WARNING_SHARE * manifest.summary.records
    if statistics.special and not is_rare and not options["specials_as_tokens"] and not is_in_doubt(manifest.summary):
        commonest = sorted(statistics.special.items(), key=lambda found: (-found[1], found[0]))[:3]
        shown = ", ".join(f"{excerpt(token)} {counted(count, 'time')}" for token, count in commonest)
        yield (
            f"the text itself spells special tokens ({shown}), and they stay text. If the tokens are meant, pass "
            f"{flag('specials_as_tokens', True)}."
        )
    worst = next(iter(statistics.long_words), None)
    if worst and worst.size >= LONG_WORD_PIECES and not (options["max_word_pieces"] or is_corpus):
        yield (
            f"a word of record {worst.record:,} in {manifest.provenance.inputs[worst.input].name} has "
            f"{worst.size:,} pieces. If such words are noise, cap them with {flag('max_word_pieces')}."
        )

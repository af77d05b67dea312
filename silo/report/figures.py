"""A dataset's statistics as JSON and as text."""

from collections.abc import Iterator
from typing import Any

from silo.format.manifest import Manifest
from silo.format.statistics import Outlier
from silo.phrases import counted


def statistics_as_json(manifest: Manifest) -> dict[str, Any] | None:
    if (statistics := manifest.statistics) is None or manifest.holds_text:
        return None

    def place(outlier: Outlier) -> dict[str, Any]:
        return {"file": manifest.provenance.inputs[outlier.input].name, "record": outlier.record}

    longest = {outlier.name: place(outlier) for outlier in statistics.long_sequences}
    return {
        "lengths": {
            column: {
                "before": statistics.before[column].percentiles(),
                "after": after.percentiles(),
                "longest": longest.get(column),
            }
            for column, after in statistics.after.items()
        },
        "words": statistics.words,
        "pieces_per_word": round(statistics.pieces / max(1, statistics.words), 4),
        "unknown_tokens": statistics.unknown,
        "unknown_share": round(statistics.unknown / max(1, statistics.pieces), 6),
        "special_tokens_in_text": dict(sorted(statistics.special.items())),
        "long_words": [{"word": word.name, "pieces": word.size, **place(word)} for word in statistics.long_words],
        "vocab_sizes": [facts.vocab_size for facts in manifest.tokenizers],
        "shards_covered": statistics.shards,
    }


def percentiles_text(percentiles: dict[str, int]) -> str:
    return ", ".join(f"{name} {length:,}" for name, length in percentiles.items())


def statistics_lines(manifest: Manifest, most_words: int, with_lengths: bool) -> Iterator[tuple[str, str]]:
    if (statistics := manifest.statistics) is None:
        return

    def place(outlier: Outlier) -> str:
        return f" (record {outlier.record:,} of {manifest.provenance.inputs[outlier.input].name})"

    longest = {outlier.name: place(outlier) for outlier in statistics.long_sequences}
    for column in statistics.after if with_lengths else ():
        before = percentiles_text(statistics.before[column].percentiles())
        after = percentiles_text(statistics.after[column].percentiles())
        yield column, f"length: {after}" + longest.get(column, "") * (before == after)
        if before != after:
            yield "", f"uncut:  {before}{longest.get(column, '')}"
    if manifest.provenance.recipe.chat:  # A template's own text would distort what follows.
        return
    yield "words", f"{statistics.words:,}, of {statistics.pieces / max(1, statistics.words):.2f} pieces on average"
    for number, word in enumerate(statistics.long_words[:most_words]):
        yield "" if number else "most pieces", f"{word.size:,} in {word.name!r}{place(word)}"
    sizes = " and ".join(f"{facts.vocab_size:,}" for facts in manifest.tokenizers)
    share = statistics.unknown / max(1, statistics.pieces)
    yield "vocabulary", f"{sizes} ids; {counted(statistics.unknown, 'unknown token')} ({share:.2%})"
    if statistics.shards < manifest.summary.shards:
        yield "", f"These figures cover {statistics.shards:,} of the shards; the others came without any."

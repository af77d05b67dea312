"""A dataset's statistics as JSON and as text."""

from collections.abc import Iterator
from typing import Any

from silo.phrases import counted
from silo.store.manifest import Manifest
from silo.store.statistics import Outlier


def statistics_as_json(manifest: Manifest) -> dict[str, Any] | None:
    if (statistics := manifest.statistics) is None:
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


def statistics_lines(summary: dict[str, Any], most_words: int, with_lengths: bool) -> Iterator[tuple[str, str]]:
    if not (statistics := summary.get("statistics")):
        return
    for column, lengths in statistics["lengths"].items() if with_lengths else ():
        longest = f" ({_place_text(lengths['longest'])})" if lengths["longest"] else ""
        if lengths["before"] == lengths["after"]:
            yield column, f"length: {percentiles_text(lengths['after'])}{longest}"
        else:
            yield column, f"length: {percentiles_text(lengths['after'])}"
            yield "", f"uncut:  {percentiles_text(lengths['before'])}{longest}"
    yield "words", f"{statistics['words']:,}, of {statistics['pieces_per_word']:.2f} pieces on average"
    for number, word in enumerate(statistics["long_words"][:most_words]):
        yield "" if number else "most pieces", f"{word['pieces']:,} in {word['word']!r} ({_place_text(word)})"
    sizes = " and ".join(f"{size:,}" for size in statistics["vocab_sizes"])
    unknown = f"{counted(statistics['unknown_tokens'], 'unknown token')} ({statistics['unknown_share']:.2%})"
    yield "vocabulary", f"{sizes} ids; {unknown}"
    if statistics["shards_covered"] < summary["shards"]:
        yield "", f"These figures cover {statistics['shards_covered']:,} of the shards; the others came without any."


def _place_text(place: dict[str, Any]) -> str:
    return f"record {place['record']:,} of {place['file']}"

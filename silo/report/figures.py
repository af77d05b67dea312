"""A dataset's statistics as JSON and as text."""

from collections.abc import Iterator
from typing import Any

from silo.phrases import counted, excerpt
from silo.store.manifest import Manifest


def statistics_as_json(manifest: Manifest) -> dict[str, Any] | None:
    if (statistics := manifest.statistics) is None:
        return None
    inputs = manifest.provenance.inputs
    return {
        "lengths": {
            column: {"before": statistics.before[column].percentiles(), "after": after.percentiles()}
            for column, after in statistics.after.items()
        },
        "words": statistics.words,
        "pieces_per_word": round(statistics.pieces / max(1, statistics.words), 4),
        "unknown_tokens": statistics.unknown,
        "unknown_share": round(statistics.unknown / max(1, statistics.pieces), 6),
        "special_tokens_in_text": dict(sorted(statistics.special.items())),
        "long_words": [
            {"word": word.word, "pieces": word.pieces, "file": inputs[word.input].name, "record": word.record}
            for word in statistics.long_words
        ],
        "vocab_sizes": [facts.vocab_size for facts in manifest.tokenizers],
        "shards_covered": statistics.shards,
    }


def percentiles_text(percentiles: dict[str, int]) -> str:
    return ", ".join(f"{name} {length:,}" for name, length in percentiles.items())


def statistics_lines(summary: dict[str, Any], most_words: int) -> Iterator[tuple[str, str]]:
    if not (statistics := summary.get("statistics")):
        return
    for column, lengths in statistics["lengths"].items():
        yield column, f"length: {percentiles_text(lengths['after'])}"
        if lengths["before"] != lengths["after"]:
            yield "", f"uncut:  {percentiles_text(lengths['before'])}"
    yield "words", f"{statistics['words']:,}, of {statistics['pieces_per_word']:.2f} pieces on average"
    for number, word in enumerate(statistics["long_words"][:most_words]):
        place = f"{word['file']}, record {word['record']:,}"
        yield "" if number else "most pieces", f"{word['pieces']:,} in {excerpt(word['word'])} ({place})"
    sizes = " and ".join(f"{size:,}" for size in statistics["vocab_sizes"])
    unknown = f"{counted(statistics['unknown_tokens'], 'unknown token')} ({statistics['unknown_share']:.2%})"
    yield "vocabulary", f"{sizes} ids; {unknown}"
    if statistics["shards_covered"] < summary["shards"]:
        yield "", f"These figures cover {statistics['shards_covered']:,} of the shards; the others came without any."

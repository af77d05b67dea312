"""What the report shows of each rule: its measure, what other thresholds would drop, and texts on both sides."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from silo.format.manifest import Manifest
from silo.format.measures import Example, Spread
from silo.report.chart import spread_chart

Texts = Mapping[tuple[str, int], str]
"""The text at each origin that could be read again."""
_MOST_LANGUAGES = 4
_OTHER_STEPS = (-4, -2, -1, 0, 1, 2, 4, 8)


def shown_spreads(manifest: Manifest) -> list[Spread]:
    """Picks the spreads that the report shows: those without a language, and those of the commonest languages."""
    spreads = [spread for spread in (manifest.statistics.spreads if manifest.statistics else ()) if spread.counts]
    sizes: Counter[str] = Counter()
    for spread in spreads:
        sizes[spread.language] = max(sizes[spread.language], sum(spread.counts.values()))
    languages = ["", *(language for language, _ in sizes.most_common() if language)][: _MOST_LANGUAGES + 1]
    return [spread for language in languages for spread in spreads if spread.language == language]


def example_origins(manifest: Manifest) -> list[tuple[str, int]]:
    """Lists the records whose text the report would show."""
    examples = (
        each for spread in shown_spreads(manifest) if spread.failing() for each in spread.passed + spread.failed
    )
    return [_origin(manifest, example) for example in examples]


def sections(manifest: Manifest, texts: Texts) -> Iterator[dict[str, Any]]:
    for spread in shown_spreads(manifest):
        rule = spread.rule
        yield {
            "filter": spread.filter,
            "language": spread.language,
            "rule": rule,
            "judged": sum(spread.counts.values()),
            "failed": spread.failing(),
            "chart": spread_chart(spread),
            "others": [
                (f"{limit:,.6g}", spread.failing(steps), "" if steps else "now")
                for steps in sorted(_OTHER_STEPS, key=rule.limit_at)
                if (limit := round(rule.limit_at(steps), 9)) >= 0
            ],
            "examples": [
                (fate, example.value, origin, texts[origin])
                for fate, examples in (("passes", spread.passed), ("is dropped", spread.failed))
                for example in examples
                if (origin := _origin(manifest, example)) in texts and spread.failing()
            ],
        }


def _origin(manifest: Manifest, example: Example) -> tuple[str, int]:
    return manifest.provenance.inputs[example.input].name, example.record

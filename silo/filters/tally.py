"""Adds up what the filters find in the batches of one shard."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from silo.arrays import Array
from silo.filters.batches import Findings
from silo.format.counts import Counts
from silo.format.measures import EXAMPLES, NEAR_STEPS, STEPS, Example, Rule, Spread, merged

_TEXTS_AT_ONCE = 8192
"""Measures wait until there are so many, since a few take as long to sort into buckets."""
_Key = tuple[str, str, tuple[Rule, ...]]


class Tally:
    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._waiting: dict[_Key, list[tuple[Array, Array]]] = defaultdict(list)
        self._waiting_texts = 0
        self._spreads: list[Spread] = []

    def add(self, findings: Findings) -> None:
        for changes in findings.changes:
            Counts.add_to(self._counts.rewritten, changes)
        Counts.add_to(self._counts.unjudged, Counter(findings.unjudged.values()))
        for name, measures, numbers in findings.measures:
            self._waiting[name, measures.language, measures.rules].append((measures.values, numbers))
            self._waiting_texts += len(numbers)
        if self._waiting_texts >= _TEXTS_AT_ONCE:
            self._sort_into_buckets()

    def finish(self, place_of: Callable[[int], tuple[int, int]]) -> list[Spread]:
        """Gives the spreads. `place_of` turns a record's number in the shard into its part and its number there."""
        self._sort_into_buckets()
        for spread in self._spreads:
            for example in (*spread.passed, *spread.failed):
                example.input, example.record = place_of(example.record)
        return self._spreads

    def _sort_into_buckets(self) -> None:
        for (name, language, rules), waiting in self._waiting.items():
            values, numbers = map(np.concatenate, zip(*waiting, strict=True))
            for rule, column in zip(rules, values.T, strict=True):
                was_measured = ~np.isnan(column)
                self._spreads.append(_spread(name, language, rule, column[was_measured], numbers[was_measured]))
        self._spreads = merged(self._spreads)
        self._waiting.clear()
        self._waiting_texts = 0


def _spread(name: str, language: str, rule: Rule, values: Array, numbers: Array) -> Spread:
    excess = values - rule.limit if rule.is_upper else rule.limit - values
    steps = np.ceil(np.round(excess / rule.step, 9)).clip(1 - STEPS, STEPS).astype(np.int64)
    steps = np.where(excess > 0, np.maximum(1, steps), steps)
    buckets, counts = np.unique(steps, return_counts=True)

    def examples(is_near: Array) -> list[Example]:
        first = np.flatnonzero(is_near)[:EXAMPLES]
        return [Example(0, int(numbers[at]), round(float(values[at]), 6)) for at in first]

    passed, failed = examples((steps > -NEAR_STEPS) & (steps <= 0)), examples((steps > 0) & (steps <= NEAR_STEPS))
    return Spread(name, language, rule, dict(zip(buckets.tolist(), counts.tolist(), strict=True)), passed, failed)

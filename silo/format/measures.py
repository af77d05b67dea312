"""How the values that a filter's rules measured are spread around their thresholds."""

import msgspec

STEPS = 16
"""A spread has so many buckets on either side of its threshold. The outermost hold all that lies beyond."""
EXAMPLES = 2
NEAR_STEPS = 2
"""Examples are taken from so many buckets on either side."""


class Rule(msgspec.Struct, frozen=True, array_like=True):
    """A threshold on one measure of a text."""

    measure: str
    option: str
    """The filter's option that sets the threshold."""
    reason: str
    """Under which a text that fails is counted."""
    limit: float
    is_upper: bool
    """Whether a text fails above the limit. Otherwise it fails below."""
    step: float
    """The width of a bucket."""

    def limit_at(self, steps: int) -> float:
        """Gives the threshold that is so many steps more lenient."""
        return self.limit + steps * self.step * (1 if self.is_upper else -1)


class Example(msgspec.Struct, array_like=True, order=True):
    input: int
    """In a shard's statistics the number of its part, and `record` counts from that part's start."""
    record: int
    value: float


class Spread(msgspec.Struct, array_like=True):
    """One rule's measure over the texts of one language that came as far as that rule."""

    filter: str
    language: str
    rule: Rule
    counts: dict[int, int]
    """By how many steps the threshold would have to give for a text to pass: 0 or less for one that passes."""
    passed: list[Example]
    """The first texts that passed narrowly."""
    failed: list[Example]

    @property
    def key(self) -> tuple[str, str, Rule]:
        return self.filter, self.language, self.rule

    def add(self, other: "Spread") -> None:
        for steps, count in other.counts.items():
            self.counts[steps] = self.counts.get(steps, 0) + count
        self.passed = sorted(self.passed + other.passed)[:EXAMPLES]
        self.failed = sorted(self.failed + other.failed)[:EXAMPLES]

    def failing(self, steps: int = 0) -> int:
        """Counts the texts that a threshold would drop that is so many steps more lenient."""
        return sum(count for needed, count in self.counts.items() if needed > steps)


def merged(spreads: list[Spread]) -> list[Spread]:
    """Adds up the spreads of the same rule and language."""
    found: dict[tuple[str, str, Rule], Spread] = {}
    for spread in spreads:
        if spread.key in found:
            found[spread.key].add(spread)
        else:
            found[spread.key] = spread
    return list(found.values())

"""A filter as a contributor would add it."""

from dataclasses import dataclass

from silo.filters.base import Filter
from silo.filters.verdict import Verdict
from silo.options import Positive, option


@dataclass(frozen=True, kw_only=True)
class Shouting(Filter):
    """Drops texts with many exclamation marks."""

    name = "shouting"
    reasons = {"shouts": "It has too many exclamation marks."}

    most: Positive = option(2, "How many a text may have.")

    def start(self, shared):
        def judge(batch):
            return Verdict({place: "shouts" for place, text in enumerate(batch.texts) if text.count("!") > self.most})

        return judge

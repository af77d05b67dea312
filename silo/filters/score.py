"""The filter that goes by a fastText classifier."""

import re
from dataclasses import MISSING, dataclass
from typing import Annotated

from msgspec import Meta

from silo.errors import OptionError
from silo.filters import fasttext
from silo.filters.base import Filter
from silo.filters.compiled import native
from silo.filters.verdict import Judge, Measures, Shared, TextBatch, Verdict
from silo.format.measures import Rule
from silo.lazy import np
from silo.options import option
from silo.phrases import excerpt, listing

Probability = Annotated[float, Meta(ge=0, le=1, description="a number from 0 to 1")]


@dataclass(frozen=True, kw_only=True)
class Score(Filter):
    """Keeps the texts to which a fastText classifier gives a label with some probability."""

    name = "score"
    example = "model=quality.bin,label=hq,min=0.5"
    reasons = {"low_score": "The label's probability is below min.", "high_score": "It is above max."}
    files = ("model",)
    memory_bytes = fasttext.CACHE_BYTES

    model: str = option(MISSING, "The classifier's .bin or .ftz file, on a disk or under hf://.", required=True)
    label: str = option(MISSING, "One of its labels, with or without __label__.", required=True)
    min: Probability = option(0, "Drop a text with a lower probability.")
    max: Probability = option(1, "Drop a text with a higher one, for a label that is not wanted.")

    def __post_init__(self) -> None:
        super().__post_init__()
        native()
        if self.min > self.max:
            raise OptionError(f"expected min at most as high as max, got {self.min} and {self.max}")

    @property
    def _bare_label(self) -> str:
        return self.label.removeprefix(fasttext.LABEL_PREFIX)

    def load(self) -> Shared:
        shared = fasttext.load(self.model)
        if self._bare_label not in (labels := fasttext.labels_in(shared)):
            raise OptionError(
                f"{self.model}: expected one of its labels ({listing(labels)}), got {excerpt(self.label)}"
            )
        return shared

    def start(self, shared: Shared) -> Judge:
        classifier = fasttext.Classifier(self.model, shared)
        label, measure = classifier.labels.index(self._bare_label), "score_" + re.sub(r"\W", "_", self._bare_label)
        rules = [probability_rule(measure, "low_score", self.min)]
        if self.max < 1:
            rules.append(Rule(measure, "max", "high_score", self.max, True, rules[0].step))

        def judge(batch: TextBatch) -> Verdict:
            found = classifier.probability(batch.texts, label)
            reasons = dict.fromkeys(np.flatnonzero(found < self.min).tolist(), "low_score")
            if self.max < 1:  # fastText's probabilities may be a little over 1.
                reasons |= dict.fromkeys(np.flatnonzero(found > self.max).tolist(), "high_score")
            values = np.repeat(found[:, None], len(rules), axis=1)
            return Verdict(reasons, measures=[Measures(tuple(rules), "", np.arange(len(found)), values)])

        return judge


def probability_rule(measure: str, reason: str, least: float) -> Rule:
    """Describes a lower threshold on a probability. A low one is varied in small steps."""
    return Rule(measure, "min", reason, least, False, least / 4 if 0 < least < 0.1 else 0.05 if least else 0.0625)

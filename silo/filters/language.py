"""The filter that keeps some languages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from silo.errors import OptionError
from silo.filters import fasttext, language_finder
from silo.filters.base import Filter
from silo.filters.compiled import native
from silo.filters.language_codes import as_code, checked_code
from silo.filters.score import Probability, probability_rule
from silo.filters.verdict import Judge, Measures, Shared, TextBatch, Verdict
from silo.lazy import np
from silo.options import Names, option
from silo.phrases import MIB, listing

_NORWEGIAN = ("nb", "nn")


def _codes(given: Any) -> list[str]:
    return list(
        dict.fromkeys(code for name in given for code in (_NORWEGIAN if name == "no" else [checked_code(name)]))
    )


@dataclass(frozen=True, kw_only=True)
class Language(Filter):
    """Keeps the texts in some languages. The rules of quality that follow it go by what it has found."""

    name = "language"
    example = "keep=en+de"
    reasons = {
        "language": "It is in none of the languages to keep.",
        "language_score": "The model is too unsure of it.",
    }
    files = ("model",)
    finds_languages = True
    memory_bytes = 4 * MIB + fasttext.CACHE_BYTES

    keep: Names = option((), "The languages' codes, joined by +.", unset="all", read=_codes)
    model: str | None = option(None, "A fastText file that finds the language, such as GlotLID's.", unset="CLD2")
    min: Probability = option(0, "With a model: the least probability of the language that it finds.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model:
            native()
            return
        if self.min:
            raise OptionError("min needs model=, since CLD2 gives no probability")
        self._refuse_unknown(language_finder.known_languages(), "CLD2")

    def load(self) -> Shared:
        if not self.model:
            return ()
        shared = fasttext.load(self.model)
        self._refuse_unknown(set(_languages_of_labels(fasttext.labels_in(shared))), self.model)
        return shared

    def start(self, shared: Shared) -> Judge:
        if not self.model:
            return lambda batch: self._verdict(batch.languages or language_finder.languages_of(batch.texts))
        classifier = fasttext.Classifier(self.model, shared)
        codes = _languages_of_labels(classifier.labels)
        rules = (probability_rule("language_probability", "language_score", self.min),)

        def judge(batch: TextBatch) -> Verdict:
            best, probabilities = classifier.likeliest(batch.texts)
            verdict = self._verdict([codes[label] for label in best.tolist()])
            wanted = np.setdiff1d(np.arange(len(best)), list(verdict.reasons))
            unsure = wanted[probabilities[wanted] < self.min].tolist()
            verdict.reasons = dict(verdict.reasons) | dict.fromkeys(unsure, "language_score")
            verdict.measures = [Measures(rules, "", wanted, probabilities[wanted, None])]
            return verdict

        return judge

    def _verdict(self, languages: Sequence[str]) -> Verdict:
        others = {code for code in set(languages) if self.keep and not self._is_among(code, self.keep)}
        reasons = {place: "language" for place, code in enumerate(languages) if code in others}
        return Verdict(reasons, languages=languages)

    @staticmethod
    def _is_among(code: str, wanted: Sequence[str]) -> bool:
        """Tells whether a language is wanted. A code without a script stands for all of the language's scripts."""
        return code in wanted or code.partition("-")[0] in wanted

    def _refuse_unknown(self, known: set[str], finder: str) -> None:
        known |= {"sr-Latn"} if "sr" in known else set()
        if unknown := [name for name in self.keep if not any(self._is_among(code, [name]) for code in known)]:
            raise OptionError(f"{finder} does not know {listing(unknown)}. It knows {' '.join(sorted(known)[:200])}")


def _languages_of_labels(labels: list[str]) -> list[str]:
    return [as_code(label) or label for label in labels]

"""Takes texts through the rules of their language, in C."""

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from silo.filters.compiled import native
from silo.filters.language_finder import UNKNOWN, languages_of
from silo.filters.quality import english
from silo.filters.quality.rules import LINE_CHANGES, OUTCOMES, RULES, Definition
from silo.filters.quality.thresholds import Thresholds, built_in, files_at, read_file
from silo.filters.verdict import Measures, TextBatch, Verdict
from silo.format.measures import Rule
from silo.phrases import KIB
from silo.texts import PADDING, Texts

NO_LANGUAGE = "no_language"
OFF = "off"
_ARE_UPPER = bytes(rule.is_upper for rule in RULES)
_PASSED = len(OUTCOMES) - 1
_LARGE_BYTES = 256 * KIB
_BYTES_A_TOKEN, _BYTES_A_LINE = 56, 32


class Profile(NamedTuple):
    """How the texts of one language are judged."""

    for_native: tuple[Any, ...]
    """As `read_profile` in native/judge.c takes it."""
    rules: tuple[Rule, ...]
    columns: list[int]
    """The place of each of those among all measures."""


class RulesJudge:
    def __init__(self, rules: tuple[Definition, ...], options: Mapping[str, Any]) -> None:
        """`options` are those of the filter, which has these `rules`."""
        self._rules, self._options = rules, options
        self._files = files_at(options["thresholds"])
        self._profiles: dict[str, Profile | None] = {}

    def __call__(self, batch: TextBatch) -> Verdict:
        texts, named = batch.texts, self._options["language"]
        languages = [named] * len(texts) if named else batch.languages or languages_of(texts)
        profiles = {code: profile for code in dict.fromkeys(languages) if (profile := self._profile(code))}
        numbers = {code: number for number, code in enumerate(profiles)}
        chosen = np.array([numbers.get(code, -1) for code in languages], np.int64)
        _check_memory(batch, [code == "en" for code in languages])
        for_native = tuple(profile.for_native for profile in profiles.values())
        outcomes, measured, data, bounds, changes = native().judge(
            texts.data, texts.bounds, for_native, chosen.tobytes()
        )

        verdict = Verdict(texts=Texts(data, bounds) if data else None, languages=None if named else languages)
        verdict.changes = dict(zip((f"c4_{name}" for name in LINE_CHANGES), memoryview(changes).cast("q"), strict=True))
        passed_over = np.flatnonzero(chosen < 0).tolist()
        verdict.unjudged = {place: languages[place] for place in passed_over if languages[place] != UNKNOWN}
        verdict.reasons = {place: OUTCOMES[outcome] for place, outcome in enumerate(outcomes) if outcome != _PASSED}
        verdict.reasons |= {place: NO_LANGUAGE for place in passed_over if languages[place] == UNKNOWN}
        values = np.frombuffer(measured).reshape(len(texts), len(RULES))
        verdict.measures = [
            Measures(profile.rules, code, places, values[places][:, profile.columns])
            for number, (code, profile) in enumerate(profiles.items())
            for places in [np.flatnonzero(chosen == number)]
        ]
        return verdict

    def _profile(self, language: str) -> Profile | None:
        if language not in self._profiles:
            known = read_file(self._files[language]) if language in self._files else built_in().get(language)
            applies = known and any(rule.option in known.limits for rule in self._rules)
            self._profiles[language] = self._made(language, known) if known and applies else None
        return self._profiles[language]

    def _made(self, language: str, known: Thresholds) -> Profile:
        options = self._options
        limits = [_limit(rule, options, known) if rule in self._rules else math.nan for rule in RULES]
        has_c4 = known.has_c4 and "min_words_per_line" in options
        of_c4 = ("max_word_length", "min_words_per_line", "filter_no_terminal_punct", "remove_citations")
        for_native = (
            np.array(limits, np.float64).tobytes(),
            _ARE_UPPER,
            english_exceptions() if language == "en" else None,
            "\n".join(known.stop_words).encode(errors="replace") + PADDING,
            options.get("short_line_length", 0),
            has_c4,
            *(options.get(name, 0) for name in (*of_c4, "filter_javascript", "filter_policy")),
        )
        columns = [place for place, rule in enumerate(RULES) if rule.step and not math.isnan(limits[place])]
        rules = (_as_applied(RULES[place], limits[place]) for place in columns)
        return Profile(for_native, tuple(rules), columns)


def _limit(rule: Definition, options: Mapping[str, Any], known: Thresholds) -> float:
    """Gives a rule's threshold for one language, or NaN if the rule is off there."""
    given = options[rule.option]
    if given is False or given == OFF:
        return math.nan
    return known.limits.get(rule.option, math.nan) if given is None or given is True else given


def _as_applied(rule: Definition, limit: float) -> Rule:
    return Rule(rule.measure, rule.option, rule.reason, limit, rule.is_upper, rule.step)


@functools.cache
def english_exceptions() -> Any:
    return native().compile_exceptions("\n".join(map("\t".join, english.exceptions())).encode())


def _check_memory(batch: TextBatch, are_english: list[bool]) -> None:
    """Makes sure that there is room for the tokens of each large text, which are counted first."""
    texts = batch.texts
    for place in np.flatnonzero(np.diff(texts.bounds) > _LARGE_BYTES).tolist():
        start, end = texts.bounds[place : place + 2]
        exceptions = english_exceptions() if are_english[place] else None
        tokens = native().count_tokens(texts.data, texts.bounds[place : place + 2], exceptions)
        batch.checkpoint(texts.size + _BYTES_A_TOKEN * tokens + _BYTES_A_LINE * texts.data.count(b"\n", start, end))

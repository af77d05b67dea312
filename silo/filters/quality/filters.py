"""The filters that apply the published rules. Their options have datatrove's names."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

from msgspec import Meta

from silo.errors import OptionError
from silo.filters.base import Filter
from silo.filters.compiled import native
from silo.filters.language_codes import checked_code
from silo.filters.quality import rules
from silo.filters.quality.thresholds import built_in, files_at, read_file
from silo.filters.verdict import Judge, Shared
from silo.options import Length, option
from silo.phrases import MIB, bad_option, excerpt

Small = Annotated[int, Meta(ge=0, lt=2**20, description="a whole number of 0 or more")]
Limit = float | str | None
"""A threshold, or "off", or None for that of each text's language."""
_BY_OPTION = {rule.option: rule for rule in rules.RULES}
_ZERO_IS_OFF = {rule.option for rule in (*rules.REPETITION, *rules.GOPHER)}
"""As in datatrove."""
_LEAST_SHARES = ("min_alpha_words_ratio", "line_punct_thr")
"""Above 1, these would drop every text."""


def _limit(name: str) -> Any:
    """Declares the option for a rule's threshold."""
    rule = _BY_OPTION[name]

    def read(given: Any) -> Limit:
        try:
            limit = math.nan if given == "off" else float(given)
        except (TypeError, ValueError):
            limit = -1
        if name in _LEAST_SHARES and limit > 1:
            raise bad_option(name, "a share from 0 to 1, or off", given)
        if given != "off" and not 0 <= limit < math.inf:
            raise bad_option(name, "a number of 0 or more, or off", given)
        return "off" if given == "off" or (limit == 0 and name in _ZERO_IS_OFF) else limit

    meaning = f"The {'highest' if rule.is_upper else 'lowest'} {rule.quantity}."
    return option(None, meaning, unset=f"{rule.english:,g} for English", read=read)


def _reasons(applied: tuple[rules.Definition, ...]) -> dict[str, str]:
    return {rule.reason: rule.meaning for rule in applied} | {"no_language": "It has no words of any language."}


@dataclass(frozen=True, kw_only=True)
class _Rules(Filter):
    applied: ClassVar[tuple[rules.Definition, ...]]
    files = ("thresholds",)
    memory_bytes = 16 * MIB

    language: str | None = option(
        None, "Judge all texts by this language's thresholds.", unset="each text's own", read=checked_code
    )
    thresholds: str | None = option(None, "One of FineWeb-2's files for a further language, or a folder of them.")

    def __post_init__(self) -> None:
        super().__post_init__()
        native()
        if self.language and not self.thresholds and self.language not in built_in():
            raise self._no_thresholds()

    def load(self) -> Shared:
        files = files_at(self.thresholds)
        if self.language and self.language not in (*files, *built_in()):
            raise self._no_thresholds()
        if len(files) == 1:  # Those of a folder are read as their languages come.
            read_file(*files.values())
        return ()

    def start(self, shared: Shared) -> Judge:
        from silo.filters.quality.judge import RulesJudge

        return RulesJudge(self.applied, {name: getattr(self, name) for name in self.declared})

    def _no_thresholds(self) -> OptionError:
        return OptionError(
            f"there are no thresholds for the language {excerpt(self.language)}, only for {' '.join(built_in())}. "
            "Name its file from FineWeb-2 with thresholds="
        )


@dataclass(frozen=True, kw_only=True)
class GopherRepetition(_Rules):
    """Drops texts that repeat their own paragraphs, lines or phrases."""

    name = "gopher-repetition"
    example = "dup_line_frac=0.4"
    applied = rules.REPETITION
    reasons = _reasons(rules.REPETITION)

    dup_para_frac: Limit = _limit("dup_para_frac")
    dup_para_char_frac: Limit = _limit("dup_para_char_frac")
    dup_line_frac: Limit = _limit("dup_line_frac")
    dup_line_char_frac: Limit = _limit("dup_line_char_frac")
    top_2_gram: Limit = _limit("top_2_gram")
    top_3_gram: Limit = _limit("top_3_gram")
    top_4_gram: Limit = _limit("top_4_gram")
    duplicated_5_n_grams: Limit = _limit("duplicated_5_n_grams")
    duplicated_6_n_grams: Limit = _limit("duplicated_6_n_grams")
    duplicated_7_n_grams: Limit = _limit("duplicated_7_n_grams")
    duplicated_8_n_grams: Limit = _limit("duplicated_8_n_grams")
    duplicated_9_n_grams: Limit = _limit("duplicated_9_n_grams")
    duplicated_10_n_grams: Limit = _limit("duplicated_10_n_grams")


@dataclass(frozen=True, kw_only=True)
class GopherQuality(_Rules):
    """Drops texts that do not look like prose, by their words and symbols."""

    name = "gopher-quality"
    example = "min_doc_words=20"
    applied = rules.GOPHER
    reasons = _reasons(rules.GOPHER)

    min_doc_words: Limit = _limit("min_doc_words")
    max_doc_words: Limit = _limit("max_doc_words")
    min_avg_word_length: Limit = _limit("min_avg_word_length")
    max_avg_word_length: Limit = _limit("max_avg_word_length")
    max_hash_ratio: Limit = _limit("max_hash_ratio")
    max_ellipsis_ratio: Limit = _limit("max_ellipsis_ratio")
    max_bullet_lines_ratio: Limit = _limit("max_bullet_lines_ratio")
    max_ellipsis_lines_ratio: Limit = _limit("max_ellipsis_lines_ratio")
    min_alpha_words_ratio: Limit = _limit("min_alpha_words_ratio")
    min_stop_words: Limit = _limit("min_stop_words")


_END_MARKS = "Remove each line that does not end like a sentence."


@dataclass(frozen=True, kw_only=True)
class C4(_Rules):
    """Removes menus, notices and citation marks from English texts, and drops those with little left."""

    name = "c4"
    example = "filter_no_terminal_punct=false"
    applied = rules.C4
    reasons = _reasons(rules.C4)
    rewrites = True

    max_word_length: Length = option(1000, "Remove each line that has more characters without a space.")
    remove_citations: bool = option(True, "Delete [1], [edit] and [citation needed].")
    filter_no_terminal_punct: bool = option(True, _END_MARKS)
    min_words_per_line: Small = option(3, "Remove each line with fewer words.")
    filter_javascript: bool = option(True, "Remove each line that says JavaScript.")
    filter_policy: bool = option(True, "Remove each line on cookies, privacy or terms of use.")
    filter_lorem_ipsum: bool = option(True, "Drop a text that says lorem ipsum.")
    filter_curly_bracket: bool = option(True, "Drop a text that has a {.")
    min_num_sentences: Limit = _limit("min_num_sentences")


@dataclass(frozen=True, kw_only=True)
class FineWebQuality(_Rules):
    """Drops texts whose lines are mostly short, unfinished or repeated."""

    name = "fineweb-quality"
    example = "line_punct_thr=0.05"
    applied = rules.FINEWEB
    reasons = _reasons(rules.FINEWEB)

    line_punct_thr: Limit = _limit("line_punct_thr")
    short_line_thr: Limit = _limit("short_line_thr")
    short_line_length: Small = option(30, "The most characters of a short line.")
    char_duplicates_ratio: Limit = _limit("char_duplicates_ratio")
    new_line_ratio: Limit = _limit("new_line_ratio")


@dataclass(frozen=True, kw_only=True)
class FineWeb(FineWebQuality, C4, GopherQuality, GopherRepetition):
    """Applies gopher-repetition, gopher-quality, c4 and fineweb-quality in that order, as FineWeb does."""

    name = "fineweb"
    example = "language=en,min_doc_words=20"
    applied = rules.RULES
    reasons = _reasons(rules.RULES)

    filter_no_terminal_punct: bool = option(False, _END_MARKS)

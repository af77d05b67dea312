"""The rules of quality, in the order in which they are applied. native/rules.h has the same."""

from typing import NamedTuple


class Definition(NamedTuple):
    option: str
    reason: str
    measure: str
    is_upper: bool
    """Whether a text fails above the threshold. Otherwise it fails below."""
    english: float
    step: float
    """By how much the report varies the threshold. A rule that only says yes or no has none."""
    meaning: str
    """Why a text fails."""

    @property
    def quantity(self) -> str:
        """What its measure is, in words."""
        return _QUANTITIES[self.measure]


_QUANTITIES = {
    "dup_para_frac": "share of paragraphs that repeat an earlier one",
    "dup_para_char_frac": "share of characters in repeated paragraphs",
    "dup_line_frac": "share of lines that repeat an earlier one",
    "dup_line_char_frac": "share of characters in repeated lines",
    **{f"top_{n}_gram": f"share of characters in the commonest run of {n} tokens" for n in (2, 3, 4)},
    **{f"duplicated_{n}_n_grams": f"share of characters in repeated runs of {n} tokens" for n in range(5, 11)},
    "word_count": "number of words",
    "avg_word_length": "average length of a word",
    "hash_ratio": "number of # for each token",
    "ellipsis_ratio": "number of ellipses for each token",
    "bullet_lines_ratio": "share of lines that start with a bullet or a hyphen",
    "ellipsis_lines_ratio": "share of lines that end with an ellipsis",
    "alpha_words_ratio": "share of tokens that have a letter",
    "stop_word_count": "number of different stop words",
    "sentence_count": "number of sentences in the lines that stay",
    "line_punct_ratio": "share of lines that end like a sentence",
    "short_line_ratio": "share of short lines",
    "char_dup_ratio": "share of characters in repeated lines, after C4",
    "list_ratio": "number of line feeds for each token",
}


def _repeats(name: str, english: float, what: str) -> Definition:
    return Definition(name, name, name, True, english, 0.02, what)


REPETITION: tuple[Definition, ...] = (
    _repeats("dup_para_frac", 0.3, "Too many of its paragraphs repeat an earlier one."),
    _repeats("dup_para_char_frac", 0.2, "Too many of its characters are in repeated paragraphs."),
    _repeats("dup_line_frac", 0.3, "Too many of its lines repeat an earlier one."),
    _repeats("dup_line_char_frac", 0.2, "Too many of its characters are in repeated lines."),
    *(
        _repeats(f"top_{n}_gram", english, f"Its commonest {n} tokens in a row fill too much of it.")
        for n, english in ((2, 0.2), (3, 0.18), (4, 0.16))
    ),
    *(
        _repeats(f"duplicated_{n}_n_grams", english, f"Repeated runs of {n} tokens fill too much of it.")
        for n, english in ((5, 0.15), (6, 0.14), (7, 0.13), (8, 0.12), (9, 0.11), (10, 0.1))
    ),
)
# fmt: off
GOPHER: tuple[Definition, ...] = (
    Definition("min_doc_words", "gopher_short_doc", "word_count", False, 50, 10, "It has too few words."),
    Definition("max_doc_words", "gopher_long_doc", "word_count", True, 100_000, 10_000, "It has too many words."),
    Definition("min_avg_word_length", "gopher_below_avg_threshold", "avg_word_length", False, 3, 0.2,
               "Its words are too short on average."),
    Definition("max_avg_word_length", "gopher_above_avg_threshold", "avg_word_length", True, 10, 0.5,
               "Its words are too long on average."),
    Definition("max_hash_ratio", "gopher_too_many_hashes", "hash_ratio", True, 0.1, 0.01,
               "It has too many # for its tokens."),
    Definition("max_ellipsis_ratio", "gopher_too_many_ellipsis", "ellipsis_ratio", True, 0.1, 0.01,
               "It has too many ellipses for its tokens."),
    Definition("max_bullet_lines_ratio", "gopher_too_many_bullets", "bullet_lines_ratio", True, 0.9, 0.05,
               "Too many of its lines start with a bullet or a hyphen."),
    Definition("max_ellipsis_lines_ratio", "gopher_too_many_end_ellipsis", "ellipsis_lines_ratio", True, 0.3, 0.025,
               "Too many of its lines end with an ellipsis."),
    Definition("min_alpha_words_ratio", "gopher_below_alpha_threshold", "alpha_words_ratio", False, 0.8, 0.02,
               "Too few of its tokens have a letter."),
    Definition("min_stop_words", "gopher_enough_stop_words", "stop_word_count", False, 2, 1,
               "It has too few of its language's commonest words."),
)
C4: tuple[Definition, ...] = (
    Definition("filter_lorem_ipsum", "lorem_ipsum", "", True, 0, 0, "A line says lorem ipsum."),
    Definition("filter_curly_bracket", "curly_bracket", "", True, 0, 0, "A line has a {, as code does."),
    Definition("min_num_sentences", "too_few_sentences", "sentence_count", False, 5, 1,
               "The lines that C4 leaves have too few sentences."),
)
FINEWEB: tuple[Definition, ...] = (
    Definition("line_punct_thr", "line_punct_ratio", "line_punct_ratio", False, 0.12, 0.02,
               "Too few of its lines end like a sentence."),
    Definition("short_line_thr", "short_line_ratio", "short_line_ratio", True, 0.67, 0.04,
               "Too many of its lines are short."),
    Definition("char_duplicates_ratio", "char_dup_ratio", "char_dup_ratio", True, 0.01, 0.005,
               "Too many of its characters are in repeated lines, after C4."),
    Definition("new_line_ratio", "list_ratio", "list_ratio", True, 0.3, 0.02,
               "It has too many line feeds for its tokens, as a list does."),
)
# fmt: on
RULES = (*REPETITION, *GOPHER, *C4, *FINEWEB)
OUTCOMES = (*(rule.reason for rule in RULES), "empty", "")
"""The reason for each number that the C code gives. A text that passes has none."""
LINE_CHANGES = ("long_word_lines", "unended_lines", "short_lines", "javascript_lines", "policy_lines", "citations")
"""What C4 removes from the texts that pass."""

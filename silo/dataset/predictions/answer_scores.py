"""Exact match and F1 of answers: as SQuAD scores them, and as MLQA does where a script has no spaces."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.contents.folding import UNSPACED
from silo.dataset.predictions import coverage
from silo.dataset.predictions.answers import context_of, key_of, questions
from silo.dataset.view import View
from silo.errors import DatasetError, OptionError
from silo.phrases import excerpt

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_UNSPACED = "".join(f"{chr(first)}-{chr(last)}" for first, last, _ in UNSPACED)
"""The characters of the scripts without spaces: Thai, Lao, Burmese, Khmer, kana and Han."""
_UNSPACED_LETTER = re.compile(f"[{_UNSPACED}]")
_LETTER_OR_WORD = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_LEAST_UNSPACED_SHARE = 0.2
"""The share of such characters above which a context counts as written without spaces.

An English text that quotes a Chinese name stays English.
"""
_Score = tuple[float, float, bool]
"""The exact match, the F1, and whether the question has an answer."""


def score(view: View, answers: Mapping[Any, str], transform: Any) -> dict[str, float]:
    if not isinstance(answers, Mapping):
        raise OptionError(f"score_answers: expected a dict of texts, as best_answers gives, got {excerpt(answers)}")
    scores = [*_of_rows(view, answers), *_of_dropped(view, answers, transform)]
    if not scores:
        raise DatasetError(f"{view.stores[0].path}: its questions have no answers to compare with.")
    table = np.array(scores, np.float64)
    kinds = {"answerable": table[table[:, 2] == 1], "unanswerable": table[table[:, 2] == 0]}
    found = _means("", table)
    for kind, own in kinds.items() if all(map(len, kinds.values())) else ():
        found |= {kind: len(own)} | _means(f"{kind}_", own)
    return found


def _means(prefix: str, table: Array) -> dict[str, float]:
    exact, f1, _ = (100 * table.mean(axis=0)).tolist()
    return {f"{prefix}exact_match": exact, f"{prefix}f1": f1}


def _of_rows(view: View, answers: Mapping[Any, str]) -> Iterator[_Score]:
    for key, rows in questions(view):
        if not isinstance(given := answers.get(key, answers.get(str(key))), str):
            raise OptionError(f"expected an answer to the question {excerpt(key)}, got {excerpt(given)}")
        if (gold := view.cell(rows[0], "trace_answers")) is not None:
            yield _compare(given, gold, context_of(view, rows[0]))


def _of_dropped(view: View, answers: Mapping[Any, str], transform: Any) -> list[_Score]:
    """Scores the dropped questions.

    A question that the model never got has an empty answer, unless one is given all the same.
    """
    try:
        dropped = coverage.read_dropped(view, transform)
    except DatasetError:
        if len(answers) > len(view.rows_by_record()):  # Some of them are answered, so their gold is needed.
            raise
        return [(0, 0, True)] * sum(coverage.dropped_counts(view).values())
    given = ((answers.get(key := key_of(each), answers.get(str(key), "")), each.gold) for each in dropped)
    return [_compare(own, gold["answers"], gold["context"]) for own, gold in given if gold["answers"] is not None]


def _compare(given: str, gold: list[str], context: str) -> _Score:
    is_unspaced = len(_UNSPACED_LETTER.findall(context)) > _LEAST_UNSPACED_SHARE * len(context)
    split = _letters if is_unspaced else _words
    words, right = split(given), list(filter(None, map(split, gold))) or [[]]
    return words in right, max(_overlap(words, other) for other in right), bool(gold)


def _words(answer: str) -> list[str]:
    return re.sub(r"\b(?:an?|the)\b", " ", answer.lower().translate(_NO_PUNCTUATION)).split()


def _letters(answer: str) -> list[str]:
    """Splits an answer for scoring. Each letter of a script without spaces is a word, and punctuation is left out."""
    kept = (each for each in answer.lower().translate(_NO_PUNCTUATION) if unicodedata.category(each)[0] != "P")
    return _LETTER_OR_WORD.findall("".join(kept))


def _overlap(given: list[str], right: list[str]) -> float:
    return 2 * (Counter(given) & Counter(right)).total() / (len(given) + len(right)) if given or right else 1

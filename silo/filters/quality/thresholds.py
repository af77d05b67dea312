"""The thresholds of each language.

English has FineWeb's. `languages.tsv` has those that Hugging Face's FineWeb-2 (Apache-2.0) fitted to 32 others.
"""

import csv
import functools
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from silo.errors import InputError, OptionError
from silo.filters.language_codes import as_code
from silo.filters.quality.rules import C4, RULES

_ENGLISH_STOP_WORDS = ("the", "be", "to", "of", "and", "that", "have", "with")
_ONLY_FOR_ENGLISH = ("dup_para_frac", "dup_para_char_frac", "dup_line_char_frac", "short_line_thr")
_IN_FILES = ("dup_line_frac", "min_avg_word_length", "max_avg_word_length", "line_punct_thr", "new_line_ratio")
"""These have the same names in FineWeb-2's files as here."""


class Thresholds(NamedTuple):
    limits: dict[str, float]
    """By option. A rule that is not among them is off."""
    stop_words: tuple[str, ...]
    has_c4: bool = False


def _beyond_english(own: dict[str, float], stop_words: list[str]) -> Thresholds:
    """Completes a language's own figures as FineWeb-2 does."""
    off = {*_ONLY_FOR_ENGLISH, *(rule.option for rule in C4)}
    shared = {rule.option: rule.english for rule in RULES if rule.option not in off}
    words = tuple(dict.fromkeys(word for word in stop_words if word.strip() and "\n" not in word))
    return Thresholds(shared | {"char_duplicates_ratio": 0.1, "min_stop_words": min(2, len(words))} | own, words)


@functools.cache
def built_in() -> dict[str, Thresholds]:
    found = {"en": Thresholds({rule.option: rule.english for rule in RULES}, _ENGLISH_STOP_WORDS, has_c4=True)}
    lines = resources.files(__package__).joinpath("languages.tsv").read_text("utf-8").splitlines()
    for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
        language, stop_words = row.pop("language"), row.pop("stop_words").split("|")
        found[language] = _beyond_english({name: float(value) for name, value in row.items()}, stop_words)
    return found


def files_at(path: str | None) -> dict[str, Path]:
    """Finds FineWeb-2's files by their language: the one that `path` is, or those in that folder."""
    if path is None:
        return {}
    files = sorted(Path(path).glob("*.y*ml")) if Path(path).is_dir() else [Path(path)]
    found = {code: file for file in files if (code := as_code(file.stem))}
    if not found:
        raise OptionError(
            f"{path}: expected a file that is named for its language, as cat_Latn.yml is, or a folder of them"
        )
    return found


def read_file(path: Path) -> Thresholds:
    import yaml

    try:
        content: Any = yaml.safe_load(path.read_bytes())
        own = {name: content[name] for name in _IN_FILES}
        own["min_alpha_words_ratio"] = content["max_non_alpha_words_ratio"]  # It is misnamed there.
        own |= {f"top_{n}_gram": limit for n, limit in content["top_n_grams"]}
        own |= {f"duplicated_{n}_n_grams": limit for n, limit in content["dup_n_grams"]}
        return _beyond_english(
            {name: float(limit) for name, limit in own.items()}, list(map(str, content["stopwords"]))
        )
    except (OSError, yaml.YAMLError, LookupError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(
            f"{path}: expected one of FineWeb-2's files of thresholds ({cause}). Fetch it again."
        ) from error

"""The spans of a text that its words' tags make."""

import re
from collections.abc import Iterator, Sequence

from silo.dataset.predictions.coverage import Fields

_TAG = re.compile(r"([BIESLU])-(.+)")


def are_entity_tags(names: Sequence[str]) -> bool:
    return any(map(_TAG.fullmatch, names))


def entities(text: str, words: list[str], tags: list[str | None], scores: list[float] | None) -> list[Fields]:
    """Gives each entity's characters in the text, with the mean score of its words."""
    bounds, found = list(_bounds(text, words)), []
    for first, stop, label in _runs(tags):
        start, end = bounds[first][0], bounds[stop - 1][1]
        score = {} if scores is None else {"score": round(sum(scores[first:stop]) / (stop - first), 6)}
        found.append({"start": start, "end": end, "label": label, "text": text[start:end]} | score)
    return found


def _bounds(text: str, words: list[str]) -> Iterator[tuple[int, int]]:
    end = 0
    for word in words:
        start = text.index(word, end)
        yield start, (end := start + len(word))


def _runs(tags: list[str | None]) -> list[tuple[int, int, str]]:
    """Gives the first word, the end and the label of each entity. As for seqeval, an I- after none begins one."""
    runs: list[tuple[int, int, str]] = []
    is_open = False
    for at, found in enumerate(_TAG.fullmatch(tag or "") for tag in tags):
        if found and is_open and found[1] in "IEL" and runs[-1][2] == found[2]:
            runs[-1] = runs[-1][0], at + 1, found[2]
        elif found:
            runs.append((at, at + 1, found[2]))
        is_open = found is not None and found[1] in "BI"
    return runs

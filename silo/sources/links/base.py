"""What every reader of links gives."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from silo.arrays import Array

Kind = Literal["qrels", "triples", "run", "scores"]
"""The option that names the file."""
LISTED_NEGATIVE = float("nan")
"""The grade of a passage that a triple names as a negative."""


class Links(NamedTuple):
    """Some pairs of a question and a passage, in the file's order."""

    queries: Array
    """The hashes of their ids."""
    passages: Array
    values: Array
    """A grade or a score. Higher is better, so a rank is negated."""
    place_of: Callable[[int], tuple[str, str]]
    """Gives the file and line of one pair, and its passage's id."""

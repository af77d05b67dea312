"""What a filter is given, and what it answers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from silo.arrays import Array
from silo.format.measures import Rule
from silo.texts import Texts


class TextBatch(NamedTuple):
    """The texts of some records. None is blank."""

    texts: Texts
    languages: Sequence[str] | None
    """Each text's language, if an earlier filter has found them."""
    checkpoint: Callable[[int], None]
    """Call it before taking so many bytes of memory for a large text. It stops the work if they are not there."""


class Measures(NamedTuple):
    """What some rules measured in the texts of one language."""

    rules: tuple[Rule, ...]
    language: str
    places: Array
    """Which of the batch's texts they are."""
    values: Array
    """A row for each text and a column for each rule. NaN stands where an earlier rule dropped the text."""


@dataclass
class Verdict:
    """What a filter has decided. An empty one changes nothing."""

    reasons: Mapping[int, str] = field(default_factory=dict)
    """The place of each text whose record goes, with the reason."""
    texts: Texts | None = None
    """All of the texts, if some were rewritten."""
    changes: Mapping[str, int] = field(default_factory=dict)
    """How often each kind of change was made."""
    languages: Sequence[str] | None = None
    unjudged: Mapping[int, str] = field(default_factory=dict)
    """The place and the language of each text that the filter has no thresholds for."""
    measures: Sequence[Measures] = ()


Judge = Callable[[TextBatch], Verdict]
"""A filter at work. What it decides for a text must not depend on the other texts of the batch."""
Shared = Sequence[Any]
"""Buffers that a machine holds once for all of its workers."""

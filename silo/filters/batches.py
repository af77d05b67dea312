"""Records on their way through the filters: parsed, or as the bare texts of one field."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from silo.arrays import Array, Segments, join
from silo.filters.drop import Drop
from silo.filters.verdict import Judge, Measures, TextBatch, Verdict
from silo.phrases import excerpt
from silo.sources.base import BadRecord, Record
from silo.tasks.base import SettledTask
from silo.tasks.fields import MISSING, check_is_text, is_blank, lookup, missing_field
from silo.tasks.slots import Slot, slots_of
from silo.texts import PADDING, Texts

_LARGE_BYTES = 4 * 2**20
_COPIES = 4
"""Of a large text, while a filter works on it."""
_BLANK = re.compile(
    rb"(?:[\t-\r\x1c- ]|\xc2[\x85\xa0]|\xe1\x9a\x80|\xe2\x80[\x80-\x8a\xa8\xa9\xaf]|\xe2\x81\x9f|\xe3\x80\x80)*+"
)
"""White space as Python knows it, in UTF-8."""


class Entry(NamedTuple):
    """A record, or what has become of it."""

    line: int
    number: int
    """Of its record in the input. The records that a transform makes of one share it."""
    record: Record | Drop | BadRecord


class Findings(NamedTuple):
    """What the filters have found in a batch, beside what they dropped."""

    changes: list[Mapping[str, int]]
    unjudged: dict[Any, str]
    """The language of each record that a filter had no thresholds for."""
    measures: list[tuple[str, Measures, Array]]
    """Each with its filter's name, and the number of each text's record."""


class RecordBatch(ABC):
    def __init__(self, source: str) -> None:
        self.source = source
        """The name of the input."""
        self.findings = Findings([], {}, [])
        self._languages: dict[Any, str] = {}

    @abstractmethod
    def select(self, field: str | None, for_rewriting: bool) -> Texts:
        """Gives the texts that the next verdict is about: those of `field`, or else the task's."""

    def judge(self, name: str, judge: Judge, texts: Texts, checkpoint: Callable[[int], None]) -> None:
        """Has the selected texts judged, and carries out the verdict."""
        checkpoint(_COPIES * texts.size if texts.size > _LARGE_BYTES else 0)
        verdict = judge(TextBatch(texts, self._known_languages(), checkpoint))
        if verdict.languages:
            self._languages.update(zip(self._keys(), verdict.languages, strict=True))
        self.findings.unjudged.update((self._owner(place), code) for place, code in verdict.unjudged.items())
        self.findings.changes.append(verdict.changes)
        self.findings.measures.extend((name, some, self._numbers()[some.places]) for some in verdict.measures)
        emptied = dict.fromkeys(_blank_among(verdict.texts), "empty") if verdict.texts else {}
        self._carry_out(verdict, texts, emptied)

    def _known_languages(self) -> list[str] | None:
        if not self._languages:
            return None
        known = [self._languages.get(key, "") for key in self._keys()]
        return known if all(known) else None

    @abstractmethod
    def _keys(self) -> Sequence[Any]:
        """Gives for each selected text what it is known by when it is selected again."""

    @abstractmethod
    def _numbers(self) -> Array:
        """Gives the number in the input of each selected text's record."""

    @abstractmethod
    def _owner(self, place: int) -> Any:
        """Gives what tells a selected text's record from the batch's others."""

    @abstractmethod
    def _carry_out(self, verdict: Verdict, before: Texts, emptied: dict[int, str]) -> None: ...


def _blank_among(texts: Texts) -> Iterator[int]:
    return (place for place, bounds in enumerate(pairwise(texts.bounds)) if _BLANK.fullmatch(texts.data, *bounds))


class BareTexts(RecordBatch):
    """One text of each record, with no Python object for any that stays."""

    def __init__(self, source: str, texts: Texts, lines: Array, numbers: Array) -> None:
        super().__init__(source)
        self.texts, self.lines, self.numbers = texts, lines, numbers
        self.dropped: list[tuple[int, int, str]] = []
        """The line, the number and the reason of each record that has gone."""

    def select(self, field: str | None, for_rewriting: bool) -> Texts:
        return self.texts

    def _keys(self) -> Sequence[Any]:
        return self.numbers.tolist()

    def _numbers(self) -> Array:
        return self.numbers

    def _owner(self, place: int) -> Any:
        return self.numbers[place]

    def _carry_out(self, verdict: Verdict, before: Texts, emptied: dict[int, str]) -> None:
        self.texts = verdict.texts or before
        if not (reasons := emptied | dict(verdict.reasons)):
            return
        going = list(reasons)
        self.dropped += zip(self.lines[going].tolist(), self.numbers[going].tolist(), reasons.values(), strict=True)
        staying = np.delete(np.arange(len(self.texts)), going)
        self.texts, self.lines, self.numbers = _taken(self.texts, staying), self.lines[staying], self.numbers[staying]


def _taken(texts: Texts, places: Array) -> Texts:
    bounds = np.asarray(texts.bounds)
    segments = Segments(np.frombuffer(texts.data, np.uint8), bounds[:-1], np.diff(bounds))
    taken = join([segments.take(places)], np.uint8)
    return Texts(b"".join([taken.values.data, PADDING]), taken.offsets)


class _Document(NamedTuple):
    """A text that a filter sees. That of several slots is judged as one, and never rewritten."""

    entry: int
    slots: list[Slot]


class ParsedRecords(RecordBatch):
    def __init__(self, source: str, entries: list[Entry], settled: SettledTask) -> None:
        super().__init__(source)
        self.entries, self._settled = entries, settled
        self._selected: list[_Document] = []
        self._for_rewriting = False

    def select(self, field: str | None, for_rewriting: bool) -> Texts:
        self._selected, self._for_rewriting, texts = [], for_rewriting, []
        between = self._settled.task.between_texts
        for place, entry in enumerate(self.entries):
            for slots in self._documents(place, field) if isinstance(entry.record, dict) else ():
                text = between.join(slot.text for slot in slots)
                if not is_blank(text):
                    self._selected.append(_Document(place, slots))
                    # The task refuses half an emoji, if the record comes that far.
                    texts.append(text.encode(errors="replace"))
        return Texts.of_encoded(texts)

    def _documents(self, place: int, field: str | None) -> list[list[Slot]]:
        record: Any = self.entries[place].record
        if field is None and self._for_rewriting:
            return [[slot] for slot in self._settled.task.prose(record, self._settled)]
        if field is None:
            return self._settled.task.documents(record, self._settled)
        if lookup(record, field) is MISSING:
            remedy = "Name the right one with the filter's field="
            self._replace(place, missing_field(record, f"the field {excerpt(field)} for a filter", remedy))
        slots = slots_of(record, field)
        return [[slot] for slot in slots] if self._for_rewriting else [slots]

    def _keys(self) -> Sequence[Any]:
        return [(entry, id(slots[0].holder), slots[0].key, len(slots)) for entry, slots in self._selected]

    def _numbers(self) -> Array:
        return np.array([self.entries[document.entry].number for document in self._selected], np.int64)

    def _owner(self, place: int) -> Any:
        return self._selected[place].entry

    def _carry_out(self, verdict: Verdict, before: Texts, emptied: dict[int, str]) -> None:
        if self._settled.task.keeps_measures:
            self._keep_measures(verdict)
        # A conversation can do without one of its messages' text, but a record not without its document.
        emptied = {place: reason for place, reason in emptied.items() if self._is_whole_document(place)}
        for place, reason in sorted((emptied | dict(verdict.reasons)).items(), reverse=True):
            self._replace(self._selected[place].entry, Drop(reason))
        for place, (entry, slots) in enumerate(self._selected if verdict.texts else ()):
            record = self.entries[entry].record
            if verdict.texts and isinstance(record, dict) and len(slots) == 1:
                self._rewrite(entry, slots[0], before.encoded(place), verdict.texts.encoded(place))

    def _is_whole_document(self, place: int) -> bool:
        entry, slots = self._selected[place]
        record: Any = self.entries[entry].record
        documents = self._settled.task.documents(record, self._settled)
        return any(len(own) == len(slots) == 1 and own[0].is_at(slots[0]) for own in documents)

    def _rewrite(self, entry: int, slot: Slot, old: bytes, new: bytes) -> None:
        record: Any = self.entries[entry].record
        try:
            if new != old:
                check_is_text(slot.text)
                self._settled.task.rewrite(record, slot, new.decode())
        except BadRecord as bad:
            self._replace(entry, bad)

    def _keep_measures(self, verdict: Verdict) -> None:
        records: list[Any] = [self.entries[document.entry].record for document in self._selected]
        for record, language in zip(records, verdict.languages or (), strict=False):
            record["detected_language"] = language
        for measures in verdict.measures:
            names = [rule.measure for rule in measures.rules]
            for place, values in zip(measures.places.tolist(), measures.values.round(6).tolist(), strict=True):
                found = (pair for pair in zip(names, values, strict=True) if not math.isnan(pair[1]))
                records[place].update((name, int(value) if name.endswith("_count") else value) for name, value in found)

    def _replace(self, place: int, outcome: Drop | BadRecord) -> None:
        self.entries[place] = self.entries[place]._replace(record=outcome)

"""The ways in which records are compared: by the ids of their parts, by their words, or by a kept field."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import msgspec
import numpy as np

from silo.arrays import Array, Ragged, Segments, join, offsets_of
from silo.dataset.contents.folding import hashes_between
from silo.dataset.contents.groups import field_values
from silo.dataset.contents.parts import PartIds, PartReader
from silo.dataset.contents.records import Records
from silo.dataset.contents.spelling import unknown_id
from silo.dataset.contents.words import PartWords, WordReader, are_telling
from silo.dataset.randomness import hashed
from silo.dataset.view import View
from silo.derive.scan import BYTES_AN_ID, BYTES_AN_ID_AS_WORDS
from silo.format.manifest import Excerpt
from silo.run_loops import FIRST_SEPARATOR, OF_AN_ANSWER
from silo.schema import Column, TextPart

_FIRST_UNKNOWN = 2**31
_IDS_SHOWN = 48


class Comparison(ABC):
    """It gives the texts of records as numbers. A record that has none is like no other."""

    bytes_an_id: ClassVar[int] = BYTES_AN_ID
    spares_variants: ClassVar[bool] = False
    """Whether records from one source record are no duplicates of each other."""

    @property
    @abstractmethod
    def columns(self) -> list[str]: ...

    @property
    def label_columns(self) -> list[Column]:
        return []

    @property
    def keyed_parts(self) -> list[int]:
        """The parts by which candidates are sought."""
        return [0]

    @property
    def is_one_text(self) -> bool:
        """Whether it is all that a record has."""
        return True

    @abstractmethod
    def parts(self, records: Records) -> list[PartIds]: ...

    @property
    def text_parts(self) -> list[TextPart]:
        """What `parts` gives, unless that is no part of the text."""
        return []

    def parts_to_compare(self, records: Records, numbers: Array) -> list[PartIds]:
        """Gives the parts for a close look. `numbers` tell the records from all others in the search."""
        return self.parts(records)

    def in_one_run(self, records: Records, numbers: Array) -> Ragged:
        """Joins the texts of each record, and ends each one that is not empty with its part's separator."""
        answers = [number for number, part in enumerate(self.text_parts) if part.use == "answer"]
        ended = []
        for number, part in enumerate(self.parts_to_compare(records, numbers)):
            lengths = part.texts.lengths
            separator = np.array([FIRST_SEPARATOR + number + (OF_AN_ANSWER if number in answers else 0)], np.uint32)
            separators = Segments(separator, np.zeros_like(lengths), np.minimum(lengths, 1))
            ended.append(part._replace(texts=join([part.texts.segments(), separators], np.uint32)).by_record)
        return ended[0] if len(ended) == 1 else join([each.segments() for each in ended], np.uint32)

    def excerpt(self, ids: Array) -> Excerpt | None:
        """Gives the start of a record for display, from what `in_one_run` made of it."""
        return None

    def labels(self, records: Records) -> list[bytes]:
        """Gives each record's label or answer as JSON."""
        found = {
            column.name: [_label(column, own) for own in records.values(column.name)] for column in self.label_columns
        }
        labels = (
            dict(zip(found, own, strict=True)) if own[1:] else own[0] for own in zip(*found.values(), strict=True)
        )
        return list(map(msgspec.json.encode, labels))


@dataclass(frozen=True)
class ByIds(Comparison):
    readers: list[PartReader]
    unknown_ids: list[int | None]
    labelled_by: list[Column]
    keyed: list[int]

    @classmethod
    def of(cls, view: View, chosen: list[TextPart]) -> Self:
        """Compares the `chosen` parts alone, or else all parts and the labels."""
        parts = chosen or view.schema.parts
        schema = view.schema
        answers = schema.traces("answers") + schema.traces("relevant")
        labels = [] if chosen else schema.names("label", "shares", "word_label") + answers
        return cls(
            [PartReader.of(view, part) for part in parts],
            [unknown_id(view.tokenizer(part.column)) for part in parts],
            [view.schema[name] for name in labels],
            [at for at, part in enumerate(parts) if chosen or part.use != "setting"],
        )

    @property
    def columns(self) -> list[str]:
        return sorted({name for reader in self.readers for name in reader.columns})

    @property
    def label_columns(self) -> list[Column]:
        return self.labelled_by

    @property
    def keyed_parts(self) -> list[int]:
        return self.keyed

    @property
    def text_parts(self) -> list[TextPart]:
        return [reader.part for reader in self.readers]

    @property
    def is_one_text(self) -> bool:
        return len(self.readers) == 1 and not self.labelled_by

    def parts(self, records: Records) -> list[PartIds]:
        """Gives parts that depend on each record alone, so that its keys hold wherever it stands."""
        return self._read(records, None)

    def parts_to_compare(self, records: Records, numbers: Array) -> list[PartIds]:
        return self._read(records, numbers)

    def _read(self, records: Records, numbers: Array | None) -> list[PartIds]:
        found = [reader.read(records) for reader in self.readers]
        for part, unknown in zip(found, self.unknown_ids, strict=True):
            if unknown is not None:
                _tell_apart(part.by_record, unknown, numbers)
        return found

    def excerpt(self, ids: Array) -> Excerpt:
        """Takes the first text, though of a pair its first side: the question, and not its context."""
        ends = np.flatnonzero(ids >= FIRST_SEPARATOR)
        parts = ((ids[ends] - FIRST_SEPARATOR) % OF_AN_ANSWER).tolist()
        at = next((at for at, part in enumerate(parts) if self.readers[part].part.side != 1), 0)
        own = ids[ends[at - 1] + 1 if at else 0 : ends[at]][:_IDS_SHOWN]
        known = np.where(own < _FIRST_UNKNOWN, own, self.unknown_ids[parts[at]] or 0)
        return Excerpt(first_ids=known.tolist(), column=self.readers[parts[at]].part.column)


@dataclass(frozen=True)
class ByWords(Comparison):
    """It gives the same with any tokenizer."""

    reader: WordReader
    bytes_an_id = BYTES_AN_ID_AS_WORDS

    @property
    def columns(self) -> list[str]:
        return self.reader.columns

    @property
    def keyed_parts(self) -> list[int]:
        return list(range(len(self.reader.readers)))

    @property
    def text_parts(self) -> list[TextPart]:
        return [reader.part for reader in self.reader.readers]

    @property
    def is_one_text(self) -> bool:
        return len(self.reader.readers) == 1

    def parts(self, records: Records) -> list[PartIds]:
        return self.parts_of(self.reader.read(records))

    @staticmethod
    def parts_of(words: list[PartWords]) -> list[PartIds]:
        parts = [PartIds(part.words.as_ids(), part.offsets) for part in words]
        if (is_telling := are_telling(words)).all():
            return parts
        kept = (part.texts.segments().cut(part.texts.lengths * is_telling[part.owners]) for part in parts)
        return [part._replace(texts=join([texts], np.uint32)) for part, texts in zip(parts, kept, strict=True)]


@dataclass(frozen=True)
class ByField(Comparison):
    field: str
    spares_variants = True  # The pieces that a transform makes of a page all have its URL.

    @property
    def columns(self) -> list[str]:
        return [self.field]

    def parts(self, records: Records) -> list[PartIds]:
        values = field_values(records, self.field)
        content = np.frombuffer(b"".join(values), np.uint8).astype(np.uint32)
        return [PartIds(Ragged(content, offsets_of(list(map(len, values)))), np.arange(records.size + 1))]

    def excerpt(self, ids: Array) -> Excerpt:
        return Excerpt(text=ids[:-1][:200].astype(np.uint8).tobytes().decode(errors="ignore"))


def _tell_apart(ids: Ragged, unknown: int, numbers: Array | None) -> None:
    """Replaces each unknown token by a number of its own, since two of them need not stand for the same text.

    That follows from its place and its record's number, or without `numbers` from its record's ids.
    """
    places = np.flatnonzero(ids.values == unknown)
    if not len(places):
        return
    if numbers is None:
        numbers = hashes_between(ids.values, 4 * ids.offsets[:-1], 4 * ids.offsets[1:])
    owners = ids.offsets.searchsorted(places, "right") - 1
    own = hashed(hashed(0, numbers[owners]), places - ids.offsets[owners])
    ids.values[places] = _FIRST_UNKNOWN + (own >> np.uint64(34))


def _label(column: Column, windows: list[Any]) -> Any:
    if column.role == "word_label":
        return [label for labels in windows for label in labels if label is not None]
    return sorted(set(windows[0])) if isinstance(windows[0], list) else windows[0]

"""The parts of stored records as normalised words."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from silo.arrays import Array, Ragged, sum_groups
from silo.dataset.contents.folding import FoldedWords
from silo.dataset.contents.parts import PartReader, shared_length
from silo.dataset.contents.records import Records
from silo.dataset.contents.spelling import pieces_of, spelled, unknown_id
from silo.dataset.view import View
from silo.schema import TextPart
from silo.texts import Texts

_WORDS_TO_TELL = 5


class PartWords(NamedTuple):
    part: TextPart
    texts: Texts
    words: FoldedWords
    offsets: Array
    """The index of each record's first text, followed by the end of the last."""
    has_unknown: Array
    """For each record, whether this part has an unknown token, and so has lost some of its text."""

    @property
    def counts(self) -> Array:
        """The number of words that each record has in this part."""
        return np.diff(self.words.firsts[self.offsets])


@dataclass(frozen=True)
class WordReader:
    """Reads the parts of stored records as words, by default all but the settings. It can be sent to workers."""

    readers: list[PartReader]
    pieces: list[Ragged]
    unknown_ids: list[int | None]

    @classmethod
    def of(cls, view: View, parts: list[TextPart] | None = None) -> Self:
        parts = parts or [part for part in view.schema.parts if part.use != "setting"]
        tokenizers = [view.tokenizer(part.column) for part in parts]
        distinct = {facts.sha256: facts for facts in tokenizers}
        pieces = {name: pieces_of(view, facts) for name, facts in distinct.items()}
        readers = [PartReader.of(view, part) for part in parts]
        return cls(readers, [pieces[facts.sha256] for facts in tokenizers], list(map(unknown_id, tokenizers)))

    @property
    def columns(self) -> list[str]:
        return sorted({name for reader in self.readers for name in (*reader.columns, reader.part.trace) if name})

    def read(self, records: Records, with_places: bool = False) -> list[PartWords]:
        return [self.read_part(at, records, with_places) for at in range(len(self.readers))]

    def read_part(self, at: int, records: Records, with_places: bool = False) -> PartWords:
        reader = self.readers[at]
        has_unknown = np.zeros(records.size, bool)
        own = _own_texts(reader, records) if reader.part.trace and reader.part.turn is None else []
        if own and None not in own:
            texts, offsets = Texts.of(own), np.arange(records.size + 1)
        else:
            ids = reader.read(records)
            texts, offsets = spelled(ids.texts, self.pieces[at]), ids.offsets
            if self.unknown_ids[at] is not None:
                places = np.flatnonzero(ids.texts.values == self.unknown_ids[at])
                has_unknown = np.diff(places.searchsorted(ids.by_record.offsets)) > 0
            if any(own):  # A view may lack the window that has a record's text.
                stored = (texts.data[start:end].decode(errors="replace") for start, end in pairwise(texts.bounds))
                texts = Texts.of([text or other for text, other in zip(own, stored, strict=True)])
        return PartWords(reader.part, texts, FoldedWords.of(texts, with_places), offsets, has_unknown)


def are_telling(parts: list[PartWords]) -> Array:
    """Tells for each record whether it has enough words to be compared by them.

    Otherwise two emoji, or two unknown words, would count as the same.
    """
    counts = np.sum([part.counts for part in parts], axis=0)
    has_unknown = np.any([part.has_unknown for part in parts], axis=0)
    return counts >= np.where(has_unknown, _WORDS_TO_TELL, 1)


def record_hashes(parts: list[PartWords]) -> Array:
    """Hashes all the texts of each record, in whichever parts they are. Texts without words add nothing."""
    sums = [sum_groups(part.words.hashes().view(np.int64), part.offsets) for part in parts]
    return np.sum(sums, axis=0).view(np.uint64)


def _own_texts(reader: PartReader, records: Records) -> list[Any]:
    """Reads each record's text from the part's trace, which has it in the first window, or as each window's words."""
    texts = []
    for windows in records.values(reader.part.trace):
        if isinstance(windows[0], list):
            later = (own[shared_length(before, own, reader.overlap) :] for before, own in pairwise(windows))
            texts.append(" ".join(word for words in (windows[0], *later) for word in words))
        else:
            texts.append(windows[0])
    return texts

"""The groups of records that every kind of split keeps together."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from xxhash import xxh3_64_intdigest

from silo.arrays import Array, ranges, slices
from silo.dataset.contents.folding import hashes_between
from silo.dataset.contents.records import Records
from silo.dataset.contents.words import PartWords, WordReader
from silo.dataset.randomness import hashed
from silo.dataset.view import View
from silo.errors import DatasetError
from silo.files.on_disk import repeats, zeros
from silo.format.manifest import Manifest
from silo.phrases import bad_option, counted, excerpt, flag, listing

_MOST_OFF = 4
_OPENING_BYTES = 20
"""How many bytes of its opening group a conversation, which is about five words.

One that starts with less, such as a greeting, goes by its next turn too.
"""
_NO_VALUE = ("null", '""', "NaN")


def is_by_record(view: View, by: Any) -> bool:
    """Checks the option `by`, and tells whether it asks for no groups at all."""
    kept = view.schema.names("kept")
    if by not in (None, "record", *kept):
        raise bad_option("by", f"'record', or a field that was stored with {flag('keep')} ({listing(kept)})", by)
    return by == "record" and by not in kept


def is_far_off(got: float, asked: float) -> bool:
    """Tells whether a part is so much too large or too small that its split is refused."""
    return not asked / _MOST_OFF <= got <= asked * _MOST_OFF


def field_values(records: Records, field: str) -> list[bytes]:
    """Gives each record's value of a kept field, or no bytes where it has none."""
    stored = records.rows.table[field].to_pylist()
    # Without its quotes, a table's "7" is the same as JSON's 7.
    return [
        b"" if stored[row] in _NO_VALUE else stored[row].strip('"').encode() for row in records.bounds[:-1].tolist()
    ]


@dataclass(frozen=True)
class GroupRule:
    """Gives each record the key of its group.

    Records get the same key if they have the same value of `field`, or without one, the same first part.
    """

    reader: WordReader
    field: str | None
    has_variants: bool
    """Whether several records may have come from one source record."""

    @classmethod
    def of(cls, view: View, field: str | None) -> Self:
        return cls(WordReader.of(view), field, any(_has_variants(store.manifest) for store in view.stores))

    @property
    def joins_variants(self) -> bool:
        """Whether records that came from one source record stay together, whatever their keys."""
        return self.has_variants and not self.field

    @property
    def columns(self) -> list[str]:
        return self.reader.columns + ([self.field] if self.field else [])

    def describe(self) -> str:
        """Says what the records of a group have in common."""
        if self.field:
            return f"the same value of {excerpt(self.field)}"
        return f"the same {self.reader.readers[0].part.name}" + (" or source record" if self.joins_variants else "")

    def keys(self, records: Records, seed: int, words: list[PartWords] | None = None) -> Array:
        """Gives each record's key. `words` has the words of each part, if they have been read already."""
        if not self.field:
            return hashed(seed, self._text_hashes(records, words))
        values = field_values(records, self.field)
        keys = np.array([xxh3_64_intdigest(value, seed) for value in values], np.uint64)
        if all(values):
            return keys
        own = records.origins if self.has_variants else self._text_hashes(records, words)
        return np.where(list(map(bool, values)), keys, hashed(seed, own))

    def _text_hashes(self, records: Records, words: list[PartWords] | None) -> Array:
        """Hashes the letters of each record's first part that has any. A record without letters goes by its symbols."""
        hashes = np.zeros(records.size, np.uint64)
        for at in range(len(self.reader.readers)):
            part = words[at] if words else self.reader.read_part(at, records)
            bounds = part.words.bounds
            starts, ends = bounds[part.offsets[:-1]], bounds[part.offsets[1:]]
            if part.part.use == "prompt":
                ends = np.minimum(
                    ends, bounds[np.minimum(bounds.searchsorted(starts + _OPENING_BYTES), len(bounds) - 1)]
                )
            hashes = np.where(hashes != 0, hashes, hashes_between(part.words.letters, starts, ends))
            if hashes.all():
                return hashes
        first = words[0] if words else self.reader.read_part(0, records)
        for record in np.flatnonzero(hashes == 0).tolist():
            start, end = (first.texts.bounds[text] for text in first.offsets[record : record + 2].tolist())
            signs = unicodedata.normalize("NFKC", first.texts.data[start:end].decode(errors="ignore"))
            hashes[record] = xxh3_64_intdigest("".join(signs.split()).encode())
        return hashes


def _has_variants(manifest: Manifest) -> bool:
    counts, derivation = manifest.preparation, manifest.provenance.derivation
    # Where a shuffled view was saved, windows that no longer follow each other became records.
    has_loose_windows = counts.windowed and derivation and any(step.name == "save" for step in derivation.steps)
    return bool(counts.records_added or has_loose_windows)


def too_few_groups(view: View, in_common: str, sizes: Array, purpose: str, remedy: str = "") -> DatasetError:
    """Words the refusal of a split. `sizes` has the size of each group, and may have zeros."""
    groups = f"{counted(int(np.count_nonzero(sizes)), 'group')}, of which the largest has {sizes.max():,}"
    return DatasetError(
        f"{view.stores[0].path}: has too few groups {purpose}. Records with {in_common} stay together, and its "
        f"{counted(int(sizes.sum()), 'record')} make {groups}. {remedy}Name a kept field to go by with {flag('by')}, "
        f"or let groups be parted with {flag('by', 'record')}."
    )


def leaders_of(scratch: Path | None, keys: Array, origins: Array | None) -> Array:
    """Gives for each record the number of its group's first record. Equal keys or equal `origins` make a group."""
    leaders = zeros(scratch, len(keys), np.int64)
    for numbers in ranges(len(keys)):
        leaders[numbers] = numbers
    for found in repeats(scratch, ((keys[numbers], numbers) for numbers in ranges(len(keys))), len(keys)):
        leaders[found.items] = found.first
    if origins is not None:
        keyed = ((hashed(0, origins[numbers]), numbers) for numbers in ranges(len(keys)))
        _join(leaders, ((found.items, found.first) for found in repeats(scratch, keyed, len(keys))))
    return leaders


def _join(leaders: Array, pairs: Iterable[tuple[Array, Array]]) -> None:
    """Joins the groups of each pair of records. It is union-find, in which a record always points to an earlier one."""
    for ours, theirs in pairs:
        while len(ours):
            ours, theirs = _roots(leaders, ours), _roots(leaders, theirs)
            differ = ours != theirs
            ours, theirs = np.maximum(ours, theirs)[differ], np.minimum(ours, theirs)[differ]
            np.minimum.at(leaders, ours, theirs)
    for part in slices(len(leaders)):
        _roots(leaders, np.arange(part.start, part.stop))


def _roots(leaders: Array, records: Array) -> Array:
    """Finds each record's root, and points the record at it."""
    while not np.array_equal(above := leaders[leaders[records]], leaders[records]):
        leaders[records] = above
    return above

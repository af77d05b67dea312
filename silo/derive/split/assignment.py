"""Assigns each group of records to a part by a hash of its own, so that other records have no say."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from xxhash import xxh3_64_intdigest

from silo.arrays import Array, Lists, Ragged, count_each, join, slices
from silo.dataset.contents.groups import GroupRule, is_far_off, leaders_of, too_few_groups
from silo.dataset.contents.parts import added_ids, without
from silo.dataset.contents.records import Records, with_all_windows
from silo.dataset.contents.untraced_chats import chat_opening
from silo.dataset.randomness import key_of
from silo.dataset.shards.reader import values_of
from silo.dataset.view import View
from silo.derive.dedup.candidates import Member
from silo.derive.dedup.comparisons import ByWords
from silo.derive.dedup.grouping import Chains, SoughtKeys
from silo.derive.dedup.keys import THRESHOLD, Keys
from silo.derive.dedup.verdicts import Verdicts, judge
from silo.derive.removals import Removals, for_rows
from silo.derive.scan import BYTES_AN_ID, BYTES_AN_ID_AS_WORDS, Scan
from silo.derive.split.job import Split
from silo.derive.subset import Chosen, Workplace
from silo.errors import DatasetError
from silo.files.on_disk import Growing, zeros
from silo.format.layout import DUPLICATES
from silo.phrases import excerpt, flag

_NO_PART = 255
_FIRST_KEY = 3
"""The place of the keys for leaks in a row of the scan."""
_BEYOND_CHANCE = 20
"""A part that should have so many records is not far off by chance alone."""


def assign(view: View, request: Split, by_record: bool, place: Workplace) -> list[Chosen]:
    """Chooses the rows of each part."""
    scratch = place.output.scratch
    # A view may lack the window that has a record's shared input.
    whole = view if by_record else with_all_windows(view)
    scanner = (
        _ByIds.of(view, _seed(view, request)) if by_record else _ByGroup.of(view, request.by, _seed(view, request))
    )
    scan = Scan(whole, place, request.by, *scanner.settings)
    scan.run(scanner)
    try:
        parts = _parts_of_records(view, request, scanner, scan, scratch)
    except DatasetError:
        scan.discard()
        raise
    if isinstance(scanner, _ByIds):
        of_rows = for_rows(scratch, view, parts)
        return [Chosen(view.where(of_rows == number)) for number in range(len(request.parts))]

    largest = int(np.argmax(list(request.parts.values())))
    removals = Removals(scratch, whole, place.stack)
    verdicts = _find_leaks(removals, scanner.keys, scan, parts, largest)
    assigned = int(count_each(parts, _NO_PART + 1)[largest])
    if is_far_off(assigned - removals.count, assigned):
        scan.discard()
        raise DatasetError(
            f"{view.stores[0].path}: {removals.count:,} of the {assigned:,} records of "
            f"{excerpt(list(request.parts)[largest])} nearly duplicate one in another part, and would be dropped. "
            f"Run dedup first, or keep them all with {flag('by', 'record')}."
        )
    for part in slices(len(parts)):
        parts[part][removals.is_removed[part]] = _NO_PART
    of_rows = for_rows(scratch, view, parts)
    chosen = [Chosen(view.where(of_rows == number)) for number in range(len(request.parts))]
    files = {DUPLICATES: removals.listing.blocks()}
    chosen[largest] = Chosen(chosen[largest].view, {"leaked": removals.count}, None, verdicts.findings(), files)
    return chosen


def _seed(view: View, request: Split) -> int:
    """Gives the seed of a split.

    The records of a part all have hashes from one range, so each further split of them takes other hashes.
    """
    derivation = view.stores[0].derivation
    earlier = [step.name for step in derivation.steps if step.name == Split.name] if derivation else []
    return key_of("stable split", request.seed, *earlier)


@dataclass(frozen=True)
class _ByGroup:
    """A scanner that gives each record's number, its origin and its group's key, and then its keys for leaks."""

    rule: GroupRule
    keys: Keys
    seed: int
    bytes_an_id: ClassVar[int] = BYTES_AN_ID_AS_WORDS

    @classmethod
    def of(cls, view: View, field: str | None, seed: int) -> "_ByGroup":
        rule = GroupRule.of(view, field)
        return cls(rule, Keys(ByWords(rule.reader), THRESHOLD), seed)

    @property
    def settings(self) -> tuple[object, ...]:
        return "by group", self.seed, self.rule.has_variants

    @property
    def columns(self) -> list[str]:
        return self.rule.columns

    @property
    def width(self) -> int:
        return _FIRST_KEY + self.keys.count

    def scan(self, records: Records) -> Array:
        words = self.rule.reader.read(records)
        own = self.rule.keys(records, self.seed, words)
        return np.column_stack([*_numbers(records), own, self.keys.of(ByWords.parts_of(words))])


@dataclass(frozen=True)
class _ByIds:
    """A scanner that gives each record's number, its origin, and a hash of all the ids that no template added."""

    columns: list[str]
    added_ids: list[int]
    opening: Array
    seed: int
    width: ClassVar[int] = 3
    bytes_an_id: ClassVar[int] = BYTES_AN_ID

    @classmethod
    def of(cls, view: View, seed: int) -> "_ByIds":
        columns = view.schema.names("ids", "id_lists")
        return cls(
            columns, sorted({each for name in columns for each in added_ids(view, name)}), chat_opening(view), seed
        )

    @property
    def settings(self) -> tuple[object, ...]:
        return "by ids", self.seed, self.added_ids, self.opening.tolist()

    def scan(self, records: Records) -> Array:
        sides = [_all_ids(values_of(records.rows.table[name])).segments() for name in self.columns]
        rows = join([side.skip(side.shared_starts(self.opening)) for side in sides], np.uint32)
        ids = without(self.added_ids, Ragged(rows.values, rows.offsets[records.bounds]))
        hashes = [xxh3_64_intdigest(ids[at].data, self.seed) for at in range(len(ids))]
        return np.column_stack([*_numbers(records), np.array(hashes, np.uint64)])


def _numbers(records: Records) -> tuple[Array, Array]:
    return records.numbers.astype(np.uint64), records.origins.astype(np.uint64)


def _all_ids(column: object) -> Ragged:
    if isinstance(column, Lists) and isinstance(column.items, Ragged):
        column = Ragged(column.items.values, column.items.offsets[column.offsets])
    assert isinstance(column, Ragged)
    return column


def _parts_of_records(view: View, request: Split, scanner: _ByGroup | _ByIds, scan: Scan, scratch: Path) -> Array:
    """Gives each record's part by its number. Raises DatasetError if the groups cannot meet the shares."""
    growing = [Growing(scratch, np.uint64) for _ in range(3)]
    for rows in scan.rows():
        for at, array in enumerate(growing):
            array.append(rows[:, at])
    numbers, origins, keys = (array.array() for array in growing)
    if isinstance(scanner, _ByGroup) and scanner.rule.joins_variants:
        keys = _one_key_a_group(scratch, keys, leaders_of(scratch, keys, origins))
    ends = np.cumsum(list(request.parts.values()))[:-1] * 2.0**53
    parts = zeros(scratch, view.stores[0].record_count, np.uint8)
    parts[:] = _NO_PART
    for part in slices(len(keys)):
        parts[numbers[part]] = ends.searchsorted(keys[part] >> np.uint64(11), "right")
    for (name, share), got in zip(request.parts.items(), count_each(parts, _NO_PART + 1).tolist(), strict=False):
        asked = share * len(keys)
        is_beyond_chance = max(asked, got) >= _BEYOND_CHANCE and is_far_off(got, max(asked, _BEYOND_CHANCE / 4))
        if not got or (is_beyond_chance and isinstance(scanner, _ByGroup)):
            raise _refusal(view, scanner, f"{got:,} records fall" if got else "no record falls", name, keys, scratch)
    return parts


def _one_key_a_group(scratch: Path, keys: Array, leaders: Array) -> Array:
    """Gives each group the key whose low half is least. The high half, which chooses the part, is then still even."""

    def halves_swapped(values: Array) -> Array:
        return values << np.uint64(32) | values >> np.uint64(32)

    least = zeros(scratch, len(keys), np.uint64)
    least[:] = 2**64 - 1
    for part in slices(len(keys)):
        np.minimum.at(least, leaders[part], halves_swapped(keys[part]))
    found = zeros(scratch, len(keys), np.uint64)
    for part in slices(len(keys)):
        found[part] = halves_swapped(least[leaders[part]])
    return found


def _refusal(view: View, scanner: _ByGroup | _ByIds, fall: str, name: str, keys: Array, scratch: Path) -> DatasetError:
    remedy = f"Change the shares, or pass another {flag('seed')}. "
    if isinstance(scanner, _ByIds):
        problem = f"{fall} into {excerpt(name)}, as there are too few different records"
        return DatasetError(f"{view.stores[0].path}: {problem}. {remedy.rstrip()}")
    leaders, sizes = leaders_of(scratch, keys, None), zeros(scratch, len(keys), np.int64)
    for part in slices(len(keys)):
        np.add.at(sizes, leaders[part], 1)
    return too_few_groups(
        view, scanner.rule.describe(), sizes, f"for these shares: {fall} into {excerpt(name)}", remedy
    )


def _find_leaks(removals: Removals, keys: Keys, scan: Scan, parts: Array, largest: int) -> Verdicts:
    """Removes the records of the largest part that are like one in another part.

    The chains number the records twice: first those of the other parts, and then those of the largest.
    """
    count, sought = len(parts), SoughtKeys()

    def numbered() -> Iterator[Array]:
        for offset in (0, count):
            for rows in scan.rows():
                own = rows[(parts[rows[:, 0]] == largest) == bool(offset)]
                own = np.column_stack([own[:, 0] + np.uint64(offset), own[:, _FIRST_KEY:]])
                yield sought.only_in(own) if offset else sought.add(own)

    chains = Chains(removals.scratch, numbered(), 2 * count, keys.count, linked_below=count)
    others, own = Member(removals.view, keys.comparison), Member(removals.view, keys.comparison, removals)
    return judge([others, own], keys.threshold, chains)[0]

"""Seeded splits and folds of a view, with sizes that are as exact as its groups allow."""

from typing import TYPE_CHECKING

import numpy as np

from silo.arrays import Array, narrowest
from silo.dataset.shuffled_records import ShuffledRecords
from silo.dataset.view import View
from silo.errors import OptionError
from silo.phrases import counted, excerpt

if TYPE_CHECKING:
    from silo.dataset.dealing import Groups


def held_out(view: View, fraction: float, seed: int, stratify: bool | str, by: str | None) -> Array:
    """Tells for each row whether it is held out."""
    if not (isinstance(fraction, float | np.floating) and 0 < fraction < 1):
        raise OptionError(f"split: expected a fraction between 0 and 1, got {excerpt(fraction)}")
    records = ShuffledRecords(view, seed, stratify)
    if (groups := _groups(view, records, by)) is None:
        return _sample(records, fraction)
    return records.for_rows(groups.hold_out(_held_count(records, fraction)))


def _sample(records: ShuffledRecords, fraction: float) -> Array:
    """Tells for each row whether its record is among a random `fraction` of them, whatever their groups."""
    count, held = records.count, _held_count(records, fraction)
    # Evenly spaced along an order that is sorted by class, so each class gives its share to within one record.
    return records.for_rows(records.by_rank(lambda ranks: (ranks * held + count // 2) % count + held >= count, bool))


def fold_numbers(view: View, k: int, seed: int, stratify: bool | str, by: str | None) -> Array:
    """Gives the fold in which each row is held out."""
    records = ShuffledRecords(view, seed, stratify)
    if not (isinstance(k, int) and 2 <= k <= records.count):
        most = counted(records.count, "fold")
        raise OptionError(f"folds: expected from 2 to {most}, one a record at most, got {excerpt(k)}")
    if (groups := _groups(view, records, by)) is None:
        return records.for_rows(records.by_rank(lambda ranks: ranks % k, narrowest(0, k)))
    return records.for_rows(groups.folds(k))


def _held_count(records: ShuffledRecords, fraction: float) -> int:
    if records.count < 2:
        raise OptionError(f"split: expected 2 records or more, got {records.count}")
    return min(records.count - 1, max(1, round(records.count * fraction)))


def _groups(view: View, records: ShuffledRecords, by: str | None) -> "Groups | None":
    """Gives the groups that a split keeps together, or None if every record stands alone."""
    from silo.dataset.contents.groups import is_by_record
    from silo.dataset.dealing import Groups

    if is_by_record(view, by) or records.count < 2:
        return None
    groups = Groups(view, records, by)
    return groups if groups.count < records.count else None

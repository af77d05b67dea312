"""Seeded splits and folds by record, and label counts."""

import numpy as np

from silo.encode.ragged import Array
from silo.errors import OptionError
from silo.load.randomness import hashed, key_of
from silo.load.table import Table
from silo.phrases import counted, excerpt


def held_out(table: Table, fraction: float, seed: int, stratify: bool | str) -> Array:
    if not (isinstance(fraction, float | np.floating) and 0 < fraction < 1):
        raise OptionError(f"split: expected a fraction between 0 and 1, got {excerpt(fraction)}")
    ranks, count = _record_ranks(table, seed, stratify)
    if count < 2:
        raise OptionError(f"split: expected 2 records or more, got {count}")
    # Evenly spaced along an order that is sorted by class, so each class gives its share to within one record.
    held = min(count - 1, max(1, round(count * fraction)))
    result: Array = ((ranks + 1) * held + count // 2) // count > (ranks * held + count // 2) // count
    return result


def fold_numbers(table: Table, k: int, seed: int, stratify: bool | str) -> Array:
    ranks, count = _record_ranks(table, seed, stratify)
    if not (isinstance(k, int) and 2 <= k <= count):
        raise OptionError(f"folds: expected from 2 to {counted(count, 'fold')}, one a record at most, got {excerpt(k)}")
    return ranks % k


def _record_ranks(table: Table, seed: int, stratify: bool | str) -> tuple[Array, int]:
    """The place of each row's record in a random order, and the number of records."""
    records, first_rows, record_of_row = np.unique(table.all_records(), return_index=True, return_inverse=True)
    keys = [hashed(key_of("split", seed), np.arange(len(records)))]
    if stratify:
        if stratify not in (True, "label") or table.options.get("label_kind") != "class":
            raise OptionError(
                f"stratify: needs one class in each row, in the column 'label'; got {excerpt(stratify)} on data without"
            )
        keys.append(row_labels(table)[first_rows])
    ranks = np.empty(len(records), np.int64)
    ranks[np.lexsort(keys)] = np.arange(len(records))
    return ranks[record_of_row], len(records)


def row_labels(table: Table) -> Array:
    return table.measure("label", lambda _, block: block.values["label"])


def label_counts(table: Table, column: str) -> Array:
    classes = len(table.manifest.labels[column])
    if column == "label" and table.options["label_kind"] == "class":
        labels = row_labels(table)
        return np.bincount(labels[labels >= 0], minlength=classes)
    counts = np.zeros(classes, np.int64)
    for start in range(0, len(table), 4096):
        labels = np.concatenate(table.fetch(np.arange(start, min(len(table), start + 4096))).lists(column))
        counts += np.bincount(labels[labels >= 0], minlength=classes)
    return counts

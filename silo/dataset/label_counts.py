"""The labels of a view's rows, and how often each occurs."""

import numpy as np

from silo.arrays import Array, count_each, slices
from silo.dataset.view import View


def row_labels(view: View, column: str = "label") -> Array:
    return view.measure(f"label in {column}", lambda _, block: block.values[column])


def label_counts(view: View, column: str) -> Array:
    classes = len(view.manifest.labels[column])
    if view.schema[column].kind == "class":
        return count_each(row_labels(view, column), classes)
    parts = (view.fetch(np.arange(part.start, part.stop)).lists(column) for part in slices(len(view), 4096))
    return sum((count_each(np.concatenate(rows), classes) for rows in parts), np.zeros(classes, np.int64))

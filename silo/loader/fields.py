"""Kept fields as arrays in a batch."""

import contextlib
import json
from typing import Any

import numpy as np

from silo.arrays import Array
from silo.dataset.tables import tables
from silo.dataset.view import View
from silo.errors import DatasetError
from silo.phrases import excerpt


def is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        return all(isinstance(each, int | float) for each in value)
    return isinstance(value, int | float)


def as_numbers(view: View, rows: Array, name: str, values: list[Any], is_whole: bool) -> Array:
    """Makes an array of a field's numbers, or of its lists of them, which are padded with 0.

    A table's cells are text, so one that spells a number is that number. It gives float32, unless it `is_whole`.
    """
    numbers = list(map(_number, values))
    for row, value in zip(rows.tolist(), numbers, strict=True):
        if not is_numeric(value) or isinstance(value, list) != isinstance(numbers[0], list):
            problem = f"expected numbers in the kept field {excerpt(name)}, got {excerpt(value)}"
            raise DatasetError(f"{view.name_row(row)}: {problem}. Give it a number in a transform.")
    dtype = np.int64 if is_whole else np.float32
    if not isinstance(numbers[0], list):
        return np.array(numbers, dtype)
    is_filled = np.arange(max(map(len, numbers))) < np.array(list(map(len, numbers)))[:, None]
    padded = np.zeros(is_filled.shape, dtype)
    padded[is_filled] = [number for value in numbers for number in value]
    return padded


def _number(value: Any) -> Any:
    for kind in (int, float) if isinstance(value, str) else ():
        with contextlib.suppress(ValueError):
            return kind(value)
    return value


def are_whole(values: list[Any]) -> bool:
    numbers = (each for value in map(_number, values) for each in (value if isinstance(value, list) else [value]))
    return not any(isinstance(each, float) for each in numbers)


def is_whole_in(view: View, name: str) -> bool:
    """Tells whether all values of a kept field are whole numbers, so that its arrays have one type in every batch."""
    return all(are_whole(json.loads(f"[{','.join(rows.table[name].to_pylist())}]")) for rows in tables(view, [name]))

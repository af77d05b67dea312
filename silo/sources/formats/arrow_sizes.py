"""How large Arrow's rows become as Python's values. A dictionary holds once what many rows repeat."""

from collections.abc import Iterator
from typing import Any

from silo.lazy import np
from silo.phrases import KIB, MIB, size_text
from silo.resources.limits import require_memory

BATCH_BYTES = 1 * MIB
_LONG_VALUE_BYTES = 32 * KIB
_COPIES_OF_A_ROW = 6
_OFFSET_TYPES: dict[str, tuple[Any, int]] = {"string": ("i", 4), "large_string": ("q", 8), "binary": ("i", 4)}


def _dictionaries(array: Any) -> Iterator[Any]:
    """Yields the dictionary arrays that a column is, or has inside."""
    import pyarrow as pa

    for chunk in getattr(array, "chunks", [array]):
        if pa.types.is_dictionary(chunk.type):
            yield chunk
        elif pa.types.is_struct(chunk.type):
            yield from (found for field in chunk.flatten() for found in _dictionaries(field))
        elif pa.types.is_nested(chunk.type) and hasattr(chunk, "values") and not pa.types.is_map(chunk.type):
            yield from _dictionaries(chunk.flatten()) if hasattr(chunk, "flatten") else ()


def longest_in_dictionary(array: Any) -> int:
    return max((int(_lengths(found.dictionary).max(initial=0)) for found in _dictionaries(array)), default=0)


def _lengths(values: Any) -> "np.ndarray":
    """Gives the bytes of each text."""
    if not len(values) or str(values.type) not in _OFFSET_TYPES:
        return np.full(len(values), 8)
    return np.diff(offsets_of_texts(values))


def offsets_of_texts(texts: Any) -> memoryview:
    code, width = _OFFSET_TYPES[str(texts.type)]
    own = memoryview(texts.buffers()[1]).cast("B")[texts.offset * width : (texts.offset + len(texts) + 1) * width]
    return own.cast(code)


def indices_of(array: Any) -> "np.ndarray":
    """Gives a dictionary array's indices as int64. Arrow's own `to_numpy` would import pandas."""
    indices = array.indices
    stored = np.frombuffer(indices.buffers()[1], str(indices.type), indices.offset + len(indices))
    return stored[indices.offset :].astype(np.int64)


def written_out(batch: Any) -> int:
    """Counts the bytes that a batch's dictionary values take once each row has its own."""
    return sum(_value_bytes(found) for column in batch.columns for found in _dictionaries(column))


def _value_bytes(array: Any) -> int:
    """Counts the bytes of a dictionary array's values."""
    if str(array.dictionary.type) not in _OFFSET_TYPES:
        return 0
    offsets = offsets_of_texts(array.dictionary)
    return sum(offsets[at + 1] - offsets[at] for at in array.indices.to_pylist() if at is not None)


def in_steps(batch: Any, name: str) -> Iterator[Any]:
    """Cuts a batch into pieces that are small even when their dictionaries' values are written out."""
    longest = max(map(longest_in_dictionary, batch.columns), default=0)
    step = min(1024, max(1, len(batch) * BATCH_BYTES // max(1, batch.get_total_buffer_size())))
    step = min(step, max(1, BATCH_BYTES // max(1, longest)))
    for start in range(0, len(batch), step):
        rows = batch.slice(start, step)
        if longest > _LONG_VALUE_BYTES:
            size = written_out(rows)
            if size > BATCH_BYTES:
                require_memory(_COPIES_OF_A_ROW * size, f"{name}: a row of {size_text(size)}")
        yield rows

"""Arrow's rows as JSON Lines. The bytes depend on the columns' types, and never on how the rows are batched."""

import re
from itertools import repeat
from typing import Any

import msgspec

from silo import loops
from silo.lazy import np
from silo.sources.formats.arrow_sizes import indices_of, offsets_of_texts
from silo.sources.formats.objects import Lines, encode_json

_TEXT_TYPES = ("string", "large_string")
_PLAIN_TYPES = re.compile(r"(large_)?string|u?int\d+|bool|null")
"""Every JSON encoder keeps the values of these."""


def as_dicts(rows: Any) -> list[dict[str, Any]]:
    columns = list(map(_expanded, rows.columns))
    return type(rows).from_arrays(columns, rows.schema.names).to_pylist() if columns else rows.to_pylist()


def plain_lines(rows: Any) -> list[Lines]:
    """Writes rows with no Python call for each. It gives nothing if their types need `as_dicts`."""
    kinds = [str(kind.value_type if hasattr(kind, "index_type") else kind) for kind in rows.schema.types]
    is_lone = len(kinds) == 1
    if not kinds or not all(map(_PLAIN_TYPES.fullmatch, kinds)) or (is_lone and not loops.is_native):
        return []
    batches = rows.to_batches() if hasattr(rows, "to_batches") else [rows]
    write = _in_c if loops.is_native else _in_python
    return [Lines(write(batch)) for batch in batches if len(batch)]


def _in_python(batch: Any) -> bytes:
    values = zip(*(_expanded(column).to_pylist() for column in batch.columns), strict=True)
    return msgspec.json.Encoder().encode_lines(map(dict, map(zip, repeat(batch.schema.names), values)))


def _in_c(batch: Any) -> bytes:
    # Stored hashes go by these bytes: a lone field has a space after its colon, and several have none.
    colon = ": " if batch.num_columns == 1 else ":"
    by_name = dict(zip(batch.schema.names, batch.columns, strict=True))
    columns = [
        _json_column(f"{',' if at else '{'}{encode_json(name)}{colon}".encode(), column)
        for at, (name, column) in enumerate(by_name.items())
    ]
    return loops.write_json_lines(columns, len(batch))


def _json_column(before: bytes, column: Any) -> loops.JsonColumn:
    """Points to a column's texts where Arrow has them. Numbers, and texts among nulls, are encoded first."""
    texts, in_order = getattr(column, "dictionary", column), np.arange(len(column), dtype=np.int64)
    if str(texts.type) in _TEXT_TYPES and not (column.null_count or texts.null_count):
        chosen = in_order if texts is column else indices_of(column)
        return loops.JsonColumn(before, texts.buffers()[2] or b"", np.array(offsets_of_texts(texts), np.int64), chosen)
    encoded = msgspec.json.Encoder().encode_lines(_expanded(column).to_pylist())
    ends = np.flatnonzero(np.frombuffer(encoded, np.uint8) == ord("\n"))
    bounds = np.concatenate([[0], ends - in_order]).astype(np.int64)
    return loops.JsonColumn(before, encoded.replace(b"\n", b""), bounds, in_order, is_json=True)


def _expanded(column: Any) -> Any:
    """Writes out a dictionary's values, which Arrow turns into Python's far more slowly."""
    return column.dictionary_decode() if hasattr(column, "indices") else column

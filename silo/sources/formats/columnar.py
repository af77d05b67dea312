"""Parquet and Arrow files, and tables in memory, as rows for `objects.json_lines`."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from silo.errors import InputError
from silo.files.paths import arrow_file
from silo.phrases import MIB, flag
from silo.sources.base import Expectation
from silo.sources.declared import Declared, has_own_transform, ordered_columns
from silo.sources.formats.arrow_lines import as_dicts, plain_lines
from silo.sources.formats.arrow_sizes import (
    in_steps,
)
from silo.sources.formats.row_groups import batches_between
from silo.sources.row_layout import RowLayout

ARROW_READER_BYTES = 64 * MIB
"""Arrow itself and a batch."""


def is_table(source: object) -> bool:
    """Tells whether `source` exports an Arrow stream, or is a Hugging Face dataset."""
    return hasattr(source, "__arrow_c_stream__") or (hasattr(source, "with_format") and hasattr(source, "iter"))


def table_rows(source: Any, name: str, wanted: Expectation) -> Iterator[Any]:
    import pyarrow as pa

    try:
        if has_own_transform(source):
            yield from source
            return
        if hasattr(source, "__arrow_c_stream__"):
            if type(source).__module__.startswith("pandas"):
                # Row by row, because Arrow refuses a column of mixed types.
                yield from _pandas_rows(source, wanted)
                return
            try:
                batches = pa.RecordBatchReader.from_stream(source)
            except (pa.ArrowInvalid, TypeError):
                if hasattr(source, "columns"):
                    raise
                batches = pa.table({wanted.required[0][0]: pa.chunked_array(source)}).to_batches()
        else:
            batches = source.with_format("arrow").iter(batch_size=256)
        yield from _rows(batches, wanted, name)
    except pa.ArrowException as error:
        raise InputError(f"{name}: cannot be read as an Arrow stream: {error}") from error


def _pandas_rows(source: Any, wanted: Expectation) -> Iterator[Any]:
    frame = source.rename(columns=str) if hasattr(source, "columns") else source.to_frame(wanted.required[0][0])
    frame = frame[_used(list(frame.columns), wanted)]
    for start in range(0, len(frame), 256):
        rows = frame.iloc[start : start + 256].astype(object)
        yield from rows.where(rows.notna(), None).to_dict("records")


def release_memory() -> None:
    """Gives back what Arrow's allocator has kept, which would count as used."""
    import pyarrow as pa

    pa.default_memory_pool().release_unused()


def parquet_layout(path: str, name: str, wanted: Expectation) -> RowLayout:
    """Reads from a Parquet file's footer where its row groups start, and how large their used columns are."""
    import pyarrow.parquet as pq

    try:
        with arrow_file(path) as file:
            footer = pq.read_metadata(file)
        return RowLayout.of_footer(footer, set(_used(footer.schema.to_arrow_schema().names, wanted)))
    except _faults() as error:
        raise _not_whole(name, "parquet", error) from error


def _faults() -> tuple[type[Exception], ...]:
    """Lists what Arrow raises for damaged data, also as it turns values into Python's."""
    import pyarrow as pa

    return pa.ArrowException, OSError, ValueError, ArithmeticError, LookupError


def _not_whole(name: str, kind: str, error: Exception) -> InputError:
    remedy = f"Fetch it again, or name its {flag('format')}."
    return InputError(f"{name}: expected a whole {kind.title()} file ({error}). {remedy}")


def declared_by(path: str, name: str, kind: str) -> Declared:
    import pyarrow as pa

    try:
        with arrow_file(path) as file:
            if kind == "parquet":
                import pyarrow.parquet as pq

                table = pq.ParquetFile(file)
                schema = table.schema_arrow
                batches = table.iter_batches(1, columns=ordered_columns(schema), use_threads=False)
            else:
                schema = (pa.ipc.open_stream if _is_stream(file) else pa.ipc.open_file)(file).schema
                batches = _arrow_batches(file, ordered_columns(schema))
            first = next(batches, None) if ordered_columns(schema) else None
            return Declared.by_schema(schema) if first is None else Declared.by_schema(schema).with_orders(first)
    except _faults() as error:
        raise _not_whole(name, kind, error) from error


def lacks_end_marker(path: str) -> bool:
    with arrow_file(path) as file:
        return _is_stream(file) and file.read_at(8, max(0, file.size() - 8)) != b"\xff\xff\xff\xff\0\0\0\0"


def _is_stream(file: Any) -> bool:
    start = file.read(6)
    file.seek(0)
    return start != b"ARROW1"


def arrow_rows(path: str, name: str, wanted: Expectation) -> Iterator[Any]:
    import pyarrow as pa

    try:
        with arrow_file(path, mapped=True) as file:
            schema = (pa.ipc.open_stream if _is_stream(file) else pa.ipc.open_file)(file).schema
            yield from _rows(_arrow_batches(file, _used(schema.names, wanted)), wanted, name)
    except _faults() as error:
        raise _not_whole(name, "arrow", error) from error


def parquet_rows(path: str, name: str, wanted: Expectation, start: int, end: int | None) -> Iterator[Any]:
    """Yields the rows from the number `start` up to `end`, or else to the last."""
    try:
        yield from _rows(batches_between(path, partial(_used, wanted=wanted), wanted, start, end), wanted, name)
    except _faults() as error:
        raise _not_whole(name, "parquet", error) from error


def _arrow_batches(file: Any, columns: list[str]) -> Iterator[Any]:
    """Yields some columns of an Arrow file or stream. Each batch is checked, since Arrow trusts a file's offsets."""
    import pyarrow as pa

    file.seek(0)
    reader = (pa.ipc.open_stream if (is_stream := _is_stream(file)) else pa.ipc.open_file)(file)
    for batch in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
        batch.validate()
        (batch := batch.select(columns)).validate(full=True)
        yield batch


def _used(columns: list[str], wanted: Expectation) -> list[str]:
    """Names the columns to read. If a wanted one is missing it names all, so that the error can list them."""
    used = [name for name in columns if any(name in (field, field.split(".")[0]) for field in wanted.names)]
    complete = wanted.is_met_by(set(used)) and all({name, name.split(".")[0]} & set(used) for name in wanted.explicit)
    return used if complete and not (wanted.open_ended or wanted.all_columns) else columns


def _rows(batches: Iterable[Any], wanted: Expectation, name: str) -> Iterator[Any]:
    for batch in batches:
        for rows in in_steps(batch.select(_used(batch.schema.names, wanted)), name):
            if wanted.null_is_absent:
                yield from ({name: _without_nulls(cell) for name, cell in row.items()} for row in as_dicts(rows))
            else:
                yield from plain_lines(rows) or as_dicts(rows)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):  # A message's content is null where it only calls a tool.
        return {
            key: _without_nulls(item)
            for key, item in value.items()
            if item is not None or (key == "content" and "role" in value)
        }
    return list(map(_without_nulls, value)) if isinstance(value, list) else value

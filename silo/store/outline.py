"""A shard without its ids and texts. From it a loader learns lengths and labels without downloading the shard."""

import mmap
from typing import IO, Any

import pyarrow as pa

from silo.store.manifest import ID_COLUMNS, PASSAGE_COLUMNS, RECORD_COLUMN, WORD_LABEL_COLUMNS

_WHOLE = (RECORD_COLUMN, "label", "word_lengths", *WORD_LABEL_COLUMNS)


def outline_of(shard: IO[bytes]) -> bytes:
    content = pa.py_buffer(mmap.mmap(shard.fileno(), 0, access=mmap.ACCESS_READ))
    reader = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False))
    schema = pa.schema([(field.name, _hollow_type(field.name, field.type)) for field in reader.schema])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            writer.write_batch(pa.RecordBatch.from_arrays([*map(_hollow, batch.columns, schema.types)], schema=schema))
    return sink.getvalue().to_pybytes()


def _hollow_type(name: str, kind: Any) -> Any:
    if name in (*ID_COLUMNS, *PASSAGE_COLUMNS):
        return pa.list_(_hollow_type(name, kind.value_type)) if pa.types.is_list(kind) else pa.null()
    return kind if name in _WHOLE else pa.null()


def _hollow(array: Any, kind: Any) -> Any:
    """Nulls take no room, and lists of them only that of their offsets."""
    if kind == array.type:
        return array
    if pa.types.is_null(kind):
        return pa.Array.from_buffers(kind, len(array), [None])
    inner = _hollow(array.values, kind.value_type)
    return pa.Array.from_buffers(kind, len(array), array.buffers()[:2], children=[inner])

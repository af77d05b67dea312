"""A shard without its ids and texts. From it a loader learns lengths and labels without downloading the shard."""

import mmap
from typing import IO, Any

import pyarrow as pa

from silo.schema import Schema


def outline_of(shard: IO[bytes], meaning: Schema) -> bytes:
    content = pa.py_buffer(mmap.mmap(shard.fileno(), 0, access=mmap.ACCESS_READ))
    reader = pa.ipc.open_file(content, options=pa.ipc.IpcReadOptions(use_threads=False))
    hollow = meaning.names("ids", "id_lists", "type_ids", "words", "kept", "trace")
    schema = pa.schema([(each.name, _nulls(each.type) if each.name in hollow else each.type) for each in reader.schema])
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, schema, options=pa.ipc.IpcWriteOptions(use_threads=False)) as writer:
        for batch in map(reader.get_batch, range(reader.num_record_batches)):
            writer.write_batch(pa.RecordBatch.from_arrays([*map(_hollow, batch.columns, schema.types)], schema=schema))
    return sink.getvalue().to_pybytes()


def _nulls(kind: Any) -> Any:
    return pa.list_(_nulls(kind.value_type)) if pa.types.is_list(kind) else pa.null()


def _hollow(array: Any, kind: Any) -> Any:
    """Nulls take no room, and lists of them only that of their offsets."""
    if kind == array.type:
        return array
    if pa.types.is_null(kind):
        return pa.Array.from_buffers(kind, len(array), [None])
    inner = _hollow(array.values, kind.value_type)
    return pa.Array.from_buffers(kind, len(array), array.buffers()[:2], children=[inner])

"""Writes shards of whole records, which come as lines of JSON. The digest is the same in either format."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from silo.arrays import Values
from silo.errors import InputError
from silo.files.durable import writing
from silo.output.json_lines import compressing
from silo.output.writer import Writer
from silo.phrases import MIB, excerpt, flag
from silo.schema import Schema

_GROUP_BYTES = 4 * MIB
_UNFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)


class _RecordWriter(Writer):
    def write(self, columns: dict[str, Values], records: Values, origins: Values | None = None) -> None:
        (lines,) = columns.values()
        assert isinstance(lines, list)
        if lines:
            self._append(lines)
            self._count([np.fromiter(map(xxh3_64_intdigest, lines), np.uint64, len(lines))])  # type: ignore[arg-type]

    def _append(self, lines: list[Any]) -> None:
        raise NotImplementedError


class JsonLinesWriter(_RecordWriter):
    _SUFFIX = ".jsonl.gz"

    def __init__(self, file: IO[bytes], schema: Schema, drop_cache: bool) -> None:
        super().__init__(file, schema, drop_cache)
        self._open = contextlib.ExitStack()
        self._compressor = self._open.enter_context(compressing(self._sink, self._SUFFIX))

    def _append(self, lines: list[bytes]) -> None:
        self._compressor.write(b"".join(lines))

    def _end(self, heartbeat: Callable[[], None]) -> dict[str, Any]:
        self._open.close()
        return {"suffix": self._SUFFIX}


class ParquetWriter(_RecordWriter):
    """Its records wait on the disk until all are known, since the last may have a field that the others lack."""

    def __init__(self, file: IO[bytes], schema: Schema, drop_cache: bool) -> None:
        super().__init__(file, schema, drop_cache)
        with writing(tempfile.gettempdir()):
            self._waiting = tempfile.TemporaryFile()  # noqa: SIM115
        self._types: dict[str, Any] = {}

    def _append(self, lines: list[bytes]) -> None:
        for name, values in _columns(lines).items():
            with _holding(name):
                types = [self._types.get(name, pa.null()), pa.infer_type(values)]
                schemas = [pa.schema([("", kind)]) for kind in types]
                self._types[name] = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        with writing(tempfile.gettempdir()):
            self._waiting.writelines(lines)

    def _end(self, heartbeat: Callable[[], None]) -> dict[str, Any]:
        import pyarrow.parquet as pq

        schema = pa.schema(self._types.items())
        for name, kind in self._types.items():
            with _holding(name):
                if "struct<>" in str(kind):
                    raise ValueError("it has an object without keys")
        self._waiting.seek(0)
        settings = {
            "compression": "zstd",
            "write_statistics": False,
            "write_batch_size": 64,
            "write_page_checksum": True,
        }
        with pq.ParquetWriter(pa.PythonFile(self._sink, "w"), schema, **settings) as writer:
            while lines := self._waiting.readlines(_GROUP_BYTES):
                writer.write_table(pa.Table.from_arrays(list(self._arrays(lines)), schema=schema))
                heartbeat()
        return {"suffix": ".parquet"}

    def _arrays(self, lines: list[bytes]) -> Iterator[Any]:
        columns = _columns(lines)
        for name, kind in self._types.items():
            with _holding(name):
                yield pa.array(columns.get(name, [None] * len(lines)), kind)

    def close(self) -> None:
        super().close()
        self._waiting.close()


def _columns(lines: list[bytes]) -> dict[str, list[Any]]:
    records = list(map(json.loads, lines))
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


@contextlib.contextmanager
def _holding(field: str) -> Iterator[None]:
    try:
        yield
    except _UNFIT as error:
        raise InputError(
            f"field {excerpt(field)}: expected values of one type that Parquet can hold ({error}). Pass "
            f"{flag('to', 'jsonl')}, or convert them in a {flag('transform')}."
        ) from error

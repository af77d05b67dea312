"""Parquet with every column of the rows, in files and row groups of the sizes that the hub likes."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from silo.dataset.arrow import Plain, trained_labels
from silo.derive.export.stream import Stream
from silo.output.exported_files import ExportedFiles
from silo.phrases import MIB, NO_LIMIT

FILE_BYTES = 450 * MIB
_GROUP_BYTES = 8 * MIB


class _WithLabels(Plain):
    """Adds a chat's mask in the form that trainers know, since they would otherwise train every token."""

    def _arrays(self, table: Any) -> dict[str, Any]:
        arrays = super()._arrays(table)
        if mask := self.view.schema.mask_of("input_ids"):
            arrays |= {"kept_labels": arrays["labels"]} if "labels" in arrays else {}
            arrays["labels"] = trained_labels(arrays["input_ids"], table[mask])
        return arrays


def names(stem: str, count: int = 1) -> list[str]:
    if stem.endswith(".parquet"):
        return [stem]
    return [f"{stem}/{stem}-{number:05d}-of-{count:05d}.parquet" for number in range(count)]


def write(files: ExportedFiles, stream: Stream, stem: str) -> dict[str, Any]:
    columns = _WithLabels(list(dict.fromkeys(stream.views)))
    reader = columns.reader(stream.rows(columns.columns))
    groups, most = _groups(reader), NO_LIMIT if stem.endswith(".parquet") else FILE_BYTES
    for first in groups:
        # Arrow's default, a dictionary under Snappy, is a tenth larger than zstd, and a third faster.
        # BYTE_STREAM_SPLIT would be twice as fast again, but DuckDB 1.5 cannot read it for integers.
        settings = {"write_statistics": False, "write_page_index": True}
        with files.create() as file, pq.ParquetWriter(file, reader.schema, **settings) as writer:
            for group in chain([first], groups):
                writer.write_table(group)
                if file.tell() >= most:
                    break
    return {}


def _groups(reader: Any) -> Iterator[Any]:
    waiting, size = [], 0
    for batch in reader:
        waiting.append(batch)
        if (size := size + batch.nbytes) >= _GROUP_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)

"""Parquet with every column of the rows, in files and row groups of the sizes that the hub likes."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from silo.dataset.arrow import Plain, trained_labels
from silo.dataset.documents import end_token, is_plain_text
from silo.derive.export.base import Exported, ExportFormat
from silo.derive.export.stream import Stream
from silo.files.paths import Folder
from silo.output.exported_files import ExportedFiles
from silo.phrases import MIB, flag

_GROUP_BYTES = 8 * MIB


class _WithLabels(Plain):
    """Adds a chat's mask in the form that trainers know, since they would otherwise train every token."""

    def _arrays(self, table: Any) -> dict[str, Any]:
        arrays = super()._arrays(table)
        if mask := self.view.schema.mask_of("input_ids"):
            arrays |= {"kept_labels": arrays["labels"]} if "labels" in arrays else {}
            arrays["labels"] = trained_labels(arrays["input_ids"], table[mask])
        return arrays


class Parquet(ExportFormat):
    """Each piece is one of the files."""

    def __init__(self, exported: Exported) -> None:
        view, self._stem = exported.views[0], exported.stem
        has_eos = is_plain_text(view) and not exported.request.no_eos
        eos = end_token(view, f"pass {flag('no_eos', True)}") if has_eos else None
        self._stream = Stream(exported.parts, exported.phases, eos, exported.request.seed)
        self._is_one_file = self._stem.endswith(".parquet")
        self._units = self._stream.divided(1 if self._is_one_file else exported.piece_count())

    def units(self) -> list[range]:
        _ = self._columns  # The types of kept fields are found here, for all workers.
        return self._units

    def names(self) -> list[str]:
        stem, count = self._stem, len(self._units)
        return (
            [stem] if self._is_one_file else [f"{stem}/{stem}-{at:05d}-of-{count:05d}.parquet" for at in range(count)]
        )

    def write(self, unit: range, file: IO[bytes], heartbeat: Callable[[], None]) -> None:
        reader = self._columns.reader(self._stream.rows(unit, self._columns.columns))
        # Arrow's default, a dictionary under Snappy, is a tenth larger than zstd, and a third faster.
        # BYTE_STREAM_SPLIT would be twice as fast again, but DuckDB 1.5 cannot read it for integers.
        with pq.ParquetWriter(file, reader.schema, write_statistics=False, write_page_index=True) as writer:
            for group in _groups(reader):
                writer.write_table(group)
                heartbeat()

    def join(self, pieces: list[Folder], files: ExportedFiles) -> dict[str, Any]:
        for piece in pieces:
            files.create_from([piece])
        return {"eos": self._stream.eos}

    @cached_property
    def _columns(self) -> _WithLabels:
        return _WithLabels(self._stream.views)


def _groups(reader: Any) -> Iterator[Any]:
    waiting, size = [], 0
    for batch in reader:
        waiting.append(batch)
        if (size := size + batch.nbytes) >= _GROUP_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)

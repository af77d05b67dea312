"""One pass of the workers over a dataset, which gives a few numbers for each record and survives a kill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np

from silo.arrays import Array
from silo.dataset.contents.records import Records, records_in
from silo.dataset.randomness import key_of
from silo.dataset.view import View
from silo.derive.source import Source, spans_of
from silo.engine.worker.memory import MemoryGuard, OutOfRoom
from silo.engine.worker.protocol import SPAN_START, Report, Stage, Stopped, WorkOrder
from silo.engine.workers import Workers
from silo.errors import ResourceError
from silo.files.paths import Folder, file_blocks
from silo.format.layout import INTERIM
from silo.format.manifest import Step
from silo.output.base import Output
from silo.output.exported_files import new_file
from silo.phrases import MIB

BYTES_AN_ID = 40
"""What hashing or comparing a record's ids takes."""
BYTES_AN_ID_AS_WORDS = 64
_PLANNED_BYTES = 24 * MIB


class Scanner(Protocol):
    """What a scan does with records. It is sent to each worker."""

    @property
    def columns(self) -> list[str]: ...
    @property
    def width(self) -> int: ...
    @property
    def bytes_an_id(self) -> int: ...
    def scan(self, records: Records) -> Array:
        """Gives rows of `width` uint64, each of which starts with a record's number."""


class Scan:
    """Its files wait in the output until that is published."""

    def __init__(self, view: View, step: Step, output: Output[Any], workers: Workers) -> None:
        self._view, self._output, self._workers = view, output, workers
        self._stem = f"{INTERIM}{key_of(step.content, step.options, step.revision):016x}"
        self._width = 0

    def path_of(self, name: object) -> Folder:
        return self._output.path / f"{self._stem}-{name}"

    def run(self, scanner: Scanner) -> None:
        self._width = scanner.width
        stage = ScanStage(Source.of(self._view), scanner, self._output.path, self._stem)
        spans = spans_of(self._view)
        missing = (span for span in spans if not self._output.has_finished(f"{self._stem}-{span.stretches[0].number}"))
        source = str(self._view.stores[0].path)
        self._workers.run(stage, missing, lambda done: self._output.commit_file(*done), lambda _: source)

    def rows(self) -> Iterator[Array]:
        """Yields what the scanner gave, in order."""
        row_bytes = 8 * self._width
        for span in spans_of(self._view):
            rest = b""
            for block in file_blocks(str(self.path_of(span.stretches[0].number)), drop_cache=True):
                content = rest + block
                whole = len(content) // row_bytes * row_bytes
                yield np.frombuffer(content, np.uint64, whole // 8).reshape(-1, self._width)
                rest = content[whole:]

    def discard(self, *names: str) -> None:
        """Removes its files and those of `names`, for a job that is refused."""
        for name in (*names, *(span.stretches[0].number for span in spans_of(self._view))):
            self.path_of(name).unlink(missing_ok=True)


@dataclass(frozen=True)
class ScanStage(Stage):
    runner: ClassVar[str] = "silo.derive.scan:ScanWriter"

    source: Source
    scanner: Scanner
    out: Folder
    stem: str


class ScanWriter:
    def __init__(self, stage: ScanStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self._stage, self._memory, self._view = stage, memory, stage.source.open()

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> tuple[str, int]:
        (piece,) = order.stretches
        scanner, name = self._stage.scanner, f"{self._stage.stem}-{piece.number}"
        with new_file(self._stage.out / name, self._memory.heartbeat) as file:
            for records in records_in(self._view, piece.tables(self._view, scanner.columns)):
                ids = id_count(self._view, records)
                needed = scanner.bytes_an_id * ids
                try:
                    self._memory.checkpoint(needed if needed > _PLANNED_BYTES else 0)
                except OutOfRoom as short:
                    what = f"hashing records of about {ids:,} ids"
                    raise Stopped(SPAN_START, ResourceError, what, short.needs_bytes) from None
                file.write(scanner.scan(records).tobytes())
            return name, file.tell()


def id_count(view: View, records: Records) -> int:
    """Estimates the ids of some records by the size of their columns."""
    return records.rows.table.nbytes // np.dtype(view.manifest.tokenizers[0].dtype).itemsize

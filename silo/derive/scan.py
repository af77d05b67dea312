"""One pass of the workers over a dataset, which gives a few numbers for each record and outlasts the run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

import msgspec
import numpy as np

from silo.arrays import Array
from silo.dataset.contents.records import Records, records_in
from silo.dataset.randomness import key_of
from silo.dataset.view import View
from silo.derive.kept_files import is_whole, writing_kept
from silo.derive.source import LITTLE_BYTES, Source, spans_of
from silo.derive.subset import Workplace
from silo.engine.worker.memory import MemoryGuard, OutOfRoom
from silo.engine.worker.protocol import SPAN_START, Report, Stage, Stopped, WorkOrder
from silo.errors import ResourceError
from silo.files.paths import Folder, file_blocks
from silo.format.layout import INTERIM, KEYS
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
    """Has the workers scan a dataset. Each shard's result is a file that stays, so a rerun scans only new shards."""

    def __init__(self, view: View, place: Workplace, *settings: object, with_origins: bool = True) -> None:
        """`settings` are whatever decides the scanner's results, beside the rows and the options that prepared them.

        Without `with_origins` its results must not depend on the records' origins.
        """
        self._view, self._place = view, place
        known = view.manifest
        facts = msgspec.json.encode([known.provenance.recipe, known.tokenizers], order="sorted")
        self._key = f"{key_of(place.step.name, place.step.revision, facts, *settings):016x}"
        self._names = {
            piece.number: f"{KEYS}{self._key}-{piece.identity(view, with_origins)}"
            for span in spans_of(view)
            for piece in span.stretches
        }
        self._paths: dict[str, Folder] = {}
        self._found: set[str] = set()
        self._width = 0

    def path_of(self, name: str) -> Folder:
        """Gives the place for a further file that the scanner needs."""
        return self._place.output.path / f"{INTERIM}{self._key}-{name}"

    def run(self, scanner: Scanner) -> None:
        self._width, output = scanner.width, self._place.output
        missing = [span for span in spans_of(self._view) if not self._find(self._names[span.stretches[0].number])]
        for span in missing:
            piece = span.stretches[0]
            span.stretches[0] = piece, (name := self._names[piece.number])
            self._paths[name] = output.path / name
            output.kept.add(name)
        if missing:
            stage, source = ScanStage(Source.of(self._view), scanner, output.path), str(self._view.stores[0].path)
            self._place.workers.run(
                stage, missing, lambda done: output.commit_file(*done), lambda _: source, LITTLE_BYTES
            )

    def files(self) -> Iterator[tuple[str, int, int]]:
        """Yields the name of each file, with the first record and the first origin of its shard."""
        store = self._view.stores[0]
        return ((name, store.record_starts[at], store.origin_starts[at]) for at, name in self._names.items())

    def rows(self, first_record: int = 0, passed_over: int = 0) -> Iterator[Array]:
        """Yields what the scanner gave, in order, with the records numbered from `first_record`.

        It leaves out the shards that start below the number `passed_over`.
        """
        row_bytes, starts = 8 * self._width, self._view.stores[0].record_starts
        for number, name in self._names.items():
            if first_record + starts[number] < passed_over:
                continue
            rest = b""
            for block in file_blocks(str(self._paths[name]), drop_cache=self._place.workers.plan.drop_page_cache):
                content = bytearray(rest) + block
                whole = len(content) // row_bytes * row_bytes  # The checksum is shorter than a row.
                rows = np.frombuffer(content, np.uint64, whole // 8).reshape(-1, self._width)
                rows[:, 0] += np.uint64(first_record + starts[number])
                rest = bytes(content[whole:])
                yield rows

    def discard(self, *names: str) -> None:
        """Removes the new files and those of `names`, for a job that is refused."""
        output = self._place.output
        for path in (*map(self.path_of, names), *(output.path / name for name in output.kept - self._found)):
            path.unlink(missing_ok=True)

    def _find(self, name: str) -> bool:
        """Looks for a whole file in the job's outputs."""
        for output in self._place.outputs.values():
            if is_whole(output, name):
                self._paths[name] = output.path / name
                output.kept.add(name)
                self._found.add(name)
                return True
        return False


@dataclass(frozen=True)
class ScanStage(Stage):
    runner: ClassVar[str] = "silo.derive.scan:ScanWriter"

    source: Source
    scanner: Scanner
    out: Folder


class ScanWriter:
    def __init__(self, stage: ScanStage, memory: MemoryGuard, descriptors: Sequence[int]) -> None:
        self._stage, self._memory, self._view = stage, memory, stage.source.open()

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> tuple[str, int]:
        ((piece, name),) = order.stretches
        scanner = self._stage.scanner
        first_record = self._view.stores[0].record_starts[piece.number]
        with writing_kept(self._stage.out / name, self._memory.heartbeat) as write:
            for records in records_in(self._view, piece.tables(self._view, scanner.columns)):
                ids = id_count(self._view, records)
                needed = scanner.bytes_an_id * ids
                try:
                    self._memory.checkpoint(needed if needed > _PLANNED_BYTES else 0)
                except OutOfRoom as short:
                    what = f"hashing records of about {ids:,} ids"
                    raise Stopped(SPAN_START, ResourceError, what, short.needs_bytes) from None
                rows = scanner.scan(records).astype(np.uint64)
                rows[:, 0] -= np.uint64(first_record)
                write(rows.tobytes())
            return name, write(b"")


def id_count(view: View, records: Records) -> int:
    """Estimates the ids of some records by the size of their columns."""
    return records.rows.table.nbytes // np.dtype(view.manifest.tokenizers[0].dtype).itemsize

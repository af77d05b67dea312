"""The stage of the first reading: it writes a file with the hash of each long line of a span."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xxhash

from silo.arrays import Array
from silo.engine.worker.protocol import Report, WorkOrder
from silo.files.large import new_file
from silo.files.paths import Folder, file_blocks, file_size
from silo.filters.repeated_lines import Hashing
from silo.format.layout import INTERIM
from silo.output.choose import pending_shard
from silo.preparing.bookkeeping import Books
from silo.preparing.shard_maker import ShardMaker
from silo.preparing.shard_stage import ShardStage, Stretch
from silo.preparing.span_feeder import SpanFeeder

_ROW_BYTES = 3 * 8


@dataclass(frozen=True)
class HashingStage(ShardStage):
    """Its last filter is `LineHashes`, and it has no tokenizer."""

    runner: ClassVar[str] = "silo.preparing.repeats.hashing:LineHasher"

    request: str = ""
    """A hash of all that decides the lines, beside the inputs."""

    def name_of(self, stretches: list[Stretch]) -> str:
        """Names a span's file after what it is made from, so that a rerun finds it."""
        own = [(one.input, one.stamp, one.start, one.end, one.is_start_rough, one.rough_end_up_to) for one in stretches]
        return f"{INTERIM}{self.request}-{xxhash.xxh3_128_hexdigest(repr(own).encode())}"


class HashFile:
    """Two uint64 for each line, then a row for each part of the span, and then the number of those rows."""

    def __init__(self, path: Folder) -> None:
        self._path, size = str(path), file_size(str(path))
        count = int.from_bytes(b"".join(file_blocks(self._path, size - 8)), "little")
        self._end = size - 8 - count * _ROW_BYTES
        self.parts = np.frombuffer(b"".join(file_blocks(self._path, self._end, size - 8)), np.int64).reshape(-1, 3)
        """The input, the start and the count of lines of each part."""

    def hashes(self) -> Iterator[Array]:
        rest = b""
        for block in file_blocks(self._path, 0, self._end, drop_cache=True) if self._end else ():
            content = rest + block
            whole = len(content) // 16
            yield np.frombuffer(content, np.uint64, 2 * whole).reshape(-1, 2)
            rest = content[16 * whole :]


class LineHasher(ShardMaker):
    stage: HashingStage

    def __call__(self, order: WorkOrder, staged: int | None, report: Report) -> Any:
        name, hashing = self.stage.name_of(order.stretches), self.filters.passes[-1]
        assert isinstance(hashing, Hashing)
        rows = []
        with new_file(self.stage.out / name, self.memory.heartbeat) as file:
            if exact := self.with_exact_offsets(order):
                hashing.write, hashing.counts = file.write, []
                with pending_shard(self.stage.out, order.name) as pending:
                    feeder = SpanFeeder(self, exact, staged, report, pending)
                    parts = feeder.feed(_NoRows(feeder.books))
                rows = [(part.input, part.start, count) for part, count in zip(parts, hashing.counts, strict=True)]
            file.write(np.array(rows, np.int64).tobytes() + len(rows).to_bytes(8, "little"))
            return name, file.tell()


class _NoRows:
    """A sink that lets every item go."""

    def __init__(self, books: Books) -> None:
        self._books = books

    def expect(self, one_by_one: bool) -> None:
        pass

    def add(self, item: Any, origin: tuple[int, int, int, int]) -> None:
        self._books.counts.kept += 1

    def end_chunk(self, size: int, must_flush: bool) -> None:
        self.flush()

    def write_texts(self, texts: Sequence[Any], origins: Array) -> None:
        self._books.counts.kept += len(texts)

    def flush(self) -> None:
        self._books.write_lists()

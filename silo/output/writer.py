"""Writes one shard, with its checksum and digest."""

from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable
from typing import IO, Any

import pyarrow as pa
import xxhash
from xxhash import xxh3_64_intdigest

from silo.arrays import Array, Values
from silo.files.paged import Paged
from silo.files.reading import drop_page_cache
from silo.format import digest
from silo.format.columns import arrow_and_hashes, digest_of
from silo.format.counts import Counts
from silo.format.manifest import PAGE_BYTES, PageChecks, Part, Shard
from silo.phrases import MIB
from silo.schema import ORIGIN_COLUMN, RECORD_COLUMN, Schema

_FLUSH_BYTES = 4 * MIB


class HashingFile:
    """The little of a file that Arrow or a compressor writes to."""

    closed = False

    def __init__(self, file: IO[bytes], on_flush: Callable[[], None]) -> None:
        self.file = file
        self.checksum = xxhash.xxh3_128()
        self.size = self._flushed = 0
        self._on_flush = on_flush
        self._pages, self._page = array("Q"), xxhash.xxh3_64()
        self.held_back: bytearray | None = None
        """While it is set, it takes what is written."""

    def write(self, data: Any) -> None:
        if self.closed:
            return
        if self.held_back is not None:
            self.held_back += memoryview(data)
            return
        self._hash_pages(memoryview(data))
        self.size += self.file.write(data)
        self.checksum.update(data)
        if self.size - self._flushed >= _FLUSH_BYTES:
            self._flushed = self.size
            self._on_flush()

    def flush(self) -> None:
        """Does nothing, since the file is flushed when it is delivered."""

    def tell(self) -> int:
        return self.size

    def close(self) -> None:
        """Leaves the file to whoever has opened it."""

    def page_checksums(self) -> bytes:
        return (self._pages + array("Q", [self._page.intdigest()] * bool(self.size % PAGE_BYTES))).tobytes()

    def _hash_pages(self, data: memoryview) -> None:
        self._page.update(data[: (start := PAGE_BYTES - self.size % PAGE_BYTES)])
        if start <= len(data):
            stop = len(data) - (len(data) - start) % PAGE_BYTES
            self._pages.append(self._page.intdigest())
            self._pages.extend([xxh3_64_intdigest(data[at : at + PAGE_BYTES]) for at in range(start, stop, PAGE_BYTES)])
            self._page = xxhash.xxh3_64(data[stop:])


class Writer(ABC):
    """Writes one shard in some format."""

    def __init__(self, file: IO[bytes], schema: Schema, drop_cache: bool) -> None:
        self._schema, self._drop_cache = schema, drop_cache
        self._sink = HashingFile(file, self.start_writeback)
        self.rows = self._digest = 0

    @abstractmethod
    def write(self, columns: dict[str, Values], records: Values, origins: Values | None = None) -> None:
        """Appends rows to the shard.

        `records` and `origins` number each row's record in this shard and in its input. The digest has neither.
        """

    def finish(self, encoder: str, parts: Paged[Part], counts: Counts, heartbeat: Callable[[], None]) -> Shard:
        """Ends the file, and gives the shard's receipt."""
        details = self._end(heartbeat)
        checksum, digest = self._sink.checksum.hexdigest(), f"{self._digest:016x}"
        return Shard("", self.rows, self._sink.size, checksum, digest, encoder, parts, counts, **details)

    def close(self) -> None:
        """Stops all writing. Arrow writes a footer when its writer is collected, and by then the file is closed."""
        self._sink.closed = True

    def start_writeback(self) -> None:
        # Dirty pages start on their way to the disk, which shortens the last sync; clean ones are dropped.
        start = 0 if self._drop_cache else max(0, self._sink.size - _FLUSH_BYTES)
        drop_page_cache(self._sink.file.fileno(), start, self._sink.size)

    @abstractmethod
    def _end(self, heartbeat: Callable[[], None]) -> dict[str, Any]:
        """Writes the end of the file. Gives the fields of a receipt that are particular to the format."""

    def _count(self, column_hashes: list[Array]) -> None:
        """Adds some rows to the digest."""
        count = len(column_hashes[0])
        self._digest = digest.extend(self._digest, digest_of(column_hashes), count)
        self.rows += count


class ShardWriter(Writer):
    """Writes rows as Arrow, with a checksum for each page."""

    def __init__(self, file: IO[bytes], schema: Schema, drop_cache: bool) -> None:
        super().__init__(file, schema, drop_cache)
        self._outside_digest = schema.outside_digest
        self._writer: Any = None
        self._blocks = array("Q")

    def write(self, columns: dict[str, Values], records: Values, origins: Values | None = None) -> None:
        arrays, hashes = zip(*map(arrow_and_hashes, columns.values()), strict=True)
        digested = [own for name, own in zip(columns, hashes, strict=True) if name not in self._outside_digest]
        numbers = {RECORD_COLUMN: records} | ({} if origins is None else {ORIGIN_COLUMN: origins})
        arrays += tuple(arrow_and_hashes(each)[0] for each in numbers.values())
        batch = pa.RecordBatch.from_arrays(list(arrays), [*columns, *numbers])
        if self._writer is None:
            options = pa.ipc.IpcWriteOptions(use_threads=False)
            self._writer = pa.ipc.new_file(pa.PythonFile(self._sink, "w"), batch.schema, options=options)
        if batch.num_rows:
            self._writer.write_batch(batch)
            self._blocks.extend([self._sink.size - pa.ipc.get_record_batch_size(batch), batch.num_rows])
            self._count(digested)

    def _end(self, heartbeat: Callable[[], None]) -> dict[str, Any]:
        sink, ending = self._sink, bytearray()
        sink.held_back = ending
        self._writer.close()
        sink.held_back = None
        # Readers of the stream stop at its end, and those of the file go by the footer, so neither meets the table.
        footer = ending[-10 - int.from_bytes(ending[-10:-6], "little") :]  # Its length and ARROW1 close the file.
        sink.write(ending[: -len(footer)])
        start, tail = sink.size, sink.page_checksums() + self._blocks.tobytes() + footer
        sink.write(tail)
        return {"pages": PageChecks(start, len(self._blocks) // 2, xxhash.xxh3_64_hexdigest(tail))}

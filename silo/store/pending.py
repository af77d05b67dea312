"""A shard's files while a worker writes them, and their way to the output."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import IO

import msgspec
import xxhash

from silo.buckets.path import Folder
from silo.buckets.writing import upload
from silo.phrases import KIB
from silo.store.durable import writing
from silo.store.manifest import Shard
from silo.store.outline import outline_of


class PendingShard(contextlib.ExitStack):
    """In a folder it has a temporary name, which the parent changes. For a bucket it has none until it is uploaded."""

    def __init__(self, out: Folder, name: str) -> None:
        super().__init__()
        self.enter_context(writing(out if isinstance(out, Path) else tempfile.gettempdir()))
        self._out, self._name, self._rejects_name = out, name, name.replace(".tmp", ".rejects")
        self._rejects: IO[bytes] | None = None

    @cached_property
    def file(self) -> IO[bytes]:
        return self._create(self._name)

    def add_rejects(self, lines: bytes) -> None:
        self._rejects = self._rejects or self._create(self._rejects_name)
        self._rejects.write(lines)

    def deliver(self, shard: Shard, heartbeat: Callable[[], None]) -> Shard:
        """Makes the files durable, and names them in the receipt."""
        shard = msgspec.structs.replace(
            shard, file=self._name, rejects_file=self._rejects_name if self._rejects else ""
        )
        for file in filter(None, (self.file, self._rejects)):
            file.flush()
            if isinstance(self._out, Path):
                os.fsync(file.fileno())
        if isinstance(self._out, Path):
            return shard
        # The name follows from the content, so a span that runs twice spoils nothing.
        outline = outline_of(self.file)
        shard = msgspec.structs.replace(
            shard, file=shard.final_name, outline=xxhash.xxh3_128_hexdigest(outline), outline_size=len(outline)
        )
        upload(self.file, self._out / shard.file, heartbeat)
        (self._out / shard.outline_file).write_bytes(outline)
        if self._rejects:
            upload(self._rejects, self._out / shard.rejects_file, heartbeat)
        return shard

    def _create(self, name: str) -> IO[bytes]:
        if isinstance(self._out, Path):
            return self.enter_context(open(self._out / name, "xb", buffering=64 * KIB))
        return self.enter_context(tempfile.TemporaryFile(buffering=64 * KIB))

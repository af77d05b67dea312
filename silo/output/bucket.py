"""The output in a bucket.

Nothing can be renamed or appended there. So shards are uploaded under their final names, the journal is a series
of objects, and writing the manifest is the commit.
"""

import contextlib
import io
import re
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import xxhash

from silo.errors import SiloError
from silo.files.bucket.client import Refused
from silo.files.bucket.lease import RENEWAL_SECONDS, Lease
from silo.files.bucket.path import RemotePath
from silo.files.bucket.side_by_side import for_each
from silo.files.durable import writing
from silo.files.paths import each_file
from silo.format.layout import (
    ARROW,
    LISTS_NAME,
    LOCK,
    MANIFEST,
    OUTLINE_NAME,
    SHARD_NAME,
    SLICES,
    STATISTICS,
    WORK_FOLDER,
)
from silo.format.manifest import Manifest, Provenance, Shard
from silo.output.base import Contents, Output, PendingShard, finished, not_ours, refuse_if_foreign, with_checksums
from silo.output.journal import Entry, Journal, as_lines
from silo.phrases import KIB
from silo.schema import Schema

_JOURNAL_PART = re.compile(rf"{re.escape(WORK_FOLDER)}/journal-(\d{{9}})\.jsonl")
_FLUSH_SECONDS = 0.5
_TIDYING_SECONDS = 3


class BucketOutput(Output[RemotePath]):
    def __init__(self, path: RemotePath, lease: Lease | None, write_error: SiloError | None) -> None:
        self._lease = lease
        self._unwritten: deque[Entry] = deque()
        self._fault: SiloError | None = None
        self._turn, self._stop = threading.RLock(), threading.Event()
        self._keeper = threading.Thread(target=self._keep_up, name="silo-lease", daemon=True)
        if lease:
            self._keeper.start()
        try:
            super().__init__(path, write_error)
            self._sizes = path.sizes()
            parts = sorted(filter(_JOURNAL_PART.fullmatch, self._sizes))
            self._parts = int(re.findall(r"\d+", parts[-1])[0]) if parts else 0
            contents = each_file(RemotePath.read_bytes, (path / name for name in parts), str)
            self.journal = Journal.parse(line for content in contents for line in io.BytesIO(content))
            self.journal.owned |= self._published()
        except BaseException:
            self.close()
            raise

    def size_of(self, name: str) -> int | None:
        return self._sizes.get(name)

    def look_again(self) -> None:
        self._sizes |= {name: size for name, size in self.path.sizes().items() if not _JOURNAL_PART.fullmatch(name)}

    def begin(self, provenance: Provenance, shards: list[Shard], tokenizers: list[bytes]) -> None:
        if self._write_error:
            raise self._write_error
        self._unwritten += self.journal.restart(provenance, shards)
        self.flush()
        self._delete(set(filter(_JOURNAL_PART.fullmatch, self._sizes)))

    def commit(self, shard: Shard) -> Shard:
        if self._fault:
            raise self._fault
        self._unwritten.append(Entry(shard=shard))
        return shard

    def commit_file(self, name: str, size: int) -> None:
        self._unwritten.append(Entry(finished={name: size}))

    def clear(self) -> None:
        self.flush()
        self._delete({f"{WORK_FOLDER}/{name}" for name in (self.path / WORK_FOLDER).sizes()} - {LOCK})

    def publish(self, manifest: Manifest, contents: Contents) -> None:
        present = self.path.sizes()
        self._require_shards(manifest, present.get)
        manifest, moves, lists = manifest.for_storing()
        contents = with_checksums(contents, manifest)
        if foreign := sorted(contents.keys() & present.keys() - self.journal.owned - {STATISTICS}):
            raise not_ours(self.path / foreign[0])
        self._unwritten.append(Entry(owned=sorted(contents)))
        self.flush()
        for_each(lambda name: (self.path / moves[name]).copy_to(self.path / name), moves)
        self._renew()
        for name, blocks in (contents | lists).items():
            with writing(self.scratch), tempfile.TemporaryFile(dir=self.scratch) as file:
                file.writelines(blocks)
                (self.path / name).upload(file)
        self._renew()
        (self.path / MANIFEST).write_bytes(manifest.as_bytes())
        self.manifest = manifest
        # A shard whose receipt was lost is known only by its name.
        ours = {name for name in present for ours in (SHARD_NAME, OUTLINE_NAME, LISTS_NAME) if ours.fullmatch(name)}
        self._renew()
        self._delete((ours | self.journal.owned) - manifest.files() - {STATISTICS})
        in_work = {f"{WORK_FOLDER}/{name}" for name in (self.path / WORK_FOLDER).sizes()}
        in_work = {name for name in in_work if not name.startswith(f"{SLICES}/")}
        self._delete(in_work - manifest.files() - self.kept - {LOCK, STATISTICS})

    def close(self) -> None:
        """Saves the last receipts and gives up the lease, unless the bucket is too slow to be waited for."""
        self._stop.set()
        if self._keeper.is_alive():
            self._keeper.join(_TIDYING_SECONDS)

    def _keep_up(self) -> None:
        """Receipts go in groups, so that a thousand workers do not wait for a request each."""
        assert self._lease is not None
        try:
            renewed = time.monotonic()
            while not self._stop.wait(_FLUSH_SECONDS):
                if self._unwritten or time.monotonic() - renewed >= RENEWAL_SECONDS:
                    self.flush()
                    renewed = time.monotonic()
            if self._unwritten:
                self.flush()
            self._lease.release()
        except SiloError as error:
            self._fault = error

    def _renew(self) -> None:
        assert self._lease is not None
        with self._turn:
            self._lease.renew()

    def flush(self) -> None:
        with self._turn:
            self._renew()
            if entries := [self._unwritten.popleft() for _ in range(len(self._unwritten))]:
                self._parts += 1
                (self.path / f"{WORK_FOLDER}/journal-{self._parts:09d}.jsonl").write(lambda: as_lines(entries))

    def _delete(self, names: set[str]) -> None:
        for_each(lambda name: (self.path / name).unlink(missing_ok=True), sorted(names))


class ShardForBucket(PendingShard[RemotePath]):
    """It has no name until it is uploaded. That follows from its content, so a span that runs twice spoils nothing."""

    def _create(self, name: str) -> IO[bytes]:
        self.enter_context(writing(tempfile.gettempdir()))
        return self.enter_context(tempfile.TemporaryFile(buffering=64 * KIB))

    def _store(self, shard: Shard, schema: Schema, heartbeat: Callable[[], None]) -> None:
        from silo.format.outline import outline_of

        self.file.flush()
        shard.file = shard.final_name
        (self._out / shard.file).upload(self.file, heartbeat)
        if shard.suffix == ARROW:
            outline = outline_of(self.file, schema)
            shard.outline, shard.outline_size = xxhash.xxh3_128_hexdigest(outline), len(outline)
            (self._out / shard.outline_file).write_bytes(outline)
        if self._rejects:
            (self._out / shard.rejects_file).upload(self._rejects, heartbeat)


@contextlib.contextmanager
def claim_prefix(path: RemotePath, on_wait: Callable[[], None], is_own: bool) -> Iterator[BucketOutput]:
    if not is_own:
        refuse_if_foreign(path, {name.split("/")[0] for name in path.sizes()})
    try:
        output = BucketOutput(path, Lease(path / LOCK, on_wait), None)
    except Refused as error:
        if not finished(path):
            raise
        output = BucketOutput(path, None, error)
    with contextlib.closing(output), contextlib.ExitStack() as stack:
        with writing("the temporary folder"):
            output.scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="silo-")))
        yield output

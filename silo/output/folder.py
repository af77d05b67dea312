"""The output in a folder.

Every step leaves a state that the next run can go on from, and only files in the journal's `owned` list
or in the work folder are ever deleted.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import msgspec

from silo.errors import SiloError
from silo.files import durable, lock
from silo.files.paths import file_lines
from silo.format import retired
from silo.format.health import checksum_of, size_on_disk
from silo.format.layout import (
    CONFLICTS,
    DAMAGED,
    DUPLICATES,
    INTERIM,
    KEYS,
    LISTS_NAME,
    LOCK,
    MANIFEST,
    REJECTED,
    REMOVED,
    RETIRED,
    SHARD_NAME,
    SLICES,
    STATISTICS,
    TOKENIZER_FILES,
    WORK_FOLDER,
)
from silo.format.manifest import Manifest, Provenance, Shard, files_of
from silo.output.base import Contents, Output, PendingShard, finished, not_ours, refuse_if_foreign, with_checksums
from silo.output.journal import Entry, Journal, as_lines
from silo.phrases import KIB
from silo.schema import Schema

_JOURNAL = f"{WORK_FOLDER}/journal.jsonl"


class OutputFolder(Output[Path]):
    def __init__(self, path: Path, write_error: SiloError | None) -> None:
        super().__init__(path, write_error)
        self.scratch = path / WORK_FOLDER
        self.journal_path = path / _JOURNAL
        with durable.writing(path):
            self.journal = Journal.parse(file_lines(self.journal_path) if self.journal_path.exists() else ())
        self.journal.owned |= self._published()

    def size_of(self, name: str) -> int | None:
        return size_on_disk(self.path, name)

    def begin(self, provenance: Provenance, shards: list[Shard], tokenizers: list[bytes]) -> None:
        if self._write_error:
            raise self._write_error
        with durable.writing(self.path):
            self._own_or_refuse(tokenizers)
            for name in (DUPLICATES, CONFLICTS) if provenance.derivation else ():
                if name not in self.journal.owned and (self.path / name).exists():
                    raise not_ours(self.path / name)
            self._sweep(self._published() | files_of(self.journal.shards) | files_of(shards))
            entries = self.journal.restart(provenance, shards)
            durable.write_atomically(self.journal_path, as_lines(entries), self.scratch)
            for entry in entries:
                self.journal.take(entry)
            self._sweep(self._published() | files_of(shards))

    def commit(self, shard: Shard) -> Shard:
        temporary = self.path / shard.file
        # Beside a finished dataset it waits out of sight, or `*.arrow` would match rows of both.
        name = f"{WORK_FOLDER}/{temporary.stem}.pending" if self.manifest else shard.final_name
        shard = msgspec.structs.replace(shard, file=name)
        with durable.writing(self.path):
            self._note(Entry(shard=shard))
            temporary.replace(self.path / name)
            durable.sync((self.path / name).parent)
        return shard

    def commit_file(self, name: str, size: int) -> None:
        with durable.writing(self.path):
            self._note(Entry(finished={name: size}))

    def clear(self) -> None:
        with durable.writing(self.path):
            self._sweep(set(), is_done=True)
            self.journal_path.unlink(missing_ok=True)

    def publish(self, manifest: Manifest, contents: Contents) -> None:
        self._require_shards(manifest, self.size_of)
        manifest, moves, lists = manifest.for_storing()
        contents = with_checksums(contents, manifest)
        with durable.writing(self.path):
            self._note(Entry(owned=sorted(manifest.files() - self.journal.owned)))
            # All that can fail for lack of room comes first. Only renames touch the old dataset.
            ready = {name: durable.twin_of(self.path / source, self.scratch) for name, source in moves.items()}
            ready |= {name: durable.synced_file(blocks, self.scratch) for name, blocks in (contents | lists).items()}
            last = durable.synced_file([manifest.as_bytes()], self.scratch)
            for name, temporary in ready.items():
                temporary.replace(self.path / name)
            durable.sync(self.path)
            if self.manifest and self.manifest.provenance.recipe.asks_the_same_as(manifest.provenance.recipe):
                retired.retire(self.path, self.manifest)
            last.replace(self.path / MANIFEST)
            durable.sync(self.path)
            self.manifest = manifest
            self._sweep(manifest.files() | self.kept, is_done=True)
            (self.path / DAMAGED).unlink(missing_ok=True)
            self.journal_path.unlink()

    def tidy_after_failure(self) -> None:
        """Clears away all but finished shards."""
        with contextlib.suppress(OSError):
            self.manifest = finished(self.path)
            self._sweep(self._published() | files_of(self.journal.shards))
            has_other_results = any(map(self.has_finished, self.journal.finished))
            if files_of(self.journal.shards) <= self._published() and not has_other_results:
                self.journal_path.unlink(missing_ok=True)

    def _note(self, entry: Entry) -> None:
        with self.journal_path.open("ab") as file:
            file.writelines(as_lines([entry]))
            file.flush()
            os.fsync(file.fileno())
        self.journal.take(entry)

    def _sweep(self, needed: set[str], is_done: bool = False) -> None:
        retired.keep_what_is_read(self.path, self.journal.owned - needed)
        in_work = {f"{WORK_FOLDER}/{name}" for name in os.listdir(self.scratch)}
        in_work = {name for name in in_work if not name.startswith(RETIRED if is_done else (RETIRED, INTERIM, KEYS))}
        for name in (in_work | self.journal.owned) - needed - {LOCK, _JOURNAL, DAMAGED, STATISTICS, SLICES}:
            (self.path / name).unlink(missing_ok=True)
            self.journal.owned.discard(name)

    def _own_or_refuse(self, tokenizers: list[bytes]) -> None:
        """Takes over the files that silo knows by their content, as after a deleted manifest. It refuses any others."""
        contents = dict(zip(TOKENIZER_FILES, tokenizers, strict=False))
        for name in sorted(set(os.listdir(self.path)) - self.journal.owned):
            if shard := SHARD_NAME.fullmatch(name):
                is_ours = checksum_of(self.path / name).startswith(shard["checksum"])
            elif LISTS_NAME.fullmatch(name):
                is_ours = True
            elif name in contents or name in (REJECTED, REMOVED):
                is_ours = name in contents and (self.path / name).read_bytes() == contents[name]
            else:
                continue
            if not is_ours:
                raise not_ours(self.path / name)
            self.journal.owned.add(name)


class ShardInFolder(PendingShard[Path]):
    """It has a temporary name, which the parent changes."""

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            (self._out / f"{self._name}.tmp").unlink()

    def _create(self, name: str) -> IO[bytes]:
        self.enter_context(durable.writing(self._out))
        return self.enter_context(open(self._out / name, "xb", buffering=64 * KIB))

    def _store(self, shard: Shard, schema: Schema, heartbeat: Callable[[], None]) -> None:
        for file in filter(None, (self.file, self._rejects)):
            file.flush()
            os.fsync(file.fileno())


@contextlib.contextmanager
def claim_folder(path: Path, on_wait: Callable[[], None], is_own: bool) -> Iterator[OutputFolder]:
    """Locks the folder for one run. A run that fails with nothing finished leaves no trace."""
    with durable.writing(path):
        existed = path.is_dir()
        names = set(os.listdir(path)) - {"lost+found"} if existed else set()
        refuse_if_foreign(path, set() if is_own else names)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock.exclusive(path / LOCK, on_wait))
            write_error = None
        except OSError as error:
            write_error = durable.write_failure(path, error)
            if not finished(path):
                raise write_error from error
        folder = OutputFolder(path, write_error)
        if not write_error:
            with durable.writing(path):
                retired.keep_what_is_read(path, set())
        try:
            yield folder
        except BaseException:
            if not write_error:
                folder.tidy_after_failure()
                with contextlib.suppress(OSError):
                    if WORK_FOLDER not in names and not folder.manifest and os.listdir(folder.scratch) == ["lock"]:
                        (path / LOCK).unlink()
                        folder.scratch.rmdir()
                        if not existed:
                            path.rmdir()
            raise

"""The output folder while a run owns it: commit shards, then publish them as a dataset.

Every step leaves a state that the next run can go on from, and only files in the journal's `owned` list
or in the work folder are ever deleted.
"""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import msgspec

from silo.errors import OutputError, SiloError
from silo.phrases import listing
from silo.store import durable, lock
from silo.store.health import checksum_of, tokenizer_faults
from silo.store.journal import Entry, Journal
from silo.store.manifest import (
    DAMAGED,
    MANIFEST,
    REJECTED,
    SHARD_NAME,
    TOKENIZER_FILES,
    WORK_FOLDER,
    Manifest,
    NotOurs,
    Provenance,
    Shard,
    read_manifest,
)

_LOCK, _JOURNAL = f"{WORK_FOLDER}/lock", f"{WORK_FOLDER}/journal.jsonl"


class OutputFolder:
    def __init__(self, path: Path, write_error: SiloError | None) -> None:
        """With a `write_error` the folder is not locked, and serves only if it holds the dataset already."""
        self.path, self.work, self._write_error = path, path / WORK_FOLDER, write_error
        self.manifest = _finished(path)
        with durable.writing(path):
            self.journal = Journal.read(path / _JOURNAL)
        self.journal.owned |= self._published()

    def begin(self, provenance: Provenance, shards: list[Shard], tokenizers: list[bytes]) -> list[Path]:
        """Starts a run that may reuse `shards`. Returns where workers find the tokenizers."""
        if self._write_error:
            raise self._write_error
        paths = [durable.temporary_name(self.work, ".json") for _ in tokenizers]
        with durable.writing(self.path):
            self._own_or_refuse(tokenizers)
            self._sweep(self._published() | _files_of(self.journal.shards) | _files_of(shards))
            self.journal.restart(provenance, shards)
            self._sweep(self._published() | _files_of(shards))
            for path, content in zip(paths, tokenizers, strict=True):
                path.write_bytes(content)
        return paths

    def commit(self, shard: Shard) -> Shard:
        """Takes over a shard that a worker has written and synced."""
        temporary = self.path / shard.file
        # Beside a finished dataset it waits out of sight, or `*.arrow` would match rows of both.
        name = f"{WORK_FOLDER}/{temporary.stem}.pending" if self.manifest else shard.final_name
        shard = msgspec.structs.replace(shard, file=name)
        with durable.writing(self.path):
            self.journal.append(Entry(shard=shard))
            temporary.replace(self.path / name)
            durable.sync((self.path / name).parent)
        return shard

    def publish(self, manifest: Manifest, tokenizers: list[bytes], rejected: Iterable[bytes]) -> None:
        sources = [shard.file for shard in manifest.shards]
        shards = [msgspec.structs.replace(shard, file=shard.final_name) for shard in manifest.shards]
        manifest = msgspec.structs.replace(manifest, shards=shards)
        with durable.writing(self.path):
            self.journal.append(Entry(owned=sorted(manifest.files() - self.journal.owned)))
            # All that can fail for lack of room comes first. Only renames touch the old dataset.
            moved = (
                (source, shard.file) for source, shard in zip(sources, shards, strict=True) if source != shard.file
            )
            ready = {name: durable.twin_of(self.path / source, self.work) for source, name in moved}
            contents: dict[str, Iterable[bytes]] = {
                name: [content] for name, content in zip(TOKENIZER_FILES, tokenizers, strict=False)
            }
            contents |= {REJECTED: rejected} if manifest.summary["rejected"] else {}
            ready |= {name: durable.synced_file(blocks, self.work) for name, blocks in contents.items()}
            last = durable.synced_file([msgspec.json.encode(manifest), b"\n"], self.work)
            for name, temporary in ready.items():
                temporary.replace(self.path / name)
            durable.sync(self.path)
            last.replace(self.path / MANIFEST)
            durable.sync(self.path)
            self.manifest = manifest
            self._sweep(manifest.files())
            (self.path / DAMAGED).unlink(missing_ok=True)
            self.journal.path.unlink()

    def is_published(self, provenance: Provenance, shards: list[Shard]) -> bool:
        """Whether the folder holds just this dataset, with nothing to mend or clear away."""
        if self._write_error and self.manifest:
            # Inputs that were only touched or moved are no reason to write.
            same_inputs = len(provenance.inputs) == len(self.manifest.provenance.inputs)
            return same_inputs and [shard.file for shard in shards] == [shard.file for shard in self.manifest.shards]
        return (
            self.manifest is not None
            and (self.manifest.provenance, self.manifest.shards) == (provenance, shards)
            and all((self.path / name).exists() for name in self.manifest.files())
            and not tokenizer_faults(self.path, self.manifest)
            and not self.journal.path.exists()
        )

    def tidy_after_failure(self) -> None:
        """Clears away all but finished shards."""
        with contextlib.suppress(OSError):
            self.manifest = _finished(self.path)
            self._sweep(self._published() | _files_of(self.journal.shards))
            if _files_of(self.journal.shards) <= self._published():
                self.journal.path.unlink(missing_ok=True)

    def _published(self) -> set[str]:
        return self.manifest.files() if self.manifest else set()

    def _sweep(self, needed: set[str]) -> None:
        in_work = {f"{WORK_FOLDER}/{name}" for name in os.listdir(self.work)}
        for name in (in_work | self.journal.owned) - needed - {_LOCK, _JOURNAL, DAMAGED}:
            (self.path / name).unlink(missing_ok=True)
            self.journal.owned.discard(name)

    def _own_or_refuse(self, tokenizers: list[bytes]) -> None:
        """If the manifest was deleted, silo's files are still known by their content."""
        contents = dict(zip(TOKENIZER_FILES, tokenizers, strict=False))
        for name in sorted(set(os.listdir(self.path)) - self.journal.owned):
            if shard := SHARD_NAME.fullmatch(name):
                is_ours = checksum_of(self.path / name).startswith(shard["checksum"])
            elif name in contents or name == REJECTED:
                is_ours = name in contents and (self.path / name).read_bytes() == contents[name]
            else:
                continue
            if not is_ours:
                raise OutputError(
                    f"{self.path / name}: has the name of one of silo's files, but is not known as one. Move it away."
                )
            self.journal.owned.add(name)


@contextlib.contextmanager
def claim(path: Path, on_wait: Callable[[], None]) -> Iterator[OutputFolder]:
    """Locks the folder for one run. A run that fails with nothing finished leaves no trace."""
    with durable.writing(path):
        existed = path.exists()
        if existed and not path.is_dir():
            raise OutputError(f"{path}: expected a folder for the output, got a file. Choose another --out.")
        names = set(os.listdir(path)) - {"lost+found"} if existed else set()
    if names and WORK_FOLDER not in names and not _finished(path):
        raise OutputError(
            f"{path}: holds {listing(sorted(names), 3)}, and is not silo's folder. Choose a new or empty --out."
        )
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(lock.exclusive(path / _LOCK, on_wait))
            write_error = None
        except OSError as error:
            write_error = durable.write_failure(path, error)
            if not _finished(path):
                raise write_error from error
        folder = OutputFolder(path, write_error)
        try:
            yield folder
        except BaseException:
            if not write_error:
                folder.tidy_after_failure()
                with contextlib.suppress(OSError):
                    if WORK_FOLDER not in names and not folder.manifest and not folder.journal.path.exists():
                        (path / _LOCK).unlink()
                        folder.work.rmdir()
                        if not existed:
                            path.rmdir()
            raise


def _finished(path: Path) -> Manifest | None:
    try:
        return read_manifest(path) if (path / MANIFEST).exists() else None
    except NotOurs as error:
        raise OutputError(f"{error} silo does not write into this folder; choose another --out.") from error


def _files_of(shards: list[Shard]) -> set[str]:
    return {name for shard in shards for name in (shard.file, shard.rejects_file) if name}

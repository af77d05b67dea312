"""The output while a run owns it, in a folder or in a bucket: commit shards, then publish them as a dataset."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import IO, Generic, NamedTuple, TypeVar

import xxhash

from silo.errors import OutputError, SiloError
from silo.files.paths import Folder
from silo.format.health import faults_beside_shards
from silo.format.layout import CORPUS, LISTS_OF_RECORDS, MANIFEST, TOKENIZER_FILES, WORK_FOLDER
from silo.format.manifest import Manifest, Provenance, Shard
from silo.format.opening import Damaged, NotOurs, is_dataset, read_manifest
from silo.output.journal import Journal
from silo.phrases import flag, listing
from silo.schema import Schema

Where = TypeVar("Where", bound=Folder, covariant=True)
Contents = dict[str, Iterable[bytes]]
"""The files beside the shards and the manifest, by name."""


class EarlierRun(NamedTuple):
    """The shards that a run has left, and what they were made from."""

    provenance: Provenance
    shards: list[Shard]


class Output(ABC, Generic[Where]):
    journal: Journal
    scratch: Path
    """A folder on this machine for what lasts only as long as the run."""

    def __init__(self, path: Where, write_error: SiloError | None) -> None:
        """With a `write_error` it is not locked, and serves only if it holds the dataset already."""
        self.path, self._write_error = path, write_error
        self.manifest, self.damage = _read(path)
        """Without a manifest, `damage` says what is wrong with the one that is there."""
        self.kept: set[str] = set()
        """The files of keys that are to stay when the dataset is published."""

    @abstractmethod
    def size_of(self, name: str) -> int | None:
        """Gives a file's size, or None if it was not there when the run began."""

    @abstractmethod
    def begin(self, provenance: Provenance, shards: list[Shard], tokenizers: list[bytes]) -> None:
        """Starts a run that may reuse `shards`."""

    @abstractmethod
    def commit(self, shard: Shard) -> Shard:
        """Takes over a shard that a worker has delivered."""

    @abstractmethod
    def commit_file(self, name: str, size: int) -> None:
        """Notes that a worker has finished a file that is needed only until the job is published."""

    def look_again(self) -> None:
        """Lets `size_of` know the files that other processes have added since the run began."""

    def flush(self) -> None:
        """Returns once all that was committed is stored."""

    def earlier_runs(self) -> list[EarlierRun]:
        """Gives the unfinished run and then the finished one, as far as there are any."""
        journal = self.journal
        runs = [EarlierRun(journal.provenance, journal.shards)] if journal.provenance and journal.shards else []
        return [*runs, EarlierRun(self.manifest.provenance, self.manifest.shards)] if self.manifest else runs

    def has_finished(self, name: str) -> bool:
        """Tells whether an earlier run has committed such a file, and it is still there."""
        return name in self.journal.finished and self.size_of(name) == self.journal.finished[name]

    @abstractmethod
    def publish(self, manifest: Manifest, contents: Contents) -> None: ...

    @abstractmethod
    def clear(self) -> None:
        """Ends a run whose result lies elsewhere, and removes its journal and its files."""

    @property
    def is_writable(self) -> bool:
        return self._write_error is None

    @property
    def owner(self) -> str:
        """The recipe's step that wrote what is there, if one did."""
        provenance = self.manifest.provenance if self.manifest else self.journal.provenance
        return provenance.owner if provenance else ""

    def is_published(self, provenance: Provenance, shards: list[Shard]) -> bool:
        """Tells whether it holds just this dataset, with nothing to mend or clear away."""
        if self._write_error and self.manifest:
            # Inputs that were only touched or moved are no reason to write.
            same_inputs = len(provenance.inputs) == len(self.manifest.provenance.inputs)
            return same_inputs and [shard.file for shard in shards] == [shard.file for shard in self.manifest.shards]
        return (
            self.manifest is not None
            and provenance.is_like(self.manifest.provenance)
            and self.manifest.shards == shards
            and all(self.size_of(name) is not None for name in self.manifest.files())
            and not faults_beside_shards(self.path, self.manifest)
            and not self.journal.is_open
        )

    def _published(self) -> set[str]:
        if self.manifest:
            return self.manifest.files()
        return {*LISTS_OF_RECORDS, *TOKENIZER_FILES} if self.damage else set()

    def _require_shards(self, manifest: Manifest, size_of: Callable[[str], int | None]) -> None:
        for shard in manifest.shards:
            if size_of(shard.file) != shard.size:
                problem = f"{self.path / shard.file}: was changed or removed during the run"
                raise OutputError(f"{problem}. Run the same command again; the other shards are kept.")


class PendingShard(contextlib.ExitStack, ABC, Generic[Where]):
    """A shard's files while a worker writes them. `name` is that of the attempt, and no other has it."""

    def __init__(self, out: Where, name: str) -> None:
        super().__init__()
        self._out, self._name = out, f"{WORK_FOLDER}/{name}"
        self._rejects: IO[bytes] | None = None

    @cached_property
    def file(self) -> IO[bytes]:
        return self._create(f"{self._name}.tmp")

    def add_rejects(self, lines: bytes) -> None:
        self._rejects = self._rejects or self._create(f"{self._name}.rejects")
        self._rejects.write(lines)

    def deliver(self, shard: Shard, schema: Schema, heartbeat: Callable[[], None]) -> Shard:
        """Makes the files durable, and names them in the receipt."""
        shard.file, shard.rejects_file = f"{self._name}.tmp", f"{self._name}.rejects" if self._rejects else ""
        self._store(shard, schema, heartbeat)
        return shard

    def discard(self) -> None:
        """Clears away what a dead worker has left."""

    @abstractmethod
    def _create(self, name: str) -> IO[bytes]: ...

    @abstractmethod
    def _store(self, shard: Shard, schema: Schema, heartbeat: Callable[[], None]) -> None: ...


def with_checksums(contents: Contents, manifest: Manifest) -> Contents:
    """Notes the checksum of each list of records in the manifest, once it has been read to its end."""

    def noted(name: str) -> Iterator[bytes]:
        checksum = xxhash.xxh3_128()
        for block in contents[name]:
            checksum.update(block)
            yield block
        manifest.checksums[name] = checksum.hexdigest()

    manifest.checksums = {}
    return contents | {name: noted(name) for name in LISTS_OF_RECORDS if name in contents}


def finished(path: Folder) -> Manifest | None:
    return _read(path)[0]


def _read(path: Folder) -> tuple[Manifest | None, str | None]:
    try:
        return read_manifest(path, with_lists=True) if (path / MANIFEST).exists() else None, None
    except Damaged as error:
        return None, str(error)
    except NotOurs as error:
        raise OutputError(f"{error} silo does not write into this folder; choose another {flag('out')}.") from error


def not_ours(path: Folder) -> OutputError:
    return OutputError(f"{path}: has the name of one of silo's files, but is not known as one. Move it away.")


def refuse_if_foreign(path: Folder, names: set[str]) -> None:
    """Refuses a folder that is neither empty nor silo's own. `names` are what the folder holds."""
    if path.exists() and not (isinstance(path, Path) and path.is_dir()):
        raise OutputError(f"{path}: expected a folder for the output, got a file. Choose another {flag('out')}.")
    if names == {CORPUS} and is_dataset(str(path / CORPUS)):  # It is prepared first.
        return
    if names and WORK_FOLDER not in names and not any(_read(path)):
        remedy = f"Choose a new or empty {flag('out')}."
        raise OutputError(f"{path}: holds {listing(sorted(names), 3)}, and is not silo's folder. {remedy}")

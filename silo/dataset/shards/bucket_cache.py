"""Shards from a bucket on the local disk, shared by the processes of a machine and bounded in size."""

import contextlib
import fcntl
import logging
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import xxhash

from silo.errors import DatasetError, ResourceError
from silo.files.bucket.path import RemotePath
from silo.files.bucket.reading import remote_blocks
from silo.files.durable import sync
from silo.format.manifest import RERUN
from silo.phrases import GIB, MIB, parse_size, size_option, size_text
from silo.variables import Variable

DEFAULT_CACHE_BYTES = 16 * GIB
_OURS = re.compile(r"[0-9a-f]{32}\.(arrow|partial)")
_ATTEMPTS = 2


@dataclass(frozen=True)
class ShardCache:
    """A folder of downloaded shards with a bound on its size.

    Files are named by their checksum, so one that is there is right. Those unused for longest are removed first.
    """

    folder: Path
    size: int

    @classmethod
    def chosen(cls, folder: str | os.PathLike[str] | None, size: int | str | None) -> "ShardCache":
        usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "silo")
        size = (Variable.SILO_CACHE_SIZE.read() or DEFAULT_CACHE_BYTES) if size is None else size
        folder = os.path.expanduser(folder or Variable.SILO_CACHE_DIR.read() or usual)
        return cls(Path(folder).absolute(), parse_size(size, "cache_size"))

    def path_of(self, checksum: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{32}", checksum):
            raise DatasetError(f"the manifest is damaged: {checksum[:40]!r} is no checksum. Prepare the dataset again.")
        return self.folder / f"{checksum}.arrow"

    def touch(self, size: int, checksum: str) -> bool:
        """Marks a file as just used, and tells whether it is there."""
        try:
            os.utime(path := self.path_of(checksum))
            return path.stat().st_size == size
        except OSError:
            return False

    def fetch(self, source: RemotePath, size: int, checksum: str) -> Path:
        """Gives a file's path in the cache, and downloads it if need be.

        Another process may clear the file away again before it is opened.
        """
        path = self.path_of(checksum)
        if size > self.size:
            raise ResourceError(
                f"{source}: its {size_text(size)} do not fit in a cache of {size_text(self.size)}. Pass a cache_size "
                f"of several times {size_option(size)}."
            )
        try:
            if not self.touch(size, checksum):
                self.folder.mkdir(parents=True, exist_ok=True)
                # Whoever comes first downloads it, and the others wait.
                with self._locked(checksum[:2]):
                    if not self.touch(size, checksum):
                        self._download(source, size, checksum, path)
        except OSError as error:
            raise ResourceError(
                f"{self.folder}: the shard cache cannot be written: {error.strerror}. Choose another cache_dir, or a "
                "cache_size that the disk can hold."
            ) from error
        return path

    def _download(self, source: RemotePath, size: int, checksum: str, path: Path) -> None:
        partial = path.with_suffix(".partial")
        with contextlib.ExitStack() as stack:
            with self._locked("room"):
                partial.unlink(missing_ok=True)
                self._make_room(size)
                file = stack.enter_context(partial.open("wb"))
                stack.callback(partial.unlink, missing_ok=True)
                fcntl.flock(file, fcntl.LOCK_EX)
                file.truncate(size)  # So that others count it at its full size.
            for _ in range(_ATTEMPTS):
                logging.getLogger("silo").debug("fetching %s", source)
                found = xxhash.xxh3_128()
                file.seek(0)
                for block in _blocks(source, size):
                    found.update(block)
                    file.write(block)
                if found.hexdigest() == checksum:
                    file.flush()
                    sync(partial)
                    with self._locked("room"):  # Or whoever is counting could miss it under both names.
                        partial.replace(path)
                    return
        raise DatasetError(f"{source} is damaged: its checksum differs. Run silo-prep verify. Then {RERUN.lower()}.")

    def _make_room(self, size: int) -> None:
        files = []
        for entry in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                if _OURS.fullmatch(entry.name):
                    files.append((entry.stat().st_mtime_ns, entry.stat().st_size, Path(entry.path)))
        excess = size + sum(size for _, size, _ in files) - self.size
        for _, held, path in sorted(files):
            if excess <= 0:
                return
            with contextlib.suppress(FileNotFoundError, BlockingIOError), path.open("rb") as file:
                if path.suffix == ".partial":  # It goes only if its downloader has died.
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.unlink()
                excess -= held

    @contextlib.contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        with (self.folder / f"{name}.lock").open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            try:
                yield
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)  # Closing is not enough if a DataLoader has forked meanwhile.


def _blocks(source: RemotePath, size: int) -> Iterator[bytes]:
    try:
        yield from remote_blocks(source, 8 * MIB, end=size)
    except FileNotFoundError:
        remedy = f"If the dataset was replaced, open it again. If not: {RERUN.lower()}."
        raise DatasetError(f"{source} is missing. {remedy}") from None

"""The files that a transform reads as it runs, such as a block list or a module that it imports by name."""

import contextlib
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import xxhash

from silo.errors import InputError
from silo.files.paged import Paged
from silo.files.paths import file_stamp
from silo.filters.user.user_modules import is_users
from silo.format.health import checksum_of
from silo.format.manifest import UsedFile

_OF_THE_SYSTEM = ("/proc/", "/sys/", "/dev/")
_EVENTS = frozenset(("open", "os.listdir", "os.scandir", "tempfile.mkdtemp"))
_WRITING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL
_MOST_LASTING = 256
"""A transform may keep what it has read, so its first files count for all later shards. Further ones are a record's."""
_running = threading.local()


class FileWatch:
    """Notes the files that Python opens and the folders that it lists, while a transform runs inside it."""

    def __init__(self, known: Iterable[UsedFile], heartbeat: Callable[[], None]) -> None:
        """The `known` files were read before the transform came here."""
        self._heartbeat = heartbeat
        self._read: dict[str, UsedFile | str] = {file.path: file for file in known}
        """A file that is yet to be hashed has only the stamp with which it was opened."""
        self._written: set[str] = set()
        self.has_run = False
        _listen()

    def __enter__(self) -> None:
        _running.watched, self.has_run = self, True

    def __exit__(self, *_: object) -> None:
        _running.watched = None

    def note(self, path: str, flags: int) -> None:
        if path.endswith(".pyc"):
            with contextlib.suppress(ValueError):  # It lies where Python keeps none.
                path = importlib.util.source_from_cache(path)
        if flags & _WRITING:
            self._written.add(path)
        elif path not in self._read and is_users(path) and not path.startswith(_OF_THE_SYSTEM):
            self._read[path] = _stamp(path)

    def take_files(self) -> Paged[UsedFile] | None:
        """Lists those on which the records since the last call may depend, without the ones that it wrote itself."""
        files = {path: self._hashed(path, known) for path, known in self._read.items() if path not in self._written}
        self._read, self._written = dict(islice(files.items(), _MOST_LASTING)), set()
        return Paged(files.values(), UsedFile) if files else None

    def _hashed(self, path: str, known: UsedFile | str) -> UsedFile:
        if isinstance(known, UsedFile):
            return known
        self._heartbeat()
        checksum = _checksum(path, self._heartbeat) if _stamp(path) == known else "changed meanwhile"
        return UsedFile(path.encode(errors="backslashreplace").decode(), known, checksum)


def checker() -> Callable[[Iterable[UsedFile] | None], bool]:
    """Gives a function that tells whether some files are as they were. It reads one only if its stamp differs."""
    checksum_now = functools.lru_cache(2 * _MOST_LASTING)(_checksum)
    return lambda files: all(
        _stamp(one.path) == one.stamp or checksum_now(one.path) == one.checksum for one in files or ()
    )


def _stamp(path: str) -> str:
    with contextlib.suppress(InputError, ValueError):
        return file_stamp(path) if os.path.isfile(path) or os.path.isdir(path) else ""
    return ""


def _checksum(path: str, heartbeat: Callable[[], None] = lambda: None) -> str:
    with contextlib.suppress(InputError, OSError):
        if os.path.isdir(path):
            return xxhash.xxh3_128_hexdigest(b"/".join(sorted(os.listdir(os.fsencode(path)))))
        return checksum_of(Path(path), lambda _: heartbeat()) if _stamp(path) else ""
    return ""


@functools.cache
def _listen() -> None:
    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or not (watched := getattr(_running, "watched", None)) or isinstance(arguments[0], int):
            return
        if event == "open":
            watched.note(os.path.abspath(os.fsdecode(arguments[0])), arguments[2])
        elif event == "tempfile.mkdtemp":
            watched.note(os.path.abspath(os.fsdecode(arguments[0])), os.O_WRONLY)
        elif "importlib" not in sys._getframe(1).f_code.co_filename:  # An import lists every folder on its path.
            watched.note(os.path.abspath(os.fsdecode(arguments[0] or ".")), os.O_RDONLY)

    sys.addaudithook(on_event)

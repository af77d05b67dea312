"""Room for bytes that would make a process grow with its input: a little memory, then an unnamed file."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from typing import IO

from silo.phrases import MIB

HELD_BYTES = 2 * MIB

_spools: "weakref.WeakValueDictionary[int, _Spool]" = weakref.WeakValueDictionary()
"""By process, since a forked child must not append to its parent's. One lasts as long as anything in it is wanted."""


def spooled(content: bytes) -> Callable[[], bytes]:
    """Returns the way to read it again."""
    return _spools.setdefault(os.getpid(), _Spool()).keep(content)


class _Spool:
    def __init__(self) -> None:
        self._held = self._written = 0
        self._file: IO[bytes] | None = None
        self._turn = threading.Lock()

    def keep(self, content: bytes) -> Callable[[], bytes]:
        if self._held >= HELD_BYTES:
            with self._turn, contextlib.suppress(OSError):  # A container may have no folder to write in but the output.
                start, size = self._written, len(content)
                if os.pwrite(self._descriptor(), content, start) == size:
                    self._written += size
                    return lambda: os.pread(self._descriptor(), size, start)
        self._held += len(content)
        return lambda _counted_in=self: content  # type: ignore[misc]

    def _descriptor(self) -> int:
        if self._file is None:
            import tempfile

            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        return self._file.fileno()

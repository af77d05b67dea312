"""One writer to a folder. The kernel holds the lock, so it ends with its holder."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from silo.errors import OutputError

_TRIES_WHILE_REMOVED = 20
_held: set[int] = set()


def _let_go_in_child() -> None:
    """Closes the locks in a forked process, which would otherwise keep them for as long as it lives."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go_in_child)


@contextlib.contextmanager
def exclusive(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """Holds a file's lock, and calls `on_wait` once if another process has it.

    Raises OSError if it cannot be written.
    """
    has_waited, misses = False, 0
    while True:
        try:
            descriptor = _lock(path)
            break
        except BlockingIOError:
            if not has_waited:
                on_wait()
            has_waited, misses = True, 0
            time.sleep(0.1)
        except FileNotFoundError:
            # A holder that fails before writing anything removes the lock's folder.
            if (misses := misses + 1) > _TRIES_WHILE_REMOVED:
                raise
            time.sleep(0.01)
    _held.add(descriptor)
    try:
        yield
    finally:
        if descriptor in _held:
            _held.remove(descriptor)
            os.close(descriptor)


def _lock(path: Path) -> int:
    with contextlib.ExitStack() as stack:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        stack.callback(os.close, descriptor)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise
        except OSError as error:
            raise OutputError(
                f"{path.parent.parent}: its file system cannot lock files ({error.strerror}), so two runs could spoil "
                "each other's work. Mount it with locking on (Lustre: -o flock), or prepare on a local disk and "
                "move the folder here."
            ) from error
        if not os.path.samestat(os.fstat(descriptor), path.stat()):
            raise FileNotFoundError(path)
        stack.pop_all()
        return descriptor

"""One writer to a folder. The kernel holds the lock, so it ends with its holder."""

import contextlib
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from silo.errors import OutputError
from silo.store.durable import writing


@contextlib.contextmanager
def exclusive(path: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """`on_wait` is called once if another process has the lock."""
    descriptor, has_waited = None, False
    while descriptor is None:
        with writing(path.parent.parent):
            descriptor = _try_lock(path)
        if descriptor is None:
            if not has_waited:
                on_wait()
            has_waited = True
            time.sleep(0.1)
    try:
        yield
    finally:
        os.close(descriptor)


def _try_lock(path: Path) -> int | None:
    # A holder that failed before writing anything removes the lock's folder, at any point of this.
    with contextlib.ExitStack() as stack, contextlib.suppress(BlockingIOError, FileNotFoundError):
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
        if os.path.samestat(os.fstat(descriptor), path.stat()):
            stack.pop_all()
            return descriptor
    return None

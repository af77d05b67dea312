"""One writer to a prefix. A bucket has no locks, so the writer keeps renewing an object that bears its name."""

import contextlib
import time
import uuid
from collections.abc import Callable

from silo.errors import OutputError
from silo.files.bucket.path import RemotePath

RENEWAL_SECONDS = 2.0
EXPIRY_SECONDS = 15.0
"""By the clock of the one who waits, so that clocks need not agree."""
_SETTLING_SECONDS = 0.5
_SECONDS_BETWEEN_WRITES = 1.1
"""Google Cloud Storage takes one write a second to a name."""


class Lease:
    def __init__(self, path: RemotePath, on_wait: Callable[[], None]) -> None:
        """Waits until nobody else holds it. `on_wait` is called once if somebody does."""
        self._path, self._name, self._renewals = path, uuid.uuid4().hex.encode(), 0
        self._next_write = 0.0
        seen, since, has_waited = b"", 0.0, False
        while True:
            if (current := self._read()) != seen:
                seen, since = current, time.monotonic()
            if not current or time.monotonic() - since > EXPIRY_SECONDS:
                self._write()
                # Of two who found it free at the same moment, the later one's name stands after this.
                time.sleep(_SETTLING_SECONDS)
                if self._is_ours():
                    return
            elif not has_waited:
                has_waited = True
                on_wait()
            time.sleep(_SETTLING_SECONDS)

    def renew(self) -> None:
        if not self._is_ours():
            raise OutputError(
                f"{self._path}: another run has taken over this output, so this one stops. Run the same command "
                "again; it waits for the other, and keeps what either has finished."
            )
        if time.monotonic() >= self._next_write:
            self._write()

    def release(self) -> None:
        if self._path.scheme == "gs":  # Deleting counts as a write there.
            time.sleep(max(0, self._next_write - time.monotonic()))
        if self._is_ours():
            self._path.unlink(missing_ok=True)

    def _is_ours(self) -> bool:
        return self._read().startswith(self._name)

    def _read(self) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            return self._path.read_bytes()
        return b""

    def _write(self) -> None:
        self._renewals += 1
        self._path.write_bytes(b"%s %012d\n" % (self._name, self._renewals))
        self._next_write = time.monotonic() + _SECONDS_BETWEEN_WRITES

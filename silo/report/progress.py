"""How a run tells of itself. This base is the Python API's way: logging, and warnings."""

import contextlib
import logging
import warnings
from collections.abc import Iterator

from silo.errors import SiloWarning

_LOG = logging.getLogger("silo")


class Reporter:
    def note(self, message: str) -> None:
        """Tells of a decision that was taken for the user."""
        _LOG.info(message)

    def notice(self, message: str) -> None:
        """Tells of something unusual that the run has dealt with. It may be called from any thread."""
        _LOG.warning(message)

    def warn(self, message: str) -> None:
        """Tells that the result is probably not what the user wants."""
        warnings.warn(message, SiloWarning, stacklevel=7)

    @contextlib.contextmanager
    def progress(self, total_bytes: int | None) -> Iterator[None]:
        yield

    def advance(self, count: int) -> None:
        """Adds `count` bytes to the progress. The count is negative when a span has to start again."""

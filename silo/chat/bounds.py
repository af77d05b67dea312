"""The time and memory that a template may take for one record."""

import os
from time import monotonic, thread_time
from typing import Any

from silo.phrases import MIB, size_text
from silo.resources.usage import held_bytes

MOST_SECONDS = 2
_SECONDS_A_CHARACTER = 1e-5
MOST_BYTES = 32 * MIB
_BYTES_A_CHARACTER = 64
_SECONDS_BETWEEN_LOOKS = 0.005


class PastBounds(BaseException):
    """Raised when a template takes too much time or memory.

    It is no Exception, so that nothing inside Jinja takes it for a failed look-up.
    """


class Bounds:
    """Limits the time and memory that a template takes for one record.

    An ordinary record is rendered before anything is measured, and costs only readings of the clock.
    """

    def start(self, variables: dict[str, Any]) -> None:
        self._variables = variables
        self._characters: int | None = None
        self._at_first_look: tuple[float, int] | None = None
        self.next_look = monotonic() + _SECONDS_BETWEEN_LOOKS

    def look(self) -> None:
        """Checks the time and memory used so far, and raises PastBounds if they are over. Loops and macros call it."""
        seconds, held = thread_time(), held_bytes(os.getpid())
        self._at_first_look = first = self._at_first_look or (seconds, held)
        if seconds - first[0] > (most := MOST_SECONDS + _SECONDS_A_CHARACTER * self._size()):
            raise PastBounds(f"ran for over {most:.0f} s")
        # Other threads of a user's program may take memory too, so only a template that keeps running is judged by it.
        if seconds - first[0] > 10 * _SECONDS_BETWEEN_LOOKS:
            self.allow(held - first[1])
        self.next_look = monotonic() + _SECONDS_BETWEEN_LOOKS

    def allow(self, size: int) -> None:
        """Checks that the template may have a value of this size, and raises PastBounds if not."""
        if size > MOST_BYTES and size > (most := MOST_BYTES + _BYTES_A_CHARACTER * self._size()):
            raise PastBounds(f"needs over {size_text(most)}")

    def _size(self) -> int:
        if self._characters is None:
            self._characters = len(repr(self._variables))
        return self._characters

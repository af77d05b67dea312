"""A transform at work in one process: what it reads, and whether it keeps state."""

import time
from collections.abc import Callable

from silo.filters.user.fingerprint import fingerprint
from silo.filters.user.transform import Shipped, keeps_state, unpack
from silo.filters.user.used_files import Watched
from silo.format.manifest import Shard

_WORK_FOR_EACH_CHECK = 20


class RunningTransform(Watched):
    def __init__(self, shipped: Shipped, heartbeat: Callable[[], None]) -> None:
        super().__init__(unpack(shipped.packed), shipped.used_files, heartbeat)
        self._has_cache, self._shards, self._next_check = shipped.has_cache, 0, 0.0
        self._at_first = None if shipped.has_cache else self._state()

    def account_for(self, shard: Shard) -> None:
        """Notes the files that it has read for a shard. Raises OptionError if it has changed by running."""
        shard.used_files, self._shards = self.take_files(), self._shards + 1
        # A transform that refers to large tables is checked ever more rarely.
        is_due = self._shards.bit_count() == 1 or time.monotonic() >= self._next_check
        if not self._has_cache and is_due and self._state() != self._at_first:
            raise keeps_state()

    def _state(self) -> str:
        start = time.monotonic()
        digest = fingerprint(self._transform, self._heartbeat).digest
        self._next_check = start + (time.monotonic() - start) * _WORK_FOR_EACH_CHECK
        return digest

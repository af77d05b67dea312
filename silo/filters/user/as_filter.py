"""The user's transform as the first of a job's filters."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from silo.filters.base import Filter, Pass, Site
from silo.filters.batches import Entry, ParsedRecords, RecordBatch
from silo.filters.user.calling import Caller
from silo.filters.user.fingerprint import fingerprint
from silo.filters.user.transform import Function, Shipped, keeps_state, text_size, unpack
from silo.filters.user.used_files import FileWatch
from silo.filters.verdict import Shared
from silo.format.manifest import Shard
from silo.phrases import KIB

_WORK_FOR_EACH_CHECK = 20
_MADE_AT_ONCE = 256 * KIB
"""A batch is passed on when it has so many characters, since a transform may return far more than it got."""


@dataclass(frozen=True, kw_only=True)
class UsersTransform(Filter):
    """Runs the user's function on each record. It is shipped for a job's workers, and given as it is elsewhere."""

    name = "transform"
    rewrites = True

    transform: Shipped | Function

    @property
    def needs_records(self) -> bool:
        return True

    def as_pass(self, shared: Shared, site: Site) -> Pass:
        if isinstance(self.transform, Shipped):
            return _Watched(self.transform, site)
        return _Transforming(Caller(self.transform), site)


class _Transforming(Pass):
    def __init__(self, caller: Caller, site: Site) -> None:
        self._caller, self._site = caller, site

    def run(self, batch: RecordBatch) -> Iterator[RecordBatch]:
        assert isinstance(batch, ParsedRecords)
        sound = [entry.record for entry in batch.entries if isinstance(entry.record, dict)]
        outcomes = self._caller.outcomes(sound, batch.source)
        made: list[Entry] = []
        size = 0
        for line, number, record in batch.entries:
            self._site.heartbeat()
            outcome = next(outcomes) if isinstance(record, dict) else record
            for each in outcome if isinstance(outcome, list) else [outcome]:
                made.append(Entry(line, number, each))
                size += text_size(each)
                if size >= _MADE_AT_ONCE:
                    yield ParsedRecords(batch.source, made, self._site.settled)
                    made, size = [], 0
        yield ParsedRecords(batch.source, made, self._site.settled)


class _Watched(_Transforming):
    """Also notes the files that the transform reads, and notices if it keeps state."""

    def __init__(self, shipped: Shipped, site: Site) -> None:
        self._watch = FileWatch(shipped.used_files, site.heartbeat)
        super().__init__(Caller(unpack(shipped.packed), site.settled.named_fields, self._watch), site)
        self._has_cache, self._shards, self._next_check = shipped.has_cache, 0, 0.0
        self._at_first = None if shipped.has_cache else self._state()

    def account_for(self, shard: Shard) -> None:
        """Notes the files that it has read for a shard. Raises OptionError if it has changed by running."""
        shard.used_files = self._watch.take_files()
        self._shards += 1
        # A transform that refers to large tables is checked ever more rarely.
        is_due = self._shards.bit_count() == 1 or time.monotonic() >= self._next_check
        if not self._has_cache and is_due and self._state() != self._at_first:
            raise keeps_state()

    def _state(self) -> str:
        start = time.monotonic()
        digest = fingerprint(self._caller.transform, self._site.heartbeat).digest
        self._next_check = start + (time.monotonic() - start) * _WORK_FOR_EACH_CHECK
        return digest

"""Keeps one worker inside its budget."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import Protocol

from silo.phrases import NO_LIMIT
from silo.resources.planner import MIN_CACHE, Budget
from silo.resources.usage import held_bytes


class OutOfRoom(Exception):
    def __init__(self, needs_bytes: int) -> None:
        self.needs_bytes = needs_bytes


class Cache(Protocol):
    set_cache_bytes: Callable[[int], None]
    cache_bytes: Callable[[], int]


class MemoryGuard:
    def __init__(self, owns_process: bool, heartbeat: Callable[[], None]) -> None:
        self.owns_process, self.heartbeat = owns_process, heartbeat
        self.budget = Budget(0, 0, NO_LIMIT)
        self.caches: Sequence[Cache] = ()
        """The stage's. They share the budget for caches, and make way when memory is short."""
        self.scratch_bytes = 0
        """What the stage takes for a chunk of any size."""
        # In the caller's process, only what this run adds counts against its budget.
        self._held_by_caller = 0 if owns_process else held_bytes(os.getpid())

    def set_budget(self, budget: Budget) -> None:
        shrinks, self.budget = budget.cache_bytes < self.budget.cache_bytes, budget
        self._size_caches(budget.cache_bytes)
        if shrinks:
            _return_free_memory()

    def cache_bytes(self) -> int:
        return sum(cache.cache_bytes() for cache in self.caches)

    def checkpoint(self, extra_bytes: int) -> None:
        """Shows that work goes on, and raises OutOfRoom unless `extra_bytes` more can be held."""
        self.heartbeat()
        if extra_bytes and self.held_bytes() + extra_bytes > self.budget.total_bytes:
            self._size_caches(MIN_CACHE)
            _return_free_memory()
            if (needed := self.held_bytes() + extra_bytes) > self.budget.total_bytes:
                raise OutOfRoom(needed)

    def held_bytes(self) -> int:
        return held_bytes(os.getpid()) - self._held_by_caller

    def _size_caches(self, total: int) -> None:
        for cache in self.caches:
            cache.set_cache_bytes(total // len(self.caches))


def _return_free_memory() -> None:
    import ctypes

    with contextlib.suppress(AttributeError):  # Only glibc has it, and only glibc needs it.
        ctypes.CDLL(None).malloc_trim(0)

"""Plans again during a run, as measurements come in and as the memory available changes."""

import time
from dataclasses import replace

from silo.errors import ResourceError
from silo.resources.limits import Limits, MemoryGauge
from silo.resources.planner import MIN_CACHE, MIN_CHUNK, Budget, Costs, Plan, make_plan

_MAX_BYTES_PER_INPUT_BYTE = 400
_SECONDS_BEFORE_GROWING = 2


class Governor:
    def __init__(self, limits: Limits, costs: Costs, workers: int | None, gauge: MemoryGauge | None) -> None:
        """Makes the first plan. Without a `gauge` the memory in `limits` is taken on trust."""
        self._limits, self._costs, self._workers, self._gauge = limits, costs, workers, gauge
        self.plan = self.first_plan = make_plan(limits, costs, workers)
        self.has_measured = False
        self._memory_bytes = limits.memory_bytes
        self._last_available = limits.memory_bytes
        self._plentiful_since: float | None = None
        self._kills = 0
        self._most_workers = 2**31

    @property
    def spans_expected(self) -> int:
        size = self._costs.input_bytes
        return 2 if size is None else -(-size // self.plan.span_bytes)

    def workers_allowed(self, needs_bytes: int = 0) -> int:
        """Gives how many workers may run if one of them needs `needs_bytes`, or 0 if none can have so much."""
        plan = self.plan
        if needs_bytes:
            return min(plan.workers, plan.pool_bytes // needs_bytes)
        # Until one worker has told the tokenizer's real size, allow for twice the estimate.
        guarded = plan.pool_bytes // (plan.worker_bytes + self._costs.tokenizer_bytes)
        return plan.workers if self.has_measured else max(1, min(plan.workers, guarded))

    def budget(self, workers: int) -> Budget:
        return self.plan.budget(self.plan.pool_bytes // max(1, workers))

    def measured_start(self, size: int) -> None:
        """Plans again with what the first worker really holds. Raises ResourceError if the job turns out not to fit."""
        if not self.has_measured:
            self.has_measured = True
            self._costs = replace(self._costs, tokenizer_bytes=max(size, self._costs.tokenizer_bytes))
            self.first_plan = make_plan(self._limits, self._costs, self._workers)
            self._replan()

    def measured_chunk(self, bytes_per_input_byte: float) -> None:
        ratio = min(bytes_per_input_byte, _MAX_BYTES_PER_INPUT_BYTE)
        if ratio > self._costs.bytes_per_input_byte * 1.25:
            self._costs = replace(self._costs, bytes_per_input_byte=ratio)
            self._replan()

    def after_memory_kill(self, again: bool) -> None:
        """Plans again after a worker was killed for memory.

        `again` says that smaller chunks have not helped this span.
        """
        self._kills += 1
        if again:
            self._most_workers = max(1, self.plan.workers - 1)
        self._replan()

    def watch(self, held_by_run: int) -> None:
        """Plans again if the memory that the run could have has changed. That is what it holds plus what is free."""
        if self._gauge is None:
            return
        free = self._gauge.available()[0]
        now = min(self._limits.memory_bytes, free + held_by_run)
        # The two readings are not of one instant, so a fall counts when seen twice, or when little is free.
        available = now if free < self._memory_bytes * 0.05 else max(now, self._last_available)
        self._last_available = now
        is_plentiful = now > self._memory_bytes * 1.1
        self._plentiful_since = (self._plentiful_since or time.monotonic()) if is_plentiful else None
        has_recovered = self._plentiful_since and time.monotonic() - self._plentiful_since > _SECONDS_BEFORE_GROWING
        if available < self._memory_bytes * 0.93 or has_recovered:
            self._memory_bytes = now if has_recovered else available
            self._replan()

    def _replan(self) -> None:
        try:
            plan = make_plan(replace(self._limits, memory_bytes=self._memory_bytes), self._costs, self._workers)
        except ResourceError:
            # Going on as small as can be is better than stopping: the neighbour may let go again.
            least = self.plan.worker_bytes + 4 * MIN_CACHE
            plan = replace(self.plan, workers=1, chunk_bytes=MIN_CHUNK, cache_bytes=MIN_CACHE, pool_bytes=least)
            plan = replace(plan, memory_bytes=self._memory_bytes, staging="disk" if self._costs.staged else "none")
            plan = replace(plan, bound_by="memory, which ran short")
        self.plan = _reduced(plan, self._kills, self._most_workers)


def _reduced(plan: Plan, kills: int, most_workers: int) -> Plan:
    if not kills:
        return plan
    return replace(
        plan,
        workers=min(plan.workers, most_workers),
        chunk_bytes=max(MIN_CHUNK, plan.chunk_bytes >> kills),
        cache_bytes=max(min(plan.cache_bytes, 4 * MIN_CACHE), plan.cache_bytes >> kills),
        bound_by="a worker that was killed",
    )

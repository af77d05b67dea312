"""From limits and a job's costs to workers, chunks, cache and staging. Pure functions only."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from silo.errors import ResourceError
from silo.phrases import KIB, MIB, counted, flag, size_option, size_text
from silo.resources.limits import Limits

PARENT_BYTES = 32 * MIB
"""The memory of the parent's interpreter and read buffers."""
INTERPRETER_BYTES = 48 * MIB
"""The memory of a worker with NumPy and Arrow, before it loads a tokenizer."""
TOKENIZER_CALL_BYTES = 16 * MIB
"""Scratch memory of one ordinary call into `tokenizers`."""
SAFETY_SHARE = 0.06
OOM_GROUP_SAFETY_SHARE = 0.12
"""The share of memory left unplanned where one kill takes the parent too, so that no worker can be replaced."""

MIN_CHUNK, MAX_CHUNK = 64 * KIB, 1 * MIB  # Larger chunks fall out of the CPU's cache and are no faster.
MIN_CACHE, MAX_CACHE = 2 * MIB, 64 * MIB
SHORT_RUN_BYTES = 256 * MIB
"""The input for each worker below which its cache is at most half of MAX_CACHE. It meets too few words for more."""
MIN_SPAN, MAX_SPAN = 1 * MIB, 64 * MIB
MIN_SHM_SPAN = 8 * MIB
IN_PROCESS_BYTES = 2 * MIB

Staging = Literal["none", "shm", "disk"]


@dataclass(frozen=True)
class Costs:
    input_bytes: int | None
    """The uncompressed size of the input, or None for a stream of unknown length."""
    tokenizer_bytes: int
    """The memory that each worker takes to load the tokenizers that are not compiled."""
    bytes_per_input_byte: float = 24.0
    staged: bool = False
    parent_reader_bytes: int = 0
    """What a decompressor or a Parquet reader holds in the parent."""
    worker_reader_bytes: int = 0
    parent_library_bytes: int = 0
    """The memory that a storage client or Ray takes in the parent."""
    worker_library_bytes: int = 0
    isolate: bool = False
    """Whether to work in worker processes however small the input is."""
    shared_bytes: int = 0
    """The tokenizers' files and compiled tables, which a machine holds once."""
    shared_is_held: bool = False
    """Whether the `shared_bytes` were in memory already when the limits were read."""


class Budget(NamedTuple):
    chunk_bytes: int
    cache_bytes: int
    total_bytes: int
    """The most that the worker may hold."""
    drop_page_cache: bool = True


@dataclass(frozen=True)
class Plan:
    container: str
    memory_bytes: int
    shm_bytes: int
    cpus: float
    workers: int
    chunk_bytes: int
    cache_bytes: int
    span_bytes: int
    staging: Staging
    in_process: bool
    drop_page_cache: bool
    bound_by: str
    worker_bytes: int
    """What a worker holds before it reads any input."""
    pool_bytes: int
    """What all workers together may hold."""
    margin_bytes: int = 0
    """What the parent, the shared tables and staged spans hold. A message that asks for more memory adds it."""
    safety_share: float = SAFETY_SHARE

    def memory_for_worker(self, size: int) -> int:
        """Gives the memory that the job would need for one worker to hold `size`, with some to spare."""
        more = size * 1.1 - min(size, self.pool_bytes) + self.margin_bytes
        return self.memory_bytes + math.ceil(more / (1 - self.safety_share))

    def budget(self, total_bytes: int) -> Budget:
        return Budget(self.chunk_bytes, self.cache_bytes, total_bytes, self.drop_page_cache)

    def describe(self) -> str:
        workers = "in process" if self.in_process else counted(self.workers, "worker")
        staging = {"none": "", "shm": ", staged in /dev/shm", "disk": ", staged on disk"}[self.staging]
        return (
            f"{workers}, chunks of {size_text(self.chunk_bytes)}, word cache of {size_text(self.cache_bytes)}"
            f"{staging}; bound by {self.bound_by}"
        )

    def as_json(self) -> dict[str, Any]:
        return dict(vars(self))


def make_plan(limits: Limits, costs: Costs, workers: int | None = None) -> Plan:
    """Chooses the workers, chunks and caches.

    Raises ResourceError, with the amount needed, if one worker does not fit.
    """
    worker_bytes, least = _idle_worker_bytes(costs), least_worker_bytes(costs)
    held_bytes = costs.shared_bytes * costs.shared_is_held
    parent_bytes = PARENT_BYTES + costs.parent_reader_bytes + costs.parent_library_bytes + costs.shared_bytes
    safety = OOM_GROUP_SAFETY_SHARE if limits.oom_group else SAFETY_SHARE
    pool_bytes = int(limits.memory_bytes * (1 - safety)) - parent_bytes + held_bytes
    if pool_bytes < least:
        # The amount must also do as a container's limit, of which the parent takes some before it looks.
        needed = math.ceil((least + parent_bytes + 1) / (1 - safety)) + PARENT_BYTES
        shares = {
            "for the tokenizer": costs.tokenizer_bytes + costs.shared_bytes,
            "to decode the input": costs.parent_reader_bytes + costs.worker_reader_bytes,
        }
        parts = " and ".join(f"{size_text(size)} {use}" for use, size in shares.items() if size)
        raise ResourceError(
            f"this job needs {math.ceil(needed / MIB):,} MiB of memory{parts and f', including {parts}'}, but "
            f"{size_text(limits.memory_bytes)} is available ({limits.sources.get('memory', 'as given')}). "
            f"Give it more memory or, if more is free than that, pass {flag('memory', size_option(needed))}."
        )

    small = costs.input_bytes is not None and costs.input_bytes <= IN_PROCESS_BYTES
    in_process = small and (workers or 1) == 1 and not costs.isolate
    bounds = [(workers, "--workers")] if workers else _natural_bounds(limits, costs)
    bounds.append((pool_bytes // least, f"memory ({size_text(limits.memory_bytes)} available)"))
    count, bound_by = min(bounds, key=lambda bound: bound[0])

    span_bytes = span_bytes_for(costs.input_bytes, count)
    staging: Staging = "none"
    if costs.staged:
        # Pages in /dev/shm count against the memory limit. One span waits while each worker holds another.
        spans = count + 1
        shm_span = min(span_bytes, int(limits.shm_bytes * 0.75) // spans, (pool_bytes - count * least) // 2 // spans)
        staging = "shm" if shm_span >= min(span_bytes, MIN_SHM_SPAN) else "disk"
        if staging == "shm":
            span_bytes = shm_span
            pool_bytes -= spans * span_bytes

    room = pool_bytes // count - worker_bytes
    chunk_bytes = _clamp(int(room / 3 / costs.bytes_per_input_byte), MIN_CHUNK, MAX_CHUNK)
    is_short = costs.input_bytes is not None and costs.input_bytes < count * SHORT_RUN_BYTES
    most_cache = MAX_CACHE // 2 if is_short else MAX_CACHE
    cache_bytes = _clamp(int((room - chunk_bytes * costs.bytes_per_input_byte) * 0.8), MIN_CACHE, most_cache)
    return Plan(
        container=limits.container,
        memory_bytes=limits.memory_bytes,
        shm_bytes=limits.shm_bytes,
        cpus=limits.cpus,
        workers=count,
        chunk_bytes=chunk_bytes,
        cache_bytes=cache_bytes,
        span_bytes=span_bytes,
        staging=staging,
        in_process=in_process,
        drop_page_cache=limits.memory_bytes < (8 * 1024 * MIB if costs.input_bytes is None else 4 * costs.input_bytes),
        bound_by=bound_by,
        worker_bytes=worker_bytes,
        pool_bytes=pool_bytes,
        safety_share=safety,
        margin_bytes=PARENT_BYTES
        + held_bytes
        + costs.staged * min(limits.shm_bytes, (int(limits.cpus) + 2) * MAX_SPAN),
    )


def least_worker_bytes(costs: Costs) -> int:
    return _idle_worker_bytes(costs) + MIN_CACHE + int(MIN_CHUNK * costs.bytes_per_input_byte)


def _idle_worker_bytes(costs: Costs) -> int:
    libraries = INTERPRETER_BYTES + TOKENIZER_CALL_BYTES * bool(costs.tokenizer_bytes) + costs.worker_library_bytes
    return libraries + costs.tokenizer_bytes + costs.worker_reader_bytes


def _natural_bounds(limits: Limits, costs: Costs) -> list[tuple[int, str]]:
    bounds = [(max(1, math.ceil(limits.cpus - 0.25)), f"CPUs ({limits.cpus:g})")]
    if costs.input_bytes is not None:
        worth_starting = max(1, math.ceil(costs.input_bytes / IN_PROCESS_BYTES))
        bounds.append((worth_starting, f"the input's size ({size_text(costs.input_bytes)})"))
    return bounds


def span_bytes_for(input_bytes: int | None, workers: int) -> int:
    """Chooses the size of a span.

    Spans are equal and come in whole rounds, so that workers finish together.
    There are two rounds or more, so that a kill loses little.
    """
    if input_bytes is None:
        return MAX_SPAN // 2
    rounds = max(2, math.ceil(input_bytes / (workers * MAX_SPAN)))
    least = IN_PROCESS_BYTES if workers == 1 else MIN_SPAN
    return _clamp(math.ceil(input_bytes / (workers * rounds)), least, MAX_SPAN)


def _clamp(value: int, low: int, high: int) -> int:
    return max(low, min(high, value))

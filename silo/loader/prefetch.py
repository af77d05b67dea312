"""Makes batches in a background thread, a bounded way ahead of their use."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from silo.loader.batch import Batch
from silo.phrases import MIB

_GROUPS_AHEAD = 2
_GROUP_BATCHES, _GROUP_BYTES = 16, 2 * MIB
"""The most batches and bytes that the thread hands over at once. One handover costs about as much as a small batch."""


def prefetched(batches: Iterator[Batch]) -> Iterator[Batch]:
    def take(most: int) -> tuple[list[Batch], Exception | None]:
        group, size = [], 0
        try:
            for batch in batches:
                group.append(batch)
                size += sum(getattr(array, "nbytes", 0) for array in batch.values())
                if len(group) == most or size >= _GROUP_BYTES:
                    break
        except Exception as error:  # It is raised after the batches that came before it.
            return group, error
        return group, None

    thread = ThreadPoolExecutor(1, "silo-prefetch")
    try:
        ahead = deque(thread.submit(take, _GROUP_BATCHES if number else 1) for number in range(_GROUPS_AHEAD))
        while True:
            group, error = ahead.popleft().result()
            ahead.append(thread.submit(take, _GROUP_BATCHES))
            yield from group
            if error:
                raise error
            if not group:
                return
    finally:
        thread.shutdown(wait=False, cancel_futures=True)

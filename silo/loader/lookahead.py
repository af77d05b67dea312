"""Starts the download of shards before the batches that need them."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import Any

from silo.dataset.order import Order
from silo.dataset.shards.stored import StoredDataset
from silo.dataset.view import View
from silo.loader.batcher import Planned

_DOWNLOADS = 4
_LARGEST_SLAB = 2**16
_CACHE_SHARE = 0.8
"""The share of the cache that shards fetched ahead may fill. The rest is for a rank on the machine that lags behind."""

_Wanted = tuple[StoredDataset, int]


def looking_ahead(plan: Iterator[Planned], view: View, order: Order, reach: int) -> Iterator[Planned]:
    """Yields the planned batches, and starts downloading the shards of the next `reach` units of the epoch."""
    slab = max(1, min(_LARGEST_SLAB, reach // 4))

    @lru_cache(2 * reach // slab + 2**16 // slab + 8)
    def shards_of(number: int) -> list[_Wanted]:
        rows = order.units.rows_of(order.units_at(number * slab, (number + 1) * slab))
        return [(store, shard) for store, shard in view.shards_of(rows) if store.cache]

    threads = ThreadPoolExecutor(_DOWNLOADS, "silo-download")
    running: list[Future[Any]] = []
    missing: deque[_Wanted] = deque()
    slabs = range(0)
    try:
        for planned in plan:
            near = planned.selection.near
            if (now := range(near.start // slab, (near.stop + reach) // slab + 1)) != slabs:
                slabs = now
                wanted = _as_many_as_fit(list(dict.fromkeys(shard for number in slabs for shard in shards_of(number))))
                missing = deque((store, shard) for store, shard in wanted if not store.touch_cached(shard))
            # Nothing is queued, so that the end of a program does not wait for it. A failure shows when a batch
            # needs that shard.
            running = [download for download in running if not download.done()]
            while missing and len(running) < _DOWNLOADS:
                store, shard = missing.popleft()
                running.append(threads.submit(store.download, shard))
            yield planned
    finally:
        threads.shutdown(wait=False)


def _as_many_as_fit(wanted: list[_Wanted]) -> list[_Wanted]:
    """Keeps the first shards that fit in the cache together, so that later ones do not push out those needed now."""
    size = 0
    for count, (store, shard) in enumerate(wanted):
        size += store.manifest.shards[shard].size
        if store.cache and size > store.cache.size * _CACHE_SHARE:
            return wanted[:count]
    return wanted

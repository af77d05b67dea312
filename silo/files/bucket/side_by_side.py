"""Many small requests at once, since each mostly waits."""

from collections.abc import Callable, Iterable
from typing import TypeVar

_AT_ONCE = 16

Item = TypeVar("Item")
Result = TypeVar("Result")


def for_each(action: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Calls `action` on the items side by side, and gives the results in order.

    A failure cancels what has not begun.
    """
    from concurrent.futures import ThreadPoolExecutor

    threads = ThreadPoolExecutor(_AT_ONCE, "silo-request")
    try:
        return list(threads.map(action, items))
    finally:
        threads.shutdown(wait=False, cancel_futures=True)

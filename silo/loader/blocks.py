"""A shuffle that keeps to a few stretches of the data at a time."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from silo.arrays import Array, offsets_of
from silo.dataset.mixes.passes import Arrangement
from silo.dataset.order import POOL_UNITS, Order, Units
from silo.dataset.randomness import key_of, permute, shuffled
from silo.dataset.view import View
from silo.options import Options, Positive, option

# Both are part of what a saved state means.
_BLOCK_TOKENS = 2**24
"""The tokens in a block by default, which is about as many as in a shard."""
_RUN_BLOCKS = 16
"""How many neighbouring blocks come in successive windows, so that a shard across two of them is fetched once."""


@dataclass(frozen=True, kw_only=True)
class Blocks(Options):
    """For `Loader(shuffle=…)`: the rows of `at_once` blocks are shuffled together, then those of the next ones."""

    rows: Positive | None = option(None, "The consecutive rows in a block.", unset="about 16 million tokens' worth")
    at_once: Positive = option(8, "The blocks that are shuffled together.")

    def rows_for(self, view: View) -> int:
        """Gives the number of rows in a block. A view's default block has fewer, since its rows lie further apart."""
        tokens = sum(store.manifest.summary.tokens for store in view.stores)
        return self.rows or max(1, _BLOCK_TOKENS * len(view) // max(1, tokens))

    def arrangement(self, view: View) -> Arrangement:
        """Gives the order of one pass over a part, for a mix that has phases."""
        block = self.rows_for(view)

        def arrange(key: int, places: Array, count: int) -> Array:
            windows, arranged = places // (window := block * self.at_once), np.empty_like(places)
            for number in np.unique(windows).tolist():
                first, own = number * window, windows == number
                within = permute(key_of(key, "window", number), places[own] - first, min(window, count - first))
                arranged[own] = first + within
            return _in_blocks(key, arranged, count, block, self.at_once)

        return arrange


class BlockOrder(Order):
    """An order that shuffles only within a window of a few blocks at a time.

    Each part of a mix is a stream of blocks, and a window takes its share of every stream.
    """

    def __init__(self, units: Units, key: int, block: int, at_once: int) -> None:
        super().__init__(units, key, shuffle=True)
        self._block, self._at_once = block, at_once
        count = -(-len(self) // (block * at_once))
        self._taken = np.array([[draws * window // count for draws in units.draws] for window in range(count + 1)])
        """How far each stream has come before each window."""
        self._window_starts = self._taken.sum(axis=1)

    def units_at(self, start: int, stop: int) -> Array:
        stop, found = min(stop, len(self)), [np.empty(0, np.int64)]
        while start < stop:
            window = int(self._window_starts.searchsorted(start, "right")) - 1
            first, end = self._window_starts[window : window + 2].tolist()
            places = permute(key_of(self.key, "window", window), np.arange(start, min(stop, end)) - first, end - first)
            shares = offsets_of(self._taken[window + 1] - self._taken[window])
            parts, units = shares.searchsorted(places, "right") - 1, np.empty_like(places)
            by_part = np.argsort(parts, kind="stable")
            for own in np.split(by_part, np.flatnonzero(np.diff(parts[by_part])) + 1):
                part = int(parts[own[0]])
                units[own] = self._stream(part, places[own] - shares[part] + self._taken[window, part])
            found.append(units)
            start = end
        return np.concatenate(found)

    def part_at(self, part: int, start: int, stop: int) -> Array:
        bounds, found = self._taken[:, part], [np.empty(0, np.int64)]
        while start < stop:
            window = int(bounds.searchsorted(start, "right")) - 1
            first, end = bounds[window : window + 2].tolist()
            key = key_of(self.key, "window", window, part)
            found.append(
                self._stream(part, first + permute(key, np.arange(start, min(stop, end)) - first, end - first))
            )
            start = end
        return np.concatenate(found)

    def pools_of(self, part: int) -> int:
        """Gives the number of pools for a part.

        Each window gets equally many, so that no pool needs the blocks of two.
        """
        windows = len(self._taken) - 1
        return windows * -(-len(self) // (windows * POOL_UNITS))

    def _stream(self, part: int, positions: Array) -> Array:
        """Gives the units at some positions of a part's stream.

        The stream is pass after pass over the part, each with its blocks begun at another row and in another order.
        """
        first, end = self.units.part_starts[part : part + 2].tolist()
        passes, places = np.divmod(positions, end - first)
        for number in np.unique(passes).tolist():
            key = key_of(self.key, "pass", part, number)
            places[passes == number] = _in_blocks(
                key, places[passes == number], end - first, self._block, self._at_once
            )
        return first + places


def _in_blocks(key: int, places: Array, count: int, block: int, at_once: int) -> Array:
    """Gives the units at some places of one pass, whose blocks begin at a random unit."""
    blocks, within = np.divmod(places, block)
    return (_order_blocks(key, count // block, at_once)[blocks] * block + within + key % count) % count


@lru_cache(512)
def _order_blocks(key: int, whole: int, at_once: int) -> Array:
    """Gives the order of a part's blocks in one pass.

    Runs of blocks are shuffled and dealt into lanes, which take turns. A last, short block stays last.
    """
    numbers = np.arange(whole)
    by_run = np.argsort(shuffled(key, -(-whole // _RUN_BLOCKS))[numbers // _RUN_BLOCKS], kind="stable")
    turns = np.argsort(numbers % max(1, -(-whole // at_once)), kind="stable")
    return np.append(by_run[turns], whole)

"""An epoch of rows that are laid end to end, and cut into sequences of one length."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from silo.arrays import Array, offsets_of
from silo.dataset.interleaving import Interleaving
from silo.dataset.order import POOL_UNITS, Order
from silo.dataset.randomness import key_of, permute
from silo.dataset.view import Figure
from silo.loader.epochs import Epoch, Run, Selection

_SHUFFLED_AT_ONCE = 2**12


class _Piece(NamedTuple):
    """Consecutive tokens of a stream."""

    rows: Array
    run: Run
    near: range


class _Stream:
    """Rows laid end to end. It works out one pool of them at a time."""

    def __init__(self, rows_at: Callable[[int, int], Array], count: int, pools: int, lengths: Figure) -> None:
        self._rows_at, self._lengths = rows_at, lengths
        self.count, self._pools = count, pools
        self._laid_out = lru_cache(3)(self._lay_out)
        self._starts = [0]  # The tokens before each pool, as far as they have been needed.

    def pool_of(self, token: int) -> tuple[int, range]:
        """Gives the number of the pool that holds a token, and the range of that pool's tokens."""
        while (end := self._starts[known := len(self._starts) - 1]) <= token:
            # A slice, so that the prefetching thread and the caller cannot both append.
            self._starts[known + 1 : known + 2] = [end + int(self._laid_out(known)[1][-1])]
        pool = bisect_right(self._starts, token) - 1
        return pool, range(self._starts[pool], self._starts[pool + 1])

    def positions(self, pool: int) -> range:
        return range(self.count * pool // self._pools, self.count * (pool + 1) // self._pools)

    def pieces(self, start: int, stop: int) -> Iterator[_Piece]:
        """Yields the tokens from `start` to `stop`, with a piece for each pool."""
        while start < stop:
            pool, tokens = self.pool_of(start)
            rows, offsets = self._laid_out(pool)
            end = min(stop, tokens.stop)
            first = bisect_right(offsets, start - tokens.start) - 1
            last = bisect_right(offsets, end - 1 - tokens.start, first)
            run = Run(rows=last - first, skipped=start - tokens.start - offsets[first], tokens=end - start)
            yield _Piece(rows[first:last], run, self.positions(pool)[first:last])
            start = end

    def _lay_out(self, pool: int) -> tuple[Array, memoryview]:
        positions = self.positions(pool)
        rows = self._rows_at(positions.start, positions.stop)
        return rows, offsets_of(self._lengths(rows)).data


class JoinedEpoch(Epoch):
    """An epoch of joined rows, whose sequences follow each other in the order of the rows."""

    def __init__(self, order: Order, lengths: Figure, pack: int, sequences: int) -> None:
        super().__init__(order)
        self._lengths, self._pack, self._batch_tokens = lengths, pack, pack * sequences
        self._part_tokens = [order.total(part, lengths) for part in range(len(order.units.draws))]
        self._tokens = sum(self._part_tokens)
        self._all_rows = _Stream(order.units_at, len(order), -(-len(order) // POOL_UNITS), lengths)

    def __len__(self) -> int:
        return -(-self._tokens // self._batch_tokens)

    def batch(self, number: int) -> Selection | None:
        start = number * self._batch_tokens
        stop = min(self._tokens, start + self._batch_tokens)
        if start >= stop:
            return None
        rows, runs, nears = zip(*self._pieces(start, stop), strict=True)
        near = range(min(near.start for near in nears), max(near.stop for near in nears))
        is_full = stop - start > self._batch_tokens - self._pack
        return Selection(np.concatenate(rows), near, is_full, cells=stop - start, runs=runs)

    def _pieces(self, start: int, stop: int) -> Iterator[_Piece]:
        return self._all_rows.pieces(start, stop)


class ShuffledSequences(JoinedEpoch):
    """An epoch of joined rows, whose sequences are shuffled within each pool.

    Each part of a mix is cut on its own, and the parts take turns.
    What is left of each part after its last whole sequence is joined at the end of the epoch.
    """

    def __init__(self, order: Order, lengths: Figure, pack: int, sequences: int) -> None:
        super().__init__(order, lengths, pack, sequences)
        self._streams = [
            _Stream(partial(order.part_at, part), draws, order.pools_of(part), lengths)
            for part, draws in enumerate(order.units.draws)
        ]
        self._whole_sequences = [tokens // pack for tokens in self._part_tokens]
        self._rest_starts = offsets_of([tokens % pack for tokens in self._part_tokens]).tolist()
        self._turns = Interleaving(self._whole_sequences, key_of(order.key, "turns"))
        self._whole_tokens = len(self._turns) * pack
        self._slab: tuple[range, list[int], list[int]] = range(0), [], []
        self._shuffled = lru_cache(2 * len(self._streams))(self._shuffle)

    def _pieces(self, start: int, stop: int) -> Iterator[_Piece]:
        for position in range(start // self._pack, min(stop, self._whole_tokens) // self._pack):
            yield from self._sequence(*self._turn(position))
        if stop > self._whole_tokens:
            yield from self._rests(max(0, start - self._whole_tokens), stop - self._whole_tokens)

    def _turn(self, position: int) -> tuple[int, int]:
        """Gives the part that has this turn, and how many it has had."""
        positions, parts, turns = self._slab
        if position not in positions:
            first = self._turns.slab_start(number := self._turns.slab_of(position))
            parts, turns = (each.tolist() for each in self._turns.slab(number))
            positions = range(first, first + len(parts))
            self._slab = positions, parts, turns
        return parts[position - positions.start], turns[position - positions.start]

    def _sequence(self, part: int, turn: int) -> Iterator[_Piece]:
        """Yields the pieces of a part's next sequence, which is any of those that start in the same pool."""
        stream, pack = self._streams[part], self._pack
        pool, tokens = stream.pool_of(turn * pack)
        first = -(-tokens.start // pack)
        count = min(-(-tokens.stop // pack), self._whole_sequences[part]) - first
        chunk, place = divmod(turn - first, _SHUFFLED_AT_ONCE)
        start = (first + self._shuffled(part, pool, count, chunk)[place]) * pack
        near = self._in_the_order(stream, stream.positions(pool))
        return (_Piece(rows, run, near) for rows, run, _ in stream.pieces(start, start + pack))

    def _shuffle(self, part: int, pool: int, count: int, chunk: int) -> memoryview:
        places = np.arange(chunk * _SHUFFLED_AT_ONCE, min(count, (chunk + 1) * _SHUFFLED_AT_ONCE))
        return permute(key_of(self.order.key, "sequences", part, pool), places, count).data

    def _rests(self, start: int, stop: int) -> Iterator[_Piece]:
        for part in range(bisect_right(self._rest_starts, start) - 1, bisect_right(self._rest_starts, stop - 1)):
            stream, (first, end) = self._streams[part], self._rest_starts[part : part + 2]
            shift = self._whole_sequences[part] * self._pack - first
            for piece in stream.pieces(max(start, first) + shift, min(stop, end) + shift):
                yield piece._replace(near=self._in_the_order(stream, piece.near))

    def _in_the_order(self, stream: _Stream, own: range) -> range:
        """Estimates where the epoch's order has come to when one part has come to its `own` positions."""
        return range(own.start * len(self.order) // stream.count, own.stop * len(self.order) // stream.count)

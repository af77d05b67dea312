"""Random numbers as a function of a key and a counter. NumPy's own streams may change between releases."""

import hashlib

import numpy as np

from silo.arrays import Array, offsets_of

_SORTED_UP_TO = 4096
"""The largest count that is permuted by sorting hashes.

A Feistel network on few bits reaches only some of the orders.
"""


def key_of(*parts: object) -> int:
    return int.from_bytes(hashlib.blake2b(" ".join(map(str, parts)).encode(), digest_size=8).digest(), "little")


def hashed(key: int | Array, counters: Array) -> Array:
    """SplitMix64's output for each counter, as uint64."""
    value = counters.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(key, np.uint64)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


def below(key: int | Array, counters: Array, limit: int) -> Array:
    return (hashed(key, counters) % np.uint64(limit)).astype(np.int64)


def shuffled(key: int, count: int) -> Array:
    return np.argsort(hashed(key, np.arange(count)), kind="stable")


def permute(key: int, positions: Array, count: int) -> Array:
    """Gives what a random order of range(count) has at `positions`, without holding that order."""
    if count <= _SORTED_UP_TO:
        return shuffled(key, count)[positions]
    return _walk(_rounds(key, count)[:, None], positions)


class Permutations:
    """Holds several random orders, each with its key and count, and looks positions up in them as `permute` does."""

    def __init__(self, keys: list[int], counts: list[int]) -> None:
        self._is_small = np.array(counts) <= _SORTED_UP_TO
        sizes = np.array(counts) * self._is_small
        self._starts = offsets_of(sizes)
        self._orders = np.concatenate([order.astype(np.int16) for order in map(shuffled, keys, sizes)])
        self._rounds = np.stack(list(map(_rounds, keys, counts)), axis=1)

    def at(self, which: Array, positions: Array) -> Array:
        found, small = np.empty_like(positions), self._is_small[which]
        found[small] = self._orders[self._starts[which[small]] + positions[small]]
        found[~small] = _walk(self._rounds[:, which[~small]], positions[~small])
        return found


def _rounds(key: int, count: int) -> Array:
    """Describes a Feistel network: the count, the bits of its two halves, and a key for each of four turns."""
    bits = (count - 1).bit_length()
    return np.array([count, bits - bits // 2, bits // 2, *(key_of(key, turn) for turn in range(4))], np.uint64)


def _walk(rounds: Array, positions: Array) -> Array:
    """Permutes positions with a Feistel network.

    `rounds` has a column for each position, or one for all. A result past the count goes through again.
    """
    result = _feistel(rounds, positions.astype(np.uint64))
    outside = np.flatnonzero(result >= rounds[0])
    while len(outside):
        own = rounds if rounds.shape[1] == 1 else rounds[:, outside]
        result[outside] = _feistel(own, result[outside])
        outside = outside[result[outside] >= own[0]]
    return result.astype(np.int64)


def _feistel(rounds: Array, values: Array) -> Array:
    sizes, one = rounds[1:3], np.uint64(1)
    halves = [values >> sizes[1], values & ((one << sizes[1]) - one)]
    for turn, key in enumerate(rounds[3:]):
        side = turn % 2
        halves[side] ^= hashed(key, halves[1 - side]) >> (np.uint64(64) - sizes[side])
    return halves[0] << sizes[1] | halves[1]

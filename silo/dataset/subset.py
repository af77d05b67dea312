"""Some rows of many, in their own order, at a quarter of a byte for each of the many."""

from collections.abc import Iterator

import numpy as np

from silo.arrays import Array, offsets_of, slices

_ONES = np.array([byte.bit_count() for byte in range(256)], np.uint8)


class Subset:
    """A set of rows that is held as a bit mask, and indexed like a sorted array of their numbers."""

    def __init__(self, mask: Array) -> None:
        self._size, bits = len(mask), np.packbits(mask, bitorder="little")
        self._words = np.pad(bits, (0, -len(bits) % 8)).reshape(-1, 8)
        self._before = offsets_of(_ONES[self._words].sum(axis=1, dtype=np.uint8))

    def __len__(self) -> int:
        return int(self._before[-1])

    def __getitem__(self, rows: Array) -> Array:
        words = self._before.searchsorted(rows, "right") - 1
        so_far = np.unpackbits(self._words[words], axis=1, bitorder="little").cumsum(axis=1, dtype=np.uint8)
        return words * 64 + (so_far > (rows - self._before[words]).astype(np.uint8)[:, None]).argmax(axis=1)

    def mask(self, start: int = 0, stop: int | None = None) -> Array:
        stop = self._size if stop is None else stop
        bits = np.unpackbits(self._words[start // 64 : -(-stop // 64)], bitorder="little")
        return bits[start % 64 :][: stop - start].view(bool)

    def in_parts(self) -> Iterator[Array]:
        return (np.flatnonzero(self.mask(part.start, part.stop)) + part.start for part in slices(self._size))

    def keep_in(self, values: Array) -> Array:
        """Shrinks an array with a value for every row to the values of this subset.

        It works in place, to save memory.
        """
        kept = 0
        for part in slices(self._size):
            found = values[part][self.mask(part.start, part.stop)]
            values[kept : (kept := kept + len(found))] = found
        values.resize(kept, refcheck=False)
        return values

"""The file by which workers find a test set's patterns, and the equals of its items."""

import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from silo.arrays import Array, ranges, slices
from silo.dataset.contents.folding import hashes_between
from silo.derive.leaks.items import TestItems
from silo.derive.leaks.patterns import Patterns
from silo.files.large import new_file, open_locally
from silo.files.on_disk import sorted_hashes, zeros
from silo.files.paths import Folder
from silo.text_loops import ANCHOR_SIZES, LENGTH_BITS, QuoteIndex

_ANCHORS_A_SLOT = 2


class OpenIndex(NamedTuple):
    quotes: QuoteIndex
    equals: Array
    """Sorted uint64, each an item's hash above `item_bits` with its number."""


@dataclass(frozen=True)
class IndexFile:
    path: Folder
    bounds: list[int]
    """Of its sections: the anchors, their filter, the patterns, the equals and the letters."""
    anchor_sizes: int
    place_bits: int
    item_bits: int

    @classmethod
    def write(cls, path: Folder, scratch: Path, items: TestItems, patterns: Patterns) -> Self:
        count = len(patterns.starts)
        place_bits, item_bits = (max(1, len(each).bit_length()) for each in (items.letters, items.origins))
        filter = zeros(scratch, 1 + count // _ANCHORS_A_SLOT, np.uint64)
        sizes: set[int] = set()

        def anchors() -> Iterator[Array]:
            for part in slices(count):
                starts = patterns.starts[part]
                lengths = np.minimum(patterns.ends[part] - starts, 2**LENGTH_BITS - 1)
                own_sizes = np.take(ANCHOR_SIZES, np.searchsorted(ANCHOR_SIZES, lengths, "right") - 1)
                sizes.update(np.flatnonzero(np.bincount(own_sizes)).tolist())
                hashes = hashes_between(items.letters, starts, starts + own_sizes)
                _note_in(filter, hashes)
                yield _entries(hashes, lengths, LENGTH_BITS)

        def whole_patterns() -> Iterator[Array]:
            for part in slices(count):
                hashes = hashes_between(items.letters, patterns.starts[part], patterns.ends[part])
                yield _entries(hashes, patterns.starts[part], place_bits)

        def equals() -> Iterator[Array]:
            for numbers in ranges(len(items.origins)):
                numbers = numbers[items.item_hashes[numbers] != 0]
                yield _entries(items.item_hashes[numbers], numbers, item_bits)

        sections: list[Iterable[Array]] = [
            sorted_hashes(scratch, anchors(), count),
            [filter],
            sorted_hashes(scratch, whole_patterns(), count),
            sorted_hashes(scratch, equals(), len(items.origins)),
            [items.letters],
        ]
        bounds = [0]
        with new_file(path) as file:
            for section in sections:
                file.writelines(part.data for part in section)
                bounds.append(file.tell())
        return cls(path, bounds, sum(sizes), place_bits, item_bits)

    def open(self) -> OpenIndex:
        with open_locally(self.path) as file:
            content = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        *tables, letters = (content[start:end] for start, end in pairwise(self.bounds))
        anchors, filter, patterns, equals = (np.frombuffer(table, np.uint64) for table in tables)
        return OpenIndex(QuoteIndex(self.anchor_sizes, filter, anchors, patterns, letters, self.place_bits), equals)


def _entries(hashes: Array, numbers: Array, bits: int) -> Array:
    return hashes >> np.uint64(bits) << np.uint64(bits) | numbers.astype(np.uint64)


def _note_in(filter: Array, hashes: Array) -> None:
    """Sets the three bits of one slot that may_hold in quotes.c looks at."""
    bits = [np.uint64(1) << (hashes >> np.uint64(shift) & np.uint64(63)) for shift in (0, 6, 12)]
    slots = (hashes >> np.uint64(32)) * np.uint64(len(filter)) >> np.uint64(32)
    np.bitwise_or.at(filter, slots.astype(np.int64), bits[0] | bits[1] | bits[2])

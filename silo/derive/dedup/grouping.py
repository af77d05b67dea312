"""From the records' keys to the buckets in which they meet, one partition at a time."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

import numpy as np

from silo.arrays import Array, rank_in_group
from silo.derive.dedup.on_disk import PARTITION_SIZE, Partitions, zeros

_BUCKET_BITS = np.uint64(44)


class Buckets:
    """A bucket is a key that several records have."""

    def __init__(self, scratch: Path, keys: Iterable[Array], records: int, keys_a_record: int) -> None:
        """Each row of `keys` has a record's number, which is below `records`, and its keys or zeros."""
        self.count = self.memberships = 0
        self.is_member = zeros(scratch, records, bool)
        self._bits, self._span = np.uint64(records.bit_length()), PARTITION_SIZE // 2 // keys_a_record
        self._by_record = Partitions(scratch, -(-records // self._span))
        by_key = Partitions(scratch, -(-records * keys_a_record // PARTITION_SIZE))
        for rows in keys:
            # A key's low bits choose its partition, and then make way for the record's number.
            own = rows[:, 1:].ravel()
            entries, exists = own >> self._bits << self._bits | rows[:, 0].repeat(keys_a_record), own != 0
            chosen = own.astype(np.uint32) % np.uint32(by_key.count)
            by_key.add(*((entries, chosen) if exists.all() else (entries[exists], chosen[exists])))
        for number in range(by_key.count):
            self._group(by_key, number)
            by_key.remove(number)

    def of_members(self) -> Iterator[list[int]]:
        """In the order of the records."""
        for number in range(self._by_record.count):
            entries = np.sort(np.concatenate([np.empty(0, np.uint64), *self._by_record.read(number)]))
            self._by_record.remove(number)
            records = (entries >> _BUCKET_BITS).astype(np.int64)
            buckets = entries - (entries >> _BUCKET_BITS << _BUCKET_BITS)
            bounds = np.flatnonzero(np.diff(records, prepend=-1, append=-1)).tolist()
            yield from (buckets[start:stop].tolist() for start, stop in pairwise(bounds))

    def _group(self, by_key: Partitions, number: int) -> None:
        seen = shared = np.empty(0, np.uint64)
        for entries in by_key.read(number):
            (keys := np.concatenate([seen, entries >> self._bits])).sort()
            repeats = np.append(False, keys[1:] == keys[:-1])
            seen, shared = keys[~repeats], np.union1d(shared, keys[repeats])
        lowest, low = shared << self._bits, (np.uint64(1) << self._bits) - np.uint64(1)
        for entries in by_key.read(number) if len(shared) else ():
            entries.sort()
            firsts = entries.searchsorted(lowest)
            counts = entries.searchsorted(lowest | low, "right") - firsts
            records = entries[firsts.repeat(counts) + rank_in_group(counts)] & low
            buckets = np.arange(self.count, self.count + len(shared), dtype=np.uint64).repeat(counts)
            self.is_member[records], self.memberships = True, self.memberships + len(records)
            spans, within = np.divmod(records, np.uint64(self._span))
            self._by_record.add(within << _BUCKET_BITS | buckets, spans)
        self.count += len(shared)


def sorted_keys(scratch: Path, entries: Iterable[Array], count: int, bits: int) -> Iterator[Array]:
    """About `count` entries, of which one stays for each value of all but the low `bits`."""
    partitions = Partitions(scratch, -(-count // PARTITION_SIZE))
    for own in entries:
        partitions.add(own, (own >> np.uint64(32)) * np.uint64(partitions.count) >> np.uint64(32))
    for number in range(partitions.count):
        found = np.empty(0, np.uint64)
        for own in partitions.read(number):
            (found := np.concatenate([found, own])).sort()
            found = found[np.append(True, np.diff(found >> np.uint64(bits)) != 0)]
        partitions.remove(number)
        yield found

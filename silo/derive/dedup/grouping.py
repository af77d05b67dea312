"""From the records' keys to the records that share one, a partition at a time."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from silo.arrays import Array
from silo.files.on_disk import PARTITION_SIZE, Partitions, zeros

_RECORD_BITS = np.uint64(44)
_TABLE_BITS = 23


class Chains:
    """Links each record, in each band, to the latest record before it that has the same key.

    It sorts entries of 64 bits: a key's high bits, its band, and below those its slot, which is a record's number
    times the bands plus the band. So two entries have the same key if they differ only in the `low` bits of the slot.
    A link is stored as a slot within a span of records, above the number of the record that it leads to.
    """

    def __init__(
        self, scratch: Path, keys: Iterable[Array], records: int, bands: int, linked_below: int | None = None
    ) -> None:
        """Each row of `keys` has a record's number, which is below `records`, and its keys or zeros.

        With `linked_below`, links lead only to the records below that number.
        """
        self._linked_below = linked_below
        self.bands, self.is_linked = bands, zeros(scratch, records, bool)
        self._span, self._slot_bits = PARTITION_SIZE // 2 // bands, np.uint64((records * bands).bit_length())
        self._by_record, self._loaded = Partitions(scratch, -(-records // self._span)), (-1, np.empty(0))
        by_key = Partitions(scratch, -(-(linked_below or records) * bands // PARTITION_SIZE))
        band_bits, own_bands = np.uint64((bands - 1).bit_length()), np.arange(bands, dtype=np.uint64)
        for rows in keys:
            # A key's low bits choose its partition, and then make way for its band and its slot: record and band.
            own, slots = rows[:, 1:], rows[:, :1] * np.uint64(bands) + own_bands
            entries = (own >> (self._slot_bits + band_bits) << band_bits | own_bands) << self._slot_bits | slots
            chosen, exists = own.astype(np.uint32) % np.uint32(by_key.count), own != 0
            by_key.add(*((entries.ravel(), chosen.ravel()) if exists.all() else (entries[exists], chosen[exists])))
        for number in range(by_key.count):
            self._link(by_key.read(number))
            by_key.remove(number)

    def previous(self, records: Array) -> Array:
        """Gives the earlier record with the same key in each band, or -1. The records must be asked for in order."""
        found, (spans, within) = np.empty((len(records), self.bands), np.int64), np.divmod(records, self._span)
        for span in range(spans[0], spans[-1] + 1):
            if self._loaded[0] != span:
                self._loaded = span, np.full(self._span * self.bands, -1)
                for links in self._by_record.read(span):
                    self._loaded[1][links >> _RECORD_BITS] = links - (links >> _RECORD_BITS << _RECORD_BITS)
                self._by_record.remove(span)
            found[spans == span] = self._loaded[1].reshape(-1, self.bands)[within[spans == span]]
        return found

    def _link(self, pieces: Iterable[Array]) -> None:
        latest, low, bands = np.empty(0, np.uint64), np.uint64(2 ** int(self._slot_bits) - 1), np.uint64(self.bands)
        for piece in filter(len, pieces):
            (entries := np.concatenate([latest, piece])).sort()
            repeats = np.flatnonzero((entries[1:] ^ entries[:-1]) <= low)
            targets = repeats if self._linked_below is None else self._latest_targets(entries, repeats, low)
            repeats, targets = repeats[targets >= 0], targets[targets >= 0]
            earlier, slots = (entries[targets] & low) // bands, entries[repeats + 1] & low
            self.is_linked[earlier] = self.is_linked[slots // bands] = True
            spans, within = np.divmod(slots, np.uint64(self._span) * bands)
            self._by_record.add(within << _RECORD_BITS | earlier, spans)
            latest = np.delete(entries, targets if self._linked_below is None else self._outdated(entries, low))

    def _may_be_linked(self, entries: Array, low: np.uint64) -> Array:
        assert self._linked_below is not None
        return (entries & low) < np.uint64(self._linked_below * self.bands)

    def _latest_targets(self, entries: Array, repeats: Array, low: np.uint64) -> Array:
        """Finds for some sorted entries the latest up to each that has its key and may be linked to, or -1."""
        targets = np.maximum.accumulate(np.where(self._may_be_linked(entries[repeats], low), repeats, -1))
        return np.where((targets >= 0) & ((entries[targets] ^ entries[repeats]) <= low), targets, -1)

    def _outdated(self, entries: Array, low: np.uint64) -> Array:
        """Tells which sorted entries no later one will be linked to."""
        may_be_linked = self._may_be_linked(entries, low)
        is_followed = np.append(((entries[1:] ^ entries[:-1]) <= low) & may_be_linked[1:], False)
        return ~may_be_linked | is_followed


class SoughtKeys:
    """Tells cheaply which keys cannot be among some, so that those need not be sorted."""

    def __init__(self) -> None:
        self._is_sought = np.zeros(2**_TABLE_BITS, bool)

    def add(self, rows: Array) -> Array:
        """Takes the keys of some rows, each of which starts with a record's number. Returns the rows."""
        self._is_sought[_places(rows)] = True
        return rows

    def only_in(self, rows: Array) -> Array:
        """Gives the rows that may have a key that was added, with zeros for their other keys."""
        may_be = self._is_sought.take(_places(rows))
        chosen = np.flatnonzero(may_be.any(axis=1))
        rows = rows[chosen]
        rows[:, 1:] *= may_be[chosen]
        return rows


def _places(rows: Array) -> Array:
    return (rows[:, 1:] >> np.uint64(64 - _TABLE_BITS)).view(np.int64)

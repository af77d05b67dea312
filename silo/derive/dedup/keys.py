"""The keys that similar records are likely to share."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from silo import run_loops
from silo.arrays import Array, Ragged
from silo.dataset.contents.folding import hashes_between
from silo.dataset.contents.parts import PartIds
from silo.dataset.contents.records import Records
from silo.dataset.randomness import hashed, key_of
from silo.derive.dedup.comparisons import Comparison
from silo.run_loops import RUN_LENGTH

THRESHOLD = 0.8
"""The similarity from which records are near duplicates, unless the user names another."""
_HASHES = 128
_FOUND_AT_THRESHOLD = 0.98


class Bands(NamedTuple):
    """Two records of similarity s share a key with the probability 1 - (1 - s ** rows) ** count."""

    count: int  # type: ignore[assignment]
    rows: int

    @classmethod
    def for_threshold(cls, threshold: float) -> "Bands":
        """Takes as many rows as can be, since those keep dissimilar records apart."""
        return next(
            cls(count, rows)
            for rows in range(_HASHES, 0, -1)
            for count in range(1, _HASHES // rows + 1)
            if 1 - (1 - threshold**rows) ** count >= _FOUND_AT_THRESHOLD
        )


@dataclass(frozen=True)
class Keys:
    """A scanner that gives each record a key for each band, or 0 for none."""

    comparison: Comparison
    threshold: float
    """0 if only equal records are sought."""

    @property
    def columns(self) -> list[str]:
        return self.comparison.columns

    @property
    def bytes_an_id(self) -> int:
        return self.comparison.bytes_an_id

    @property
    def count(self) -> int:
        return (Bands.for_threshold(self.threshold).count if self.threshold else 0) + self._has_exact_key

    @property
    def width(self) -> int:
        return 1 + self.count

    @property
    def _has_exact_key(self) -> bool:
        """Many records that stay may differ only in a part that has no say in the keys, and hide a copy among them."""
        return not (self.threshold and self.comparison.is_one_text)

    def scan(self, records: Records) -> Array:
        return np.column_stack([records.numbers.astype(np.uint64), self.of(self.comparison.parts(records))])

    def of(self, parts: list[PartIds]) -> Array:
        texts = [part.by_record for part in parts]
        keys = [self._band_keys([texts[at] for at in self.comparison.keyed_parts])] if self.threshold else []
        if self._has_exact_key:
            exact = np.zeros(len(texts[0]), np.uint64)
            for own in texts:
                exact = hashed(exact, _hashes(own, slice(None)))
            keys.append(exact[:, None])
        found = np.hstack(keys)
        found[np.all([own.lengths == 0 for own in texts], axis=0)] = 0
        return found

    def _band_keys(self, parts: list[Ragged]) -> Array:
        """Shares each band's rows among the parts, so that a long part cannot outweigh a short one."""
        bands = Bands.for_threshold(self.threshold)
        keys = np.zeros((len(parts[0]), bands.count), np.uint64)
        for number, ids in enumerate(parts[: bands.rows]):
            own = _min_hashes(ids, Bands(bands.count, len(range(number, bands.rows, len(parts)))))
            keys = hashed(keys, own) if number else own
        is_short = np.all([ids.lengths < RUN_LENGTH for ids in parts], axis=0)
        keys[is_short, 1:] = 0  # Such records match only their equals, so one key will do.
        return keys


def _min_hashes(ids: Ragged, bands: Bands) -> Array:
    """Gives a key for each band. A text that is too short for a run has its hash in all of them."""
    keys = np.empty((len(ids), bands.count), np.uint64)
    is_short = ids.lengths < RUN_LENGTH
    factors = hashed(key_of("MinHash"), np.arange(bands.count * bands.rows)).astype(np.uint32) | np.uint32(1)
    starts, runs = ids.offsets[:-1][~is_short], ids.lengths[~is_short] - (RUN_LENGTH - 1)
    found = run_loops.band_keys(run_loops.hash_runs(ids.values, RUN_LENGTH), starts, runs, factors, bands.rows)
    keys[~is_short] = np.frombuffer(found, np.uint64).reshape(-1, bands.count)
    keys[is_short] = hashed(1, _hashes(ids, is_short))[:, None]
    return keys


def _hashes(ids: Ragged, which: Array | slice) -> Array:
    return hashes_between(ids.values, 4 * ids.offsets[:-1][which], 4 * ids.offsets[1:][which])

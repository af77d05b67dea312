"""The stored form of what each id of a conversation belongs to."""

from silo.arrays import Ragged
from silo.lazy import np


def runs_of_turns(turns: Ragged) -> Ragged:
    """Run-length encodes the turn of each id as pairs of a turn and a length, which is how they are stored."""
    is_start = np.ones(len(turns.values), bool)
    is_start[1:] = turns.values[1:] != turns.values[:-1]
    is_start[turns.offsets[:-1][turns.lengths > 0]] = True
    starts = np.flatnonzero(is_start)
    runs = np.stack([turns.values[starts], np.diff(starts, append=len(is_start))], axis=1)
    return Ragged(runs.astype(np.int32).ravel(), 2 * starts.searchsorted(turns.offsets))

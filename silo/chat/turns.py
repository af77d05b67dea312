"""The stored form of what each id of a conversation belongs to."""

from silo.arrays import Ragged
from silo.lazy import np


def runs_of_turns(turns: Ragged) -> Ragged:
    """Shortens a turn for each id to a turn and a length for each stretch, as they are stored."""
    is_start = np.ones(len(turns.values), bool)
    is_start[1:] = turns.values[1:] != turns.values[:-1]
    is_start[turns.offsets[:-1][turns.lengths > 0]] = True
    starts = np.flatnonzero(is_start)
    runs = np.stack([turns.values[starts], np.diff(starts, append=len(is_start))], axis=1)
    return Ragged(runs.astype(np.int32).ravel(), 2 * starts.searchsorted(turns.offsets))

"""Counts the characters that a tokenizer turns into its unknown token."""

import numpy as np

from silo.arrays import Array, runs_within, sum_groups
from silo.encode.encoder import Encoder
from silo.errors import TokenizerError
from silo.format.statistics import Statistics
from silo.tasks.ledger import Reading
from silo.texts import Texts

_LEAST_SHARE = 0.03
"""The share of unknown ids that a text must exceed for its lost characters to be counted."""
_BYTES_AT_ONCE = 2**16


def lost_text(reading: Reading, unknown_id: int) -> Statistics:
    """Counts the characters of some texts, and those that are lost.

    One unknown token may stand for a whole sentence, so the ids do not tell.
    """
    texts, ids, lost = reading.texts, reading.encoded.ids, 0
    if len(places := np.flatnonzero(ids.values == unknown_id)):
        counts = np.diff(places.searchsorted(ids.offsets))
        doubtful = np.flatnonzero(counts > _LEAST_SHARE * ids.lengths).tolist()
        lost = _lost_in(reading, doubtful, unknown_id)
    before = [0] * reading.place
    return Statistics(characters=[*before, reading.times * _characters(texts)], lost=[*before, reading.times * lost])


def _characters(texts: Texts) -> int:
    if texts.data.isascii():
        return texts.size
    data = np.frombuffer(texts.data, np.int8, texts.size, texts.bounds[0])
    starts = range(0, len(data), 16 * _BYTES_AT_ONCE)
    return sum(int(np.count_nonzero(data[start : start + 16 * _BYTES_AT_ONCE] > -65)) for start in starts)


def _lost_in(reading: Reading, numbers: list[int], unknown_id: int) -> int:
    """Counts the characters that some texts lose. Of a long text, the start stands for the whole."""
    if not numbers:
        return 0
    data, bounds, lost = reading.texts.data, reading.texts.bounds, 0
    sizes = np.array([bounds[at + 1] - bounds[at] for at in numbers])
    seen = np.minimum(sizes, _BYTES_AT_ONCE)
    for run in runs_within(seen, _BYTES_AT_ONCE):
        texts = [
            data[bounds[at] : bounds[at] + size].decode(errors="ignore")
            for at, size in zip(numbers[run], seen[run], strict=True)
        ]
        own = _unknown_characters(reading.encoder, texts, unknown_id)
        lost += int((own * sizes[run] // np.maximum(1, seen[run])).sum())
    return lost


def _unknown_characters(encoder: Encoder, texts: list[str], unknown_id: int) -> Array:
    """Counts in each text the characters that unknown tokens stand for."""
    try:
        ids, offsets = encoder.encode_with_offsets(texts)
    except TokenizerError:  # tokenizers 1.0 has no offsets, so each character is tried alone.
        characters = sorted(set("".join(texts)))
        ids = encoder.encode(characters).ids
        is_unknown = dict(zip(characters, sum_groups(ids.values == unknown_id, ids.offsets) > 0, strict=True))
        return np.array([sum(map(is_unknown.__getitem__, text)) for text in texts])
    return sum_groups((offsets[:, 1] - offsets[:, 0]) * (ids.values == unknown_id), ids.offsets)

"""Fits long id sequences to a length: cut, or split into windows at fixed steps or at sentence ends."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable

from silo.arrays import Array, Segments, rank_in_group
from silo.encode.encoder import Encoder
from silo.lazy import np

# Not after an initial or a title, and not before a small letter.
_SENTENCE_END = re.compile(
    r"(?:(?<!\b[A-Z])(?<!\b(?:Mr|Ms|Dr|St|vs))(?<!\bMrs)\.|[!?…।؟۔])[\"'”’»)\]]{0,3}+(?=\s++(?![a-z]))"
    r"|[。！？][」』”’）]{0,3}+"
    r"|\S(?=[^\S\n]{0,8}\n[^\S\n]{0,8}\n)"
)
_SENTENCES_A_CALL = 2000
BYTES_A_WINDOW = 128
"""The memory of the index arrays that describe one window, here and in the task."""


def fitted(
    ids: Segments, room: Array, overflow: str, overlap: int, text_of: Callable[[int], str], encoder: Encoder
) -> tuple[Array, Segments]:
    """Cuts sequences to their `room`, or splits them into windows, as `overflow` says.

    It returns the index of the sequence that each result is from, and the results.
    """
    if overflow == "window":
        return fixed_windows(ids, room, overlap, encoder)
    if overflow == "sentences":
        return _sentence_windows(ids, room, overlap, text_of, encoder)
    return np.arange(len(room)), ids.cut(room, encoder.facts.keeps_end)


def fixed_windows(ids: Segments, room: Array, overlap: int, encoder: Encoder) -> tuple[Array, Segments]:
    """Splits sequences into windows of `room` ids, and also gives the sequence that each is from.

    Windows start every `room - overlap` ids, up to the first that reaches the end.
    """
    step = np.maximum(1, room - overlap)
    counts = 1 + np.maximum(0, -((room - ids.lengths) // step))
    encoder.checkpoint(int(counts.sum()) * BYTES_A_WINDOW)
    owners = np.repeat(np.arange(len(counts)), counts)
    starts = rank_in_group(counts) * step[owners]
    lengths = np.minimum(room[owners], ids.lengths[owners] - starts)
    return owners, Segments(ids.values, ids.starts[owners] + starts, lengths)


def _sentence_windows(
    ids: Segments, room: Array, overlap: int, text_of: Callable[[int], str], encoder: Encoder
) -> tuple[Array, Segments]:
    """Divides texts into windows that end at the last sentence end that fits, and overlap by whole sentences."""
    counts = np.ones(len(room), np.int64)
    spans = {}
    for row in np.flatnonzero(ids.lengths > room).tolist():
        own = ids.values[ids.starts[row] : ids.starts[row] + ids.lengths[row]]
        spans[row] = _pack(len(own), _sentence_ends(text_of(row), own, encoder), int(room[row]), overlap)
        counts[row] = len(spans[row])
    owners = np.repeat(np.arange(len(counts)), counts)
    windows, firsts = ids.take(owners), np.cumsum(counts) - counts
    for row, bounds in spans.items():
        starts, ends = np.array(bounds).T
        windows.starts[firsts[row] : firsts[row] + len(bounds)] += starts
        windows.lengths[firsts[row] : firsts[row] + len(bounds)] = ends - starts
    return owners, windows


def _pack(length: int, ends: list[int], room: int, overlap: int) -> list[tuple[int, int]]:
    windows, start, covered = [], 0, 0
    while start + room < length:
        last = bisect_right(ends, start + room) - 1
        if last >= 0 and ends[last] > covered:
            covered = ends[last]
            following = ends[bisect_left(ends, max(start + 1, covered - overlap))]
            # Overlap gives way where it would split the next sentence, which fits whole without it.
            next_end = ends[last + 1] if last + 1 < len(ends) else length
            if next_end - covered <= room:
                following = max(following, ends[bisect_left(ends, next_end - room)])
        else:
            covered = start + room
            following = covered - overlap
        windows.append((start, covered))
        start = following
    return [*windows, (start, length)]


def _sentence_ends(text: str, ids: Array, encoder: Encoder) -> list[int]:
    """Finds the positions in `ids` where sentences end.

    It encodes each alone, since not every encoder gives offsets.
    """
    cuts = [0, *(match.end() for match in _SENTENCE_END.finditer(text))]
    ends: list[int] = []
    position = 0
    for first in range(0, len(cuts) - 1, _SENTENCES_A_CALL):
        group = cuts[first : first + _SENTENCES_A_CALL + 1]
        sentences = encoder.encode([text[group[at] : group[at + 1]] for at in range(len(group) - 1)]).ids
        for number in np.flatnonzero(sentences.lengths).tolist():
            alone = sentences[number]
            position += len(alone)
            # Alone, a sentence may gain or lose an id at its start, so its last id is sought nearby.
            for end in (position + shift for shift in (0, -1, 1, -2, 2, -3, 3)):
                if (ends[-1] if ends else 0) < end <= len(ids) and ids[end - 1] == alone[-1]:
                    ends.append(position := end)
                    break
    return ends


def kept_beside_windows(length: Array, room: int, overlap: int) -> Array:
    """Gives what stays of a side that each window repeats: all, or half the room if windows could not advance."""
    return np.where(room - length > overlap, length, np.minimum(length, min(room // 2, room - overlap - 1)))

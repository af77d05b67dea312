"""The cap on the pieces of one word in raw text."""

import re
from typing import NamedTuple

import numpy as np

from silo.encode.plain import PlainEncoder
from silo.encode.ragged import Array, Ragged, offsets_of, sum_groups

_WORD = re.compile(r"\s*+\S+|\s+")
WRITTEN_WITHOUT_SPACES = (
    "["
    "\u0e00-\u109f"  # Thai, Lao, Tibetan, Myanmar
    "\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\uaa60-\uaadf"  # Khmer, Tai, Balinese, Javanese
    "\u3005-\u3007\u3040-\u312f\u31a0-\u31ff\uff66-\uff9f"  # kana, Bopomofo
    "\u3400-\u4dbf\u4e00-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"  # Han, Yi
    "]"
)


class Encoded(NamedTuple):
    """Ids, and for each text how many of its words were capped and how many ids that removed."""

    ids: Ragged
    capped_words: Array
    capped_tokens: Array

    @staticmethod
    def uncapped(ids: Ragged) -> "Encoded":
        return Encoded(ids, np.zeros(len(ids), np.int64), np.zeros(len(ids), np.int64))


def cap_words(plain: PlainEncoder, texts: list[str], ids: Ragged, most: int) -> Encoded:
    """Removes from `ids`, the encoding of `texts`, each word's pieces past the first `most`."""
    result = Encoded.uncapped(ids)
    long_rows = np.flatnonzero(ids.lengths > most).tolist()
    words_by_row = {row: _WORD.findall(texts[row]) for row in long_rows}
    distinct = list({word for words in words_by_row.values() if len(words) > 1 for word in words})
    encoded = plain.encode_words(distinct)
    alone = {word: encoded[number] for number, word in enumerate(distinct)}
    keep = np.ones(len(ids.values), bool)
    for row, words in words_by_row.items():
        pieces = [alone[word] for word in words] if len(words) > 1 else [ids[row]]
        over = [
            number
            for number, word in enumerate(words)
            if len(pieces[number]) > most and not word.isspace() and not re.search(WRITTEN_WITHOUT_SPACES, word)
        ]
        for start, end in _locate(ids[row], pieces, over):
            if end - start > most:
                keep[ids.offsets[row] + start + most : ids.offsets[row] + end] = False
                result.capped_words[row] += 1
                result.capped_tokens[row] += end - start - most
    return result._replace(ids=Ragged(ids.values[keep], offsets_of(sum_groups(keep, ids.offsets))))


def _locate(ids: Array, words: list[Array], wanted: list[int]) -> list[tuple[int, int]]:
    """Where the `wanted` ones of `words`, each encoded alone, stand in the ids of their whole text."""
    if not wanted:
        return []
    offsets = offsets_of([len(word) for word in words]).tolist()
    if np.array_equal(np.concatenate(words), ids):
        return [(offsets[number], offsets[number + 1]) for number in wanted]
    # In context a word's first or last ids may differ, so it is found by the ids between them.
    haystack, found, cursor = _searchable(ids), [], 0
    for number in wanted:
        word = _searchable(words[number])
        for head, tail in ((0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1), (3, 2)):
            inner = word[head : len(word) - tail]
            if inner and (at := haystack.find(inner, cursor)) >= 0:
                # The same ids less one stand for a word whose leading space went to its neighbour.
                start, cursor = max(cursor, at - max(0, head - 1)), min(len(ids), at + len(inner) + tail)
                found.append((start, cursor))
                break
    return found


def _searchable(ids: Array) -> str:
    return "".join(map(chr, (ids % 0x110000).tolist()))

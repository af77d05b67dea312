"""The cap on the pieces of one word in raw text."""

import re
from array import array
from collections.abc import Callable, Iterator
from itertools import islice
from typing import NamedTuple

from silo.arrays import Array, Ragged, Segments, join, offsets_of
from silo.encode.cuts import SOLID, holds
from silo.encode.spec import Checkpoint, TokenizerSpec
from silo.lazy import np
from silo.texts import Texts

_WORD = re.compile(r"\s*+\S+|\s+")
WRITTEN_WITHOUT_SPACES = (
    "["
    "\u0e00-\u109f"  # Thai, Lao, Tibetan, Myanmar
    "\u1780-\u17ff\u1950-\u19ff\u1a20-\u1aaf\u1b00-\u1b7f\ua980-\ua9ff\uaa60-\uaadf"  # Khmer, Tai, Balinese, Javanese
    "\u3005-\u3007\u3040-\u312f\u31a0-\u31ff\uff66-\uff9f"  # kana, Bopomofo
    "\u3400-\u4dbf\u4e00-\ua4cf\uf900-\ufaff\U00020000-\U0003ffff"  # Han, Yi
    "]"
)
_BYTES_A_STEP, _WORDS_A_STEP = 2**18, 2**14
_DRIFT = 64
"""How many ids later than its words alone suggest a word may stand."""


class Encoded(NamedTuple):
    """Ids, and for each text how many of its words were capped and how many ids that removed."""

    ids: Ragged
    capped_words: Array
    capped_tokens: Array

    @staticmethod
    def uncapped(ids: Ragged) -> "Encoded":
        return Encoded(ids, np.zeros(len(ids), np.int64), np.zeros(len(ids), np.int64))


class WordCap:
    """Encodes texts so that no word keeps more than its first `most` pieces.

    Texts are cut into stretches before spaces, where that is safe.
    Only a stretch with too many ids is searched for long words.
    """

    def __init__(
        self, most: int, spec: TokenizerSpec, encode: Callable[[Texts], Ragged], checkpoint: Checkpoint
    ) -> None:
        self._most, self._encode, self._checkpoint, self._dtype = most, encode, checkpoint, spec.facts.dtype
        rule = spec.cuts.spaces
        self._is_cut = holds(rule, lambda texts: encode(Texts.of(texts)).values.tolist())
        self._guard = re.compile(b"|".join(re.escape(guard.encode()) for guard in rule.guards) or b"(?!)")
        self._has_guards = bool(rule.guards)
        solid = re.compile(rule.pairs[0][0] if rule.pairs else SOLID)
        # All later characters are alike to the rule.
        self._allows_cut = np.array([solid.match(chr(code)) is not None for code in range(0x3002)])

    def encode(self, texts: Texts) -> Encoded:
        bounds = np.asarray(texts.bounds)
        lengths, words, tokens = np.zeros((3, len(texts)), np.int64)
        kept, held = [np.empty(0, self._dtype)], 0
        for cuts in self._stretches(texts):
            stretches, owners = Texts(texts.data, cuts), bounds.searchsorted(cuts[:-1], "right") - 1
            ids = self._encode(stretches)
            starts, ends = self._excess(stretches, ids)
            losers = owners[ids.offsets.searchsorted(starts, "right") - 1]
            np.add.at(lengths, owners, ids.lengths)
            np.add.at(words, losers, 1)
            np.add.at(tokens, losers, ends - starts)
            firsts = np.concatenate([[0], ends])
            between = Segments(ids.values, firsts, np.append(starts, len(ids.values)) - firsts)
            kept.append(join([between], self._dtype).values if len(starts) else ids.values)
            held += kept[-1].nbytes
            self._checkpoint(held if held > 16 * _BYTES_A_STEP else 0)
        return Encoded(Ragged(np.concatenate(kept), offsets_of(lengths - tokens)), words, tokens)

    def _stretches(self, texts: Texts) -> Iterator[Array]:
        """Yields the bounds of the stretches that the texts are cut into, a step at a time."""
        bounds, data = np.asarray(texts.bounds), np.frombuffer(texts.data, np.uint8)
        is_cut = np.full(len(texts), self._is_cut)
        for number in range(len(texts) if self._has_guards else 0):
            is_cut[number] &= not self._guard.search(texts.data, *texts.bounds[number : number + 2])
        done = bounds[0]
        for start in range(bounds[0], bounds[-1], _BYTES_A_STEP):
            end = min(start + _BYTES_A_STEP, bounds[-1])
            spaces = start + np.flatnonzero(data[start:end] == ord(" "))
            spaces = spaces[self._allows_cut[np.minimum(_code_before(data, spaces), len(self._allows_cut) - 1)]]
            if not is_cut.all():
                spaces = spaces[is_cut[bounds.searchsorted(spaces, "right") - 1]]
            own = bounds[bounds.searchsorted(start, "right") : bounds.searchsorted(end, "right")]
            cuts = np.sort(np.concatenate([[done], spaces, own]), kind="stable")
            cuts = cuts[np.diff(cuts, prepend=-1) > 0]
            if len(cuts) > 1:
                yield cuts
                done = cuts[-1]

    def _excess(self, stretches: Texts, ids: Ragged) -> tuple[Array, Array]:
        """Gives the starts and the ends of the runs of ids that the cap removes from long words."""
        found = array("q")
        for row in np.flatnonzero(ids.lengths > self._most).tolist():
            own, first = ids[row], int(ids.offsets[row])
            if (size := stretches[row : row + 1].size) > _BYTES_A_STEP:
                self._checkpoint(2 * size + 3 * own.nbytes)
            for start, end in self._long_words(stretches[row], own):
                if end - start > self._most:
                    found.extend((first + start + self._most, first + end))
        starts, ends = np.array(found, np.int64).reshape(-1, 2).T
        return starts, ends

    def _long_words(self, text: str, ids: Array) -> Iterator[tuple[int, int]]:
        """Yields the start and the end of each word that may be capped, among `ids`, the encoding of `text`."""
        if _WORD.fullmatch(text):
            yield from [(0, len(ids))] if _may_be_capped(text) else []
        elif self._are_as_alone(text, ids):
            yield from ((before, before + len(word)) for before, word in self._long_words_alone(text))
        else:
            yield from _sought(ids, self._long_words_alone(text))

    def _alone(self, text: str) -> Iterator[tuple[int, list[str], Ragged]]:
        """Encodes each word of a text alone, some words at a time.

        Each step yields the number of ids before it, its words, and the ids of each.
        """
        matches, before = _WORD.finditer(text), 0
        while words := [match[0] for match in islice(matches, _WORDS_A_STEP)]:
            ids = self._encode(Texts.of(words))
            yield before, words, ids
            before += len(ids.values)

    def _are_as_alone(self, text: str, ids: Array) -> bool:
        end = 0
        for before, _, alone in self._alone(text):
            if not np.array_equal(alone.values, ids[before : (end := before + len(alone.values))]):
                return False
        return end == len(ids)

    def _long_words_alone(self, text: str) -> Iterator[tuple[int, Array]]:
        for before, words, alone in self._alone(text):
            for number in np.flatnonzero(alone.lengths > self._most).tolist():
                if _may_be_capped(words[number]):
                    yield before + int(alone.offsets[number]), alone[number]


def _may_be_capped(word: str) -> bool:
    return not word.isspace() and (word.isascii() or not re.search(WRITTEN_WITHOUT_SPACES, word))


def _code_before(data: Array, places: Array) -> Array:
    """Gives the character that ends at each place, or a large number for one of four bytes."""
    codes = data[places - 1].astype(np.int32)
    wide = np.flatnonzero(codes >= 0x80)
    last, second, third = (data[places[wide] - back].astype(np.int32) for back in (1, 2, 3))
    of_three = np.where(third >= 0xE0, (third & 0x0F) << 12 | (second & 0x3F) << 6, 0x10000)
    codes[wide] = np.where(second >= 0xC0, (second & 0x1F) << 6, of_three) | last & 0x3F
    return codes


def _sought(ids: Array, words: Iterator[tuple[int, Array]]) -> Iterator[tuple[int, int]]:
    """Finds each word's ids among those of its text.

    In context a word's first or last ids may differ, so it is found by the ids between them.
    """
    cursor = cursor_alone = 0
    for before, word in words:
        nearby = ids[cursor : cursor + before - cursor_alone + len(word) + _DRIFT].tobytes()
        for head, tail in ((0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (2, 1), (3, 2)):
            inner = word[head : len(word) - tail].tobytes()
            at = nearby.find(inner) if inner else -1
            while at > 0 and at % ids.itemsize:
                at = nearby.find(inner, at + 1)
            if at >= 0:
                at = cursor + at // ids.itemsize
                # The same ids less one stand for a word whose leading space went to its neighbour.
                start, cursor = max(cursor, at - max(0, head - 1)), min(len(ids), at + len(word) - head)
                cursor_alone = before + len(word)
                yield start, cursor
                break

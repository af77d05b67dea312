"""All the test sets' texts and words, in arrays on the disk."""

from pathlib import Path

import numpy as np

from silo.arrays import Array, offsets_of, ranges
from silo.dataset.contents.folding import readable
from silo.derive.leaks.test_sets import ItemTexts, TestSet
from silo.files.on_disk import Growing, zeros

_WORDS_SHOWN = 60
_TYPES = {
    **dict.fromkeys(("letters", "source", "weights", "uses"), np.uint8),
    **dict.fromkeys(("starts", "places", "firsts", "source_ends", "text_items", "part_starts", "origins"), np.int64),
    **dict.fromkeys(("text_hashes", "item_hashes"), np.uint64),
}


class TestItems:
    letters: Array
    source: Array
    """The texts' own bytes."""

    # For each word.
    starts: Array
    """Where it is in `letters`. One more says where the last ends."""
    places: Array
    """Where it is in `source`."""
    weights: Array

    # For each text.
    firsts: Array
    """Its first word. One more is the number of all."""
    source_ends: Array
    text_items: Array
    uses: Array
    part_starts: Array
    """The first text of the same part of its item."""
    text_hashes: Array

    # For each item.
    origins: Array
    item_hashes: Array
    main_texts: Array
    """Its longest text, or any if it has none."""

    def __init__(self, scratch: Path, tests: list[TestSet]) -> None:
        self._tests = tests
        growing = {name: Growing(scratch, dtype) for name, dtype in _TYPES.items()}
        ends = []
        for test in tests:
            for batch in test.batches():
                for own in batch.texts:
                    _append(growing, own)
                growing["origins"].append(batch.origins)
                growing["item_hashes"].append(batch.hashes)
            ends.append(growing["origins"].count)
        self._set_starts = offsets_of(np.diff(ends, prepend=0))
        growing["firsts"].append([growing["starts"].count])
        growing["starts"].append([growing["letters"].count])
        vars(self).update({name: each.array() for name, each in growing.items()})
        self.main_texts = zeros(scratch, len(self.origins), np.int64)
        most_words = zeros(scratch, len(self.origins), np.int64)
        for texts in ranges(len(self.uses)):
            owners, words = self.text_items[texts], self.firsts[texts + 1] - self.firsts[texts]
            np.maximum.at(most_words, owners, words)
            self.main_texts[owners[words == most_words[owners]]] = texts[words == most_words[owners]]

    def texts_of(self, words: Array) -> Array:
        return self.firsts.searchsorted(words, "right") - 1

    def origin(self, item: int) -> tuple[str, int]:
        return self._tests[self._set_starts.searchsorted(item, "right") - 1].origin(int(self.origins[item]))

    def shown(self, text: int, first: int, end: int) -> str:
        """Gives some words of a text for people to read."""
        end = min(end, first + _WORDS_SHOWN)
        if end <= first:
            return ""
        stop = self.places[end] if end < self.firsts[text + 1] else self.source_ends[text]
        return readable(self.source[self.places[first] : stop][: 64 * _WORDS_SHOWN].tobytes().decode(errors="replace"))


def _append(growing: dict[str, Growing], own: ItemTexts) -> None:
    words, numbers = own.words, np.arange(len(own.items))
    before = {name: each.count for name, each in growing.items()}
    growing["letters"].append(np.frombuffer(words.letters, np.uint8))
    growing["source"].append(np.frombuffer(own.texts.data, np.uint8, own.texts.size))
    growing["starts"].append(before["letters"] + words.starts[:-1])
    growing["places"].append(before["source"] + words.places)
    growing["weights"].append(words.weights())
    growing["firsts"].append(before["starts"] + words.firsts[:-1])
    growing["source_ends"].append(before["source"] + np.asarray(own.texts.bounds)[1:])
    growing["text_items"].append(before["origins"] + own.items)
    growing["uses"].append(own.uses)
    growing["part_starts"].append(before["uses"] + np.maximum.accumulate(numbers * own.starts_part))
    growing["text_hashes"].append(words.hashes())

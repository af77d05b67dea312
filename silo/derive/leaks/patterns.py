"""Chooses the stretches of a test set's words that a training record must not have."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from silo.arrays import Array, offsets_of, ranges, slices
from silo.dataset.contents.folding import UNSPACED, WORD, hashes_between
from silo.dataset.randomness import hashed
from silo.derive.leaks.items import TestItems
from silo.derive.leaks.test_sets import USES
from silo.store.on_disk import Growing, repeats, zeros

WHOLE_WORDS = 5
"""An item of fewer words is too short to look for."""
_MANY = 5
"""A run that so many different texts have is a template's, and so is an answer that so many items have."""
_TEMPLATE_WORDS = 8
_VERY_MANY, _LARGE_SHARE = 50, 0.2
"""A prompt may have several answers. It is an instruction only if it is in so many items, or in such a share."""
_LEAST_WEIGHT = min(weight for _, _, weight in UNSPACED)

Stretches = tuple[Array, Array]
"""The first word of each, and the word after its last."""


class Patterns:
    """Every run of `run_length` words that is no template's, and for a text without one, all of its own words."""

    def __init__(self, scratch: Path, items: TestItems, run_length: int | None) -> None:
        """Without a `run_length` there are none."""
        self._scratch, self._items = scratch, items
        self._text_count = len(items.uses)
        self._found = Growing(scratch, np.int64), Growing(scratch, np.int64)
        self.has_pattern = zeros(scratch, len(items.origins), bool)
        """For each item."""
        if run_length:
            self._choose(run_length)
        self.starts, self.ends = (each.array() for each in self._found)
        """Of each different pattern, in the items' letters."""

    def _choose(self, run_length: int) -> None:
        items = self._items
        originals = self._originals()
        counts, is_sought_whole = self._judge_texts(originals)
        is_own = zeros(self._scratch, len(items.weights), bool)
        for words in ranges(len(is_own)):
            is_own[words] = counts[items.texts_of(words)]
        self._leave_out_templates(is_own, min(_TEMPLATE_WORDS, run_length))
        is_covered = zeros(self._scratch, self._text_count, bool)
        self._keep_different(
            self._covering(self._runs(is_own, run_length), is_covered),
            self._covering(self._wholes(is_own, is_sought_whole, is_covered, min(WHOLE_WORDS, run_length)), is_covered),
        )
        for texts in ranges(self._text_count):
            self.has_pattern[items.text_items[texts[is_covered[originals[texts]]]]] = True

    def _originals(self) -> Array:
        """Gives for each text the first one that is equal, and has the same use."""
        items, originals = self._items, zeros(self._scratch, self._text_count, np.int64)
        for texts in ranges(self._text_count):
            originals[texts] = texts
        keyed = ((hashed(items.text_hashes[texts], items.uses[texts]), texts) for texts in ranges(self._text_count))
        for found in repeats(self._scratch, keyed, self._text_count):
            originals[found.items] = found.first
        return originals

    def _judge_texts(self, originals: Array) -> tuple[Array, Array]:
        """Tells which of the original texts count at all, and which count whole."""
        items, count = self._items, self._text_count
        is_copy = zeros(self._scratch, len(items.origins), bool)
        keyed = ((items.item_hashes[numbers], numbers) for numbers in ranges(len(is_copy)))
        for found in repeats(self._scratch, keyed, len(is_copy)):
            is_copy[found.items] = True
        holders = zeros(self._scratch, count, np.int64)
        for texts in ranges(count):
            np.add.at(holders, originals[texts[~is_copy[items.text_items[texts]]]], 1)
        different_items = len(is_copy) - np.count_nonzero(is_copy)
        too_many = np.full(len(USES), np.inf)
        too_many[USES.index("answer")] = _MANY
        too_many[USES.index("prompt")] = np.clip(_LARGE_SHARE * different_items, _MANY, _VERY_MANY)

        counts, is_sought_whole = zeros(self._scratch, count, bool), zeros(self._scratch, count, bool)
        last_asking = -1
        for texts in ranges(count):
            texts = texts[holders[originals[texts]] < too_many[items.uses[texts]]]
            counts[originals[texts]] = True
            is_sought_whole[originals[texts[items.uses[texts] == USES.index("text")]]] = True
            # A later turn may be no more than "Thank you for your help".
            prompts = texts[items.uses[texts] == USES.index("prompt")]
            asking = np.append(last_asking, items.part_starts[prompts])
            is_sought_whole[originals[prompts[np.diff(asking) != 0]]] = True
            last_asking = asking[-1]
        return counts, is_sought_whole

    def _leave_out_templates(self, is_own: Array, length: int) -> None:
        """Clears `is_own` for every word of a run that many texts have."""
        items, count = self._items, len(is_own)
        originals, holders = zeros(self._scratch, count, np.int64), zeros(self._scratch, count, np.int32)
        for words in ranges(count):
            originals[words] = words
        keyed = ((self._hashes(firsts, ends), firsts) for firsts, ends in self._runs(is_own, length))
        for found in repeats(self._scratch, keyed, count):
            originals[found.items] = found.first
            np.add.at(holders, found.first[items.texts_of(found.items) != items.texts_of(found.previous)], 1)
        in_template = zeros(self._scratch, count, bool)
        for firsts, ends in self._runs(is_own, length):
            is_common = 1 + holders[originals[firsts]] >= _MANY
            firsts, ends = firsts[is_common], ends[is_common]
            while len(firsts):
                in_template[firsts] = True
                firsts, ends = firsts[firsts + 1 < ends] + 1, ends[firsts + 1 < ends]
        for part in slices(count):
            is_own[part] &= ~in_template[part]

    def _runs(self, is_own: Array, length: int) -> Iterator[Stretches]:
        """Yields each shortest run of one text's own words that weighs as much as `length` words."""
        items = self._items
        for part in slices(len(is_own)):
            reach = slice(part.start, part.stop + length * WORD // _LEAST_WEIGHT)
            weights, others = offsets_of(items.weights[reach]), offsets_of(~is_own[reach])
            firsts = np.flatnonzero(is_own[part])
            ends = weights.searchsorted(weights[firsts] + length * WORD)
            is_inside = part.start + ends <= items.firsts[items.texts_of(part.start + firsts) + 1]
            firsts, ends = firsts[is_inside], ends[is_inside]
            is_unbroken = others[ends] == others[firsts]
            yield part.start + firsts[is_unbroken], part.start + ends[is_unbroken]

    def _wholes(self, is_own: Array, is_sought: Array, is_covered: Array, least: int) -> Iterator[Stretches]:
        """Yields the texts that have no run yet, without a template at their ends if enough is left of them."""
        items = self._items
        weights, own_weights, own_firsts, own_ends = (
            zeros(self._scratch, self._text_count, np.int64) for _ in range(4)
        )
        own_firsts[:] = len(is_own)
        for words in ranges(len(is_own)):
            texts = items.texts_of(words)
            is_wanted = is_sought[texts] & ~is_covered[texts]
            words, texts = words[is_wanted], texts[is_wanted]
            # Short questions are denser than news, so a character of a script without spaces counts twice here.
            weight = np.minimum(WORD, 2 * items.weights[words].astype(np.int64))
            np.add.at(weights, texts, weight)
            np.add.at(own_weights, texts, weight * is_own[words])
            np.minimum.at(own_firsts, texts[is_own[words]], words[is_own[words]])
            np.maximum.at(own_ends, texts[is_own[words]], words[is_own[words]] + 1)
        for texts in ranges(self._text_count):
            texts = texts[weights[texts] >= least * WORD]
            is_enough = own_weights[texts] >= least * WORD
            firsts = np.where(is_enough, own_firsts[texts], items.firsts[texts])
            yield firsts, np.where(is_enough, own_ends[texts], items.firsts[texts + 1])

    def _covering(self, stretches: Iterator[Stretches], is_covered: Array) -> Iterator[Stretches]:
        for firsts, ends in stretches:
            is_covered[self._items.texts_of(firsts)] = True
            yield firsts, ends

    def _keep_different(self, *kinds: Iterator[Stretches]) -> None:
        """Keeps the first of equal patterns, so that a text which repeats itself costs no more than another."""
        growing = Growing(self._scratch, np.int64), Growing(self._scratch, np.int64)
        for stretches in (each for kind in kinds for each in kind):
            for array, words in zip(growing, stretches, strict=True):
                array.append(words)
        firsts, ends = (each.array() for each in growing)
        is_copy = zeros(self._scratch, len(firsts), bool)
        keyed = ((self._hashes(firsts[numbers], ends[numbers]), numbers) for numbers in ranges(len(firsts)))
        for found in repeats(self._scratch, keyed, len(firsts)):
            is_copy[found.items] = True
        for part in slices(len(firsts)):
            for array, words in zip(self._found, (firsts, ends), strict=True):
                array.append(self._items.starts[words[part][~is_copy[part]]])

    def _hashes(self, firsts: Array, ends: Array) -> Array:
        return hashes_between(self._items.letters, self._items.starts[firsts], self._items.starts[ends])

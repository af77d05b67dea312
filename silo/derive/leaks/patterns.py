"""Chooses the stretches of a test set's words that a training record must not have."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from silo.arrays import Array, offsets_of, ranges, slices
from silo.dataset.contents.folding import UNSPACED, WORD, hashes_between
from silo.dataset.randomness import hashed
from silo.derive.leaks.items import TestItems
from silo.derive.leaks.test_sets import USES
from silo.files.on_disk import Growing, repeats, zeros

WHOLE_WORDS = 5
"""An item of fewer words is too short to look for."""
_MANY = 5
"""An answer that so many items have is a stock one."""
_TEMPLATE_WORDS = 8
_VERY_MANY, _LARGE_SHARE = 50, 0.2
"""A prompt may have several answers. It is an instruction only if it is in so many items, or in such a share."""
_SMALL_SHARE = 0.06
"""A run is a template's if such a share of the items have it, within the same bounds. A passage may be in a few."""
_LONGEST_WHOLE = 100
"""In words. Without a limit, a text that repeats a template would take quadratic time."""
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
        is_used, is_sought_whole, different_items = self._judge_texts(originals)
        is_own = zeros(self._scratch, len(items.weights), bool)
        for words in ranges(len(is_own)):
            is_own[words] = is_used[items.texts_of(words)]
        many = np.clip(_SMALL_SHARE * different_items, _MANY, _VERY_MANY)
        in_frame = self._leave_out_templates(is_own, min(_TEMPLATE_WORDS, run_length), many)
        is_covered = zeros(self._scratch, self._text_count, bool)
        chosen = Growing(self._scratch, np.int64), Growing(self._scratch, np.int64)

        def choose(stretches: Iterator[Stretches]) -> None:
            for firsts, ends in stretches:
                is_covered[items.texts_of(firsts)] = True
                chosen[0].append(firsts)
                chosen[1].append(ends)

        choose(self._runs(is_own, run_length))
        for part in slices(self._text_count):
            is_sought_whole[part] &= ~is_covered[part]
        choose(self._wholes(in_frame, is_sought_whole, min(WHOLE_WORDS, run_length)))
        self._keep_different(chosen[0].array(), chosen[1].array())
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

    def _judge_texts(self, originals: Array) -> tuple[Array, Array, int]:
        """Tells which of the original texts count at all, which count whole, and how many items are no copies."""
        items, count = self._items, self._text_count
        is_copy = zeros(self._scratch, len(items.origins), bool)
        keyed = ((items.item_hashes[numbers], numbers) for numbers in ranges(len(is_copy)))
        for found in repeats(self._scratch, keyed, len(is_copy)):
            is_copy[found.items] = True
        holders = zeros(self._scratch, count, np.int64)
        for texts in ranges(count):
            np.add.at(holders, originals[texts[~is_copy[items.text_items[texts]]]], 1)
        different_items = len(is_copy) - int(np.count_nonzero(is_copy))
        too_many = np.full(len(USES), np.inf)
        too_many[USES.index("answer")] = _MANY
        too_many[USES.index("prompt")] = np.clip(_LARGE_SHARE * different_items, _MANY, _VERY_MANY)

        inputs = zeros(self._scratch, len(is_copy), np.int64)
        for texts in ranges(count):
            np.add.at(inputs, items.text_items[texts[items.uses[texts] != USES.index("answer")]], 1)

        is_used, is_sought_whole = zeros(self._scratch, count, bool), zeros(self._scratch, count, bool)
        last_asking = -1
        for texts in ranges(count):
            is_the_question = (items.uses[texts] == USES.index("prompt")) & (inputs[items.text_items[texts]] == 1)
            texts = texts[is_the_question | (holders[originals[texts]] < too_many[items.uses[texts]])]
            is_used[originals[texts]] = True
            is_sought_whole[originals[texts[items.uses[texts] == USES.index("text")]]] = True
            # A later turn may be no more than "Thank you for your help".
            prompts = texts[items.uses[texts] == USES.index("prompt")]
            asking = np.append(last_asking, items.part_starts[prompts])
            is_sought_whole[originals[prompts[np.diff(asking) != 0]]] = True
            last_asking = asking[-1]
        return is_used, is_sought_whole, different_items

    def _leave_out_templates(self, is_own: Array, length: int, many: float) -> Array:
        """Clears `is_own` for every word of a run that `many` texts have.

        Returns the words of each text's most common runs alone. Those are the instruction, without the "how do I" that
        often follows it.
        """
        items, count = self._items, len(is_own)
        first_places, other_texts = zeros(self._scratch, count, np.int64), zeros(self._scratch, count, np.int32)
        for words in ranges(count):
            first_places[words] = words
        keyed = ((self._hashes(firsts, ends), firsts) for firsts, ends in self._runs(is_own, length))
        for found in repeats(self._scratch, keyed, count):
            first_places[found.items] = found.first
            np.add.at(other_texts, found.first[items.texts_of(found.items) != items.texts_of(found.previous)], 1)
        most = zeros(self._scratch, self._text_count, np.int32)
        for firsts, _ in self._runs(is_own, length):
            np.maximum.at(most, items.texts_of(firsts), 1 + other_texts[first_places[firsts]])
        in_template, in_frame = zeros(self._scratch, count, bool), zeros(self._scratch, count, bool)
        for firsts, ends in self._runs(is_own, length):
            counts = 1 + other_texts[first_places[firsts]]
            is_frame = counts >= np.maximum(many, most[items.texts_of(firsts)] / 2)
            _mark(in_template, firsts[counts >= many], ends[counts >= many])
            _mark(in_frame, firsts[is_frame], ends[is_frame])
        for part in slices(count):
            is_own[part] &= ~in_template[part]
        return in_frame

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

    def _wholes(self, in_frame: Array, is_sought: Array, least: int) -> Iterator[Stretches]:
        """Yields the texts that are sought whole, without a template at their ends if enough is left of them."""
        items = self._items
        weights, own_weights, own_firsts, own_ends = (
            zeros(self._scratch, self._text_count, np.int64) for _ in range(4)
        )
        own_firsts[:] = len(in_frame)
        for words in ranges(len(in_frame)):
            texts = items.texts_of(words)
            is_wanted = is_sought[texts]
            words, texts = words[is_wanted], texts[is_wanted]
            # Short questions are denser than news, so a character of a script without spaces counts twice here.
            weight = np.minimum(WORD, 2 * items.weights[words].astype(np.int64))
            np.add.at(weights, texts, weight)
            is_own = ~in_frame[words]
            np.add.at(own_weights, texts, weight * is_own)
            np.minimum.at(own_firsts, texts[is_own], words[is_own])
            np.maximum.at(own_ends, texts[is_own], words[is_own] + 1)
        for texts in ranges(self._text_count):
            texts = texts[weights[texts] >= least * WORD]
            is_enough = own_weights[texts] >= least * WORD
            firsts = np.where(is_enough, own_firsts[texts], items.firsts[texts])
            ends = np.where(is_enough, own_ends[texts], items.firsts[texts + 1])
            firsts = np.maximum(firsts, np.minimum(own_firsts[texts] - _LONGEST_WHOLE // 2, ends - _LONGEST_WHOLE))
            yield firsts, np.minimum(ends, firsts + _LONGEST_WHOLE)

    def _keep_different(self, firsts: Array, ends: Array) -> None:
        """Keeps the first of equal patterns, so that a text which repeats itself costs no more than another."""
        is_copy = zeros(self._scratch, len(firsts), bool)
        keyed = ((self._hashes(firsts[numbers], ends[numbers]), numbers) for numbers in ranges(len(firsts)))
        for found in repeats(self._scratch, keyed, len(firsts)):
            is_copy[found.items] = True
        for part in slices(len(firsts)):
            for array, words in zip(self._found, (firsts, ends), strict=True):
                array.append(self._items.starts[words[part][~is_copy[part]]])

    def _hashes(self, firsts: Array, ends: Array) -> Array:
        return hashes_between(self._items.letters, self._items.starts[firsts], self._items.starts[ends])


def _mark(words: Array, firsts: Array, ends: Array) -> None:
    while len(firsts):
        words[firsts] = True
        goes_on = firsts + 1 < ends
        firsts, ends = firsts[goes_on] + 1, ends[goes_on]

"""The C loops against their Python fallbacks. These tests also run under the sanitizers."""

import json
import random

import numpy as np
import pytest

from silo import loops
from support import needs


def random_blocks(seed, alphabet):
    rng = random.Random(seed)
    return [bytes(rng.choices(alphabet, k=rng.randrange(30))) for _ in range(4)]


def test_json_scanners_agree():
    native = needs.module("silo._loops")
    for seed in range(3000):
        state = (seed % 3, False, False)
        for block in random_blocks(seed, b'"""\\\\,,{[]}a     '):
            found = native.scan_json(block, *state)
            assert found == loops.python_scan_json(block, *state)
            if found[1] >= 0:
                break
            state = found[2:]


def test_json_scanners_agree_on_blocks_long_enough_for_vectors():
    native, rng = needs.module("silo._loops"), random.Random(0)
    for _ in range(400):
        texts = ["".join(rng.choices('\\\\"[]{},ab é', k=rng.randrange(150))) for _ in range(9)]
        data = bytearray(json.dumps([[{"a": texts[:4], "b": {"c": [text]}} for text in texts[4:]], texts]).encode())
        for _ in range(rng.randrange(3)):
            data[rng.randrange(len(data))] = rng.choice(b'\\"[}')
        state, cut = (0, False, False), rng.randrange(1, len(data))
        for block in (bytes(data[1:cut]), bytes(data[cut:])):
            found = native.scan_json(block, *state)
            assert found == loops.python_scan_json(block, *state)
            if found[1] >= 0:
                break
            state = found[2:]


def test_csv_scanners_agree():
    native = needs.module("silo._loops")
    for seed in range(3000):
        state = loops.CELL_START
        for block in random_blocks(seed, b'"""\n\r^^a'):
            found = native.scan_csv(block, b"^", state)
            assert found == loops.python_scan_csv(block, b"^", state)
            state = found[1]


def test_word_finders_agree():
    native, rng = needs.module("silo._loops"), random.Random(0)
    for _ in range(1500):
        letters = rng.choice(["a", "ab", "aé", "a" * 300 + "中ก"])
        words = [
            "".join(rng.choices(letters, k=rng.choice([1, 3, 7, 9, 12, 15, 16, 17, 30, 64, 140]))) for _ in range(20)
        ]
        texts = [
            "".join(word + rng.choice(["", " ", " ", "\n\0"]) for word in rng.sample(words, rng.randrange(9)))
            for _ in range(3)
        ]
        sizes = rng.choice([8, 10, 15, 16, 17, 40, 130]), rng.choice([12, 2000])
        assert native.find_words(texts, *sizes) == loops.python_find_words(texts, *sizes)


def test_long_words_are_bounded_in_number():
    native, texts = (
        needs.module("silo._loops"),
        [" ".join(str(7**30 + number)[-8 - number % 19 :] for number in range(50_000))],
    )
    found = native.find_words(texts, 8, 2000)
    assert found == loops.python_find_words(texts, 8, 2000) and found[0] == 50_000 and 512 < len(found[1]) < 10_000


def test_line_counts_agree():
    native = needs.module("silo._loops")
    for data in [b"\n" * 1000, *(b"a\nb" * count for count in range(200))]:
        assert native.count_lines(data) == loops.python_count_lines(data)


def test_segments_are_copied_alike_and_never_out_of_bounds():
    native, source = needs.module("silo._loops"), np.arange(10, dtype=np.uint16)
    for copy in (native.copy_segments, loops.python_copy_segments):
        target = np.zeros(6, np.uint16)
        copy(target, np.array([0, 3, 6]), source, np.array([8, 1, 10]), np.array([2, 3, 0]), 2)
        assert target.tolist() == [8, 9, 0, 1, 2, 3]
    for place, start, length in [(5, 0, 2), (0, 9, 2), (-1, 0, 1), (0, 0, -1), (2**62, 2**62, 2**62)]:
        with pytest.raises(IndexError):
            native.copy_segments(target, np.array([place]), source, np.array([start]), np.array([length]), 2)

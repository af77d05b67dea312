"""The kernel against a model of it in Python. These tests also run under the sanitizers."""

import random
from array import array

import pytest

from support import needs
from support.kernel_model import answer, encode, made_up_ids, modelled, new_cache
from support.texts import awkward_texts


@pytest.fixture(autouse=True)
def _kernel_is_built():
    needs.module("silo.encode._kernel")


@pytest.mark.parametrize("width", [2, 4])
@pytest.mark.parametrize("budget", [0, 3000, 50_000, 2**22])
def test_equals_the_model_at_any_budget(budget, width):
    cache, rng = new_cache(budget), random.Random(budget)
    for call in range(25):
        texts = ["", *awkward_texts(call % 15, 150), " ".join(awkward_texts(call, 100))]
        levels = rng.choices(range(3), k=len(texts))
        assert encode(cache, texts, levels, width=width) == list(map(modelled, texts, levels))
        assert cache.held_bytes() <= max(budget, 512)


def test_words_of_every_length_at_every_place_in_a_block():
    cache = new_cache(2**20)
    texts = [
        "é" * 245 + "." * lead + " " + "w" * length + tail
        for lead in range(40)
        for length in (*range(70), *range(240, 260))
        for tail in ("", "\0")
    ]
    assert encode(cache, texts, [1] * len(texts)) == [modelled(text, 1) for text in texts]


@pytest.mark.parametrize(("remember", "asked"), [(True, [2, 0]), (False, [2, 2])])
def test_a_word_is_asked_for_once_unless_it_is_not_to_be_remembered(remember, asked):
    cache, counts = new_cache(2**20), []
    for _ in range(2):
        encode(
            cache,
            [" short" * 3 + (" " + "long" * 10) * 3],
            [1],
            lambda words: counts.append(len(words)) or answer(words, remember),
        )
    assert counts == asked


def test_the_table_grows_and_then_keeps_its_frequent_words():
    cache, asked = new_cache(2**21), []
    frequent = next(word for number in range(99) if len(made_up_ids(word := f" w{number}")) == 1)
    for call in range(7):
        text = frequent + "".join(f" {call}x{number}" for number in range(5000))
        assert encode(cache, [text], [1], lambda words: asked.extend(words) or answer(words)) == [modelled(text, 1)]
    assert asked.count(frequent) == 1 and 2**19 < cache.held_bytes() <= 2**21
    cache.set_budget(2**16)
    assert cache.held_bytes() == 0


@pytest.mark.parametrize(
    ("texts", "resolve", "error"),
    [
        (["a b"], lambda words: 1 / 0, ZeroDivisionError),
        (["a b"], lambda words: answer(words[1:]), ValueError),
        (["a"], lambda words: (b"\xff" * 4, array("q", [0, 1]).tobytes(), b"\1"), ValueError),
        (["a b", None], answer, TypeError),
        (["a b", "\ud800"], answer, UnicodeEncodeError),
    ],
)
def test_a_failed_call_leaves_a_sound_table(texts, resolve, error):
    cache = new_cache(2**20)
    with pytest.raises(error):
        encode(cache, texts, [1] * len(texts), resolve)
    assert encode(cache, ["c a b", "a b"], [1, 1]) == [modelled("c a b", 1), modelled("a b", 1)]

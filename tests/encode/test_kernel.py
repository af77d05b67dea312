"""The kernel's cache, its checkpoints and its refusals. These tests also run under the sanitizers."""

import random

import numpy as np
import pytest

from silo.encode.config import read_config
from silo.texts import PADDING, Texts
from support import needs
from support.encoders import assert_exact, both_encoders, new_encoder
from support.pipelines import SPLITTERS, tokenizer_json, wordpiece
from support.reference import BERT, GPT2, MBERT, reference, tokenizer_file
from support.texts import awkward_texts

pytestmark = [pytest.mark.thorough, pytest.mark.usefixtures("vectors")]


def made_up_words(count, seed=0):
    rng = random.Random(seed)
    return " ".join("".join(rng.choices("aeiostrnжи", k=rng.choice([2, 5, 9, 14, 40]))) for _ in range(count))


@pytest.mark.parametrize("model", [GPT2, MBERT])
@pytest.mark.parametrize("budget", [0, 3000, 50_000, 2**22])
def test_any_budget_is_kept_and_changes_nothing(budget, model):
    encoder = new_encoder(tokenizer_file(model), budget)
    for call in range(6):
        assert_exact(encoder, reference(model), ["", *awkward_texts(call % 3, 100), made_up_words(1500, call)], False)
        assert 0 < encoder.cache_bytes() <= max(budget, 4096)


def test_words_of_every_length_at_every_place_in_a_block():
    encoder = new_encoder(tokenizer_file(GPT2))
    texts = [
        "é" * 490 + "." * lead + " " + letter * length + tail
        for lead in range(0, 48, 5)
        for letter in "w\0"
        for length in (*range(34), *range(90, 100))
        for tail in ("", "\0")
    ]
    assert_exact(encoder, reference(GPT2), texts, with_offsets=False)


def test_the_table_grows_and_gives_its_memory_back():
    encoder = new_encoder(tokenizer_file(GPT2), 2**23)
    encoder.encode([made_up_words(100)])
    small = encoder.cache_bytes()
    encoder.encode([made_up_words(60_000)])
    assert 3 * small < encoder.cache_bytes() <= 2**23
    encoder.set_cache_bytes(2**16)
    assert encoder.cache_bytes() == 0


def test_a_checkpoint_may_shrink_the_cache_or_raise_at_any_moment():
    asked, failing = [], set()

    def checkpoint(extra_bytes):
        asked.append(extra_bytes)
        encoder.set_cache_bytes([2**12, 2**24][len(asked) % 2])
        if len(asked) in failing:
            raise MemoryError

    encoder, short = new_encoder(tokenizer_file(BERT), checkpoint=checkpoint), made_up_words(5000) + " "
    expected = np.tile(reference(BERT).pieces(short), 60)
    assert np.array_equal(encoder.encode([short * 60]).ids[0], expected)
    assert 0 in asked and max(asked) > 4_000_000
    for turn in (1, 2, 5):
        asked.clear()
        failing.add(turn)
        with pytest.raises(MemoryError):
            encoder.encode([short * 60])
        failing.clear()
        assert encoder.encode([short]).ids[0].tolist() == reference(BERT).pieces(short)


def test_a_checkpoint_may_empty_the_cache_while_a_long_word_is_copied_from_it():
    def checkpoint(extra_bytes):
        if extra_bytes:
            encoder.set_cache_bytes(0)
            encoder.set_cache_bytes(2**24)

    encoder, word = new_encoder(tokenizer_file(GPT2), checkpoint=checkpoint), " " + "qzxj" * 22
    expected = np.tile(reference(GPT2).pieces(word), 80_000)
    assert np.array_equal(encoder.encode([word * 80_000]).ids[0], expected)


@pytest.mark.parametrize(
    ("text", "asks"), [("각" * 400_000, False), ("a" + "\u0344" * 400_000, True)], ids=["ko", "marks"]
)
def test_only_a_run_of_marks_is_normalized_whole_and_its_memory_is_asked_for_at_once(text, asks):
    asked = [0]
    new_encoder(tokenizer_file(BERT), checkpoint=asked.append).encode([text])
    assert (max(asked) > 800_000 * 32) if asks else max(asked) < 8 * 2**20


@pytest.mark.parametrize("bounds", [[0, 4], [-1, 2], [2, 1]])
def test_bounds_outside_the_text_are_refused(bounds):
    encoder, _ = both_encoders(tokenizer_json(wordpiece("a"), splitters=SPLITTERS["BERT"]))
    with pytest.raises(ValueError, match="inside their padded bytes"):
        encoder.encode(Texts(b"a a" + PADDING, np.array(bounds)))


@pytest.mark.parametrize(
    ("vocabulary", "merges", "reason"),
    [
        ('{"a": "b"}', "[]", "not laid out as usual"),
        ('{"a": 0, "b": 0}', "[]", "repeats a piece or an id"),
        ('{"a": 0, "a": 1}', "[]", "repeats a piece or an id"),
        ('{"a": 2000000}', "[]", "over a million ids"),
        ('{"a": 0}', '["a a"]', "its vocabulary lacks"),
        ('{"a": 0}', '[["", "a"]]', "its vocabulary lacks"),
        ('{"a": 0}', '["a a a"]', "not laid out as usual"),
        ('{"a": 0}', '[["a", "a", "a"]]', "not laid out as usual"),
        ('{"a": 0, "aa": 1}', '[["a", "a"]' + ', "a a"' * 50 + "]", "not laid out as usual"),
        ('[["a", 1e300]]', "[]", "very large or very small"),
        ('[["a"], ["b"], ["c"]]', "[]", "not laid out as usual"),
        ("7", "[]", "not laid out as usual"),
    ],
)
def test_vocabularies_that_cannot_be_compiled(vocabulary, merges, reason):
    model = read_config("x", f'{{"model": {{"vocab": {vocabulary}, "merges": {merges}}}}}'.encode()).model
    with pytest.raises(ValueError, match=reason):
        needs.module("silo.encode._kernel").compile_vocabulary(model.vocab, model.merges, "", False)

"""The kernel against tokenizers 0.23, on small made-up tokenizers. These tests also run under the sanitizers."""

import random
from itertools import product

import pytest

from support import pipelines
from support.encoders import assert_exact, both_encoders, reference_panics
from support.pipelines import SPLITTERS, added_token, made_up_texts, made_up_tokenizer, tokenizer_json, wordpiece

pytestmark = [pytest.mark.reference, pytest.mark.thorough, pytest.mark.usefixtures("vectors")]


@pytest.mark.parametrize("first_seed", range(0, 400, 100))
def test_random_pipelines_vocabularies_and_added_tokens(first_seed):
    compared = 0
    for seed in range(first_seed, first_seed + 100):
        config, parts = made_up_tokenizer(seed)
        encoder, expected = both_encoders(config, cache_bytes=seed % 5 * 10_000)
        rng = random.Random(seed)
        texts = made_up_texts(rng, parts, 80) + made_up_texts(rng, parts, 1, most=1500)
        if not encoder.slow_because and not reference_panics(expected, texts):
            assert_exact(encoder, expected, texts)
            compared += 1
    assert compared > 90


@pytest.mark.parametrize("name", SPLITTERS)
def test_every_short_string_is_split_alike(name):
    """One character of each class, and those of the contractions."""
    encoder, expected = both_encoders(tokenizer_json(wordpiece(), splitters=SPLITTERS[name]))
    alphabet, rng = " \n\tAs中\u03011'/.“€\x01", random.Random(0)
    texts = ["".join(letters) for length in range(4) for letters in product(alphabet, repeat=length)]
    texts += made_up_texts(rng, [*alphabet, *"  \r\xa0lLrRvVeEdDmMtTſ12ʰ〇⺀²٣_"], 6000, most=12)
    assert encoder.slow_because is None
    assert_exact(encoder, expected, texts)


def bpe(merges, letters):
    pieces = dict.fromkeys([*letters, *map("".join, merges)])
    return {"type": "BPE", "vocab": {piece: number for number, piece in enumerate(pieces)}, "merges": merges}


def test_a_piece_whose_last_letter_decides_its_first_token():
    """Each merge blocks the one to its left, so no window smaller than the piece gives the right ids."""
    letters = "".join(map(chr, range(0x4E00, 0x4E00 + 3000)))
    merges = [list(letters[at : at + 2]) for at in reversed(range(len(letters) - 1))]
    encoder, expected = both_encoders(tokenizer_json(bpe(merges, letters)))
    assert encoder.slow_because is None and expected.pieces(letters)[0] != expected.pieces(letters[:-1])[0]
    assert_exact(encoder, expected, [letters, letters[:-1], letters[:700] * 9])


def test_tokens_longer_than_a_window():
    encoder, expected = both_encoders(tokenizer_json(bpe([["a" * 2**power] * 2 for power in range(11)], "a")))
    assert_exact(encoder, expected, ["a" * length for length in (505, 506, 507, 511, 512, 513, 2047, 20_001)])


def test_scores_are_rounded_as_tokenizers_rounds_them():
    """It does not always take the nearest double, and that breaks a tie between one piece and two."""
    rng, vocabulary = random.Random(0), [["<unk>", 0.0]]
    letters = [chr(0x4E00 + number) for number in range(2000)]
    for letter in letters:
        score = -rng.uniform(1, 20)
        vocabulary += [[letter, score], [letter * 2, 2 * score]]
    encoder, expected = both_encoders(tokenizer_json({"type": "Unigram", "unk_id": 0, "vocab": vocabulary}))
    assert {len(expected.pieces(letter * 2)) for letter in letters} == {1, 2}
    assert_exact(encoder, expected, [letter * 2 for letter in letters])


def test_a_piece_that_spans_a_space_takes_that_cut_away():
    """As Gemma 3's does."""
    merges = [[">", "▁"], ["<", "/"], [">▁", "</"], ["▁", "a"]]
    model = bpe(merges, [*"<>/a▁", *(f"<0x{byte:02X}>" for byte in range(256))]) | {"byte_fallback": True}
    encoder, expected = both_encoders(tokenizer_json(model, [pipelines.replace(" ", "▁")]))
    assert len(expected.pieces("> </")) == 1
    assert_exact(encoder, expected, ["a> </a a> a", "> </> </"])


@pytest.mark.parametrize("seed", range(3))
def test_special_tokens_as_text(seed):
    compared = 0
    for config, parts in map(made_up_tokenizer, range(1000 + 40 * seed, 1040 + 40 * seed)):
        encoder, expected = both_encoders(config, specials_as_text=True)
        expected.raw.encode_special_tokens = True
        texts = made_up_texts(random.Random(seed), parts, 80)
        if config["model"]["type"] != "Unigram" and not encoder.slow_because and not reference_panics(expected, texts):
            assert_exact(encoder, expected, texts)
            compared += any(token["special"] for token in config["added_tokens"])
    assert compared > 3


def test_an_added_token_is_numbered_as_tokenizers_numbers_it():
    tokens = [added_token(7, "<x>"), added_token(8, "b"), added_token(3, "<y>")]
    encoder, expected = both_encoders(tokenizer_json(wordpiece("ab"), added_tokens=tokens))
    assert encoder.slow_because is None
    assert encoder.encode(["<y>b<x>"]).ids[0].tolist() == expected.pieces("<y>b<x>") == [4, 2, 3]

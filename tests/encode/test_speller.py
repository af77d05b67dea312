"""Words that the kernel spells out by itself get the ids of `tokenizers`."""

import json
import random
import string
from itertools import product
from pathlib import Path

import pytest

from silo.encode.encoder import Encoder
from silo.encode.plain import PlainEncoder
from silo.encode.spec import inspect_tokenizer
from support.reference import BERT, GPT2, IS_NEW, NINE, ROBERTA, T5, Reference, edited, reference, tokenizer_file
from support.texts import write

SYLLABLES = "un re the ing ed s a e i o ll oo ss st qu x z I A The Mc tion ly aa ii".split()  # noqa: SIM905


def made_up_words(count):
    rng = random.Random(count)
    bodies = ["".join(rng.choices(SYLLABLES, k=rng.randint(1, 9))) for _ in range(count)]
    bodies += ["".join(rng.choices(string.ascii_letters, k=rng.randint(1, 52))) for _ in range(count // 8)]
    return [rng.choice(["", " ", " ", "\n"]) + body for body in bodies]


@pytest.fixture
def share_spelled(monkeypatch):
    """Checks the ids of each word as a text of its own. Returns the share that `tokenizers` was not asked for."""
    asked, encode_words = [], PlainEncoder.encode_words
    monkeypatch.setattr(
        PlainEncoder, "encode_words", lambda self, words: asked.extend(words) or encode_words(self, words)
    )

    def share_spelled(path, expected, words):
        encoder = Encoder(inspect_tokenizer(path, {})[0], Path(path))
        encoder.set_cache_bytes(2**24)
        asked.clear()
        ids = encoder.encode(words).ids
        for number, word in enumerate(words):
            assert ids[number].tolist() == expected.pieces(word), repr(word)
        return 1 - len(asked) / len(set(words))

    return share_spelled


@pytest.mark.parametrize("model", NINE)
def test_made_up_words(share_spelled, model):
    rng = random.Random(0)
    # Runs of one letter tie under Unigram: a + aa scores the same as aa + a.
    runs = [lead + letter * count + end for lead, letter, count, end in product(" x", "aoz.0-", range(1, 14), "s!")]
    signs = ["".join(rng.choices(string.printable[:94], k=rng.randint(1, 6))) for _ in range(300)]
    assert share_spelled(tokenizer_file(model), reference(model), made_up_words(6000) + runs + signs) > 0.7


def setting(**values):
    return lambda config: config["model"].update(values)


def fewer_merges(config):
    config["model"].update(ignore_merges=True, merges=config["model"]["merges"][:3000])


def merging_line_feeds(config):
    config["model"]["vocab"]["Ċt"] = 50257
    config["model"]["merges"].insert(0, "Ċ t")
    config["added_tokens"] = []


def repeating_a_merge(config):
    config["model"]["merges"].append(config["model"]["merges"][1])


def adding(content):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
    return lambda config: config["added_tokens"].append(
        {"id": len(config["model"]["vocab"]), "content": content, **flags}
    )


@pytest.mark.parametrize(
    ("model", "change", "is_spelled"),
    [
        (GPT2, fewer_merges, True),
        (GPT2, merging_line_feeds, True),
        (GPT2, repeating_a_merge, False),
        (ROBERTA, lambda config: config["pre_tokenizer"].update(add_prefix_space=True), True),
        (BERT, setting(max_input_chars_per_word=12), False),
        (BERT, adding("llooq"), False),
        (T5, lambda config: config["pre_tokenizer"]["pretokenizers"][1].update(replacement="_"), True),
        (T5, lambda config: config.update(normalizer={"type": "Lowercase"}), True),
    ],
)
def test_spelling_follows_the_configuration(tmp_path, share_spelled, model, change, is_spelled):
    path = edited(model, tmp_path, change)
    assert (share_spelled(path, Reference(path), [*made_up_words(2000), "allooqs", " a_b"]) > 0.5) == is_spelled


@pytest.mark.parametrize("splits_first", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_a_unigram_vocabulary_without_english(tmp_path, share_spelled, scheme, splits_first):
    pieces = ["<unk>", "▁", *"GCT<unk>", "▁G", "GT", "▁GTT", "TT", "CGT"]
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": True}
    splitter = (
        {"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, metaspace]} if splits_first else metaspace
    )
    model = {"type": "Unigram", "unk_id": 0, "vocab": [[piece, -1 - 1.1**at] for at, piece in enumerate(pieces)]}
    path = write(tmp_path / "tokenizer.json", json.dumps({"version": "1.0", "pre_tokenizer": splitter, "model": model}))
    try:
        expected = Reference(path)
    except ValueError:
        assert IS_NEW and splits_first and scheme != "always"  # It cannot load these.
        return
    words = [lead + word for lead in ("", " ", "\n") for word in ("GTT", "CGT GTT", "TTGT", "<unk><unk>")]
    assert share_spelled(path, expected, words) > 0 or (splits_first and scheme != "always")

"""Ids equal those of `tokenizers`, whatever the text and the tokenizer."""

import functools
import json
from pathlib import Path

import pytest
import tokenizers

from silo.encode.encoder import Encoder
from silo.encode.spec import inspect_tokenizer
from support import needs
from support.reference import BERT, GPT2, NINE, ROBERTA, SMOLLM, T5, Reference, edited, reference, tokenizer_file
from support.texts import awkward_texts

LLAMA3 = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
LLAMA3 += r"|\s*[\r\n]+|\s+(?!\S)|\s+"


def new_encoder(path, cache_bytes=2**24):
    spec, _ = inspect_tokenizer(path, {})
    encoder = Encoder(spec, Path(path))
    encoder.set_cache_bytes(cache_bytes)
    return encoder


@functools.lru_cache(1)
def model_encoder(model):
    return new_encoder(tokenizer_file(model))


def assert_exact(encoder, expected, texts):
    ids = encoder.encode(texts).ids
    for number, text in enumerate(texts):
        assert ids[number].tolist() == expected.pieces(text), repr(text[:300])


@pytest.mark.parametrize("model", NINE, scope="class")
class TestModels:
    def test_awkward_text(self, model):
        assert model_encoder(model).slow_because is None
        for seed in range(2):
            assert_exact(model_encoder(model), reference(model), awkward_texts(seed, 1200))

    def test_every_kind_of_character_beside_a_cut(self, model):
        characters = [
            chr(code)
            for code in (*range(0x3100), *range(0x4DB0, 0x4E10), *range(0x9FF0, 0xA010), *range(0xFB00, 0x10000))
        ]
        texts = [
            "".join(f"a{c} {c}b{c}\n{c},{c} " for c in characters[at : at + 50]) for at in range(0, len(characters), 50)
        ]
        assert_exact(model_encoder(model), reference(model), texts)

    def test_a_record_long_enough_to_be_sliced(self, model):
        assert_exact(model_encoder(model), reference(model), ["before", " ".join(awkward_texts(3, 6500)), "after"])

    def test_news_in_ten_languages(self, model):
        files = sorted(needs.shared("data/news").iterdir())
        assert len(files) == 10
        for file in files:  # A third of the lines, and another third for the next model.
            assert_exact(
                model_encoder(model), reference(model), file.read_text().split("\n")[NINE.index(model) % 3 :: 3]
            )

    def test_novels(self, model):
        novels = sorted(needs.shared("data/novels").iterdir())[::5]
        texts = [novel.read_bytes().decode()[start : start + 4000] for novel in novels for start in (0, 50_000, 90_000)]
        assert_exact(model_encoder(model), reference(model), texts)


def adding(*contents, **flags):
    def change(config):
        first = max(len(config["model"]["vocab"]), *(token["id"] + 1 for token in config["added_tokens"]))
        plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)
        config["added_tokens"] += [
            {"id": first + at, "content": text, **plain, **flags} for at, text in enumerate(contents)
        ]

    return change


def splitting(pattern, normalizer=None):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
    return lambda config: config.update(
        normalizer=normalizer, pre_tokenizer={"type": "Sequence", "pretokenizers": [split, byte_level]}
    )


def metaspace(scheme, *normalizers, split=True):
    def change(config):
        config["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
        config["normalizer"] = {"type": "Sequence", "normalizers": [config["normalizer"], *normalizers]}

    return change


SQUEEZE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"}
STRIP = {"type": "Strip", "strip_left": False, "strip_right": True}
JOIN = {"type": "Replace", "pattern": {"String": "the a"}, "content": "thea"}
VARIANTS = {
    "Llama 3's pattern": (GPT2, splitting(LLAMA3), True),
    "Qwen's pattern": (GPT2, splitting(LLAMA3.replace("{1,3}", ""), {"type": "NFC"}), True),
    "an unknown pattern": (GPT2, splitting(r"\S+ \S+|\s+|\S+"), False),
    "a prefix space": (ROBERTA, lambda config: config["pre_tokenizer"].update(add_prefix_space=True), True),
    "no pattern": (GPT2, lambda config: config["pre_tokenizer"].update(use_regex=False), False),
    "Metaspace alone": (T5, metaspace("always", STRIP, SQUEEZE), True),
    "Metaspace on the first word": (T5, metaspace("first"), True),
    "Metaspace that does not split": (T5, metaspace("always", split=False), False),
    "a normalizer that joins words": (BERT, lambda config: config.update(normalizer=JOIN), False),
    "NFC, which joins marks to punctuation": (BERT, lambda config: config.update(normalizer={"type": "NFC"}), True),
    "a token with a space": (BERT, adding("new york"), True),
    "a normalized token with a space": (BERT, adding("new york", normalized=True), False),
    "a normalized token with punctuation": (BERT, adding("x-y", normalized=True), True),
    "a normalized token of Han": (BERT, adding("中文", normalized=True), False),
    "a token inside words": (BERT, adding("own", normalized=True), True),
    "a single-word token": (BERT, adding("york2", single_word=True), True),
    "a token that strips to the right": (ROBERTA, adding("<sep>", rstrip=True), True),
    "a token that strips to the left": (T5, adding("<sep>", lstrip=True), True),
    "a token of spaces": (GPT2, adding("   "), True),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_cuts_follow_the_configuration(tmp_path, name):
    model, change, takes_kernel = VARIANTS[name]
    path = edited(model, tmp_path, change)
    encoder = new_encoder(path, cache_bytes=100_000)
    assert (encoder.slow_because is None) == takes_kernel
    extra = ["new york", "NEW\0 York", "<sep>", "x-y", "X-\0Y", "york2", "the a", ".\n", "<\u0338"]
    assert_exact(encoder, Reference(path), awkward_texts(5, 2500, extra))


@pytest.mark.parametrize("name", [ROBERTA, T5, SMOLLM, "a prefix space", "Llama 3's pattern", "Metaspace alone"])
def test_a_file_saved_by_this_version_of_tokenizers(tmp_path, name):
    original = edited(VARIANTS[name][0], tmp_path, VARIANTS[name][1]) if name in VARIANTS else str(tokenizer_file(name))
    tokenizers.Tokenizer.from_file(original).save(saved := str(tmp_path / "saved.json"))
    encoder = new_encoder(saved)
    assert (name in VARIANTS or encoder.slow_because is None) and encoder.byte_level == new_encoder(original).byte_level
    assert_exact(encoder, Reference(saved), awkward_texts(6, 1500))


def test_the_plain_path_is_exact_too(monkeypatch, bert):
    monkeypatch.setenv("SILO_KERNEL", "0")
    encoder = new_encoder(bert)
    assert "SILO_KERNEL" in encoder.slow_because
    assert_exact(encoder, reference(BERT), [*awkward_texts(1, 500), "".join(awkward_texts(2, 1500))])


def test_a_tokenizer_under_any_name_gets_the_same_cuts(tmp_path):
    (tmp_path / "bert.json").write_text(json.dumps(json.loads(tokenizer_file(GPT2).read_bytes())))
    assert inspect_tokenizer(tmp_path / "bert.json", {})[0].cuts == inspect_tokenizer(GPT2, {})[0].cuts

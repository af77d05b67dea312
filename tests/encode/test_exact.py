"""Ids equal those of `tokenizers`, whatever the text and the tokenizer."""

import functools
import json

import pytest
import tokenizers

import silo
from silo.encode.tokenizer import inspect_tokenizer
from support import needs
from support.encoders import assert_exact, new_encoder
from support.pipelines import CL100K, DEEPSEEK, QWEN_35, RARE, byte_level, precompiled, split
from support.reference import (
    BERT,
    FLAN,
    GENERATED,
    GPT2,
    IS_NEW,
    MODERNBERT,
    NINE,
    PYTHIA,
    ROBERTA,
    SMOLLM,
    T5,
    XLMR,
    Reference,
    edited,
    reference,
    tokenizer_file,
)
from support.texts import awkward_texts, in_contexts

pytestmark = pytest.mark.thorough
MODELS = [*NINE, MODERNBERT, PYTHIA, FLAN, *GENERATED]


@functools.lru_cache(1)
def model_encoder(model):
    return new_encoder(tokenizer_file(model))


@pytest.mark.reference
@pytest.mark.parametrize("model", MODELS, scope="class")
class TestModels:
    def test_awkward_text(self, model):
        assert model_encoder(model).slow_because is None
        for seed in range(2):
            assert_exact(model_encoder(model), reference(model), awkward_texts(seed, 1200, RARE[: 100 * seed]))

    def test_every_kind_of_character_beside_a_cut(self, model):
        codes = [*range(0x3100), *range(0x4DB0, 0x4E10), *range(0x9FF0, 0xA010), *range(0xFB00, 0x10000)]
        assert_exact(model_encoder(model), reference(model), in_contexts(codes, "a{0} {0}b{0}\n{0},{0} "))

    def test_long_records(self, model):
        texts = [
            "before",
            " ".join(awkward_texts(3, 1500)),
            "GATTACA" * 3000,
            " " * 5000,
            "中文没有空格" * 2000,
            "after",
        ]
        assert_exact(model_encoder(model), reference(model), texts)

    def test_news_in_ten_languages(self, model):
        files = sorted(needs.shared("data/news").iterdir())
        assert len(files) == 10
        for file in files:  # A sixth of the lines, and another sixth for the next model.
            lines = file.read_text().split("\n")[MODELS.index(model) % 6 :: 6]
            assert_exact(model_encoder(model), reference(model), lines)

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


def splitting(*patterns, normalizer=None):
    steps = [*map(split, patterns), byte_level()]
    return lambda config: config.update(
        normalizer=normalizer, pre_tokenizer={"type": "Sequence", "pretokenizers": steps}
    )


def metaspace(scheme, *normalizers, split=True):
    def change(config):
        config["pre_tokenizer"] = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split}
        config["normalizer"] = {"type": "Sequence", "normalizers": [config["normalizer"], *normalizers]}

    return change


def around(before, after):
    def change(config):
        metaspace("always", after)(config)
        config["normalizer"]["normalizers"].insert(0, before)

    return change


def nllb(config):
    config["normalizer"] = precompiled()
    config["model"]["byte_fallback"] = False
    metaspace("always", SQUEEZE | {"content": " "})(config)


SQUEEZE = {"type": "Replace", "pattern": {"Regex": " {2,}"}, "content": "▁"}
STRIP = {"type": "Strip", "strip_left": False, "strip_right": True}
JOIN = {"type": "Replace", "pattern": {"String": "the a"}, "content": "thea"}
VARIANTS = {
    "Llama 3's pattern": (GPT2, splitting(CL100K), True),
    "Qwen 3.5's pattern": (GPT2, splitting(QWEN_35), True),
    "DeepSeek's patterns": (GPT2, splitting(*DEEPSEEK), True),
    "Qwen's pattern": (GPT2, splitting(CL100K.replace("{1,3}", ""), normalizer={"type": "NFC"}), True),
    "an unknown pattern": (GPT2, splitting(r"\S+ \S+|\s+|\S+"), False),
    "a prefix space": (ROBERTA, lambda config: config["pre_tokenizer"].update(add_prefix_space=True), True),
    "no pattern": (GPT2, lambda config: config["pre_tokenizer"].update(use_regex=False), True),
    "Metaspace alone": (T5, metaspace("always", STRIP, SQUEEZE), True),
    "DeBERTa's steps": (T5, around(STRIP | {"strip_left": True}, SQUEEZE | {"content": " "}), True),
    "NLLB's steps": ("mistral", nllb, True),
    "an unknown normalizer": (T5, metaspace("always", {"type": "Nmt"}), False),
    "Metaspace on the first word": (T5, metaspace("first"), True),
    "Metaspace that does not split": (T5, metaspace("always", split=False), True),
    "a normalizer that joins words": (BERT, lambda config: config.update(normalizer=JOIN), True),
    "NFC, which joins marks to punctuation": (BERT, lambda config: config.update(normalizer={"type": "NFC"}), True),
    "a token with a space": (BERT, adding("new york"), True),
    "a normalized token with a space": (BERT, adding("new york", normalized=True), True),
    "a normalized token with punctuation": (BERT, adding("x-y", normalized=True), True),
    "a normalized token of Han": (BERT, adding("中文", normalized=True), True),
    "a token inside words": (BERT, adding("own", normalized=True), True),
    "a single-word token": (BERT, adding("york2", single_word=True), True),
    "a token that strips to the right": (ROBERTA, adding("<sep>", rstrip=True), True),
    "a token that strips to the left": (T5, adding("<sep>", lstrip=True), True),
    "a token of spaces": (GPT2, adding("   "), True),
}


@pytest.mark.reference
@pytest.mark.parametrize("name", VARIANTS)
def test_either_encoder_follows_the_configuration(tmp_path, monkeypatch, name):
    model, change, takes_kernel = VARIANTS[name]
    path = edited(model, tmp_path, change)
    encoder = new_encoder(path, cache_bytes=100_000)
    assert (encoder.slow_because is None) == takes_kernel
    extra = ["new york", "NEW\0 York", "<sep>", "x-y", "X-\0Y", "york2", "the a", ".\n", "<\u0338"]
    expected, texts = Reference(path), awkward_texts(5, 2500, extra)
    assert_exact(encoder, expected, texts)
    monkeypatch.setenv("SILO_KERNEL", "0")
    monkeypatch.setattr("silo.encode.reference.CALL_CHARACTERS", 1005)  # So that it cuts wherever it may.
    assert_exact(new_encoder(path), expected, [text + "." * 1000 for text in texts[:300]], with_offsets=False)


@pytest.mark.parametrize("name", [ROBERTA, T5, FLAN, SMOLLM, "a prefix space", "Llama 3's pattern", "Metaspace alone"])
def test_a_file_saved_by_this_version_of_tokenizers(tmp_path, name):
    original = edited(VARIANTS[name][0], tmp_path, VARIANTS[name][1]) if name in VARIANTS else str(tokenizer_file(name))
    tokenizers.Tokenizer.from_file(original).save(saved := str(tmp_path / "saved.json"))
    encoder = new_encoder(saved)
    assert (name == "a prefix space" or encoder.slow_because is None) and encoder.byte_level == new_encoder(
        original
    ).byte_level
    assert_exact(encoder, Reference(saved), awkward_texts(6, 1500))


def test_the_plain_path_is_exact_too(monkeypatch, bert):
    monkeypatch.setenv("SILO_KERNEL", "0")
    encoder = new_encoder(bert)
    assert "SILO_KERNEL" in encoder.slow_because
    assert_exact(encoder, reference(BERT), [*awkward_texts(1, 500), "".join(awkward_texts(2, 1500))])


@pytest.mark.parametrize("kernel", ["0", "1"])
@pytest.mark.parametrize("model", [BERT, GPT2, ROBERTA, T5, XLMR])
def test_special_tokens_as_text_give_no_special_id(monkeypatch, model, kernel):
    monkeypatch.setenv("SILO_KERNEL", kernel)
    encoder = new_encoder(tokenizer_file(model), specials_as_text=True)
    special = set(encoder.facts.control_ids) - {encoder.facts.special_ids["unk"]} or {encoder.facts.special_ids["eos"]}
    text = " and ".join(encoder.added_tokens[token] for token in sorted(special)[:5])
    ids = encoder.encode([text, "a heron"]).ids
    assert special & set(reference(model).pieces(text)) and not special & set(ids[0].tolist())
    spelled = reference(model).raw.decode(ids[0].tolist()).replace(" ", "").lower()
    assert spelled == text.replace(" ", "").lower().replace("<", "" if model == T5 else "<")
    assert ids[1].tolist() == reference(model).pieces("a heron")


def test_offsets_without_the_kernel(monkeypatch, bert):
    monkeypatch.setenv("SILO_KERNEL", "0")
    if IS_NEW:
        with pytest.raises(silo.TokenizerError, match=r"pip install 'tokenizers<0\.24'"):
            new_encoder(bert).encode_with_offsets(["a heron"])
    else:
        assert new_encoder(bert).encode_with_offsets(["é, 中"])[1].tolist() == [[0, 1], [1, 2], [3, 4]]


def test_the_kernel_follows_023_whichever_version_is_installed(bert):
    """To 1.0, U+061D is punctuation, which gives three ids."""
    ids, offsets = new_encoder(bert).encode_with_offsets(["a\u061db"])
    assert (ids[0].tolist(), offsets.tolist()) == ([100], [[0, 3]])


def test_a_tokenizer_under_any_name_gets_the_same_cuts(tmp_path):
    (tmp_path / "bert.json").write_text(json.dumps(json.loads(tokenizer_file(GPT2).read_bytes())))
    assert inspect_tokenizer(tmp_path / "bert.json", {})[0].cuts == inspect_tokenizer(GPT2, {})[0].cuts

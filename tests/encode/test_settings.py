"""The settings beside tokenizer.json, special tokens in the text, and the comparison of tokenizers."""

import json
import shutil

import pytest

import silo
from support.reference import BERT, GPT2, ROBERTA, SMOLLM, XLMR, edited, reference, tokenizer_file
from support.texts import column, write
from support.warned import warned

SIX = "one two three four five six"


def with_settings(model, folder, **settings):
    write(folder / "tokenizer_config.json", json.dumps(settings))
    return shutil.copy(tokenizer_file(model), folder / "tokenizer.json")


def pieces(text):
    return reference(BERT).pieces(text)


@pytest.mark.parametrize("kernel", ["1", "0"])
def test_a_token_that_only_the_settings_declare(prepare, tmp_path, monkeypatch, kernel):
    monkeypatch.setenv("SILO_KERNEL", kernel)
    declared = {"50257": {"content": "<|end|>", "special": True, "lstrip": True}, "50258": {"content": "heronry"}}
    path = with_settings(GPT2, tmp_path / "tok", added_tokens_decoder=declared, eos_token="<|end|>")
    data = prepare(["a heronry <|end|>"], silo.Text(specials_as_tokens=True), tokenizer=path)
    assert column(data, "input_ids") == [[*reference(GPT2).ids("a "), 50258, 50257]]
    assert (data.special_ids["eos"], data.vocab_size) == (50257, 50259)
    assert column(prepare(["heronry"], tokenizer=None, like=data), "input_ids") == [[50258]]
    data.check(tokenizer=path)


def test_the_side_of_truncation_for_every_task(prepare, tmp_path):
    left = with_settings(BERT, tmp_path / "tok", truncation_side="left")
    end, wrap = pieces("four five six"), reference(BERT).wrap
    text = prepare([SIX], silo.Text(max_length=5), left)
    assert column(text, "input_ids") == column(prepare([SIX], tokenizer=None, like=text), "input_ids") == [wrap(end)]
    pair = [{"source": SIX, "target": SIX}]
    pairs = prepare(pair, silo.Pairs(fields=["source", "target"], max_length=9), left)
    assert column(pairs, "input_ids") == [wrap(end, end)]
    assert column(prepare(pair, silo.Parallel(max_length=5), left), "target_ids") == [wrap(end)]
    words = prepare([{"words": SIX.split(), "tags": list("abcdef")}], silo.Words(max_length=5), left)
    assert (column(words, "input_ids"), words.labels) == ([wrap(end)], {"tag": list("def")})
    question = {"query": SIX, "pos": [{"title": SIX, "text": SIX}]}
    row = prepare([question], silo.Retrieval(max_query_length=5, max_passage_length=9), left)[0]
    assert (row["query_ids"].tolist(), row["positive_ids"][0].tolist()) == (wrap(end), wrap(end, end))
    windows = prepare([SIX], silo.Text(max_length=5, overflow="window"), left)
    assert column(windows, "input_ids") == [wrap(pieces("one two three")), wrap(end)]
    with pytest.raises(silo.OutputError, match="the side on which the tokenizer truncates"):
        prepare([SIX], silo.Text(max_length=5), out=text.path)


def test_text_that_has_its_special_tokens(prepare):
    data, warnings = warned(prepare, ["<s>a b</s>"], silo.Text(no_special_tokens=True), ROBERTA)
    assert (column(data, "input_ids"), warnings) == ([reference(ROBERTA).ids("a b")], "")
    again = prepare(["a b"], silo.Text(no_special_tokens=False), tokenizer=None, like=data)
    assert column(again, "input_ids") == column(data, "input_ids")
    bare = prepare([("[CLS] a [SEP]", "b [SEP]")], silo.Pairs(no_special_tokens=True))[0]
    expected = reference(BERT).encode("a", "b")
    assert (bare["input_ids"].tolist(), bare["token_type_ids"].tolist()) == (expected.ids, expected.type_ids)


def without_digits(config):
    config["pre_tokenizer"] = config["pre_tokenizer"]["pretokenizers"][-1]


def test_a_check_finds_another_pipeline_in_the_rows_or_in_everyday_text(prepare, tmp_path):
    other = edited(SMOLLM, tmp_path / "other", without_digits)
    with pytest.raises(silo.DatasetError, match=r"'Do:\\n\\n2\. Stop' in row 1, since its pre-tokenizer is another"):
        prepare(["A heron.", "Do:\n\n2. Stop"], tokenizer=SMOLLM).check(tokenizer=other)
    with pytest.raises(silo.DatasetError, match=r"other ids for 'Steps.*save_pretrained.*tokenizer_file="):
        prepare(["A heron."], tokenizer=SMOLLM).check(tokenizer=other)


def test_a_check_warns_of_a_difference_that_shows_in_no_text_and_passes_another_spelling(prepare, tmp_path):
    data = prepare(["A heron."], tokenizer=GPT2)
    fewer = edited(GPT2, tmp_path / "fewer", lambda config: config["model"]["merges"].pop())
    assert "differs in its model, though not in its ids" in warned(data.check, tokenizer=fewer)[1]

    def respell(config):
        config["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [config["pre_tokenizer"]]}
        config["model"]["merges"] = [
            pair.split(" ") if isinstance(pair, str) else pair for pair in config["model"]["merges"]
        ]

    assert not warned(data.check, tokenizer=edited(GPT2, tmp_path / "same", respell))[1]


@pytest.mark.parametrize(
    ("model", "given", "first"), [(XLMR, None, 2), (ROBERTA, None, 2), (BERT, None, 0), (XLMR, 0, 0)]
)
def test_masked_sides_are_numbered_as_the_model_numbers(prepare, model, given, first):
    data = prepare([{"source": "a", "target": "a"}, {"source": "a a", "target": "a"}], silo.Parallel(), model)
    batch = next(iter(silo.Loader(data, batch_size=2, shuffle=False, collate=silo.Masked(first_position=given))))
    side = list(range(first, first + 3))
    assert batch["position_ids"][0].tolist() == [*side, *side, max(0, first - 1)]


@pytest.mark.parametrize("pack", [None, 16])
def test_a_truncated_record_need_not_end_with_the_end_of_text(prepare, pack):
    data, eos = prepare([SIX, "one two"], silo.Text(max_length=4), GPT2), 50256
    for ends_cut, expected in ((True, 2), (False, 1)):
        collate = silo.Causal(pack=pack, eos_if_cut=ends_cut)
        labels = next(iter(silo.Loader(data, batch_size=2, shuffle=False, collate=collate)))["labels"]
        assert (labels == eos).sum() == expected and (labels[0, 4:5] == eos).any() == ends_cut

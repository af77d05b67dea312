"""silo's reading of a tokenizer against that of transformers."""

import json
import re
import shutil

import pytest

import silo
from support.needs import module
from support.reference import BERT, FLAN, GPT2, ROBERTA, SMOLLM, tokenizer_file
from support.texts import column, write
from support.warned import warned

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("model", [BERT, GPT2, ROBERTA])
def test_the_same_pipeline_passes_in_silence(prepare, model):
    auto = module("transformers").AutoTokenizer.from_pretrained(model)
    assert not warned(prepare(["A heron, 12 fish."], tokenizer=model).check, tokenizer=auto)[1]


@pytest.mark.parametrize(("model", "text"), [(SMOLLM, "Steps:\n\n1. Go"), (FLAN, "A space at the end ")])
def test_a_rebuilt_pipeline_is_refused_and_each_remedy_works(prepare, tmp_path, model, text):
    transformers = module("transformers")
    auto, data = transformers.AutoTokenizer.from_pretrained(model), prepare([text], tokenizer=model)
    assert column(data, "input_ids") != [auto(text).input_ids]
    with pytest.raises(silo.DatasetError, match="other ids") as error:
        data.check(tokenizer=auto)
    auto.save_pretrained(tmp_path / "saved")
    for theirs in (prepare([text], tokenizer=auto), prepare([text], tokenizer=tmp_path / "saved")):
        assert column(theirs, "input_ids") == [auto(text).input_ids]
        theirs.check(tokenizer=auto)
    ours = transformers.PreTrainedTokenizerFast(
        tokenizer_file=re.search(r"tokenizer_file='(.*?)'", str(error.value))[1]
    )
    assert column(data, "input_ids") == [ours(text).input_ids]
    data.check(tokenizer=ours)


def test_settings_mean_what_they_do_there(prepare, tmp_path):
    declared = {"50257": {"content": "<|end|>", "special": True}, "50258": {"content": "heronry", "special": False}}
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "truncation_side": "left",
        "added_tokens_decoder": declared,
    }
    folder = write(tmp_path / "tok" / "tokenizer_config.json", json.dumps(settings)).parent
    shutil.copy(tokenizer_file(GPT2), folder)
    auto, text = module("transformers").AutoTokenizer.from_pretrained(folder), "one two three heronry<|end|>"
    for tokenizer in (folder, auto):
        data = prepare([text], silo.Text(max_length=4, specials_as_tokens=True), tokenizer)
        assert column(data, "input_ids") == [auto(text, truncation=True, max_length=4).input_ids]

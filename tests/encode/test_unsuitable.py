"""Tokenizers that cannot serve a text, or that silo cannot read as they are."""

import json
from pathlib import Path

import pytest

import silo
from support.reference import BERT, GPT2, T5, tokenizer_file
from support.texts import sentences, write


def test_lost_text_is_counted_in_characters_and_not_in_tokens(prepare, tmp_path):
    texts = ["the old mill by the river " + "ភាសាខ្មែរ" * 3] * 3
    with pytest.raises(silo.InputError, match=r"5\d% of the characters in a field are unknown"):
        prepare(texts, tokenizer=T5, out=tmp_path / "out")
    assert prepare(texts, tokenizer=T5, out=tmp_path / "out", allow_unknown=True).summary["shards_reused"] == 1


def test_one_lost_column_is_enough(prepare):
    records = [{"source": " ".join(sentences(20)), "target": "苍鹭在等"}]
    with pytest.raises(silo.InputError, match="100% of the characters"):
        prepare(records, silo.Parallel(), T5)


def test_a_vocabulary_that_is_a_list_is_refused(prepare, tmp_path):
    config = json.loads(Path(tokenizer_file(GPT2)).read_text())
    config["model"]["vocab"] = [[token, 0.0] for token in config["model"]["vocab"]]
    with pytest.raises(silo.TokenizerError, match="got a list"):
        prepare(["a"], tokenizer=write(tmp_path / "tokenizer.json", json.dumps(config)))


def test_lost_text_is_noticed_without_the_kernel(prepare, monkeypatch):
    monkeypatch.setenv("SILO_KERNEL", "0")
    with pytest.raises(silo.InputError, match=r"[45]\d% of the characters"):
        prepare(["the old mill by the river " + "ភាសាខ្មែរ" * 3], tokenizer=BERT)

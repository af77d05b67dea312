"""Tokenizers that cannot serve a text, or that silo cannot read as they are."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import silo
from support.needs import module
from support.reference import GPT2, T5, tokenizer_file
from support.texts import column, sentences, write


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


@pytest.mark.torch
def test_the_command_that_converts_a_vocabulary_works(prepare, tmp_path):
    module("transformers")
    write(tmp_path / "model/vocab.txt", "[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nmill\n##s\n")
    write(tmp_path / "model/config.json", '{"model_type": "bert"}')
    with pytest.raises(silo.TokenizerError, match="found none") as refusal:
        prepare(["Mills"], tokenizer=tmp_path / "model")
    arguments = shlex.split(re.search(r"&& python (.*)\. Then", str(refusal.value))[1])
    subprocess.run([sys.executable, *arguments], cwd=tmp_path, check=True)
    assert column(prepare(["Mills"], tokenizer=tmp_path / "tokenizer")) == [[2, 5, 6, 3]]

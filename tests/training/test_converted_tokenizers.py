"""A model without a tokenizer.json."""

import re
import shlex
import subprocess
import sys

import pytest

import silo
from support.needs import module
from support.texts import column, write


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

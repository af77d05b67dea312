"""Tokenizers and inputs from a hub that fails in each way."""

import json
import re

import pytest

import silo
from support import commands, hub
from support.reference import BERT, BERT_CASED, tokenizer_file
from support.texts import write

pytestmark = pytest.mark.thorough


@pytest.fixture
def run(tmp_path):
    uncased, cased = (tokenizer_file(model).read_bytes() for model in (BERT, BERT_CASED))
    files = {
        "a/whole@main/tokenizer.json": uncased,
        "a/whole@main/tokenizer_config.json": json.dumps({"eos_token": "[MASK]"}).encode(),
        "a/whole@v1/tokenizer.json": cased,
        "a/flaky@main/tokenizer.json": uncased,
        "a/flaky@main/tokenizer_config.json": 400,
        "a/gated@main/tokenizer.json": 401,
        "a/old@main/vocab.txt": b"a\n",
        "datasets/a/notes@v1/data/notes.jsonl": b'{"text": "a"}\n{"text": 1}\n',
        "datasets/a/gated@main/notes.jsonl": 401,
    }
    lines = write(tmp_path / "in.txt", "A heron\n")
    with hub.serving(files) as address:
        env = {"HF_ENDPOINT": address, "HF_HUB_CACHE": str(tmp_path / "cache"), "HF_HUB_OFFLINE": "0", "HF_TOKEN": ""}
        env |= {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}

        def run(*arguments, source=lines, status=0, **more):
            job = ("text", source, "-o", tmp_path / "out", "--overwrite", "-t", *arguments)
            return commands.run(*job, status=status, env=env | more).stderr

        yield run


def test_the_commit_is_stored_and_a_revision_may_lack_settings(run, tmp_path):
    for arguments, branch, eos in (([], "main", 103), (["--revision", "v1"], "v1", 102)):
        run("a/whole", *arguments)
        run("a/whole", *arguments, HF_HUB_OFFLINE="1")
        described = commands.summary("inspect", tmp_path / "out")
        assert (described["tokenizers"][0]["commit"], described["special_ids"]["eos"]) == (hub.COMMITS[branch], eos)


def test_settings_that_cannot_be_fetched_are_an_error_with_a_way_round(run, tmp_path):
    error = run("a/flaky", status=1)
    assert "its tokenizer_config.json, which names the special tokens, could not be downloaded" in error
    run(re.search(r"pass --tokenizer (\S+),", error)[1], "--special", "eos=[MASK]")
    assert silo.open(tmp_path / "out").special_ids["eos"] == 103


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        (["a/gated"], "gated. Accept its terms on its page, and log in"),
        (["a/old"], "has no tokenizer.json. Write one with: pip install transformers"),
        (["a/none"], "no such repository"),
        (["a/whole", "--revision", "v9"], "no such revision"),
    ],
)
def test_each_failure_has_its_own_remedy(run, arguments, remedy):
    assert remedy in run(*arguments, status=1)


def test_a_revision_needs_a_hub_name(run, bert):
    assert "--revision needs a hub name" in run(bert, "--revision", "v1", status=2)


def test_an_input_goes_by_its_address(run, bert):
    address = "hf://datasets/a/notes@v1/data/notes.jsonl"
    assert f"{address}, line 2: field 'text'" in run(bert, source=address, status=1)
    assert "log in" in run(bert, source="hf://datasets/a/gated/notes.jsonl", status=1)

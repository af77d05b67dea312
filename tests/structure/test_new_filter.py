"""One file and one line give a filter all that the others have."""

import json
from pathlib import Path

import pytest

import silo
from support import commands
from support.extended import extended_silo
from support.texts import write

TEXTS = ["a heron", "Look!!! A heron!", "an egret!!"]


@pytest.fixture
def extended(tmp_path):
    write(tmp_path / "in.jsonl", TEXTS)
    file, line = Path(__file__).with_name("shouting.py"), '"shouting": "silo.filters.shouting:Shouting",'
    return extended_silo(tmp_path, file, "filters", "filters/__init__.py", "FILTERS = {", line)


def test_it_has_a_flag_help_workers_reruns_and_a_list(extended, tmp_path, bert):
    assert "shouting" in commands.run("text", "--help", **extended).stdout
    assert "How many a text may have. [default: 2]" in commands.run("filters", "shouting", **extended).stdout
    job = "text", "in.jsonl", "-o", "out", "-t", bert, "--workers", 2, "--filter"
    first = commands.summary(*job, "shouting", **extended)
    assert (first["rows"], first["dropped"], first["plan"]["in_process"]) == (2, {"shouts": 1}, False)
    assert json.loads((tmp_path / "out/removed.jsonl").read_text()) == {"origin": ["in.jsonl", 1], "reason": "shouts"}
    assert TEXTS[1] in commands.run("inspect", "out", "--dropped", "shouts", **extended).stdout
    assert commands.summary(*job, "shouting:most=2", **extended)["shards_reused"] == 1
    assert (
        "most of the filter shouting was 2, now 1" in commands.run(*job, "shouting:most=1", status=1, **extended).stderr
    )
    assert "most: expected a whole number" in commands.run(*job, "shouting:most=few", status=2, **extended).stderr


def test_it_has_a_key_in_a_recipe_and_serves_clean(extended, tmp_path):
    write(tmp_path / "silo.toml", '[calm]\nrun = "clean"\ninputs = "in.jsonl"\nfilter = ["shouting:most=1"]\n')
    assert commands.summary("run", **extended)["calm"]["removed"] == {"shouts": 2}
    assert list(silo.read(tmp_path / "prepared/calm")) == [{"text": "a heron"}]

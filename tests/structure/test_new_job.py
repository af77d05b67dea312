"""One file and one line give a job all that the others have."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import silo
from support import commands
from support.extended import extended_silo
from support.texts import column, sentences, write


@pytest.fixture
def extended(tmp_path, prepare):
    prepare(sentences(20), out=tmp_path / "data")
    file = Path(__file__).with_name("head.py")
    return extended_silo(tmp_path, file, "derive", "jobs.py", "JOBS = {", '"head": "silo.derive.head:Head",')


def test_it_has_a_command_with_help_workers_and_reruns(extended, tmp_path):
    assert "Copy the first rows of a dataset." in commands.run("--help", **extended).stdout
    assert "How many rows to keep. [default: 10]" in commands.run("head", "--help", **extended).stdout
    job = "head", "data", "-o", "first", "--workers", 2
    assert not commands.summary(*job, **extended)["plan"]["in_process"]
    assert column(silo.open(tmp_path / "first")) == column(silo.open(tmp_path / "data"))[:10]
    assert commands.summary(*job, **extended)["shards_reused"] == 1
    assert "--overwrite" in commands.run(*job, "--rows", 3, status=1, **extended).stderr


def test_it_has_a_step_in_a_recipe(extended, tmp_path):
    steps = '[few]\nrun = "head"\ndata = "data"\nrows = 4\n[fewer]\nrun = "head"\ndata = "@few"\nrows = 2\n'
    write(tmp_path / "silo.toml", steps)
    assert commands.summary("run", "--dry-run", **extended)["fewer"]["reads"] == [str(tmp_path / "prepared/few")]
    assert not (tmp_path / "prepared").exists()
    assert [summary["rows"] for summary in commands.summary("run", **extended).values()] == [4, 2]


def test_python_has_it_too(extended):
    command = [sys.executable, "-c", "import silo; print(len(silo.head('data', 'first', rows=3)))"]
    assert subprocess.check_output(command, env=os.environ | extended["env"], cwd=extended["cwd"]) == b"3\n"

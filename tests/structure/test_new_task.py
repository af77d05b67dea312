"""One file and one line give a task all that the others have."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pytest

import silo
from silo.format.outline import outline_of
from support import commands
from support.extended import extended_silo
from support.reference import BERT, reference
from support.texts import write

RECORDS = [
    {"id": 7, "prompt": "What waits in the reeds?", "solution": "A heron."},
    {"id": 8, "prompt": "Unanswered", "solution": " "},
    {"id": 9, "prompt": "Who?", "solution": "An egret, as it happens."},
]
LINE = '"answers": "silo.tasks.answers:Answers",'


@pytest.fixture
def extended(tmp_path):
    """The settings that run a copy of silo with the new task."""
    file = Path(__file__).with_name("answers.py")
    return extended_silo(tmp_path, file, "tasks", "tasks/__init__.py", "TASKS = {", LINE)


@pytest.fixture
def job(tmp_path, bert):
    source = write(tmp_path / "quiz.jsonl", RECORDS)
    return ("answers", source, "-o", tmp_path / "out", "-t", bert, "--answer", "solution", "--keep", "id")


def test_it_has_a_command_with_help_and_errors(extended, job):
    assert "A prompt and its answer as one row" in commands.run("--help", **extended).stdout
    shown = " ".join(commands.run("answers", "--help", **extended).stdout.split())
    assert "--answer FIELD The field with the answer. [default: answer]" in shown and "--workers" in shown
    errors = commands.run(*job[:6], status=1, **extended).stderr
    assert "line 1: expected the field 'answer'" in errors and "Name the right one with --answer." in errors


def test_it_has_rows_reruns_inspect_and_batches(extended, job, tmp_path):
    first = commands.summary(*job, "--workers", 2, **extended)
    assert (first["rows"], first["dropped"], first["plan"]["in_process"]) == (2, {"empty": 1}, False)
    assert commands.summary(*job, **extended)["shards_reused"] == 1
    assert (
        "--answer was 'solution', now 'prompt'" in commands.run(*job, "--answer", "prompt", status=1, **extended).stderr
    )

    sample = commands.summary("inspect", "out", "--rows", 1, "--html", "page.html", **extended)["sample"][0]
    assert (sample["input_ids"][-3:], sample["answer_mask"][-4:], sample["id"]) == (
        ["a", "heron", "."],
        [0, 1, 1, 1],
        7,
    )
    assert "answer_mask" in (tmp_path / "page.html").read_text()

    # The stored schema is enough for a silo that lacks the task.
    batch = next(iter(silo.Loader(silo.open(tmp_path / "out"), batch_size=2, shuffle=False)))
    assert list(batch) == ["input_ids", "attention_mask", "answer_mask"]
    for ids, mask, record in zip(batch["input_ids"], batch["answer_mask"], RECORDS[::2], strict=True):
        assert ids[mask == 1].tolist() == reference(BERT).pieces(record["solution"])


def test_python_has_it_too(extended, job):
    script = "import silo, sys\ntask = silo.Answers(answer='solution')\n"
    script += "print(silo.prepare(sys.argv[1], 'out', task, tokenizer=sys.argv[2])[1]['answer_mask'].tolist())"
    command, environment = [sys.executable, "-c", script, job[1], job[5]], os.environ | extended["env"]
    assert json.loads(subprocess.check_output(command, env=environment, cwd=extended["cwd"]))[:3] == [0, 0, 1]


def test_an_outline_keeps_its_mask(extended, job, tmp_path):
    commands.run(*job, **extended)
    data = silo.open(tmp_path / "out")
    with next(data.path.glob("*.arrow")).open("rb") as shard:
        outline = pa.ipc.open_file(outline_of(shard, data._view.schema)).read_all()
    assert outline["answer_mask"].to_pylist() == [row["answer_mask"].tolist() for row in data]
    assert outline["input_ids"].to_pylist() == [[None] * len(row["input_ids"]) for row in data]


def test_an_option_that_is_added_later_needs_its_line_among_the_upgrades(extended, job, tmp_path):
    commands.run(*job, **extended)
    file, method = tmp_path / "site" / "silo" / "tasks" / "answers.py", "    def expectation"
    write(file, file.read_text().replace(method, '    shout: bool = option(False, "Use capitals.")\n\n' + method))
    assert "--shout was not recorded, now False" in commands.run(*job, status=1, **extended).stderr
    upgrades = tmp_path / "site" / "silo" / "format" / "upgrade.py"
    write(upgrades, upgrades.read_text() + '_ABSENT_FROM_TASKS["answers"] = {"shout": False}\n')
    assert commands.summary(*job, **extended)["shards_reused"] == 1
    assert "--shout was False, now True" in commands.run(*job, "--shout", status=1, **extended).stderr

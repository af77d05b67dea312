"""A transform may be a class that sets itself up and takes batches, and may know its record's input."""

import os

import pytest

import silo
from support import commands
from support.tagging import Tagging
from support.texts import column, sentences, write


@pytest.fixture
def source(tmp_path):
    return write(tmp_path / "in.jsonl", [{"text": text, "seen": []} for text in [*sentences(300), "a", "fault"]])


def test_it_is_set_up_once_and_only_the_record_at_fault_is_lost(prepare, source, tmp_path, divide):
    divide(4000, 2000)
    transform, task = Tagging(write(tmp_path / "words", "x")), silo.Text(keep=["seen", "size"])
    job = {"transform": transform, "on_bad": "skip", "workers": 2, "out": tmp_path / "out"}
    data = prepare(source, task, **job)
    setups = (tmp_path / "setups").read_text().split()
    assert len(setups) == len(set(setups)) < data.summary["shards"]
    assert max(column(data, "size")) > 1
    assert {tuple(seen) for seen in column(data, "seen")} == {("x",)}
    assert data.summary["rejected"] == 1
    assert len(data) == sum(len(text) >= 9 for text in sentences(300))
    assert prepare(source, task, **job).summary["shards_reused"] == data.summary["shards"]
    write(tmp_path / "words", "y")
    assert column(prepare(source, task, **job), "seen")[0] == ["y"]


def test_a_second_parameter_gets_the_input_and_a_renamed_one_is_read_again(prepare, tmp_path):
    def named(record, source):
        return record | {"name": os.path.basename(source)}

    job = {"task": silo.Text(keep=["name"]), "transform": named, "out": tmp_path / "out"}
    first = write(tmp_path / "a.jsonl", ["a heron"])
    assert column(prepare(first, **job), "name") == ["a.jsonl"]
    data = prepare(first.rename(tmp_path / "b.jsonl"), **job)
    assert column(data, "name") == ["b.jsonl"]
    assert next(data.records())["name"] == "b.jsonl"


def test_a_parameter_with_a_default_keeps_it(prepare):
    data = prepare(["a"], silo.Text(keep=["by"]), transform=lambda record, source="me": record | {"by": source})
    assert column(data, "by") == ["me"]


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("def __call__(self, record): return record", 0, ""),
        ("def setup(self): open('absent')", 2, "in its setup, the transform raised FileNotFoundError"),
        ("def batch(self, records): return records[1:]", 1, "a list with a result for each of its"),
        ("seen = []\n    def __call__(self, record): return self.seen.append(1) or record", 2, "keep no state"),
    ],
)
def test_a_class_on_the_command_line(source, tmp_path, bert, body, status, message):
    write(tmp_path / "mine.py", f"import silo\nclass Mine(silo.Transform):\n    {body}\n")
    done = commands.run(
        "text", source, "-o", "out", "-t", bert, "--transform", "mine:Mine", status=status, cwd=tmp_path
    )
    assert message in done.stderr

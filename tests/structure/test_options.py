"""One declaration gives an option its check, its flag, its help and its type."""

import dataclasses
import enum
import importlib.metadata
import inspect
import pydoc
import re
import subprocess
import sys

import numpy as np
import pytest

import silo
from silo.tasks import TASKS, task_class
from support import commands, needs
from support.texts import write


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        (silo.Text, {"field": None}, "field: expected a field's name or number, got None"),
        (silo.Text, {"max_length": "8"}, "max_length: expected a whole number of 1 or more, got '8'"),
        (silo.Text, {"max_length": True}, "max_length: expected a whole number of 1 or more, got True"),
        (silo.Text, {"overflow": "cut"}, "overflow: expected one of truncate, drop, window, sentences, got 'cut'"),
        (silo.Text, {"keep": ["id", "id"]}, "keep: expected a list of names, each once"),
        (silo.Pairs, {"separate": "false"}, "separate: expected True or False, got 'false'"),
        (silo.Pairs, {"fields": ["a"]}, "fields: expected 2 names"),
        (silo.Parallel, {"max_ratio": float("nan")}, "max_ratio: expected a number of 1 or more"),
        (silo.Causal, {"pack": 1}, "pack: expected a whole number of 2 or more, got 1"),
        (silo.Blocks, {"at_once": 0}, "at_once: expected a whole number of 1 or more, got 0"),
    ],
)
def test_a_wrong_value_is_named(kind, options, message):
    with pytest.raises(silo.OptionError, match=f"^{re.escape(message)}"):
        kind(**options)


def test_values_that_plainly_mean_one_thing_are_taken(prepare):
    overflow = enum.StrEnum("Overflow", ["drop"]).drop
    loose = silo.Text(field=1, label=np.str_("2"), max_length=np.int64(8), overflow=overflow, labels=np.arange(2))
    strict = silo.Text(field="1", label="2", max_length=8, overflow="drop", labels=["0", "1"])
    out = prepare([("a heron", 0), ("an egret", 1)], loose).path
    assert loose == strict and prepare([("a heron", 0), ("an egret", 1)], strict, out=out).summary["shards_reused"] == 1


def test_like_keeps_what_replace_did_not_change(prepare):
    records = [{"text": "a heron waits in the reeds by the river", "mood": mood} for mood in ("calm", "wary")]
    train = prepare(records, silo.Text(label="mood", max_length=9))
    dev = prepare(records[1:], dataclasses.replace(silo.Text(), max_length=8), tokenizer=None, like=train)
    assert (dev.labels, dev[0]["label"], len(dev[0]["input_ids"])) == (train.labels, 1, 8)


@pytest.mark.parametrize("workers", [None, 2])
def test_an_error_spells_an_option_as_its_caller_does(prepare, tmp_path, bert, workers):
    source = write(tmp_path / "in.jsonl", '{"text": "a heron"}\n{oops\n')
    with pytest.raises(silo.InputError, match=r'pass on_bad="skip"\.$'):
        prepare(source, workers=workers)
    job = ("text", source, "-o", tmp_path / "out", "-t", bert, *(["--workers", workers] if workers else []))
    assert commands.run(*job, status=1).stderr.endswith("pass --on-bad skip.\n")


@pytest.mark.parametrize("name", TASKS)
def test_both_kinds_of_help_explain_every_option(name):
    task, shown = task_class(name), commands.run(name, "--help").stdout
    assert re.findall(r"^(\w[\w ]*):$", shown, re.MULTILINE)[::-1][:2] == ["Running", "Bad records"]
    in_python, in_shell = (re.sub(r"[\s|]+", "", text) for text in (pydoc.render_doc(task), shown))
    assert list(task.declared) == list(inspect.signature(task).parameters)
    for option, declared in task.declared.items():
        assert f"{option}:{declared.help}".replace(" ", "") in in_python
        if not declared.flag.get("hidden"):
            assert f"--{option.replace('_', '-')}" in in_shell
            assert declared.help.replace(" ", "") in in_shell


def test_the_version():
    assert silo.__version__ == importlib.metadata.version("silo-prep") == commands.run("--version").stdout.split()[-1]


@pytest.mark.slow
def test_a_type_checker_sees_the_keywords_and_the_result(tmp_path):
    needs.module("mypy")
    lines = [
        "import silo",
        "silo.prepare('in', 'out', silo.Text(max_length=8), tokenizer='t', on_bad='skip').labels",
        "silo.prepare('in', 'out', tokenizer='t', dry_run=True)['plan']",
        "silo.prepare('in', 'out', tokeniser='t')",
        "silo.prepare('in', 'out', on_bad='ignore')",
        "silo.Text(max_length='8')",
    ]
    command = [sys.executable, "-m", "mypy", "--follow-imports", "silent", write(tmp_path / "use.py", "\n".join(lines))]
    found = subprocess.run(command, capture_output=True, text=True, cwd=needs.ROOT, check=False).stdout
    assert set(re.findall(r"use\.py:(\d): error", found)) == {"4", "5", "6"}, found

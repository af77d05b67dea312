"""Closed streams, odd names, forks and dry runs."""

import os
import subprocess
import sys

import pytest

import silo
from support import commands
from support.texts import sentences, write

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("closed", [">&- 2>&-", "<&- >&-", "<&- 2>&-", "<&- >&- 2>&-"])
@pytest.mark.parametrize("from_python", [False, True])
def test_closed_standard_streams(tmp_path, bert, closed, from_python):
    source, out = write(tmp_path / "in.txt", "a heron\n"), tmp_path / "out"
    code = f"import silo; silo.prepare({str(source)!r}, {str(out)!r}, tokenizer={bert!r}, workers=2, quiet=False)"
    command = (
        [sys.executable, "-c", code]
        if from_python
        else [*commands.SILO, "text", source, "-o", out, "-t", bert, "--workers", "2"]
    )
    subprocess.run(["sh", "-c", f'exec "$@" {closed}', "sh", *command], check=True, timeout=60)
    assert len(silo.open(out)) == 1


@pytest.mark.parametrize("kernel", ["1", "0"])
def test_an_output_path_that_is_not_utf8(tmp_path, bert, kernel):
    out = tmp_path / os.fsdecode(b"caf\xe9")
    commands.run("text", write(tmp_path / "in.txt", "a heron\n"), "-o", out, "-t", bert, env={"SILO_KERNEL": kernel})
    assert silo.open(out)[0]["input_ids"][0] == 101 and "all whole" in commands.run("verify", out).stdout


def test_a_line_break_in_a_name_starts_no_line(tmp_path, bert):
    source = write(tmp_path / "a\nsilo: all is well.jsonl", "{oops\n")
    error = commands.run("text", source, "-o", tmp_path / "out", "-t", bert, "--quiet", status=1).stderr
    assert error.count("\n") == 1 and "a\\nsilo: all is well.jsonl, line 1" in error


def test_a_dry_run_says_that_the_output_would_be_refused(tmp_path, bert):
    job = ("text", write(tmp_path / "in.txt", "a heron\n"), "-t", bert, "-o")
    commands.run(*job, tmp_path / "out")
    assert not commands.run(*job, tmp_path / "out", "--dry-run").stderr
    assert not commands.run(*job, tmp_path / "out", "--dry-run", "--max-length", 9, "--overwrite").stderr
    assert "would be refused" in commands.run(*job, tmp_path / "out", "--dry-run", "--max-length", 9).stderr
    assert "is not silo's folder" in commands.run(*job, tmp_path, "--dry-run").stderr


@pytest.mark.parametrize("taken", [0, 3])
def test_a_forked_child_goes_on_with_an_iterator(prepare, taken):
    code = f"""
import os, silo
def rows(batches): return [batch.rows.tolist() for batch in batches]
data = silo.open({str(prepare(sentences(400)).path)!r})
expected, batches = rows(silo.Loader(data, batch_size=2))[{taken}:], iter(silo.Loader(data, batch_size=2))
for _ in range({taken}): next(batches)
if (child := os.fork()) == 0: os._exit(rows(batches) != expected)
assert rows(batches) == expected and os.waitpid(child, 0)[1] == 0
"""
    subprocess.run([sys.executable, "-c", code], check=True, timeout=60)

import contextlib
import json
import os
import pty
import subprocess

import pytest

import silo
from silo.report import terminal
from support import commands
from support.reference import XLMR, tokenizer_file
from support.texts import sentences, write

SUMMARY = {
    "records",
    "kept",
    "dropped",
    "rejected",
    "rows",
    "tokens",
    "truncated",
    "tokens_cut",
    "capped_words",
    "digest",
}
SUMMARY |= {"shards", "shards_reused", "retries", "encoder", "plan"}
PLAN = {"container", "memory_bytes", "shm_bytes", "cpus", "workers", "chunk_bytes", "staging"}


@pytest.fixture
def job(tmp_path, bert):
    return "text", write(tmp_path / "in.jsonl", sentences(20)), "-o", tmp_path / "out", "-t", bert


def test_results_go_to_stdout_and_the_rest_to_stderr(job):
    done = commands.run(*job, "--json")
    summary = json.loads(done.stdout)
    assert set(summary) >= SUMMARY and set(summary["plan"]) >= PLAN and "plan: in process" in done.stderr
    assert summary["digest"] in commands.run(*job).stdout
    quiet = commands.run(*job, "--quiet")
    assert (quiet.stdout, quiet.stderr) == ("", "")


def test_a_dry_run_writes_nothing(job, tmp_path):
    printed = commands.summary(*job, "--dry-run", env={"SILO_MEMORY": "1.5G", "SILO_WORKERS": "3"})
    assert list(printed) == ["plan"] and (printed["plan"]["memory_bytes"], printed["plan"]["workers"]) == (
        1536 * 2**20,
        3,
    )
    assert "bound by" in commands.run(*job, "--dry-run", "--", "false").stdout and not (tmp_path / "out").exists()


def test_too_many_workers_are_lowered_and_too_little_memory_is_refused(job):
    done = commands.run(*job, "--workers", 9, "--memory", "264M", "--json")
    assert "warning: --workers 9 lowered to 4" in done.stderr and json.loads(done.stdout)["plan"]["workers"] == 4
    large = (*job[:-1], tokenizer_file(XLMR), "--overwrite", "--memory")
    assert "this job needs 1" in commands.run(*large, "96M", status=1).stderr
    assert "this job needs 5" in commands.run(*large, "256M", status=1, env={"SILO_KERNEL": "0"}).stderr


@pytest.mark.parametrize(
    "more",
    [
        ["--memory", "lots"],
        ["--workers", "0"],
        ["--max-length", "1"],
        ["--separate"],
        ["--special", "pad"],
        ["--encoding", "hex"],
        ["--", "no-such-program"],
    ],
)
def test_bad_usage_exits_with_2(job, tmp_path, more):
    assert more[-1 if more[0] == "--" else 0] in commands.run(*job, *more, status=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_malformed_line_leaves_nothing_that_opens(job, tmp_path):
    write(job[1], '{"text": "one"}\n\n{"text": "two",}\n')
    errors = commands.run(*job, status=1).stderr
    assert f"{job[1]}, line 3: expected valid JSON" in errors and "--on-bad skip" in errors
    with pytest.raises(silo.DatasetError):
        silo.open(tmp_path / "out")


def test_users_text_cannot_steer_the_terminal(tmp_path, bert):
    source = write(
        tmp_path / os.fsdecode(b"\x1b[2J\xff.jsonl"),
        [{"text": "[bold]a\x1b[31m", "label": "\x1b]0;x\x07", "id": "\x1b[1m"}],
    )
    made = commands.run("text", source, "-o", tmp_path / "out", "-t", bert, "--label", "label", "--keep", "id")
    shown = commands.run("inspect", tmp_path / "out", "--rows", 1)
    failed = commands.run("text", source, "-o", tmp_path / "other", "-t", bert, "--field", "body", status=1)
    assert all("\x1b" not in (text := done.stdout + done.stderr) and "\\x1b" in text for done in (made, shown, failed))


def test_the_entrypoint_becomes_its_command(job, tmp_path):
    script = 'echo "$$ $SILO_DATA $DEV"; grep SigIgn /proc/self/status; cat; exit 7'
    second = [*commands.SILO, *job[:3], "dev", *job[4:], "--quiet", "--env", "DEV"]
    with commands.Running(
        *job, "--quiet", "--", *second, "--", "sh", "-c", script, stdin=subprocess.PIPE, cwd=tmp_path
    ) as running:
        running.process.stdin.write(b"for the command")
        assert running.finish() == 7
    first, ignored, rest = running.stdout.split("\n")
    assert first == f"{running.process.pid} {tmp_path / 'out'} {tmp_path / 'dev'}" and rest == "for the command"
    assert not int(ignored.split()[1], 16) & 1 << 12  # SIGPIPE


def test_a_chain_does_not_overwrite_its_own_variable(job, tmp_path):
    second = [*commands.SILO, *job[:3], tmp_path / "dev", *job[4:]]
    assert "--env DEV_DATA" in commands.run(*job, "--", *second, "--", "true", status=2).stderr
    assert "SILO_DATA was /old" in commands.run(*job, "--", "true", env={"SILO_DATA": "/old"}).stderr


def test_the_command_does_not_run_after_a_failure(job, tmp_path):
    commands.run(*job, "--field", "absent", "--", "touch", tmp_path / "ran", status=1)
    assert not (tmp_path / "ran").exists()


def test_a_terminal_gets_a_bar(job):
    ours, theirs = pty.openpty()
    command = [*commands.SILO, *map(str, job), "--transform", "support.hooks:slow"]
    with subprocess.Popen(command, stderr=theirs, stdout=subprocess.DEVNULL, env=os.environ | {"TERM": "xterm"}) as run:
        os.close(theirs)
        written = b""
        # A terminal holds little, so it is read while the command runs. Its end is an error.
        with open(ours, "rb", buffering=0) as terminal_side, contextlib.suppress(OSError):
            while block := terminal_side.read(4096):
                written += block
    shown = written.decode()
    assert run.returncode == 0
    assert "━" in shown and "KiB" in shown


def test_a_log_gets_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(terminal, "LOG_SECONDS", 0.01)
    reporter = terminal.TerminalReporter(quiet=False)
    with reporter.progress(4 * 2**20):
        reporter.advance(2**20)
        commands.wait_for(lambda: "silo: 1.0 MiB of 4.0 MiB (25%)" in capsys.readouterr().err)
    assert terminal.progress_line(2**20, 4 * 2**20, 2) == "1.0 MiB of 4.0 MiB (25%), 512 KiB/s, 6 s left"


def test_inspect(tmp_path, bert):
    source = write(tmp_path / "in.conll", "Kew B-LOC\nthistledown O\n\nGo O\n")
    commands.run("words", source, "-o", tmp_path / "out", "-t", bert)
    found = commands.summary("inspect", tmp_path / "out", "--rows", 5)
    assert found["labels"] == {"tag": {"B-LOC": 1, "O": 2}} and found["lengths"]["input_ids"]["min"] == 3
    assert found["sample"][1]["input_ids"] == ["[CLS]", "go", "[SEP]"] and found["sample"][0]["tag"] == ["B-LOC", "O"]
    assert "does not exist" in commands.run("inspect", tmp_path / "absent", status=1).stderr


@pytest.mark.parametrize("name", ["text", "pairs", "parallel", "words", "retrieval", "doctor", "inspect", "verify"])
def test_help_has_an_example(name):
    assert f"Example:\n    silo-prep {name}" in commands.run(name, "--help").stdout


def test_a_signal_decides_the_status_whatever_a_library_makes_of_it(tmp_path, bert):
    source, transform = write(tmp_path / "in.jsonl", ["a"]), "support.hooks:turn_a_signal_into_an_interrupt"
    arguments = ["text", source, "-o", tmp_path / "out", "-t", bert, "--label", "label", "--transform", transform]
    assert "stopped by SIGTERM" in commands.run(*arguments, status=143).stderr

"""On a large input the command forks its first workers. They live and die as the others do."""

import os
import signal

import pytest

from support import commands
from support.commands import Running, wait_for
from support.texts import write

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def large(corpus, tmp_path_factory, bert):
    """Gives the arguments for an input that is large enough, and the digest that new interpreters make of it."""
    folder = tmp_path_factory.mktemp("large")
    job = "text", write(folder / "in.jsonl", corpus.content * 6), "-t", bert, "--json"
    return job, commands.summary(*job, "-o", folder / "out", "--memory", "400M")["digest"]


def a_fork(running):
    worker = wait_for(running.workers)[0]
    worker.suspend()
    assert "silo.engine.worker.main" not in " ".join(worker.cmdline())
    return worker


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGTERM", "SIGSTOP"])
def test_a_signalled_fork_is_replaced(large, tmp_path, fault):
    job, digest = large
    with Running(*job, "-o", tmp_path / "out", "--workers", 1, "--stall-timeout", 1) as running:
        worker = a_fork(running)
        os.kill(worker.pid, getattr(signal, fault))
        if fault == "SIGTERM":
            worker.resume()
        summary = running.summary()
    assert (summary["digest"], summary["retries"]) == (digest, 1)
    assert "Traceback" not in running.stderr


@pytest.mark.parametrize("fault", ["SIGKILL", "SIGINT"])
def test_no_fork_outlives_the_command_or_keeps_its_lock(large, tmp_path, fault):
    job, digest = large
    with Running(*job, "-o", tmp_path / "out") as running:
        a_fork(running)
        running.process.send_signal(getattr(signal, fault))
        assert running.finish(10) != 0
    assert commands.summary(*job, "-o", tmp_path / "out")["digest"] == digest

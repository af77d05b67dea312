"""silo-prep as a real process."""

import contextlib
import functools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import psutil

from silo.cli.main import command as silo_prep
from silo.tasks import TASKS

SILO = [sys.executable, "-m", "silo"]


def run(*arguments, status=0, env=None, prefix=(), **options):
    command = [*map(str, prefix), *SILO, *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, env=os.environ | (env or {}), timeout=240, check=False, **options
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    assert status in (None, done.returncode), done.stderr
    assert "Traceback" not in done.stderr or "--transform" in arguments, done.stderr
    if arguments and arguments[0] in TASKS and "--" not in arguments and done.returncode != 2:
        advice = " ".join(line for line in done.stderr.splitlines() if line.startswith("silo: "))
        assert set(re.findall(r"(?<= )--[a-z][a-z-]+", advice)) <= flags_of(arguments[0]), advice
    return done


@functools.cache
def flags_of(task):
    """Every flag that a task's errors and warnings name must be one of these."""
    return {name for option in silo_prep.get_command(None, task).params for name in option.opts}


def summary(*arguments, **options):
    return json.loads(run(*arguments, "--json", **options).stdout)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.005)
    return result


class Running:
    """A run in the background, whose workers are watched."""

    def __init__(self, *arguments, env=None, prefix=(), stdin=subprocess.DEVNULL, cwd=None):
        self.process = subprocess.Popen(
            [*map(str, prefix), *SILO, *map(str, arguments)],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | (env or {}),
            cwd=cwd,
        )
        self._seen = set()

    def workers(self):
        with contextlib.suppress(psutil.Error, OSError):
            children = psutil.Process(self.process.pid).children(recursive=True)
            self._seen.update(children)
            return list(filter(_is_worker, children))
        return []

    def finish(self, seconds=120):
        """Asserts that no process is left."""
        self.workers()
        out, errors = self.process.communicate(timeout=seconds)
        wait_for(lambda: not any(map(_is_alive, self._seen)), 5)
        self.stdout, self.stderr = out.decode(), errors.decode()
        return self.process.returncode

    def summary(self):
        assert self.finish() == 0, self.stderr
        assert self.stdout.startswith("{"), self.stdout
        return json.loads(self.stdout)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()


def _is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_worker(process):
    """A worker is a new interpreter, or else a fork, which asks to be the first to go when memory runs out."""
    is_fork = Path(f"/proc/{process.pid}/oom_score_adj").read_text() == "1000\n"
    return is_fork or "silo.engine.worker.main" in " ".join(process.cmdline())

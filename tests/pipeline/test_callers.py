"""The pool works from anywhere, and leaves its caller alone."""

import gc
import os
import subprocess
import sys
import threading

import pytest

import silo
from silo.preparing.row_sink import RowSink
from silo.preparing.span_reader import SpanReader
from support import commands
from support.texts import write

pytestmark = pytest.mark.thorough
PREPARE = "silo.prepare(sys.argv[1], sys.argv[2], tokenizer=sys.argv[3], workers=2).summary['digest']"
SCRIPTS = {
    "no main guard": f"import silo, sys\nprint({PREPARE})",
    "a daemon process": f"""
import multiprocessing, silo, sys
child = multiprocessing.get_context("fork").Process(target=lambda: print({PREPARE}, flush=True), daemon=True)
child.start()
child.join()
""",
    "a thread": f"import silo, sys, threading\nthreading.Thread(target=lambda: print({PREPARE})).start()",
    "children that reap themselves": f"""
import signal, silo, sys
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
print({PREPARE})
""",
    "after a parallel encode": f"""
import os, signal, silo, sys, threading, tokenizers
os.environ["TOKENIZERS_PARALLELISM"] = "true"
tokenizer = tokenizers.Tokenizer.from_file(sys.argv[3])
getattr(tokenizer, "compile", lambda: tokenizer)().encode_batch(["a heron"] * 1000)
def state():
    mask, files = signal.pthread_sigmask(signal.SIG_BLOCK, []), os.listdir("/proc/self/fd")
    return dict(os.environ), list(sys.path), signal.getsignal(signal.SIGINT), mask, threading.active_count(), files
import pyarrow
before = state()
print({PREPARE})
silo.prepare(["in this process"], sys.argv[2] + "-small", tokenizer=sys.argv[3])
assert state() == before
assert not {{"torch", "pandas", "transformers"}} & set(sys.modules)
""",
}


@pytest.mark.parametrize("name", [*SCRIPTS, "a script on standard input"])
def test_callers(corpus, tmp_path, bert, name):
    script = write(tmp_path / "script.py", SCRIPTS.get(name, SCRIPTS["no main guard"]))
    command = [sys.executable, script if name in SCRIPTS else "-", corpus.inputs["plain"], tmp_path / "out", bert]
    done = subprocess.run(command, input=script.read_text(), capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stdout.split()) == (0, [corpus.digest]), done.stderr


def test_the_parent_of_a_pool_loads_no_tokenizer(corpus, tmp_path, bert):
    script = f"""
import sys
from silo.cli.main import main
sys.argv[1:] = ["text", {str(corpus.inputs["gzip"])!r}, "-o", {str(tmp_path / "out")!r}, "-t", {bert!r}, "--quiet"]
try:
    main()
finally:
    print(sorted({{"tokenizers", "numpy", "pyarrow", "ray"}} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, stderr=subprocess.DEVNULL) == "[]\n"


def test_a_generator_is_read_in_the_callers_thread_and_only_a_bounded_way_ahead(prepare, divide, corpus, tmp_path):
    def records():
        for number, record in enumerate(corpus.records * 2):
            assert threading.current_thread() is threading.main_thread()
            if number == 7000:
                ahead.append(len(list((tmp_path / "out").glob("*.arrow"))))
            yield record

    ahead = []
    divide(500_000, 100_000)
    shards = prepare(records(), out=tmp_path / "out", workers=2).summary["shards"]
    assert shards > 20 and ahead[0] >= shards * 7 // 8 - 5


def test_a_generators_own_error_comes_through(prepare, corpus):
    def records():
        yield from corpus.records
        raise KeyError("the user's own")

    with pytest.raises(KeyError, match="the user's own"):
        prepare(records())


def test_files_heed_the_umask(prepare):
    before = os.umask(0o002)
    try:
        folder = prepare(["a heron"], workers=2).path
    finally:
        os.umask(before)
    assert {path.stat().st_mode & 0o777 for path in folder.rglob("*") if path.is_file()} == {0o664}


def test_ray_is_imported_only_when_asked_for_and_missing_says_what_to_install(corpus, tmp_path, bert):
    write(tmp_path / "site" / "ray.py", "raise SystemExit('Ray was imported')")
    job = ("text", corpus.inputs["plain"], "-o", tmp_path / "out", "-t", bert, "--workers", 2)
    assert commands.summary(*job, env={"PYTHONPATH": str(tmp_path / "site")})["retries"] == 0
    write(tmp_path / "without" / "sitecustomize.py", "import sys; sys.modules['ray'] = None")
    done = commands.run(*job, "--executor", "ray", status=2, env={"PYTHONPATH": str(tmp_path / "without")})
    assert "pip install ray" in done.stderr


def test_what_a_span_holds_is_freed_without_the_collector(prepare, tmp_path):
    """Workers seldom collect cycles, so each span's labels would otherwise stay until the limit is reached."""
    source = write(tmp_path / "in.jsonl", '{"text": "a", "label": "x"}\n{"text": "b", "label": "y"}\n')
    gc.collect()
    gc.disable()
    try:
        prepare(source, silo.Text(label="label"))
        left = [each for each in gc.get_objects() if type(each) in (RowSink, SpanReader)]
    finally:
        gc.enable()
    assert left == []

"""Runs under a container's limits. These need root, for namespaces and mounts."""

import base64
import gzip
import json
import os
import random
import re
import shlex
import signal
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from support import commands, needs
from support.commands import wait_for
from support.reference import BERT, XLMR, tokenizer_file
from support.texts import jsonl, sentences, write
from support.workbooks import ROW_ATTRIBUTES, row, text_cell, workbook

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def novels(tmp_path_factory):
    path = tmp_path_factory.mktemp("novels") / "real.jsonl"
    subprocess.run([sys.executable, needs.shared("tools/make-corpus"), "real", path], check=True)
    write(path.with_suffix(".gz"), gzip.compress(path.read_bytes(), 1))
    return path


def boxed(limits, *arguments, status=0, shell=None):
    """Asserts that nothing was killed or left behind."""
    prefix = [needs.root_tool("boxed"), *limits.split(), "--", *(["sh", "-c", shell, "sh"] if shell else [])]
    done = commands.run(*arguments, "--json", prefix=prefix, status=status)
    report = json.loads(done.stderr.splitlines()[-1].removeprefix("boxed: "))
    assert (report["oom_kills"], report["shm_left"]) == (0, []), done.stderr
    return json.loads(done.stdout) if status == 0 else None, done.stderr


def with_mounts(script):
    needs.need(os.geteuid() == 0, "mounting needs root")
    return ["unshare", "--mount", "--propagation", "private", "sh", "-ec", script, "sh"]


@pytest.mark.parametrize(
    ("limits", "suffix", "model", "workers", "staging"),
    [
        ("--memory 384M --shm 64M", ".jsonl", BERT, 2, "none"),
        ("--memory 384M --shm 64M", ".gz", BERT, 2, "shm"),
        ("--memory 384M --shm 1M", ".gz", BERT, 2, "disk"),
        ("--memory 384M --shm none", ".gz", BERT, 2, "disk"),
        ("--memory 256M --shm 64M", ".jsonl", XLMR, 2, "none"),
        ("--memory 256M --shm none", ".jsonl", "llama4", 2, "none"),
    ],
)
def test_the_novels_fit(novels, tmp_path, limits, suffix, model, workers, staging):
    summary, _ = boxed(
        limits + " --cpus 2", "text", novels.with_suffix(suffix), "-o", tmp_path, "-t", tokenizer_file(model)
    )
    assert (summary["rows"], summary["retries"], summary["encoder"]) == (45_584, 0, "kernel")
    assert (summary["plan"]["workers"], summary["plan"]["staging"]) == (
        min(workers, len(os.sched_getaffinity(0))),
        staging,
    )


def test_doctor_sees_the_limits():
    limits, _ = boxed("--memory 384M --shm 64M --cpus 1.5", "doctor")
    assert 330 * 2**20 < limits["memory_bytes"] <= 384 * 2**20 and "384 MiB" in limits["sources"]["memory"]
    assert (limits["shm_bytes"], limits["cpus"]) == (64 * 2**20, 1.5)


def advised(errors):
    return "--memory " + re.search(r"--memory (\d+M)", errors)[1]


def test_a_job_that_cannot_fit_is_refused_without_a_kill_and_names_enough(corpus, tmp_path):
    job = ("text", corpus.inputs["plain"], "-o", tmp_path / "out", "-t", tokenizer_file(XLMR))
    _, errors = boxed("--memory 96M", *job, status=1)
    assert "this job needs 1" in errors and not (tmp_path / "out").exists()
    assert boxed(advised(errors), *job)[0]["rows"] == 4000


def blob(size):
    return base64.b64encode(random.Random(0).randbytes(size * 3 // 4)).decode()


@pytest.mark.parametrize(
    ("model", "record", "arguments"),
    [
        (XLMR, lambda: {"text": blob(30_000_000)}, ["text"]),
        (BERT, lambda: {"text": "가나다 🙂" * 3_000_000, "label": "a"}, ["text", "--label", "label"]),
        ("llama2", lambda: {"text": "see " + blob(30_000_000)}, ["text", "--max-word-pieces", 9]),
        (BERT, lambda: {"words": ["heron"] * 1_500_000, "tags": ["O"] * 1_500_000}, ["words", "--tag-column", "tags"]),
        (
            "llama4",
            lambda: {"a": "why?", "b": "a heron " * 4_000_000},
            ["pairs", "--fields", "a", "b", "--max-length", 64, "--overflow", "window"],
        ),
    ],
    ids=["one piece", "labelled", "capped", "words", "windows"],
)
def test_the_amount_named_for_a_record_is_enough(tmp_path, model, record, arguments):
    job = (*arguments, write(tmp_path / "in.jsonl", [record()]), "-o", tmp_path / "out", "-t", tokenizer_file(model))
    _, errors = boxed("--memory 200M", *job, status=1)
    assert "line 1: " in errors and boxed(advised(errors), *job, "--allow-unknown")[0]["kept"] == 1


@pytest.mark.parametrize("model", [BERT, XLMR, "llama4", "mistral"])
def test_a_book_chinese_and_base64_each_as_one_record(novels, tmp_path, model):
    """bench/exact.py compares their ids, which takes `tokenizers` minutes."""
    book = "\n".join(json.loads(line)["text"] for line in novels.read_bytes().splitlines())[:20_000_000]
    source = write(tmp_path / "in.jsonl", [book, "今天天气很好我们去公园" * 152_000, blob(10_000_000)])
    for number, cap in enumerate([0, 20]):
        job = ("text", source, "-o", tmp_path / str(number), "-t", tokenizer_file(model), "--max-word-pieces", cap)
        summary, _ = boxed("--memory 384M", *job)
        assert summary["rows"] == 3 and bool(summary["capped_words"]) == bool(cap)


@pytest.mark.parametrize("line", [" ".join(sentences(9000))[: 2**20], "x" * 2**20], ids=["words", "one word"])
def test_records_that_jump_in_size(tmp_path, bert, line):
    count = 200 if " " in line else 6
    source = write(tmp_path / "in.txt", "a short line\n" * 100_000 + f"{line}\n" * count)
    summary, _ = boxed("--memory 384M --cpus 2", "text", source, "-o", tmp_path / "out", "-t", bert, "--allow-unknown")
    assert summary["rows"] == 100_000 + count


def test_millions_of_tiny_records(tmp_path, bert):
    summary, _ = boxed(
        "--memory 256M", "text", write(tmp_path / "in.txt", "a\n" * 3_000_000), "-o", tmp_path / "out", "-t", bert
    )
    assert summary["rows"] == 3_000_000


def test_a_record_of_50_megabytes(novels, tmp_path, bert):
    text = " ".join(json.loads(line)["text"] for line in novels.read_bytes().splitlines())[:50_000_000]
    summary, _ = boxed(
        "--memory 512M",
        "text",
        write(tmp_path / "in.jsonl", ["before", text, "after"]),
        "-o",
        tmp_path / "out",
        "-t",
        bert,
    )
    assert summary["rows"] == 3 and summary["tokens"] > 10_000_000


@pytest.mark.parametrize(
    "word", ["-!" * 2_500_000, "中" * 5_000_000, "x" * 40_000_000], ids=["marks", "han", "letters"]
)
def test_an_endless_word(tmp_path, bert, word):
    job = ("text", write(tmp_path / "in.jsonl", ["before", word]), "-o", tmp_path / "out", "-t", bert)
    assert boxed("--memory 512M", *job, "--allow-unknown")[0]["tokens"] == 5 + (1 if word[0] == "x" else len(word))


def test_without_the_kernel_an_endless_word_says_what_it_needs_and_is_never_skipped(tmp_path, bert, monkeypatch):
    monkeypatch.setenv("SILO_KERNEL", "0")
    job = ("text", write(tmp_path / "in.jsonl", ["before", "x" * 40_000_000]), "-o", tmp_path / "out", "-t", bert)
    assert "line 2: encoding this record needs about" in boxed("--memory 512M", *job, "--on-bad", "skip", status=1)[1]


@pytest.mark.parametrize(
    ("megabytes", "message"), [(1000, "expected a record of 256 MiB at most"), (200, "this record of 191 MiB needs")]
)
def test_a_small_file_that_expands_to_one_line(tmp_path, bert, megabytes, message):
    source = write(
        tmp_path / "in.txt.gz", gzip.compress(b"first\n") + gzip.compress(b"a " * 5_000_000) * (megabytes // 10)
    )
    _, errors = boxed("--memory 384M", "text", source, "-o", tmp_path / "out", "-t", bert, status=1)
    assert f"line 2: {message}" in errors


@pytest.mark.parametrize(("distinct", "status"), [(True, 1), (False, 0)])
def test_parquet_with_long_texts_fits_or_is_refused(tmp_path, bert, distinct, status):
    texts = [f"{number * distinct} " + "a heron " * 50_000 for number in range(400)]
    pq.write_table(pa.table({"text": texts}), tmp_path / "in.parquet")
    summary, errors = boxed(
        "--memory 384M", "text", tmp_path / "in.parquet", "-o", tmp_path / "out", "-t", bert, status=status
    )
    assert summary["rows"] == 400 if summary else "to decode the input" in errors


def test_a_transform_that_returns_far_more_than_it_gets(tmp_path, bert):
    options = ("--transform", "support.hooks:expand", "--max-length", 8)
    summary, _ = boxed(
        "--memory 256M", "text", write(tmp_path / "in.txt", "a\n" * 1500), "-o", tmp_path / "out", "-t", bert, *options
    )
    assert summary["rows"] == 1500


def test_millions_of_windows_of_one_record_say_what_they_need(tmp_path, bert):
    options = ("--max-length", 8, "--overflow", "window", "--overlap", 5)
    source = write(tmp_path / "in.txt", "a heron " * 2_000_000)
    _, errors = boxed("--memory 256M", "text", source, "-o", tmp_path / "out", "-t", bert, *options, status=1)
    assert "line 1: encoding this record needs about" in errors


def test_a_finished_output_may_be_read_only(corpus, job, tmp_path):
    script = '"$@" >/dev/null; mount --bind "$OUT" "$OUT"; mount -o remount,bind,ro "$OUT"; '
    script += '"$@"; ! "$@" --max-length 9 --overwrite'
    done = commands.run(*job("plain"), prefix=with_mounts(script), env={"OUT": str(tmp_path / "out")})
    assert json.loads(done.stdout)["digest"] == corpus.digest and "Read-only file system" in done.stderr


def test_a_neighbour_that_takes_memory(novels, tmp_path, bert):
    neighbour = (
        "import time\ntime.sleep(1)\nheld = []\nfor _ in range(54): held.append(b'x' * 5 * 2**20); "
        "time.sleep(0.06)\ntime.sleep(99)"
    )
    shell = f'{shlex.join([sys.executable, "-c", neighbour])} & "$@"; status=$?; kill $!; exit $status'
    source = write(tmp_path / "in.jsonl", novels.read_bytes() * 10)
    summary, _ = boxed(
        "--memory 420M --cpus 2", "text", source, "-o", tmp_path / "out", "-t", bert, "--workers", 2, shell=shell
    )
    assert (summary["rows"], summary["plan"]["workers"], summary["retries"]) == (10 * 45_584, 1, 0)


def test_shm_that_fills_up_during_the_run(corpus, job, tmp_path):
    script = 'mount -t tmpfs -o size=64M none /dev/shm; (while [ ! -e "$GATE/reached" ]; do sleep 0.02; done; '
    script += (
        'while [ ! -e "$GATE/done" ]; do cat /dev/zero >>/dev/shm/full 2>/dev/null || touch "$GATE/open"; done) & '
    )
    script += '"$@" && status=0 || status=$?; touch "$GATE/done"; wait; exit $status'
    source = write(tmp_path / "in.gz", corpus.inputs["gzip"].read_bytes() * 20)
    arguments = [
        source if part == corpus.inputs["gzip"] else part for part in job("gzip", "--transform", "support.hooks:hold")
    ]
    done = commands.run(*arguments, prefix=with_mounts(script), env={"GATE": str(tmp_path), "HOLD_AT": "3"})
    assert json.loads(done.stdout)["rows"] == 80_000 and "staged on disk" in done.stderr


@pytest.mark.parametrize("kind", ["plain", "gzip"])
def test_a_full_disk_and_then_room(corpus, job, tmp_path, kind):
    (tmp_path / "out").mkdir()
    script = 'mount -t tmpfs -o size=3M none "$OUT"; if "$@" --workers 1; then exit 9; fi; '
    script += 'mount -o remount,size=64M "$OUT"; "$@"'
    done = commands.run(*job(kind), prefix=with_mounts(script), env={"OUT": str(tmp_path / "out")})
    summary = json.loads(done.stdout)
    assert "the disk is full" in done.stderr and summary["digest"] == corpus.digest and summary["shards_reused"] >= 1


def test_as_another_user_with_a_read_only_root(corpus, bert):
    """The user keeps only the right to read, since the interpreter may be in root's home."""
    script = "mount -t tmpfs -o mode=777 none /mnt; mount -o remount,bind,ro /; mount -o remount,bind,ro /dev/shm; "
    script += "exec setpriv --reuid 12345 --regid 12345 --clear-groups "
    script += '--inh-caps +dac_read_search --ambient-caps +dac_read_search "$@"'
    command = ("--", "sh", "-c", 'test ! -w /tmp && stat -c %u "$SILO_DATA/manifest.json"')
    done = commands.run(
        "text",
        corpus.inputs["gzip"],
        "-o",
        "/mnt/out",
        "-t",
        bert,
        *command,
        prefix=with_mounts(script),
        env={"HOME": "/none"},
    )
    assert corpus.digest in done.stdout and done.stdout.endswith("12345\n")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_as_pid_1(start, tmp_path, name):
    needs.need(os.geteuid() == 0, "a PID namespace needs root")
    # The shell leaves an orphan behind, and then becomes silo.
    prefix = [
        "unshare",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
        '(sleep 0.1 &); exec "$@"',
        "sh",
    ]
    running = start("plain", "--transform", "support.hooks:hold", env={"HOLD_AT": "3"}, prefix=prefix)
    wait_for((tmp_path / "reached").exists)
    init = running.workers()[0].parent()
    wait_for(lambda: len(init.children()) == len(running.workers()), 5)
    init.send_signal(getattr(signal, name))
    assert running.finish(5) == 128 + getattr(signal, name)


def test_a_tight_run_leaves_no_page_cache(novels, tmp_path, bert):
    needs.need(
        subprocess.run(["stat", "-fc", "%T", tmp_path], capture_output=True, check=True).stdout != b"tmpfs\n",
        "needs a disk",
    )
    source = write(tmp_path / "in.jsonl", novels.read_bytes() + jsonl(["last"]))
    os.sync()
    data = silo.prepare(source, tmp_path / "out", tokenizer=bert, memory="256M")
    cached = subprocess.check_output(
        ["fincore", "--bytes", "--noheadings", "--output", "RES", source, *data.path.glob("*.arrow")]
    )
    assert sum(map(int, cached.split())) < source.stat().st_size / 4


def _many_rows(path):
    cells = ["text", *(f"note {at}" for at in range(400_000))]
    return workbook(path, (row(at, text_cell(cell), attributes=ROW_ATTRIBUTES) for at, cell in enumerate(cells, 1)))


def _huge_cell(path):
    return workbook(path, [row(1, text_cell("text")), row(2, text_cell("a " * 50_000_000))])


def _huge_title(path):
    paragraphs = [{"context": "a", "qas": [{"question": "?", "answers": []}]}] * 200
    return write(path, json.dumps({"data": [{"title": "t" * 5_000_000, "paragraphs": paragraphs}]}))


def _long_spans(path):
    return write(path, [{"text": "to Ulm " * 640_000, "label": [[3, 6, "LOC"]]}])


@pytest.mark.parametrize(
    ("task", "name", "make", "refusal"),
    [
        ("text", "a.xlsx", _many_rows, None),
        ("text", "a.xlsx", _huge_cell, "a row of over"),
        ("qa", "a.json", _huge_title, "expected a title"),
        ("words", "a.jsonl", _long_spans, "memory"),
    ],
)
def test_small_files_that_grow_fit_or_are_refused(tmp_path, bert, task, name, make, refusal):
    job = task, make(tmp_path / name), "-o", tmp_path / "out", "-t", bert
    summary, errors = boxed("--memory 256M", *job, status=1 if refusal else 0)
    assert refusal in errors if refusal else summary["rows"] == 400_000


def test_a_long_value_that_a_dictionary_repeats(tmp_path, bert):
    column = pa.DictionaryArray.from_arrays([0] * 60, ["tea " * 1_250_000])
    pq.write_table(pa.table({"text": column}), tmp_path / "a.parquet", compression="zstd", store_schema=False)
    job = "text", tmp_path / "a.parquet", "-o", tmp_path / "out", "-t", bert
    _, errors = boxed("--memory 256M", *job, status=None)
    assert "silo: error" not in errors or "to decode the input" in errors
    assert boxed("--memory 384M", *job)[0]["rows"] == 60

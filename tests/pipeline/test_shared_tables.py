"""Workers map one compiled tokenizer, and a tokenizer that cannot be compiled says why."""

import json
import os
import signal

import pytest

import silo
from support import commands
from support.commands import Running, wait_for
from support.pipelines import split
from support.reference import BERT, GPT2, Reference, edited, reference
from support.texts import column, sentences, write

pytestmark = pytest.mark.thorough

LOOK = "support.hooks:look_around"


def test_workers_map_the_same_pages_and_never_import_tokenizers(corpus, prepare):
    data = prepare(corpus.inputs["plain"], silo.Text(keep=["seen"]), transform=LOOK, workers=2)
    seen = [row["seen"] for row in data]
    assert len({pid for pid, _, _ in seen}) == 2 and not any(imported for _, imported, _ in seen)
    (mode, _), *others = {tuple(mapping) for _, _, mappings in seen for mapping in mappings}
    assert mode == "r--s" and not others


def test_without_files_in_memory_the_tables_pass_through_the_output(corpus, prepare, monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    data = prepare(corpus.inputs["plain"], workers=2)
    assert (data.summary["digest"], data.summary["encoder"]) == (corpus.digest, "kernel")
    assert sorted(os.listdir(data.path / ".silo")) == ["lock", "statistics.jsonl"]


def test_an_unknown_pattern_takes_tokenizers_and_the_summary_says_why(tmp_path):
    def change(config):
        config["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [split(r"\S+ \S+"), config["pre_tokenizer"]]}

    path, texts = edited(GPT2, tmp_path, change), sentences(50)
    job = ("text", write(tmp_path / "in.jsonl", texts), "-o", tmp_path / "out", "-t", path)
    assert "tokenizers alone, because silo's encoder does not know" in commands.run(*job).stdout
    data = silo.open(tmp_path / "out")
    assert data.summary["encoder"] == "tokenizers" and "'Split' with the pattern" in data.summary["encoder_reason"]
    assert column(data) == list(map(Reference(path).ids, texts))


def test_one_tokenizer_of_two_is_compiled(prepare, tmp_path):
    target = edited(BERT, tmp_path, lambda config: config.update(normalizer={"type": "Nmt"}))
    records = [{"source": "A heron.", "target": "ein reiher."}]
    data = prepare(records, silo.Parallel(target_tokenizer=target), GPT2, workers=2)
    assert column(data, "source_ids") == [reference(GPT2).ids("A heron.")]
    assert (
        column(data, "target_ids") == [reference(BERT).ids("ein reiher.")] and "Nmt" in data.summary["encoder_reason"]
    )


@pytest.fixture
def large(corpus, tmp_path):
    """Large enough for workers to be started before the plan is made."""
    return write(tmp_path / "large.jsonl", corpus.content * 4)


def test_workers_that_start_early_do_the_work(large, tmp_path, bert, prepare):
    with Running("text", large, "-o", tmp_path / "out", "-t", bert, "--json") as running:
        pids = set()
        while running.process.poll() is None:
            pids |= {worker.pid for worker in running.workers()}
        summary = running.summary()
    assert len(pids) == summary["plan"]["workers"] and summary["digest"] == prepare(large).summary["digest"]


@pytest.mark.parametrize("ending", ["an error", "SIGINT", "SIGKILL"])
def test_workers_that_start_early_end_with_a_run_that_never_begins(large, tmp_path, ending):
    os.mkfifo(tokenizer := tmp_path / "slow.json")
    with Running("text", large, "-o", tmp_path / "out", "-t", tokenizer) as running:
        wait_for(running.workers)
        with tokenizer.open("w") as pipe:
            if ending == "an error":
                pipe.write(json.dumps({}))
                pipe.close()
            else:  # The pipe stays open and empty, so nothing but the signal can end the run.
                running.process.send_signal(getattr(signal, ending))
            assert running.finish() == {"an error": 1, "SIGINT": 130, "SIGKILL": -9}[ending]
    assert "Traceback" not in running.stderr

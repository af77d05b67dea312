"""A bucket as the output: through kills, restarts and rivals."""

import json
import os
import random
import signal
import time
from functools import partial

import pytest

import silo
from silo.files.bucket import lease
from silo.files.bucket.path import RemotePath
from silo.output.slices import Slices
from silo.preparing.work import Preparing
from support import commands, servers
from support.collections import beir_folder, by_name, collection, expected
from support.commands import Running, wait_for
from support.texts import write


@pytest.fixture
def job(uploaded, prefix, bert):
    return ("text", f"{uploaded}/all.jsonl", "-o", prefix, "-t", bert, "--json", "--transform", "support.hooks:hold")


@pytest.fixture
def held(job, s3, prefix, tmp_path):
    """A run whose last span waits, once the receipt of another is in the bucket."""
    with Running(*job, "--workers", 2, env={"GATE": str(tmp_path), "HOLD_AT": "3900"}) as running:
        wait_for((tmp_path / "reached").exists)
        wait_for(lambda: sum("journal" in name for name in s3.names(prefix)) > 1)
        yield running


def assert_only_the_dataset(s3, prefix):
    manifest = s3.read(f"{prefix}/manifest.json")
    shards = json.loads(manifest)["shards"]
    files = {
        "manifest.json",
        "tokenizer.json",
        ".silo/statistics.jsonl",
        *(name for shard in shards for name in (shard["file"], f"outline-{shard['outline']}")),
    }
    assert set(s3.names(prefix)) == files
    assert servers.SECRET.encode() not in manifest and servers.KEY.encode() not in manifest
    assert "all whole" in commands.run("verify", prefix).stdout


def test_a_killed_run_keeps_its_shards(held, job, s3, prefix, corpus):
    held.process.kill()
    assert held.finish() == -signal.SIGKILL
    with pytest.raises(silo.DatasetError, match="unfinished"):
        silo.open(prefix)
    # As from a worker whose receipt never came.
    s3.write(f"{prefix}/part-0000000-000000000000123-0123abcd.arrow", b"lost")
    again = commands.run(*job, "--workers", 1)
    summary = json.loads(again.stdout)
    assert summary["digest"] == corpus.digest and summary["shards_reused"] > 0 and "waiting" in again.stderr
    assert_only_the_dataset(s3, prefix)


def test_a_run_and_a_loader_outlast_a_restart_of_the_server(held, s3, prefix, corpus, uploaded, tmp_path):
    s3.upload(corpus.local, f"{prefix}-copy")
    batches = iter(silo.Loader(silo.open(f"{prefix}-copy"), batch_size=500, shuffle=False, prefetch=False))
    records = silo.read(f"{uploaded}/all.jsonl")
    first_batch, first_record = next(batches), next(records)
    s3.stop()
    (tmp_path / "open").touch()
    with s3.starting():
        found = [first_batch, *batches], [first_record, *records]
    expected = silo.Loader(silo.open(corpus.local), batch_size=500, shuffle=False)
    assert [batch["input_ids"].tolist() for batch in found[0]] == [batch["input_ids"].tolist() for batch in expected]
    assert found[1] == corpus.records
    assert held.summary()["digest"] == corpus.digest
    assert_only_the_dataset(s3, prefix)


def test_a_second_run_waits_and_reuses(held, job, s3, prefix, corpus, tmp_path):
    with Running(*job) as second:
        assert b"another process is writing" in second.process.stderr.readline()
        (tmp_path / "open").touch()
        first, again = held.summary(), second.summary()
    assert first["digest"] == again["digest"] == corpus.digest and again["shards_reused"] == first["shards"]
    assert_only_the_dataset(s3, prefix)


def test_a_run_that_was_taken_for_dead_does_not_publish(held, s3, prefix, tmp_path, monkeypatch):
    held.process.send_signal(signal.SIGSTOP)
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 0.5)
    lease.Lease(RemotePath.parse(f"{prefix}/.silo/lock"), lambda: None)
    held.process.send_signal(signal.SIGCONT)
    (tmp_path / "open").touch()
    assert held.finish() == 1 and "another run has taken over" in held.stderr
    assert "manifest.json" not in s3.names(prefix)


def test_a_stopped_run_gives_up_its_lease(held, s3, prefix):
    held.process.terminate()
    assert held.finish() == 128 + signal.SIGTERM and ".silo/lock" not in s3.names(prefix)


def test_reruns_with_more_inputs_other_options_and_only_the_right_to_read(s3, prefix, prepare, tmp_path, monkeypatch):
    first, second = (write(tmp_path / name, f"a {name}\n") for name in ("a.txt", "b.txt"))
    prepare(second, out=prefix)
    both = prepare([first, second], out=prefix)
    assert both.summary["shards_reused"] == 1 and both.origin(1) == (str(second), 0)
    assert both.summary["digest"] == prepare([first, second]).summary["digest"]
    assert_only_the_dataset(s3, prefix)
    with pytest.raises(silo.OutputError, match="max_length was not given, now 3"):
        prepare([first, second], silo.Text(max_length=3), out=prefix)
    assert len(prepare([first, second], silo.Text(max_length=3), out=prefix, overwrite=True)[0]["input_ids"]) == 3
    assert_only_the_dataset(s3, prefix)
    assert len(silo.prepare(first, tmp_path / "dev", like=prefix)[0]["input_ids"]) == 3

    monkeypatch.setenv("AWS_ACCESS_KEY_ID", servers.READER_KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", servers.READER_SECRET)
    assert prepare([first, second], silo.Text(max_length=3), out=prefix).summary["shards_reused"] == 2
    with pytest.raises(silo.StorageError, match="access was refused"):
        prepare([first, second], out=prefix, overwrite=True)


def test_bad_records_are_listed_and_a_foreign_prefix_is_left_alone(s3, prefix, prepare, tmp_path):
    source = write(tmp_path / "a.jsonl", '{"text": "a"}\n{"text": 5}\n')
    for _ in range(2):
        assert prepare(source, out=prefix, on_bad="skip").summary["rejected"] == 1
        assert json.loads(s3.read(f"{prefix}/rejected.jsonl"))["line"] == 2
    s3.write(f"{prefix}-other/notes.txt", b"mine")
    with pytest.raises(silo.OutputError, match="is not silo's folder"):
        prepare(["a"], out=f"{prefix}-other")
    assert s3.names(f"{prefix}-other") == ["notes.txt"]


def test_a_damaged_shard_is_never_served_and_is_rebuilt(s3, prefix, prepare, tmp_path):
    source = write(tmp_path / "a.txt", "a heron\n")
    expected = prepare(source, out=prefix).summary["digest"]
    name = next(f"{prefix}/{name}" for name in s3.names(prefix) if name.endswith(".arrow"))
    s3.write(name, s3.read(name).replace((101).to_bytes(2, "little"), b"zz"))
    with pytest.raises(silo.DatasetError, match="its checksum differs"):
        silo.open(prefix)[0]
    assert name in commands.run("verify", prefix, status=1).stderr
    again = prepare(source, out=prefix)
    assert (again.summary["digest"], again.summary["shards_reused"], again[0]["input_ids"][0]) == (expected, 0, 101)


def test_the_entrypoint_passes_the_address_on(prefix, bert, tmp_path):
    source = write(tmp_path / "a.txt", "a heron\n")
    assert (
        commands.run("text", source, "-o", prefix, "-t", bert, "--quiet", "--", "printenv", "SILO_DATA").stdout
        == prefix + "\n"
    )


def test_an_interrupted_upload_is_not_stored_in_part(s3, prefix, request):
    # A job in the background starts with SIGINT ignored.
    request.addfinalizer(
        partial(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
    )

    def blocks():
        yield b"first "
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.2)
        yield b"last"

    with pytest.raises(KeyboardInterrupt):
        RemotePath.parse(f"{prefix}/a").write(blocks)
    assert wait_for(lambda: s3.names(prefix)) == ["a"] and s3.read(f"{prefix}/a") == b"first last"


@pytest.mark.parametrize("count", [1, 3, 64])
def test_slices_share_only_the_bucket(s3, prefix, uploaded, corpus, bert, monkeypatch, count):
    monkeypatch.setattr(lease, "_SETTLING_SECONDS", 0.01)
    numbers = random.Random(count).sample(range(count), count)
    for number in [numbers[0], *numbers]:
        last = silo.prepare(f"{uploaded}/all.jsonl", prefix, tokenizer=bert, slice=f"{number}/{count}", workers=1)
    assert last["digest"] == corpus.digest and last["shards_reused"] == last["shards"] >= count
    assert_only_the_dataset(s3, prefix)


def test_a_plain_run_finishes_for_a_killed_slice(job, s3, prefix, corpus, tmp_path):
    assert not json.loads(commands.run(*job, "--slice", "0/2").stdout)["published"]
    with Running(*job, "--slice", "1/2", "--workers", 2, env={"GATE": str(tmp_path), "HOLD_AT": "3900"}):
        wait_for((tmp_path / "reached").exists)
        wait_for(lambda: sum("1-of-2/.silo/journal" in name for name in s3.names(prefix)) > 1)
    summary = json.loads(commands.run(*job).stdout)
    assert summary["digest"] == corpus.digest and summary["shards"] > summary["shards_reused"] > 2
    assert_only_the_dataset(s3, prefix)


def test_a_plain_run_takes_what_a_slice_makes_while_it_waits(job, s3, prefix, tmp_path):
    gate = {"GATE": str(tmp_path), "HOLD_AT": "3"}
    with Running(*job, "--slice", "0/2", "--workers", 1, env=gate) as held:
        wait_for((tmp_path / "reached").exists)
        with Running(*job) as plain:
            assert b"a slice of" in plain.process.stderr.readline()
            (tmp_path / "open").touch()
            assert plain.summary()["shards_reused"] == held.summary()["slice"]["shards"]
    assert_only_the_dataset(s3, prefix)


def test_a_slice_that_ends_after_the_publishing_leaves_nothing(s3, prefix, uploaded, bert, monkeypatch):
    source, begin = f"{uploaded}/all.jsonl", Preparing.begin

    def overtaken(work):
        monkeypatch.setattr(Preparing, "begin", begin)
        with monkeypatch.context() as patch:  # As if the plain run had looked before this slice was there.
            patch.setattr(Slices, "runs", lambda _: [])
            silo.prepare(source, prefix, tokenizer=bert)
        begin(work)

    monkeypatch.setattr(Preparing, "begin", overtaken)
    assert silo.prepare(source, prefix, tokenizer=bert, slice="1/3")["published"]
    assert_only_the_dataset(s3, prefix)


def test_questions_and_their_corpus_in_a_bucket_and_back(prefix, tmp_path, bert):
    made = collection()
    folder, task = beir_folder(made, tmp_path / "beir"), silo.Retrieval(run=tmp_path / "run.txt")
    for _ in range(2):
        data = silo.prepare(folder, f"{prefix}/all", task, tokenizer=bert)
    assert data.summary["shards_reused"] == 1
    there, here = silo.save(data[:], f"{prefix}/copy"), silo.save(data[:], tmp_path / "here")
    for own in (data, there, here):
        assert by_name(own) == expected(made)
        assert next(iter(silo.Loader(own, max_tokens=400))).passages[0, 0] in made.corpus

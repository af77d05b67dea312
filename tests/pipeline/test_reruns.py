import errno
import fcntl
import gzip
import json
import multiprocessing
import os
import shutil
import time

import pytest

import silo
from silo.output import folder as folder_module
from support import commands
from support.commands import wait_for
from support.reference import BERT, BERT_CASED, edited
from support.texts import column, jsonl, sentences, write


@pytest.fixture
def files(tmp_path):
    contents = [jsonl(sentences(200, seed)) for seed in range(3)]
    contents[1] = gzip.compress(contents[1])
    return [
        write(tmp_path / "in" / name, content)
        for name, content in zip(("a.jsonl", "b.jsonl.gz", "c.jsonl"), contents, strict=True)
    ]


@pytest.fixture
def rerun(prepare, tmp_path):
    """Prepares into one folder, and checks the result against a run from nothing. Returns (reused, shards)."""

    def rerun(inputs, task=None, **options):
        data = prepare(inputs, task, out=tmp_path / "out", **options)
        assert data.summary["digest"] == prepare(inputs, task, **options).summary["digest"]
        assert len(list(data.path.rglob("*.arrow"))) == data.summary["shards"]
        return data.summary["shards_reused"], data.summary["shards"]

    return rerun


def snapshot(folder):
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in folder.rglob("*") if path.is_file()}


def test_untouched_inputs_are_not_read_and_nothing_is_written(rerun, files, tmp_path, prepare, monkeypatch):
    assert rerun(files) == (0, 3)
    before = snapshot(tmp_path / "out")
    monkeypatch.setattr("silo.preparing.reuse.unchanged_parts", None)
    assert prepare(files, out=tmp_path / "out", memory="130M", workers=7).summary["shards_reused"] == 3
    assert snapshot(tmp_path / "out") == before


def test_touched_and_moved_inputs_are_known_by_content(rerun, files, tmp_path):
    rerun(files)
    for file in files:
        file.touch()
    assert rerun(files) == (3, 3)
    moved = [shutil.copy(file, tmp_path / f"renamed-{file.name}") for file in files]
    shutil.rmtree(tmp_path / "in")
    assert rerun(moved) == (3, 3)
    assert silo.open(tmp_path / "out").origin(0) == (str(moved[0]), 0)


def test_only_edited_and_added_inputs_are_redone(rerun, files, tmp_path):
    rerun(files)
    # An edit that keeps the size, both ends and the modification time.
    stat, content = files[0].stat(), files[0].read_bytes()
    write(files[0], content[:8000] + content[8000:].replace(b"heron", b"egret", 1))
    os.utime(files[0], ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert rerun(files) == (2, 3)
    assert rerun([write(tmp_path / "first.txt", "a new line\n"), *files]) == (3, 4)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.csv"])
def test_a_grown_file_keeps_its_early_shards(rerun, divide, tmp_path, name):
    def content(count):
        plain = ("text\n" + "\n".join(sentences(count))).encode() if name == "a.csv" else jsonl(sentences(count))[:-1]
        return gzip.compress(plain) if name.endswith("gz") else plain

    divide(4000, 1000)
    _, shards = rerun(write(tmp_path / name, content(200)))
    assert shards > 3 and rerun(write(tmp_path / name, content(300)))[0] == shards - 1


def test_a_changed_header_redoes_the_whole_file(rerun, divide, tmp_path):
    divide(2000, 1000)
    rows = "".join(f"{text},other\n" for text in sentences(200))
    rerun(write(tmp_path / "a.csv", "text,note\n" + rows))
    assert rerun(write(tmp_path / "a.csv", "note,text\n" + rows))[0] == 0


def test_many_small_files_redo_only_the_shards_they_share(rerun, divide, tmp_path):
    divide(3000, 1000)
    for number in range(60):
        content = jsonl(sentences(4, number))
        write(tmp_path / "in" / f"{number:02}.jsonl.gz", gzip.compress(content) if number % 2 else content)
    _, shards = rerun(tmp_path / "in")
    write(tmp_path / "in" / "30.jsonl.gz", ["edited"])
    (tmp_path / "in" / "41.jsonl.gz").touch()
    assert 5 < shards < 30 and rerun(tmp_path / "in")[0] == shards - 1


def test_iterables_are_read_again_but_not_encoded_again(rerun, divide):
    divide(4000, 1000)
    texts = sentences(300)
    _, shards = rerun(texts)
    assert rerun(texts) == (shards, shards)
    texts[150] = texts[150].replace(texts[150][0], "#", 1)
    assert rerun(texts) == (shards - 1, shards)
    assert rerun(texts[:100])[0] > 0 and rerun(["other", *texts])[0] == 0


def test_differences_are_named_and_nothing_is_touched(rerun, files, tmp_path, prepare):
    def swap_two_ids(config):
        vocabulary = config["model"]["vocab"]
        vocabulary["the"], vocabulary["and"] = vocabulary["and"], vocabulary["the"]

    rerun(files)
    before = snapshot(tmp_path / "out")
    for inputs, task, tokenizer, message in [
        (files, silo.Text(max_length=8), BERT, "max_length was not given, now 8"),
        (files, None, edited(BERT, tmp_path / "swapped", swap_two_ids), "tokenizer's content differs"),
        (files[:2], None, BERT, "c.jsonl was removed"),
        (files[::-1], None, BERT, "reordered"),
    ]:
        with pytest.raises(silo.OutputError, match=f"{message}.*overwrite=True"):
            prepare(inputs, task, tokenizer, out=tmp_path / "out")
    assert snapshot(tmp_path / "out") == before
    assert rerun(files[::-1], overwrite=True) == (3, 3)
    assert rerun(files[:1], tokenizer=BERT_CASED, overwrite=True) == (0, 1)


def test_a_dataset_stays_whole_while_its_replacement_fails(prepare, files, tmp_path):
    old = prepare(files, out=tmp_path / "out")
    rows, names = column(old), sorted(old.path.glob("*.arrow"))
    bad = write(tmp_path / "bad.jsonl", "{oops\n")
    with pytest.raises(silo.InputError):
        prepare([*files, bad], silo.Text(max_length=8), out=old.path, overwrite=True)
    assert column(silo.open(old.path)) == rows and sorted(old.path.rglob("*.arrow")) == names
    write(bad, ["mended"])
    assert prepare([*files, bad], silo.Text(max_length=8), out=old.path, overwrite=True).summary["shards_reused"] == 3


@pytest.mark.parametrize("replacing", [False, True])
def test_a_crash_at_every_step_of_the_store(prepare, files, tmp_path, monkeypatch, replacing):
    """Copies the folder as it stands before each change to the disk, and goes on from every copy."""
    out, task, copies = tmp_path / "out", silo.Text(max_length=8), []
    digests = {prepare(files[1:], out=out).summary["digest"]} if replacing else set()
    with monkeypatch.context() as patch:
        for name in ("fsync", "replace", "link", "unlink"):

            def copy_first(*arguments, real=getattr(os, name), **options):  # noqa: B008
                copies.append(shutil.copytree(out, tmp_path / f"crash{len(copies)}"))
                return real(*arguments, **options)

            patch.setattr(os, name, copy_first)
        digest = prepare(files, task, out=out, overwrite=True).summary["digest"]
    assert len(copies) > 15
    for copy in copies:
        if replacing or (copy / "manifest.json").exists():
            assert len(column(silo.open(copy))) and silo.open(copy).summary["digest"] in digests | {digest}
        assert prepare(files, task, out=copy, overwrite=True).summary["digest"] == digest
        assert sorted(os.listdir(copy)) == sorted(os.listdir(out)) and set(os.listdir(copy / ".silo")) == {
            "lock",
            "statistics.jsonl",
        }


def test_a_torn_journal_line_loses_only_its_shard(prepare, files, tmp_path):
    bad = write(tmp_path / "bad.jsonl", "{oops\n")
    with pytest.raises(silo.InputError):
        prepare([*files, bad], out=tmp_path / "out")
    with pytest.raises(silo.DatasetError, match=r"unfinished\. Run the command"):
        silo.open(tmp_path / "out")
    journal = tmp_path / "out" / ".silo" / "journal.jsonl"
    next(journal.parent.parent.glob("part-0000002-*")).unlink()
    os.truncate(journal, journal.stat().st_size - 40)
    assert prepare([*files, bad], out=tmp_path / "out", on_bad="skip").summary["shards_reused"] == 2


def test_other_peoples_files_are_never_touched(prepare, rerun, files, tmp_path):
    for name in ("notes.txt", "manifest.json", "part-0.arrow"):
        theirs = write(tmp_path / f"has-{name}" / name, "{}")
        with pytest.raises(silo.OutputError, match=r"not silo's folder|other program's"):
            prepare(files, out=theirs.parent, overwrite=True)
        assert os.listdir(theirs.parent) == [name]
    out = prepare(files).path
    theirs = [write(out / "mine.arrow", "mine"), write(out / "notes" / "a.txt", "mine")]
    prepare(files[:1], silo.Text(max_length=8), out=out, overwrite=True)
    assert [path.read_text() for path in theirs] == ["mine", "mine"] and len(list(out.glob("part-*"))) == 1


def test_an_output_inside_the_input_folder_is_not_read(prepare, files, tmp_path):
    for reused in (0, 3):
        assert prepare(tmp_path / "in", out=tmp_path / "in" / "out").summary["shards_reused"] == reused


@pytest.mark.parametrize("damage", ["missing", "cut short", "damaged", "tokenizer"])
def test_damage_is_found_and_rebuilt(rerun, files, tmp_path, damage):
    rerun(files)
    out = tmp_path / "out"
    assert "all whole" in commands.run("verify", out).stdout
    target = out / "tokenizer.json" if damage == "tokenizer" else sorted(out.glob("*.arrow"))[1]
    content = target.read_bytes()
    target.unlink()
    if damage != "missing":
        write(target, content[:-9] if damage == "cut short" else content[:2000] + b"\xff\xfe" + content[2002:])
    if damage in ("missing", "cut short"):
        with pytest.raises(silo.DatasetError, match=f"{target.name} is {damage}"):
            silo.open(out)
    assert target.name in commands.run("verify", out, status=1).stderr
    assert rerun(files) == (3 if damage == "tokenizer" else 2, 3)
    assert "all whole" in commands.run("verify", out).stdout


def test_a_deleted_manifest_leaves_no_stale_shard(rerun, divide, files, tmp_path):
    rerun(files)
    (tmp_path / "out" / "manifest.json").unlink()
    divide(5000, 1000)
    assert rerun(files)[0] == 0


def test_settings_beside_the_tokenizer_and_a_lower_limit_are_heeded(prepare, rerun, files, tmp_path):
    tokenizer = edited(BERT, tmp_path / "tokenizer", lambda config: None)
    assert prepare(files, tokenizer=tokenizer, out=tmp_path / "out").special_ids["eos"] == 102
    write(tmp_path / "tokenizer" / "tokenizer_config.json", '{"eos_token": "[MASK]"}')
    assert prepare(files, tokenizer=tokenizer, out=tmp_path / "out").special_ids["eos"] == 103
    out = prepare(["short", "long " * 300]).path
    assert len(prepare(["short", "long " * 300], out=out, on_bad="skip", max_record_bytes="1K")) == 1


def test_a_process_forked_during_a_run_does_not_keep_its_lock(prepare, corpus, tmp_path):
    child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600], daemon=True)

    def records():
        yield from corpus.records
        child.start()

    try:
        prepare(records(), out=tmp_path / "out")
        with (tmp_path / "out" / ".silo" / "lock").open() as lock:
            assert fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB) is None and child.is_alive()
    finally:
        child.kill()


def test_an_output_that_cannot_be_made_is_no_wait(prepare):
    with pytest.raises(silo.OutputError, match="cannot be written"):
        prepare(["a heron"], out="/proc/absent/out")


def test_a_newer_format_is_neither_read_nor_replaced(prepare, files):
    path = prepare(files).path / "manifest.json"
    write(path, json.dumps(json.loads(path.read_text()) | {"format_version": 99, "shards": "elsewhere"}))
    for attempt in (lambda: silo.open(path.parent), lambda: prepare(files, out=path.parent, overwrite=True)):
        with pytest.raises(silo.DatasetError, match=r"version 99.*Upgrade"):
            attempt()


def test_a_manifest_cannot_point_outside_its_folder(prepare, files, tmp_path):
    path = prepare(files).path / "manifest.json"
    write(path, path.read_text().replace('"file":"part', '"file":"../in/a.jsonl","was":"', 1))
    with pytest.raises(silo.OutputError, match="inside its folder"):
        prepare(files[1:], out=path.parent, overwrite=True)
    assert files[0].exists()


def test_a_file_system_without_locks_or_links(prepare, rerun, files, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    rerun(files[1:])
    monkeypatch.setattr(folder_module.os, "link", refuse)
    assert rerun(files) == (2, 3)
    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(silo.OutputError, match="cannot lock files"):
        prepare(files)


@pytest.mark.slow
@pytest.mark.parametrize("holder_dies", [False, True])
def test_eight_ranks_one_writer(corpus, start, tmp_path, holder_dies):
    hold = ("--transform", "support.hooks:hold")
    first = start("plain", *hold, env={"HOLD_AT": "3"})
    wait_for((tmp_path / "reached").exists)
    others = [start("plain", *hold) for _ in range(7)]
    for other in others:
        assert b"waiting" in other.process.stderr.readline()
    if holder_dies:
        first.process.kill()
    (tmp_path / "open").touch()
    summaries = [running.summary() for running in others + [first] * (not holder_dies)]
    assert {summary["digest"] for summary in summaries} == {corpus.digest}
    assert sum(summary["shards_reused"] < summary["shards"] for summary in summaries) == 1

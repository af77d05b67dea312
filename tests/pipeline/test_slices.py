"""The processes of a job array share only the output, and together make what one process makes."""

import os
import random
import signal

import pytest

import silo
from support import commands
from support.commands import Running, wait_for
from support.copies import listed
from support.filtering import article, menu
from support.layouts import LAYOUTS, laid_out
from support.texts import jsonl, sentences, write

RECORDS = [{"id": str(at), "text": f"{text}\n{at}"} for at, text in enumerate(sentences(600, most=60))]


def all_slices(run, count, seed=0):
    """Runs each slice once, in a random order, and gives the summaries in that order."""
    return [run(slice=f"{number}/{count}") for number in random.Random(seed).sample(range(count), count)]


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.mark.thorough
@pytest.mark.parametrize("layout", LAYOUTS)
def test_slices_are_even_and_the_last_publishes(prepare, tmp_path, divide, layout):
    inputs, out = laid_out(tmp_path / "in", RECORDS, layout), tmp_path / "array"
    whole = prepare(inputs, silo.Text(keep=["id"]))
    divide(12_000, 4000)
    found = all_slices(lambda **own: prepare(inputs, silo.Text(keep=["id"]), out=out, **own), 3)
    assert [summary["published"] for summary in found] == [False, False, True]
    shares = [summary["slice"]["records"] for summary in found]
    assert sum(shares) == 600 and max(shares) < (260 if layout == "mixed" else 225)
    assert found[-1]["digest"] == whole.summary["digest"]
    assert found[-1]["shards_reused"] == found[-1]["shards"]  # The publisher had nothing to make up for.
    assert list(silo.open(out).records()) == list(whole.records())
    assert not (out / ".silo/slices").exists()
    commands.run("verify", out)


@pytest.mark.parametrize("count", [1, 64])
def test_more_slices_than_records_and_repeated_ones(prepare, tmp_path, count):
    source, out = write(tmp_path / "in.jsonl", RECORDS[:40]), tmp_path / "array"
    numbers = random.Random(1).sample(range(count), count)
    for number in [*numbers[:3], *numbers]:
        last = prepare(source, out=out, slice=f"{number}/{count}")
    assert last["published"] and last["digest"] == prepare(source).summary["digest"]
    before = files_in(out)
    assert prepare(source, out=out, slice=f"0/{count}")["published"] and files_in(out) == before


def test_a_plain_rerun_does_only_what_is_missing(prepare, tmp_path):
    source, out = write(tmp_path / "in.jsonl", RECORDS), tmp_path / "array"
    for number in (3, 0):
        prepare(source, out=out, slice=f"{number}/4")
    with pytest.raises(silo.DatasetError, match="unfinished, and of its 4 slices these are not done: 1, 2"):
        silo.open(out)
    summary = prepare(source, out=out).summary
    assert (summary["shards_reused"], summary["shards"]) == (2, 3)
    assert summary["digest"] == prepare(source).summary["digest"]


def test_new_files_are_shared_out_and_the_old_dataset_stays_meanwhile(prepare, tmp_path):
    old, new = write(tmp_path / "a.jsonl", RECORDS[:500]), write(tmp_path / "b.jsonl", RECORDS[500:])
    out = prepare(old).path
    first = prepare([old, new], out=out, slice="0/2")
    assert 40 < first["slice"]["records"] < 60 and len(silo.open(out)) == 500
    assert prepare(old, out=out).summary["shards_reused"] == 1  # That leaves the slice's work alone.
    last = prepare([old, new], out=out, slice="1/2")
    assert last["shards_reused"] == last["shards"] == 3 and last["digest"] == prepare([old, new]).summary["digest"]


def test_a_run_with_nothing_to_do_leaves_the_marks_of_another_array(prepare, tmp_path):
    old, new = write(tmp_path / "a.jsonl", RECORDS[:9]), write(tmp_path / "b.jsonl", RECORDS[9:10])
    out = prepare(old).path
    assert prepare([old, new], out=out, slice="1/2")["slice"]["records"] == 0
    prepare(old, out=out)
    assert prepare([old, new], out=out, slice="0/2")["rows"] == 10


def test_an_input_that_is_edited_between_slices_is_read_again(prepare, tmp_path):
    source, out = write(tmp_path / "in.jsonl", RECORDS), tmp_path / "array"
    prepare(source, out=out, slice="0/2")
    write(source, jsonl(RECORDS).replace(b'\\n100"', b'\\n999"'))
    assert prepare(source, out=out, slice="1/2")["digest"] == prepare(source).summary["digest"]


def test_other_options_are_refused_and_overwrite_spares_the_other_slices(prepare, tmp_path):
    source, out = write(tmp_path / "in.jsonl", RECORDS), tmp_path / "array"
    prepare(source, out=out, slice="0/2", overwrite=True)
    for own in ({"slice": "1/2"}, {"slice": "0/2"}, {}):
        with pytest.raises(silo.OutputError, match=r"unfinished dataset that was prepared differently: .*max_length"):
            prepare(source, silo.Text(max_length=8), out=out, **own)
    assert prepare(source, out=out, slice="1/2", overwrite=True)["shards_reused"] == 2


def test_clean_lists_what_each_slice_left_out(tmp_path):
    lines = [jsonl([article(at) if at % 3 else menu(at)]) if at % 20 else b"{broken\n" for at in range(1, 90)]
    source, options = write(tmp_path / "in.jsonl", b"".join(lines)), {"filter": "fineweb:language=en", "on_bad": "skip"}
    whole = silo.clean(source, tmp_path / "whole", **options)
    last = all_slices(lambda **own: silo.clean(source, tmp_path / "array", **options, **own), 4)[-1]
    assert last["digest"] == whole["digest"] and last["rejected"] == 4
    for name in ("removed.jsonl", "rejected.jsonl"):
        assert (tmp_path / "array" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert silo.clean(source, tmp_path / "array", **options)["shards_reused"] == 4


@pytest.mark.parametrize(("layout", "unit"), [("lines", "line"), ("gzip", "line"), ("groups", "row")])
def test_an_error_names_the_line_in_the_file(prepare, tmp_path, layout, unit):
    records = [{"text": text["text"], "label": None if at == 554 else "a"} for at, text in enumerate(RECORDS)]
    inputs = laid_out(tmp_path / "in", records, layout)
    with pytest.raises(silo.InputError, match=f"{unit} 555: the transform raised"):
        prepare(inputs, slice="2/3", transform=lambda record: {"text": record["label"].upper()})


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ("in.txt", {"slice": "4/4"}, "I from 0 to N - 1"),
        ("in.txt", {"slice": "1"}, "I/N"),
        (["a text"], {"slice": "0/2"}, "files that every slice can read"),
        ("in.txt", {"slice": "0/2", "filter": "repeated-lines"}, "Clean in slices without it"),
    ],
)
def test_refusals(prepare, tmp_path, monkeypatch, inputs, options, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "in.txt", "a text")
    with pytest.raises(silo.OptionError, match=message):
        prepare(inputs, **options)


def test_a_folder_of_other_files_is_left_untouched(prepare, tmp_path):
    source = write(tmp_path / "in.txt", "a text")
    with pytest.raises(silo.OutputError, match="is not silo's folder"):
        prepare(source, out=tmp_path, slice="0/2")
    assert os.listdir(tmp_path) == ["in.txt"]


def test_only_the_slice_that_publishes_goes_on(tmp_path, bert):
    write(tmp_path / "in.jsonl", RECORDS + RECORDS[:5])
    steps = f'[ids]\nrun = "text"\ninputs = "in.jsonl"\ntokenizer = "{bert}"\n'
    recipe = write(tmp_path / "silo.toml", steps + '[distinct]\nrun = "dedup"\ndata = "@ids"\n')
    said = [
        commands.run("run", recipe, "--slice", f"{at}/2", "--quiet", "--", "echo", "training").stdout for at in "10"
    ]
    again = [
        commands.run("run", recipe, "--slice", f"{at}/2", "--quiet", "--", "echo", "training").stdout for at in "01"
    ]
    assert (said, again) == (["", "training\n"], ["training\n", ""])
    assert len(listed(silo.open(tmp_path / "prepared/distinct"))) >= 5


@pytest.mark.slow
def test_slices_run_at_once_and_one_is_killed(prepare, tmp_path, bert):
    records = [{"id": at, "text": text} for at, text in enumerate(sentences(9000, most=400))]
    source, out = write(tmp_path / "in.jsonl", records), tmp_path / "array"
    job = ("text", source, "-o", out, "-t", bert, "--json", "--transform", "support.hooks:hold", "--workers", 1)
    with Running(*job, "--slice", "1/3", env={"GATE": str(tmp_path), "HOLD_AT": "5800"}) as held:
        wait_for((tmp_path / "reached").exists)
        with Running(*job, "--slice", "0/3") as first, Running(*job, "--slice", "2/3") as third:
            assert not first.summary()["published"] and not third.summary()["published"]
        held.process.kill()
        assert held.finish() == -signal.SIGKILL
    with Running(*job, "--slice", "1/3") as again, Running(*job, "--slice", "0/3") as repeated:
        summary = again.summary()
        repeated.summary()
    assert summary["published"] and summary["digest"] == prepare(source).summary["digest"]
    assert "all whole" in commands.run("verify", out).stdout

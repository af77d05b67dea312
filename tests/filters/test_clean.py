"""clean writes whole records as text, keeps silo's promises, and shows what it dropped."""

import gzip
import json
import re
import signal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from support import commands
from support.commands import Running, wait_for
from support.filtering import article, menu
from support.texts import write

SPEC = "fineweb:language=en"
SCRIPT = "<script>alert(1)</script>"


@pytest.fixture
def records():
    texts = (article(number) if number % 3 else menu(number) for number in range(90))
    return [
        {"id": at, "text": text, "meta": {"tags": ["a"] * (at % 2), "share": at / 7}} for at, text in enumerate(texts)
    ]


def good(records):
    return [record for record in records if record["id"] % 3]


@pytest.mark.parametrize("to", ["jsonl", "parquet"])
def test_all_fields_stay_and_the_output_is_an_input(prepare, tmp_path, records, divide, to):
    source, out = write(tmp_path / "in.jsonl", records), tmp_path / "out"
    whole = silo.clean(source, tmp_path / "whole", filter=SPEC)
    divide(10_000, 4000)
    summary = silo.clean(source, out, filter=SPEC, to=to, workers=2)
    assert summary["shards"] > 3
    assert (summary["digest"], summary["kept"], summary["records"]) == (whole["digest"], 60, 90)
    shards = sorted(out.glob("part-*"))
    lines = (line for shard in shards for line in gzip.decompress(shard.read_bytes()).splitlines())
    assert (list(map(json.loads, lines)) if to == "jsonl" else pq.read_table(shards).to_pylist()) == good(records)
    for given in (out, sorted(out.glob("[!.]*"))):
        assert list(silo.read(given)) == good(records)
    assert prepare(out).summary["digest"] == prepare(source, filter=SPEC).summary["digest"]
    assert silo.clean(source, out, filter=SPEC, to=to)["shards_reused"] == summary["shards"]
    commands.run("verify", out)


def test_a_shard_of_only_dropped_records_is_still_read(tmp_path, records):
    sources = [write(tmp_path / "a.jsonl", [menu(0)]), write(tmp_path / "b.jsonl", records)]
    for to in ("jsonl", "parquet"):
        silo.clean(sources, tmp_path / to, filter=SPEC, to=to)
        assert len(silo.prepare(tmp_path / to, tmp_path / f"{to}-ids", tokenizer="openai-community/gpt2")) == 60


def test_parquet_takes_a_late_field_and_names_one_of_two_types(tmp_path):
    late = [{"text": "a", "n": 1}] * 3000 + [{"text": "b", "n": 0.5, "late": {"x": 1}}]
    silo.clean(late, tmp_path / "out", to="parquet")
    assert list(silo.read(tmp_path / "out"))[-1] == late[-1]
    with pytest.raises(silo.InputError, match=r'field .n.: expected values of one type .* Pass to="jsonl"'):
        silo.clean([*late, {"text": "c", "n": "one"}], tmp_path / "other", to="parquet")


def test_every_column_of_a_table_comes_along(tmp_path):
    pq.write_table(pa.table({"body": ["a heron"], "year": [2020]}), write(tmp_path / "lang=en/a.parquet", b""))
    silo.clean(tmp_path / "lang=en", tmp_path / "out", field="body")
    assert list(silo.read(tmp_path / "out")) == [{"body": "a heron", "year": 2020, "lang": "en"}]


def test_scores_are_fields(tmp_path):
    silo.clean(
        [{"text": "The heron and the kite."}], tmp_path / "out", filter="gopher-quality:min_doc_words=3", scores=True
    )
    (record,) = silo.read(tmp_path / "out")
    assert (record["detected_language"], record["word_count"], record["alpha_words_ratio"]) == ("en", 5, 0.833333)


def test_cleaned_text_is_no_dataset_and_unfinished_text_is_no_input(tmp_path, records):
    silo.clean(records, tmp_path / "out")
    with pytest.raises(silo.DatasetError, match=r"got cleaned text. Give it as the input of a task"):
        silo.open(tmp_path / "out")
    sources = [write(tmp_path / "a.jsonl", records), write(tmp_path / "b.jsonl", "{oops\n")]
    with pytest.raises(silo.InputError, match=r"b.jsonl, line 1"):
        silo.clean(sources, tmp_path / "half")
    with pytest.raises(silo.InputError, match="is unfinished"):
        list(silo.read(tmp_path / "half"))


def test_it_never_replaces_what_it_reads(tmp_path, records):
    silo.clean(records, tmp_path / "out")
    with pytest.raises(silo.SiloError):
        silo.clean(sorted((tmp_path / "out").glob("part-*")), tmp_path / "out", filter=SPEC, overwrite=True)
    assert list(silo.read(tmp_path / "out")) == records


@pytest.mark.slow
def test_a_killed_run_goes_on(tmp_path, records):
    sources = [write(tmp_path / "in" / f"{number:02}.jsonl", records * 40) for number in range(16)]
    job = "clean", *sources, "--filter", SPEC, "--workers", 2, "-o"
    with Running(*job, tmp_path / "out") as running:
        wait_for(lambda: list((tmp_path / "out").glob("part-*")))
        running.process.send_signal(signal.SIGKILL)
        running.finish()
    summary = commands.summary(*job, tmp_path / "out")
    assert 0 < summary["shards_reused"] < summary["shards"]
    assert summary["digest"] == commands.summary(*job, tmp_path / "other")["digest"]


@pytest.mark.parametrize("is_piped", [False, True])
def test_inspect_shows_dropped_documents(tmp_path, records, is_piped):
    source = write(tmp_path / "in.jsonl", records)
    commands.run(
        "clean",
        "-" if is_piped else source,
        "-o",
        tmp_path / "out",
        "--filter",
        "gopher-quality",
        input=source.read_bytes(),
    )
    job = "inspect", tmp_path / "out", "--dropped"
    shown = commands.summary(*job, "gopher_short_doc", "--rows", 2)
    assert [(each["origin"][1], each["text"]) for each in shown["records"]] == [(0, menu(0)), (3, menu(3))]
    assert shown["count"] == 30
    assert "('gopher_short_doc')" in commands.run(*job, "short", status=2).stderr


def test_no_list_keeps_what_pii_hides(tmp_path):
    silo.clean([article(0), "Write to anna@heron.org"], tmp_path / "out", filter=[SPEC, "pii"])
    assert not any(b"anna" in file.read_bytes() for file in (tmp_path / "out").rglob("*") if file.is_file())


def test_the_page_shows_what_other_thresholds_would_drop(tmp_path):
    texts = [" ".join(["the", "of", SCRIPT, *(f"w{at}x" for at in range(count))]) for count in range(20, 80)]
    source = write(tmp_path / "in.jsonl", texts)

    def dropped(least):
        spec = f"gopher-quality:language=en,min_doc_words={least},min_alpha_words_ratio=off"
        return silo.clean(source, tmp_path / str(least), filter=spec)["dropped"]["gopher_short_doc"]

    expected = {least: dropped(least) for least in (30, 40, 50, 60, 70)}
    commands.run("inspect", tmp_path / "50", "--html", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    table = page[page.index("min_doc_words</th>") :].partition("</table>")[0]
    shown = {int(least): int(count) for least, count in re.findall(r"<td>(\d+)</td><td>(\d+)", table)}
    assert expected.items() <= shown.items()
    assert "This one passes" in page and "This one is dropped" in page
    assert SCRIPT not in page and "&lt;script&gt;" in page


def test_a_cleaned_folder_is_not_its_own_output(tmp_path, records):
    silo.clean(write(tmp_path / "in.jsonl", records), tmp_path / "out", filter=SPEC)
    done = commands.run("clean", tmp_path / "out", "-o", tmp_path / "out", "--filter", "pii", status=2)
    assert "is the input, and the run would replace it" in done.stderr

"""The digest depends on the records and the options alone."""

import pyarrow as pa
import pytest

import silo
from support import commands
from support.reference import BERT, GPT2, IS_NEW, MODERNBERT, XLMR, reference
from support.texts import awkward_texts, column, in_contexts, without_specials, write


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "options", "env"),
    [
        ("plain", ["--workers", 1], {}),
        ("plain", ["--workers", 5], {}),
        ("plain", ["--memory", "140M"], {}),
        ("plain", [], {"SILO_KERNEL": "0"}),
        ("gzip", ["--memory", "300M"], {}),
        ("gzip", ["--workers", 5], {}),
        ("array", [], {}),
        ("many files", [], {}),
        ("stdin", [], {}),
    ],
)
def test_any_plan_and_any_input(corpus, start, kind, options, env):
    summary = start(kind, *options, env=env).summary()
    assert (summary["digest"], summary["retries"]) == (corpus.digest, 0)
    assert summary["encoder"] == ("tokenizers" if env else "kernel")
    assert (summary["plan"]["staging"] != "none") == (kind in ("gzip", "stdin"))
    assert "--workers" not in options or summary["plan"]["workers"] == options[1]


def test_iterables(corpus, prepare):
    data = prepare(iter(corpus.records))
    assert (
        data.summary["digest"]
        == prepare(record["text"] for record in corpus.records).summary["digest"]
        == corpus.digest
    )
    assert column(data)[::40] == [reference(BERT).ids(record["text"]) for record in corpus.records[::40]]


@pytest.mark.parametrize(("model", "digest"), [(BERT, "a812ebcb2df8174c"), (GPT2, "00af6977e41facc7")])
def test_the_same_under_either_tokenizers_and_in_every_release(prepare, model, digest):
    texts = map(without_specials, awkward_texts(0, 500))
    records = [{"text": text, "label": len(text) % 3, "id": [at]} for at, text in enumerate(texts)]
    task = silo.Text(label="label", keep=["id"])
    assert prepare(records, task, model, allow_unknown=True).summary["digest"] == digest


@pytest.mark.parametrize(
    ("model", "digest"), [(BERT, "8b7c2d501801ee49"), (XLMR, "60f5b4077f359384"), (MODERNBERT, "50d9bb5d27127c64")]
)
def test_every_character_gives_one_digest_under_either_tokenizers(prepare, model, digest):
    texts = in_contexts([*range(0xD800), *range(0xE000, 0x20000)], "a{0}b ")
    data = prepare(iter(texts), tokenizer=model, allow_unknown=True)
    assert data.summary["digest"] == digest
    assert IS_NEW or column(data) == list(map(reference(model).ids, texts))


def test_any_change_changes_the_digest(prepare):
    rows = [("a b", "x", 1), ("c", "y", 2)]
    changed = [
        rows[::-1],
        rows[:1],
        [("a", "x", 1), ("b c", "y", 2)],
        [rows[0], ("c", "z", 2)],
        [rows[0], ("c", "y", "2")],
    ]
    task = silo.Text(field="1", label="2", keep=["3"])
    assert len({prepare(records, task).summary["digest"] for records in [rows, *changed]}) == 6


def test_thousands_of_small_files_make_a_few_shards_on_all_workers(tmp_path, corpus, bert):
    for record in corpus.records:
        write(tmp_path / "in" / f"{record['id']:04}.jsonl", [record])
    summary = commands.summary("text", tmp_path / "in", "-o", tmp_path / "out", "-t", bert, "--workers", 2)
    assert summary["digest"] == corpus.digest and 2 <= summary["shards"] <= 8
    assert silo.open(tmp_path / "out").origin(3999) == (str(tmp_path / "in" / "3999.jsonl"), 0)


def test_shards_open_without_silo_in_name_order(corpus, prepare, tmp_path):
    data = prepare(corpus.inputs["plain"], workers=2)
    moved = data.path.rename(tmp_path / "moved")
    table = pa.concat_tables(pa.ipc.open_file(path).read_all() for path in sorted(moved.glob("*.arrow")))
    assert table.schema.field("input_ids").type == pa.list_(pa.uint16())
    assert table["input_ids"].to_pylist() == column(silo.open(moved))

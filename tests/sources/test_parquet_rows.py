"""Workers read their own rows of a Parquet file, and kept fields do not leave the fast path."""

import datetime
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.sources.formats.jsonl import JsonLines
from support.layouts import laid_out
from support.texts import jsonl, sentences, write

RECORDS = [{"id": at, "url": f"é/{at}", "text": text} for at, text in enumerate(sentences(900, most=60))]
TASK = silo.Text(keep=["id", "url"])


@pytest.mark.parametrize("layout", ["one group", "groups"])
@pytest.mark.parametrize("workers", [1, 2])
def test_one_file_is_divided_without_the_parent(prepare, tmp_path, divide, layout, workers):
    expected = prepare(RECORDS, TASK).summary["digest"]
    inputs = laid_out(tmp_path / "in", RECORDS, layout)
    divide(15_000, 4000)
    data = prepare(inputs, TASK, workers=workers)
    assert (data.summary["digest"], data.summary["plan"]["staging"]) == (expected, "none")
    assert data.summary["shards"] > 4 and list(data.records()) == RECORDS

    os.utime(inputs[0])
    assert list(silo.open(data.path).records()) == RECORDS
    min(data.path.glob("part-*")).unlink()
    again = prepare(inputs, TASK, out=data.path).summary
    assert (again["digest"], again["shards_reused"]) == (expected, data.summary["shards"] - 1)


def test_rows_that_are_edited_or_added_are_read_again(prepare, tmp_path, divide):
    divide(15_000, 4000)
    out = prepare(laid_out(tmp_path / "in", RECORDS, "groups"), TASK).path
    for records in (RECORDS + RECORDS[:9], [*RECORDS[:500], RECORDS[0], *RECORDS[501:]], RECORDS[:300]):
        summary = prepare(laid_out(tmp_path / "in", records, "groups"), TASK, out=out).summary
        assert summary["digest"] == prepare(records, TASK).summary["digest"] and summary["shards_reused"] > 1


def test_empty_groups_and_files(prepare, tmp_path):
    table = pa.Table.from_pylist(RECORDS[:20])
    with pq.ParquetWriter(tmp_path / "b.parquet", table.schema) as writer:
        for part in (table[:0], table[:7], table[:0], table[7:], table[:0]):
            writer.write_table(part)
    pq.write_table(table[:0], tmp_path / "a.parquet")
    assert (
        prepare([tmp_path / "a.parquet", tmp_path / "b.parquet"]).summary["digest"]
        == prepare(RECORDS[:20]).summary["digest"]
    )


@pytest.mark.parametrize(
    "values",
    [
        ['a"\\\n\x1f\x7f\u2028🙂', None, ""],
        [2**63 - 1, -1, None],
        [True, False, None],
        [0.1, 1e22, -0.0, None],
        [float("inf"), 1.5],
        [[1, 2], []],
        [{"a": "é"}, {"a": None}],
    ],
    ids=str,
)
def test_kept_values_are_the_same_on_every_path(prepare, tmp_path, divide, monkeypatch, values):
    records = [{"text": "" if at % 9 == 0 else f"text {at}", "own": values[at % len(values)]} for at in range(400)]
    task, table = silo.Text(keep=["own"]), tmp_path / "in.parquet"
    pq.write_table(pa.Table.from_pylist(records), table)
    divide(10**6, 2000)
    fast = [prepare(source, task, filter="pii") for source in (write(tmp_path / "in.jsonl", jsonl(records)), table)]
    monkeypatch.setattr(JsonLines, "field_texts", lambda *_: None)
    assert {data.summary["digest"] for data in fast} == {prepare(records, task).summary["digest"]}
    assert [row["own"] for row in fast[1]] == [record["own"] for record in records if record["text"]]


def test_kept_fields_are_taken_without_parsing_the_records(prepare, tmp_path, divide, monkeypatch):
    source, parsed, records = write(tmp_path / "in.jsonl", RECORDS), [], JsonLines.records
    divide(10**6, 4000)
    monkeypatch.setattr(JsonLines, "records", lambda *given: parsed.append(len(given[1])) or records(*given))
    prepare(source, TASK)
    assert sum(size for size in parsed if size < 20_000) < 2000  # The larger ones are first looks.


def test_a_kept_text_is_rewritten_too_and_dates_stay_dates(prepare, tmp_path, divide):
    rows = [{"text": f"write to ann{at}@mill.org", "day": datetime.date(2020, 1, 2)} for at in range(400)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "in.parquet")
    divide(10**6, 2000)
    data = prepare(tmp_path / "in.parquet", silo.Text(keep=["text", "day"]), filter="pii")
    assert {(row["text"], row["day"]) for row in data} == {("write to email@example.com", "2020-01-02")}

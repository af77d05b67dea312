"""Text that reaches the encoder without a Python object for each record gives the rows that any other does."""

import dataclasses
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.sources.base import Expectation
from silo.sources.formats import columnar, jsonl, objects
from support.texts import awkward_texts, sentences, write

TEXTS = [text for pair in zip(sentences(3000), awkward_texts(0, 3000), strict=True) for text in pair] + ["", " \u2003"]
LINES = [
    json.dumps({"id": at, "text": text}, ensure_ascii=at % 2) + "\n" * (1 + (at % 50 == 0))
    for at, text in enumerate(TEXTS)
]


def account(data):
    summary = {key: value for key, value in data.summary.items() if key != "plan"}
    return summary, [data.origin(row)[1] for row in range(0, len(data), 7)]


@pytest.mark.parametrize("task", [silo.Text(), silo.Text(max_length=12, overflow="sentences", max_word_pieces=3)])
def test_json_lines(prepare, divide, tmp_path, monkeypatch, task):
    task = dataclasses.replace(task, specials_as_text=True)  # Or else the first records are parsed to look for any.
    divide(2**20, 40_000)
    source, parsed = write(tmp_path / "in.jsonl", "".join(LINES)), []
    records = jsonl.JsonLines.records
    monkeypatch.setattr(jsonl.JsonLines, "records", lambda *given: parsed.append(len(given[1])) or records(*given))
    short = prepare(source, task)
    assert sum(parsed) < 10_000 and short.summary["dropped"]["empty"] > 2
    monkeypatch.setattr(jsonl.JsonLines, "field_texts", lambda *_: None)
    assert account(short) == account(prepare(source, task)) and sum(parsed) >= source.stat().st_size


@pytest.mark.parametrize(
    "bad", [b'{"text": "a", "other": "\xff"}', b'{"text": "a", "other": [1,]}', b'{"text": "\\ud83d"}']
)
def test_a_bad_line_among_good_ones_keeps_its_number(prepare, divide, tmp_path, bad):
    divide(2**20, 40_000)
    before = "".join(LINES[:4000]).encode()
    source, line = write(tmp_path / "in.jsonl", before + bad + b"\n" + before), before.count(b"\n") + 1
    with pytest.raises(silo.InputError, match=f"line {line}: expected"):
        prepare(source)


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string()])
@pytest.mark.parametrize("nulls", [[], [None]])
def test_a_text_column_becomes_the_bytes_that_its_rows_would(tmp_path, kind, nulls):
    """Reruns know an input by the hash of those bytes."""
    table = pa.table({"id": range(len(TEXTS) + len(nulls)), "text": pa.array(TEXTS + nulls, kind)}).slice(5)
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=2500)
    expected = b"".join(objects.json_lines(table.select(["text"]).to_pylist(), "x"))
    for rows in (
        list(columnar.parquet_rows(str(tmp_path / "in.parquet"), "x", Expectation(), 0, None)),
        list(columnar.table_rows(table, "x", Expectation())),
    ):
        assert b"".join(objects.json_lines(rows, "x")) == expected and len(rows) < len(table) / 4


def test_a_column_that_is_not_utf8_is_refused(prepare, tmp_path):
    pq.write_table(pa.table({"text": pa.array([b"a", b"\xff"]).view(pa.string())}), tmp_path / "in.parquet")
    with pytest.raises(silo.InputError, match="expected a whole Parquet file"):
        prepare(tmp_path / "in.parquet")

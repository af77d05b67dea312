"""A damaged input is read or refused. It never gives a crash or another library's exception."""

import random

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import silo
from support.damage import damaged
from support.needs import module
from support.texts import sentences, write
from support.workbooks import row, text_cell, workbook

TEXTS = sentences(30)
TABLE = pa.table(
    {
        "text": TEXTS,
        "label": pa.array(["low", "high"] * 15, pa.dictionary(pa.int8(), pa.string(), ordered=True)),
        "messages": [[{"role": "user", "content": text}] for text in TEXTS],
        "day": pa.array(range(30), pa.date32()),
    }
)


def as_stream(path):
    with pa.ipc.new_stream(path, TABLE.schema) as writer:
        writer.write(TABLE)


def as_workbook(path):
    book = module("openpyxl").Workbook()
    for cells in [("text", "number"), *((text, at) for at, text in enumerate(TEXTS))]:
        book.active.append(cells)
    book.save(path)


WRITERS = {
    "stream.arrow": as_stream,
    "file.arrow": lambda path: pyarrow.feather.write_feather(TABLE, path, compression="uncompressed"),
    "a.parquet": lambda path: pq.write_table(TABLE, path, compression="none"),
    "a.xlsx": as_workbook,
}


@pytest.mark.parametrize("trials", [100, pytest.param(1000, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("name", WRITERS)
def test_flips_and_cuts(tmp_path, name, trials):
    WRITERS[name](path := tmp_path / name)
    rng, refused = random.Random(trials), 0
    for _ in range(trials):
        with damaged(path, rng):
            try:
                list(silo.read(path))
            except (silo.InputError, silo.ResourceError) as error:
                assert name in str(error)
                refused += 1
    assert refused > trials / 10 and [record["text"] for record in silo.read(path)] == TEXTS


def test_a_servers_refusal_under_a_compressed_name(tmp_path):
    with pytest.raises(silo.InputError, match="its name says gzip, but it is not compressed"):
        list(silo.read(write(tmp_path / "corpus.txt.gz", "<html><body>403 Forbidden</body></html>\n")))
    assert list(silo.read(write(tmp_path / "unpacked.jsonl.gz", ["a", "b"]))) == [{"text": "a"}, {"text": "b"}]


def test_a_row_far_past_a_sheets_end(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [row(1, text_cell("text")), row(2_000_000_000, text_cell("a"))])
    with pytest.raises(silo.InputError, match="a row with the number 2,000,000,000"):
        list(silo.read(path))

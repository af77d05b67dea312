"""Questions and passages under the names that other libraries give them."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from support import commands
from support.reference import BERT, reference
from support.texts import column, write
from support.warned import warned


def ids(*texts):
    return [reference(BERT).ids(text) for text in texts]


def passages(row):
    return [[one.tolist() for one in row[name]] for name in ("positive_ids", "hard_negative_ids", "negative_ids")]


@pytest.mark.parametrize("as_parquet", [False, True])
@pytest.mark.parametrize(
    ("record", "hard", "other"),
    [
        (
            {"query": "why", "pos": ["so"], "neg": ["oak", "elm"], "pos_scores": [1], "neg_scores": [0, 0]},
            ["oak", "elm"],
            [],
        ),
        ({"anchor": "why", "positive": "so", "negative": "oak"}, ["oak"], []),
        ({"anchor": "why", "positive": "so", "negative_1": "oak", "negative_2": "elm"}, ["oak", "elm"], []),
        ({"query": "why", "positive": "so", "positive_id": "d1", "negative": 3}, [], []),
        ({"query": "why", "positive": "['so']", "negative": ""}, [], []),
        ({"query": "why", "positive": {"text": "so"}, "negative": "oak", "hard_negative": "elm"}, ["elm"], ["oak"]),
        (
            {"query": "why", "positive_passages": ["so"], "negatives": [{"text": "oak"}], "hard_negatives": ["elm"]},
            ["elm"],
            ["oak"],
        ),
    ],
    ids=range(7),
)
def test_usual_names(prepare, tmp_path, record, hard, other, as_parquet):
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "in.parquet")
    data, warnings = warned(prepare, tmp_path / "in.parquet" if as_parquet else [record], silo.Retrieval())
    assert (column(data, "query_ids"), passages(data[0]), warnings) == (
        ids("why"),
        [ids("so"), ids(*hard), ids(*other)],
        "",
    )


@pytest.mark.parametrize("as_parquet", [False, True])
def test_a_field_that_looks_like_passages_and_is_not_read(prepare, tmp_path, as_parquet):
    record = {"query": "why", "positive": "so", "bm25_negatives": ["oak"]}
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "in.parquet")
    source = tmp_path / "in.parquet" if as_parquet else [record]
    with pytest.raises(silo.InputError, match="'bm25_negatives' is named like passages"):
        prepare(source, silo.Retrieval())
    assert len(prepare(source, silo.Retrieval(keep=["bm25_negatives"]))) == 1
    data, warnings = warned(prepare, source, silo.Retrieval(fields=list(record)))
    assert (passages(data[0])[1], warnings) == (ids("oak"), "")


@pytest.mark.parametrize("fields", [[1, 2], [1, 2, 3]])
@pytest.mark.parametrize("input_is_last", [False, True])
def test_a_table_by_its_columns(tmp_path, bert, fields, input_is_last):
    source, chosen = [write(tmp_path / "in.tsv", "why\tso\toak\nhow\tthus\telm\n")], ["--fields", *fields]
    commands.run(
        "retrieval",
        "-o",
        tmp_path / "out",
        "-t",
        bert,
        "--no-header",
        *(chosen + source if input_is_last else source + chosen),
    )
    data = silo.open(tmp_path / "out")
    assert len(data) == 2 and passages(data[1]) == [ids("thus"), ids("elm")[: len(fields) - 2], []]


def test_beir(prepare):
    train = prepare([{"q": "why", "p": "so"}], silo.Retrieval(fields=["q", "p"]))
    queries = [{"_id": "1", "text": "what is tea", "metadata": {}}]
    data = prepare(queries, silo.Retrieval(only="queries", keep=["_id"]), like=train)
    assert (column(data, "query_ids"), data[0]["_id"]) == (ids("what is tea"), "1")
    corpus = prepare([{"_id": "d", "title": "Tea", "text": "A drink."}], silo.Retrieval(only="passages"), like=train)
    assert column(corpus, "passage_ids") == [reference(BERT).ids("Tea", "A drink.")]


def test_numbered_columns_of_training_data_are_not_inherited_by_queries(prepare, tmp_path):
    train = prepare(write(tmp_path / "a.tsv", "why\tso\n"), silo.Retrieval(fields=[1, 2]), no_header=True)
    queries = write(tmp_path / "b.tsv", "17\twhy\n")
    with pytest.raises(silo.InputError, match="Name the right one with fields="):
        prepare(queries, silo.Retrieval(only="queries"), like=train)
    assert column(prepare(queries, silo.Retrieval(only="queries", fields=[2]), like=train), "query_ids") == ids("why")

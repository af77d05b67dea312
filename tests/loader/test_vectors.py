"""Vectors and rankings, written from batches of like length."""

import numpy as np
import pytest

import silo
from support.collections import beir_folder, collection

MADE = collection(passages=300)
TABLE = np.random.default_rng(0).normal(size=(30522, 6)).astype(np.float32)


def encode(batch, table=TABLE):
    return (table[batch["input_ids"]] * batch["attention_mask"][..., None]).sum(axis=1)


def alone(rows, table=TABLE):
    return np.stack([table[ids].sum(axis=0) for ids in rows])


@pytest.fixture
def data(prepare, tmp_path, monkeypatch):
    for module in ("silo.loader.epochs", "silo.dataset.order"):
        monkeypatch.setattr(f"{module}.POOL_UNITS", 100)
    return prepare(beir_folder(MADE, tmp_path / "beir"), silo.Retrieval())


def test_vectors_are_in_the_corpus_order_and_little_is_padded(data, tmp_path):
    masks = []
    vectors = data.corpus.write_vectors(
        tmp_path / "v.npy", lambda batch: masks.append(batch["attention_mask"]) or encode(batch), batch_size=5
    )
    assert np.allclose(vectors, alone(data.corpus["passage_ids"]), atol=1e-4) and vectors.dtype == np.float32
    assert (tmp_path / "v.ids.txt").read_text().split() == [*MADE.corpus]
    assert sum(mask.sum() for mask in masks) > 0.95 * sum(mask.size for mask in masks)


@pytest.mark.parametrize("table", [TABLE, TABLE[::-1]], ids=["the same model", "another model"])
def test_a_stopped_pass_goes_on_only_with_the_same_model(data, tmp_path, table):
    def stopping(batch):
        if batch.rows.max() >= 200:
            raise KeyboardInterrupt
        return encode(batch)

    with pytest.raises(KeyboardInterrupt):
        data.corpus.write_vectors(tmp_path / "v.npy", stopping, batch_size=10)
    seen = []
    vectors = data.corpus.write_vectors(
        tmp_path / "v.npy", lambda batch: seen.extend(batch.rows) or encode(batch, table), batch_size=10
    )
    assert np.allclose(vectors, alone(data.corpus["passage_ids"], table), atol=1e-4)
    assert len(seen) == (110 if table is TABLE else 300) and not list(tmp_path.glob(".*unfinished"))


def test_a_run_has_each_questions_best_passages_and_can_be_mined(prepare, data, tmp_path, monkeypatch):
    monkeypatch.setattr("silo.inference.runs._PASSAGES_AT_ONCE", 64)
    data.write_run(tmp_path / "dense.run", encode, top=7)
    products = alone(data["query_ids"]) @ alone(data.corpus["passage_ids"]).T
    best = [(f"q{at}", f"d{row}") for at, own in enumerate(products) for row in np.argsort(-own)[:7]]
    assert [tuple(line.split()[:3:2]) for line in (tmp_path / "dense.run").read_text().splitlines()] == best
    data.corpus.write_vectors(tmp_path / "v.npy", encode)
    data.write_run(tmp_path / "again.run", encode, passages=tmp_path / "v.npy", top=7)
    assert (tmp_path / "again.run").read_text() == (tmp_path / "dense.run").read_text()
    mined = prepare(tmp_path / "beir", silo.Retrieval(corpus=data, run=tmp_path / "dense.run"))
    assert {f"d{row}" for row in mined[0]["hard_negative_rows"]} <= {passage for _, passage in best[:7]}


def test_wrong_outputs_and_other_files_are_refused(data, tmp_path):
    with pytest.raises(silo.OptionError, match="expected a vector for each of 25 rows, got the shape"):
        data.write_vectors(tmp_path / "v.npy", lambda batch: TABLE[batch["input_ids"]])
    with pytest.raises(silo.OptionError, match=r"NaN or infinity for row \d+"):
        data.write_vectors(tmp_path / "v.npy", lambda batch: encode(batch) * np.nan)
    with pytest.raises(silo.OutputError, match="is there already"):
        data.write_run(tmp_path / "run.txt", encode)
    data.corpus[::-1].write_vectors(tmp_path / "reversed.npy", encode)
    with pytest.raises(silo.OptionError, match="other passages than the corpus"):
        data.write_run(tmp_path / "dense.run", encode, passages=tmp_path / "reversed.npy")

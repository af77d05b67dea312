"""A mix has a dataset's methods, and its exports draw what a loader does."""

import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import silo
from support.reference import GPT2
from support.texts import column, sentences, write


@pytest.fixture
def texts():
    return {
        name: [f"{name} {at} {text}" for at, text in enumerate(sentences(count))]
        for name, count in (("a", 60), ("b", 20))
    }


@pytest.fixture
def parts(prepare, tmp_path, texts):
    return {name: prepare(write(tmp_path / f"{name}.jsonl", own), tokenizer=GPT2) for name, own in texts.items()}


@pytest.fixture
def mixed(parts):
    return silo.mix(parts, weights={"a": 1, "b": 1}, rows=100)


def test_rows_views_and_columns(mixed, texts):
    assert isinstance(mixed, silo.Dataset)
    assert [mixed.decode(row) for row in mixed] == texts["a"] + texts["b"]
    assert (mixed.decode(60), mixed.task, mixed.summary["rows"]) == (texts["b"][0], "text", 80)
    assert pa.table(mixed)["input_ids"].to_pylist() == column(mixed)
    few = mixed.select([5, 2, 61])
    assert [few.decode(row) for row in few] == [texts["a"][5], texts["a"][2], texts["b"][1]]
    assert (few.counts, mixed[:3].counts, mixed.from_input("b.jsonl").counts) == ({"a": 2, "b": 1}, {"a": 3}, {"b": 20})
    assert len(mixed[:0]) == 0
    assert pickle.loads(pickle.dumps(mixed)).counts == mixed.counts


def test_a_filtered_mix_keeps_its_shares(mixed):
    left = mixed.filter(lambda row: not mixed.decode(row).startswith(("a 1", "a 2")))
    assert [len(part) for part in left.parts.values()] == [38, 20]
    assert left.counts == {"a": 36, "b": 36}


def test_a_split_keeps_a_text_that_two_parts_have_on_one_side(parts, prepare, texts):
    train, dev = silo.mix(parts | {"copy": prepare(texts["a"][::-1], tokenizer=GPT2)}).split(0.25)
    assert set(map(train.decode, train)).isdisjoint(map(dev.decode, dev))
    assert (len(dev), len(list(train))) == (35, 105)


def test_class_weights_go_by_what_is_drawn(prepare):
    task = silo.Text(label="label", labels=["x", "y"])
    parts = {name: prepare([{"text": "a", "label": name}] * 4, task) for name in "xy"}
    assert silo.mix(parts, weights={"x": 3, "y": 1}).class_weights().tolist() == pytest.approx([10 / 14, 10 / 6])
    with pytest.raises(silo.OptionError, match="one part at a time"):
        silo.mix(parts).predictions([0] * 8)


@pytest.mark.parametrize("seed", [0, 3])
def test_an_export_has_the_rows_of_a_loaders_first_epoch(mixed, tmp_path, seed):
    rows = np.concatenate([batch.rows for batch in silo.Loader(mixed, batch_size=7, seed=seed)])
    silo.export(mixed, tmp_path / "out.jsonl", to="jsonl", seed=seed)
    assert Counter(record["text"] for record in silo.read(tmp_path / "out.jsonl")) == Counter(map(mixed.decode, rows))


def test_save_writes_each_part(mixed, tmp_path):
    saved = silo.save(mixed[50:70], tmp_path / "saved")
    assert [row for part in saved.values() for row in column(part)] == column(mixed)[50:70]

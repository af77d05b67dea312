"""A weight for each record, soft labels, several columns of labels, and numeric fields in a batch."""

import numpy as np
import pytest

import silo
from support.batches import steps_of
from support.texts import sentences, write


def whole(data, **options):
    return next(iter(silo.Loader(data, batch_size=len(data), shuffle=False, **options)))


def test_weights_make_a_step_the_weighted_mean(prepare):
    draw = np.random.default_rng(0)
    weights, losses = draw.integers(0, 5, 40) / 2, draw.random(40)
    records = [{"text": text, "label": at % 2, "w": weights[at]} for at, text in enumerate(sentences(40))]
    data = prepare(records, silo.Text(label="label", weight="w"))
    for step in steps_of(data, 2, 2, max_tokens=150):
        real = [batch for batch in step if batch.weight]
        found = sum(batch.weight * np.average(losses[batch.rows], weights=batch.row_weights) for batch in real) / 2
        rows = np.concatenate([batch.rows for batch in step])
        assert found == pytest.approx(np.average(losses[rows], weights=weights[rows]))
    assert "weight" not in prepare(records, tokenizer=None, like=data).column_names
    with pytest.raises(silo.OptionError, match="cannot give each row its weight"):
        silo.Loader(data, batch_size=1, collate=silo.Masked(pack=16))
    with pytest.raises(silo.InputError, match="a weight of 0 or more, got the number -1"):
        prepare([{"text": "a", "w": -1}], silo.Text(weight="w"))


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([{"p": {"bad": 0.25, "good": 0.75}}, {"p": {"bad": 1}}], {"label": "p"}),
        ([{"p": [0.25, 0.75]}, {"p": "[1. 0.]"}], {"label": "p", "labels": ["bad", "good"]}),
        ([{"bad": "0.25", "good": 0.75}, {"bad": 1, "good": 0}], {"label": ["bad", "good"]}),
    ],
)
def test_soft_labels_in_each_layout(prepare, labels, options):
    records = [{"text": f"text {at}"} | label for at, label in enumerate(labels)]
    data = prepare(records, silo.Text(label_kind="soft", **options))
    assert data.labels == {"label": ["bad", "good"]}
    assert whole(data)["labels"].tolist() == silo.processor(data)(records)["labels"].tolist() == [[0.25, 0.75], [1, 0]]
    line = next(data.predictions([[0.0, 0.0], [1.0, 0.0]]))
    assert (line["label"], line["prediction"], line["score"]) == ({"bad": 0.25, "good": 0.75}, "bad", 0.5)
    assert prepare(records[1:], tokenizer=None, like=data).labels == data.labels


def test_scores_that_are_no_distribution_are_refused(prepare):
    with pytest.raises(silo.InputError, match="probabilities that add up to 1"):
        prepare([{"text": "a", "p": {"toxic": 0.8, "insult": 0.7}}], silo.Text(label="p", label_kind="soft"))


def test_several_columns_of_labels(prepare, tmp_path):
    source = write(
        tmp_path / "in.csv", "text,mood,stars\na heron,calm,1.5\na bee,,2.5\nan owl,busy,\na heron,busy,1.5\nnone,,\n"
    )
    data = prepare(source, silo.Text(label=["mood", "stars"]))
    batch = whole(data)
    assert data.labels == {"mood": ["busy", "calm"]} and data.summary["dropped"] == {"no_label": 1}
    assert (batch["mood"].tolist(), batch["stars"].tolist()) == ([1, -100, 0, 0], [1.5, 2.5, -100, 1.5])
    outputs = {"mood": np.eye(2)[[0, 1, 0, 1]] * 30, "stars": np.arange(4.0)}
    expected = {"mood": "calm", "predicted_mood": "busy", "mood_score": 1.0, "stars": 1.5, "predicted_stars": 0.0}
    assert expected.items() <= next(data.predictions(outputs)).items()
    processor = silo.processor(data)
    assert expected.items() <= processor.predictions(processor(list(data.records())), outputs)[0].items()
    dev = prepare([{"text": "a", "mood": "calm", "stars": 2}], tokenizer=None, like=data)
    assert (dev[0]["mood"], dev[0]["stars"]) == (1, 2.0)
    assert len(silo.dedup(data, tmp_path / "distinct")) == 4


def test_numeric_fields_have_one_type_in_every_batch(prepare):
    records = [{"text": "a", "price": price, "n": "3", "list": [1] * at} for at, price in enumerate([1, 2, 2.5])]
    data = prepare(records, silo.Text(keep=["price", "n", "list", "text"]))
    first = next(iter(silo.Loader(data, batch_size=2, shuffle=False, fields=["price", "n", "list"])))
    assert [(first[name].dtype.name, first[name].tolist()) for name in ("price", "n", "list")] == [
        ("float32", [1, 2]), ("int64", [3, 3]), ("int64", [[0], [1]]),
    ]  # fmt: skip
    with pytest.raises(silo.DatasetError, match="expected numbers in the kept field 'text'"):
        whole(data, fields=["text"])

"""Predictions from a function that gets batch after batch, and the details that they can have."""

import contextlib
import json
import random

import numpy as np
import pyarrow.parquet as pq
import pytest

import silo
from silo.dataset.randomness import hashed
from silo.inference import predictions
from silo.loader import epochs
from support.texts import sentence, write


def scores_of(ids, count):
    return (hashed(0, ids[..., None] * 7 + np.arange(count)) % 1000).astype(np.float32) / 200


def classify(batch):
    return scores_of((batch["input_ids"] * batch["attention_mask"]).sum(axis=1), 3)


def records():
    draw = random.Random(0)
    for at in range(150):
        text = "" if at in (0, 39, 40, 41, 149) else sentence(draw, 20)
        entities = [[0, len(text.split()[0]), "X"]] if text else []
        yield {
            "text": text,
            "id": at,
            "label": "abc"[at % 3],
            "question": "Who?",
            "context": text,
            "entities": entities,
        }


MODELS = {
    "classes": (silo.Text(label="label", keep=["id"]), classify),
    "windows": (silo.Text(label="label", max_length=9, overflow="window"), classify),
    "entities": (
        silo.Words(max_length=9, overflow="window", labels=["O", "B-X", "I-X"]),
        lambda batch: scores_of(batch["input_ids"], 3),
    ),
    "answers": (
        silo.QA(fields=["question", "context"], max_length=20, overlap=2),
        lambda batch: tuple(np.moveaxis(scores_of(batch["input_ids"], 2), -1, 0)),
    ),
}


@pytest.mark.parametrize("suffix", ["jsonl", "csv"])
@pytest.mark.parametrize("name", MODELS)
def test_they_equal_those_from_all_outputs_also_after_stops(prepare, tmp_path, monkeypatch, name, suffix):
    for module in (epochs, predictions):
        monkeypatch.setattr(module, "POOL_UNITS", 38)
    task, model = MODELS[name]
    data = prepare(write(tmp_path / "in.jsonl", list(records())), task)
    whole = next(iter(silo.Loader(data, batch_size=len(data), shuffle=False)))
    data.write_predictions(expected := tmp_path / f"expected.{suffix}", model(whole))
    calls = []

    def failing(batch):
        calls.append(len(batch.rows))
        if len(calls) % 9 == 0:
            raise KeyboardInterrupt
        return model(batch)

    path = tmp_path / f"streamed.{suffix}"
    while not path.exists():
        assert len(calls) < 60
        with contextlib.suppress(KeyboardInterrupt):
            data.write_predictions(path, failing, batch_size=8)
    assert path.read_bytes() == expected.read_bytes() and len(calls) > 9


def test_parquet_has_what_json_lines_have(prepare, tmp_path):
    mixed = [record | {"extra": at if at else "first"} for at, record in enumerate(records())]
    data = prepare(write(tmp_path / "in.jsonl", mixed), silo.Text(label="label", keep=["id", "extra"]))
    outputs = classify(next(iter(silo.Loader(data, batch_size=len(data), shuffle=False))))
    expected = [line | {"extra": str(line["extra"])} for line in data.predictions(outputs, all_scores=True)]
    for given in (outputs, classify):
        data.write_predictions(tmp_path / "out.parquet", given, all_scores=True)
        assert pq.read_table(tmp_path / "out.parquet").to_pylist() == expected
    assert sum(expected[1]["scores"].values()) == pytest.approx(1, abs=1e-5) and len(expected) == 150


def test_answers_have_offsets_the_n_best_and_a_threshold_for_none(prepare):
    context = "Owls hunt. The heron waits."
    asked = [{"question": "Who?", "context": context, "answers": answers} for answers in (["heron"], [])]
    data = prepare(asked, silo.QA())
    start, end = np.zeros((2, 2, 12))
    start[:, [0, 7, 8]], end[:, [0, 8]] = [3, 4, 5], [3, 5]
    line = next(data.predictions((start, end), n_best=2))
    assert [(each["text"], context[each["start"] : each["end"]]) for each in line["n_best"]] == [
        ("heron",) * 2,
        ("The heron",) * 2,
    ]
    shares = [np.exp(own[0, 8]) / np.exp(own[0, [0, *range(4, 11)]]).sum() for own in (start, end)]
    assert (line["score"], line["null_margin"]) == pytest.approx((shares[0] * shares[1], -4), abs=1e-6)
    assert json.loads(json.dumps(next(data.predictions((start, end), null_threshold=-5))))["prediction"] == ""
    scores = data.score_answers(data.answers(start, end))
    assert (scores["f1"], scores["answerable_f1"], scores["unanswerable_f1"], scores["answerable"]) == (50, 100, 0, 1)

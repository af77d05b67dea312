import csv
import json
import random

import numpy as np
import pytest

import silo
from support.reference import T5, reference
from support.texts import jsonl, write
from support.warned import warned

REVIEWS = [
    {"id": "=1+1", "text": "good " * 9, "label": "up"},
    {"id": "gone", "text": " ", "label": "up"},
    {"id": 7, "text": "poor", "label": "-down"},
]


def test_classes_merge_windows_and_follow_the_source(prepare, tmp_path):
    data = prepare(REVIEWS, silo.Text(label="label", keep=["id"], max_length=5, overflow="window"))
    logits = np.array([[1.0, 0], [1, 0], [0, 5], [2, -2]])
    _, warning = warned(data.write_predictions, tmp_path / "out.jsonl", logits)
    assert [json.loads(line) for line in (tmp_path / "out.jsonl").open()] == [
        {"file": "<iterable>", "record": 0, "id": "=1+1", "label": "up", "prediction": "up", "score": 0.731059},
        {"file": "<iterable>", "record": 2, "id": 7, "label": "-down", "prediction": "-down", "score": 0.982014},
    ]
    assert "no prediction for 1 record" in warning
    assert list(data.select([3, 2, 0, 1]).predictions(logits[[3, 2, 0, 1]])) == list(data.predictions(logits))
    data.write_predictions(tmp_path / "out.csv", [0, 0, 1, 1])
    assert list(csv.reader((tmp_path / "out.csv").open(encoding="utf-8-sig"))) == [
        ["file", "record", "id", "label", "prediction"],
        ["<iterable>", "0", "'=1+1", "up", "'-down"],
        ["<iterable>", "2", "7", "'-down", "up"],
    ]


def test_numbers_and_several_labels(prepare):
    records = [{"text": "a", "stars": 1.5, "moods": ["calm", "sad"]}, {"text": "b", "moods": ["wary"], "stars": 2}]
    numbers, moods = (prepare(records, silo.Text(label=label)) for label in ("stars", "moods"))
    assert [(one["label"], one["prediction"]) for one in numbers.predictions([[1.25], [3.0]])] == [(1.5, 1.25), (2, 3)]
    for outputs, options in (
        ([[3.0, -1, 0.2], [-1.0, -1, -1]], {}),
        ([[0.3, 0.0, 0.2], [0.0] * 3], {"probabilities": False}),
        ([[0.9, 0.3, 0.6], [0.1] * 3], {"probabilities": True}),
        ([[0.2, 3.0, -1, -1], [-1.0] * 4], {"labels": ["WARY", "CALM", "SAD", "GLAD"]}),
        ([[1, 0, 1], [0] * 3], {}),
        ([["wary", "calm"], []], {}),
    ):
        found = [(one["label"], one["prediction"]) for one in moods.predictions(outputs, **options)]
        assert found == [(["calm", "sad"], ["calm", "wary"]), (["wary"], [])]


@pytest.mark.parametrize("overlap", [0, 5])
def test_gold_tags_on_pieces_give_the_sentences_back(prepare, tmp_path, overlap):
    draw = random.Random(overlap)
    sentences = [draw.choices(["a", "thistledown", "mill", "#"], k=draw.randint(1, 30)) for _ in range(40)]
    records = [{"words": words, "tags": draw.choices("XYZ", k=len(words))} for words in sentences]
    data = prepare(records, silo.Words(max_length=12, overflow="window", overlap=overlap))
    (batch,) = silo.Loader(data, batch_size=1000, shuffle=False, collate=silo.TokenLabels())
    data.write_predictions(tmp_path / "out.conll", np.eye(3)[np.maximum(0, batch["labels"])])
    expected = (
        "".join(f"{word}\t{tag}\t{tag}\n" for word, tag in zip(*one.values(), strict=True)) + "\n" for one in records
    )
    assert (tmp_path / "out.conll").read_text() == "".join(expected)
    assert [one["prediction"] for one in data.predictions([row["tag"] for row in data])] == [
        one["tags"] for one in records
    ]


def test_a_parser_has_several_outputs(prepare):
    data = prepare(
        [{"words": ["Herons", "wait"], "upos": ["N", "V"], "head": [2, 0], "deprel": ["s", "r"]}], silo.Words()
    )
    (found,) = data.predictions({"head": [[0, 1]], "deprel": [["r", "s"]]})
    assert (found["head"], found["predicted_head"], found["predicted_deprel"]) == ([2, 0], [0, 1], ["r", "s"])


def test_generated_ids_and_answers(prepare):
    data = prepare([{"source": "one", "target": "un chat"}], silo.Parallel(), T5)
    (found,) = data.predictions([[0, *reference(T5).ids("le chat"), 0, -100]])
    assert (found["target"], found["prediction"]) == ("un chat", "le chat")
    asked = prepare(
        [{"id": "a", "question": "Who?", "context": "Ida did", "answer": "Ida", "answer_start": 0}], silo.QA()
    )
    (found,) = asked.predictions(([np.eye(8)[5]], [np.eye(8)[5]]))
    assert (found["id"], found["answers"], found["prediction"]) == ("a", ["Ida"], "did")


@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        ([0], "an output for each of 2 rows, in their order, got 1"),
        ([0, 2], "row 1 .record 2 of <iterable>.: expected a logit for each of 2 labels, or one's id or name, got 2"),
        ([0.3, 0.9], "row 0"),
        (np.zeros((2, 3)), r"of the shape \(3,\)"),
        (np.full((2, 2), np.nan), "row 0"),
    ],
)
def test_outputs_that_do_not_fit_leave_no_file(prepare, tmp_path, outputs, message):
    (folder := tmp_path / "predictions").mkdir()
    with pytest.raises(silo.OptionError, match=message):
        prepare(REVIEWS, silo.Text(label="label")).write_predictions(folder / "out.csv", outputs)
    assert not list(folder.iterdir())


def test_a_rows_score_does_not_depend_on_the_others(prepare):
    data = prepare(REVIEWS, silo.Text(label="label"))
    assert [next(data.predictions([[0.2, 0.8], other]))["score"] for other in ([0.1, 0.3], [4.0, -4])] == [0.645656] * 2
    assert next(data.predictions([[0.2, 0.8]] * 2, probabilities=True))["score"] == 0.8
    with pytest.raises(silo.OptionError, match="expected a probability for each"):
        list(data.predictions([[4.0, -4]] * 2, probabilities=True))


def test_a_dropped_record_has_its_gold_and_no_prediction(prepare, tmp_path):
    def twice(record):
        return None if record["id"] == 7 else [record, record | {"text": "short"}]

    task, source = silo.Text(label="label", keep=["id"], max_length=5, overflow="drop"), tmp_path / "dev.jsonl"
    data = prepare(write(source, jsonl([*REVIEWS, {"id": 9, "text": "unlabelled"}])), task)
    assert [list(one.values())[1:] for one in data.predictions([[1.0]])] == [
        [0, "=1+1", "up", None, None],
        [1, "gone", "up", None, None],
        [2, 7, "-down", "-down", 1],
    ]
    made = silo.open(prepare(source, task, transform=twice).path)
    found = [(one["record"], one["prediction"]) for one in made.predictions(["up"] * 2, transform=twice)]
    assert sorted(found, key=str) == [(0, "up"), (0, None), (1, "up"), (1, None)]
    source.unlink()
    with pytest.raises(silo.DatasetError, match=r"no row for 2 records \('empty', 'too_long'\).*data\[:\]"):
        data.predictions([0])
    assert len(list(data[:].predictions([0]))) == 1


def test_a_label_that_was_ignored_is_still_the_gold(prepare, tmp_path):
    source = write(tmp_path / "dev.jsonl", jsonl([{"words": ["Ida", "waits"], "tags": ["B-PER", "O"], "text": "a"}]))
    words = prepare(source, silo.Words(labels=["O"], unknown_labels="ignore"))
    assert next(words.predictions([["O", "O"]]))["tag"] == ["B-PER", "O"]
    classes = prepare(source, silo.Text(label="tags.0", labels=["O"], unknown_labels="ignore"))
    assert next(classes.predictions([0]))["label"] == "B-PER"


def test_words_that_were_cut_are_never_left_out(prepare):
    records = [{"words": ["Ida", "met", "Ben"], "tags": ["B-PER", "O", "B-PER"]}]
    with pytest.raises(silo.DatasetError, match=r"some rows were cut.*window"):
        prepare(records, silo.Words(max_length=4)).predictions([["B-PER", "O"]])
    (found,) = prepare(records, silo.Words(max_length=4, store_records=True)).predictions([["B-PER", "O"]])
    assert (found["tag"], found["prediction"]) == (records[0]["tags"], ["B-PER", "O", "O"])


def test_a_target_is_its_records_own_text(prepare, tmp_path):
    data = prepare(
        [{"source": "one", "target": "Цапля  ждёт у старой мельницы"}] * 2,
        silo.Parallel(max_length=4),
        T5,
        allow_unknown=True,
    )
    for each in (data[:1], silo.save(data[1:], tmp_path / "saved")):
        assert next(each.predictions([""]))["target"] == "Цапля  ждёт у старой мельницы"


def test_a_blank_record_of_an_unlabelled_file_keeps_its_line(prepare, tmp_path):
    train, source = prepare(REVIEWS, silo.Text(label="label")), write(tmp_path / "test.jsonl", ["a", "", "b"])
    test = prepare(source, silo.Text(keep_unlabelled=True), None, like=train)
    assert [one["prediction"] for one in test.predictions(["up"] * 2)] == ["up", None, "up"]


def test_a_number_may_be_minus_100(prepare):
    data = prepare(
        [{"text": "a", "y": -100.0}, {"text": "b"}], silo.Text(label="y", label_kind="number", keep_unlabelled=True)
    )
    assert [one["label"] for one in data.predictions([0.0, 0.0])] == [-100, None]


def test_one_logit_tells_two_classes_apart(prepare):
    found = prepare(REVIEWS, silo.Text(label="label")).predictions([[2.0], [-2.0]])
    assert [(one["prediction"], one["score"]) for one in found] == [("up", 0.880797), ("-down", 0.880797)]


def test_a_view_without_a_cut_row_needs_no_input(prepare):
    data = prepare([{"words": ["a"] * count, "tags": ["O"] * count} for count in (50, 2)], silo.Words(max_length=30))
    assert next(data[1:].predictions([[0, 0]]))["prediction"] == ["O", "O"]

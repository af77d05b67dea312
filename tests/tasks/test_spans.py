import json

import pytest

import silo
from support.reference import SMOLLM
from support.texts import write
from support.warned import warned

TEXT = "🙂 Ida Lund moved to Åsen."
WORDS, TAGS = ["🙂", "Ida", "Lund", "moved", "to", "Åsen", "."], ["O", "B-PER", "I-PER", "O", "O", "B-LOC", "O"]
SPANS = [[2, 10, "PER"], [20, 24, "LOC"]]
OBJECTS = [{"start": start, "end": end, "label": label} for start, end, label in SPANS]
VALUES = [{"start": start, "end": end, "text": TEXT[start:end], "labels": [label]} for start, end, label in SPANS]
TOKENS = [{"start": TEXT.index(word), "end": TEXT.index(word) + len(word)} for word in WORDS]
RESULTS = [*({"type": "labels", "value": value} for value in VALUES), {"type": "choices", "value": {"choices": ["x"]}}]
EXPORTS = {
    "doccano": {"id": 1, "text": TEXT, "label": SPANS, "Comments": []},
    "old doccano": {"text": TEXT, "labels": SPANS[::-1]},
    "doccano with relations": {
        "text": TEXT,
        "entities": [{"label": label, "start_offset": start, "end_offset": end} for start, end, label in SPANS],
    },
    "Label Studio": {
        "data": {"text": TEXT},
        "annotations": [{"was_cancelled": True, "result": []}, {"result": RESULTS}],
    },
    "Label Studio, short": {"text": TEXT, "label": VALUES, "annotation_id": 1},
    "Label Studio, in UTF-16": {
        "text": TEXT,
        "label": [one | {"start": one["start"] + 1, "end": one["end"] + 1} for one in VALUES],
    },
    "spaCy": {"text": TEXT, "ents": OBJECTS, "tokens": TOKENS},
    "spaCy's pairs": [TEXT, {"entities": SPANS}],
    "Prodigy": {"text": TEXT, "spans": OBJECTS, "tokens": TOKENS, "answer": "accept"},
}


def tagged(data):
    return [(row["words"], [data.labels["tag"][tag] if tag >= 0 else None for tag in row["tag"]]) for row in data]


@pytest.mark.parametrize("name", EXPORTS)
def test_exports_equal_the_lists(prepare, tmp_path, name):
    expected = prepare([{"words": WORDS, "tags": TAGS}] * 2, silo.Words(), SMOLLM).summary["digest"]
    for path in (
        write(tmp_path / "a.jsonl", [EXPORTS[name]] * 2),
        write(tmp_path / "a.json", json.dumps([EXPORTS[name]] * 2, indent=1)),
    ):
        data, warnings = warned(prepare, path, silo.Words(), SMOLLM)
        assert data.summary["digest"] == expected and (
            "4 spans moved" in warnings if "UTF-16" in name else not warnings
        )


def test_scripts_keep_their_marks_and_han_is_split(prepare):
    data = prepare([{"text": "दिल्ली में 北京市, น้ำ", "label": [[0, 6, "LOC"], [11, 13, "LOC"]]}], silo.Words())
    assert tagged(data) == [
        (["दिल्ली", "में", "北", "京", "市", ",", "น้", "ำ"], ["B-LOC", "O", "B-LOC", "I-LOC", *"OOOO"])
    ]


def test_spans_that_tags_cannot_hold_are_counted(prepare):
    spans = [[0, 3, "ORG"], [0, 13, "LOC"], [17, 21, "LOC"], [13, 14, "LOC"], [0, 13, "LOC"]]
    data, warnings = warned(prepare, [{"text": "New York City or Åsens", "label": spans}], silo.Words())
    assert tagged(data)[0][1] == ["B-LOC", "I-LOC", "I-LOC", "O", "B-LOC"]
    assert (data.summary["spans_inside_words"], data.summary["spans_dropped"]) == (1, 2)
    assert "1 span with an end inside a word" in warnings and "2 spans left out" in warnings
    with pytest.raises(silo.InputError, match="item 1: field 'label': expected a span inside the text's 3 characters"):
        prepare([{"text": "Ida", "label": [[0, 9, "PER"]]}], silo.Words())


def test_a_text_that_nobody_labelled_is_not_one_without_spans(prepare):
    records = [
        EXPORTS["Label Studio, short"],
        {"text": "a", "annotation_id": 2},
        {"text": "b"},
        {"text": "c", "label": []},
    ]
    train = prepare(records, silo.Words())
    assert [tags for _, tags in tagged(train)] == [TAGS, ["O"], [None], ["O"]]
    waiting = prepare([EXPORTS["Label Studio"], {"data": {"text": "a"}, "annotations": []}], silo.Words())
    assert tagged(waiting)[1] == (["a"], [None])
    test = prepare([{"text": "To Åsen"}], None, None, like=train)
    assert [one["prediction"] for one in test.predictions([["O", "B-LOC"]])] == [["O", "B-LOC"]]

"""Vectors, columns and lists of labels, -1, and the warnings about doubtful classes."""

import pytest

import silo
from support import commands
from support.texts import column, write
from support.warned import warned

LABELLED = silo.Text(label="label")


def records(*labels):
    return [{"text": f"note {at}", "label": label} for at, label in enumerate(labels)]


@pytest.mark.parametrize("kind", [None, "multi", "multi-hot"])
@pytest.mark.parametrize(
    "vectors",
    [
        ([1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]),
        ([1.0, 0.0, 0.0, 1.0], [0.0, 1.0, 0.0, 0.0], [0.0, 0.0, 0.0, 0.0]),
        ([True, False, False, True], [False, True, False, False], [False] * 4),
        ("[1, 0, 0, 1]", "[0, 1, 0, 0]", "[0, 0, 0, 0]"),
        ("[1. 0. 0. 1.]", "[0. 1. 0. 0.]", "[0 0 0 0]"),
        ("1 0 0 1", "0 1 0 0", "0 0 0 0"),
        ("1,0,0,1", "0,1,0,0", "0,0,0,0"),
    ],
    ids=str,
)
def test_vectors(prepare, vectors, kind):
    data, warnings = warned(prepare, records(*vectors), silo.Text(label="label", label_kind=kind))
    assert (data.labels, column(data, "label"), warnings) == ({"label": list("0123")}, [[0, 3], [1], []], "")
    batch = next(iter(silo.Loader(data, batch_size=3, shuffle=False)))
    assert batch["labels"].tolist() == [[1, 0, 0, 1], [0, 1, 0, 0], [0, 0, 0, 0]]


def test_a_vectors_places_can_be_named_and_are_inherited(prepare):
    train = prepare(records([0, 1], [1, 1]), silo.Text(label="label", labels=["late", "rude"]))
    assert (train.labels, column(train, "label")) == ({"label": ["late", "rude"]}, [[1], [0, 1]])
    assert column(prepare(records([0, 1], [0, 1]), like=train), "label") == [[1], [1]]
    with pytest.raises(silo.InputError, match="expected 2 values in each label"):
        prepare(records([0, 1, 0]), like=train)


def test_lists_of_small_integers_stay_lists(prepare):
    assert column(prepare(records([0], [0, 1], [1]), LABELLED), "label") == [[0], [0, 1], [1]]
    assert column(prepare(records([0, 1]), silo.Text(label="label", label_kind="multi")), "label") == [[0, 1]]
    assert prepare(records("['a, c' 'b']", "['b']"), LABELLED).labels == {"label": ["a, c", "b"]}
    assert column(prepare(records("0,2", "1"), silo.Text(label="label", labels=range(3))), "label") == [[0, 2], [1]]
    with pytest.raises(silo.InputError, match="Round them in a transform"):
        prepare(records([0, 1, 0], [0, 0.5, 1]), LABELLED)


@pytest.mark.parametrize(
    ("first", "later", "remedy"),
    [
        ([0, 1, 0], [0, 1], "multi"),
        ([3], [0, 1, 0], "multi-hot"),
        (4, "4,27", "multi"),
    ],
)
def test_a_later_label_of_another_kind_is_named(prepare, first, later, remedy):
    with pytest.raises(silo.InputError, match=f'item 1001: .*label_kind="{remedy}"'):
        prepare(records(*[first] * 1000, later), LABELLED)


def test_a_column_for_each_class(prepare, tmp_path, bert):
    source = write(tmp_path / "in.csv", "text,rude,late,other\na,1,1,0\nb,0,0,1\nc,0.0,TRUE,0\nd,-1,-1,0\n")
    commands.run("text", source, "-o", tmp_path / "out", "-t", bert, "--label", "rude", "--label", "late")
    data = silo.open(tmp_path / "out")
    assert (data.labels, column(data, "label")) == ({"label": ["rude", "late"]}, [[0, 1], [], [1]])
    assert prepare(source, silo.Text(label=["rude", "late"])).summary["digest"] == data.summary["digest"]
    assert [{*row} for row in column(prepare(source, silo.Text(label=["late", "rude"]), like=data), "label")] == [
        {0, 1},
        set(),
        {1},
    ]
    with pytest.raises(silo.InputError, match=r"line 2: .*2 values, each 0 or 1"):
        prepare(write(tmp_path / "soft.csv", "text,rude,late\na,0.4,1\n"), like=data)


def test_the_variable_still_names_one_field(tmp_path, bert):
    source = write(tmp_path / "in.csv", "text,gold label\na,x\nb,y\n")
    commands.run("text", source, "-o", tmp_path / "out", "-t", bert, env={"SILO_LABEL": "gold label"})
    assert silo.open(tmp_path / "out").labels == {"label": ["x", "y"]}


def test_integers_with_commas_are_lists(prepare):
    data = prepare(records("4", "4,27", "0,4,27"), LABELLED)
    assert [{data.labels["label"][at] for at in row} for row in column(data, "label")] == [
        {"4"},
        {"4", "27"},
        {"0", "4", "27"},
    ]


@pytest.mark.parametrize("minus_one", [-1, "-1", -1.0])
def test_where_every_label_is_minus_one_there_are_none(prepare, minus_one):
    data, warnings = warned(prepare, records(minus_one, minus_one), LABELLED)
    assert column(data, "label") == [-100, -100] and not data.labels.get("label") and "-1" in warnings
    assert not next(iter(silo.Loader(data, batch_size=2))).has_targets


def test_minus_one_stays_a_class_beside_others_however_late_they_come(prepare):
    data, warnings = warned(prepare, records(*[-1] * 1500, 1), LABELLED)
    assert (data.labels, data[0]["label"]) == ({"label": ["-1", "1"]}, 0) and "-1 has the id 0" in warnings


def test_minus_one_under_like(prepare):
    train, signed = prepare(records(0, 1), LABELLED), prepare(records(-1, 1), LABELLED)
    assert column(prepare(records(1, -1), like=train), "label") == [1]
    assert column(prepare(records(-1, -1), like=train), "label") == [-100, -100]
    assert column(prepare(records(-1, -1.0), like=signed), "label") == [0, 0]
    tagged = prepare([{"words": ["a", "b"], "tags": [0, 1]}], silo.Words())
    assert column(prepare([{"words": ["a", "b"], "tags": [-1, 1]}], like=tagged), "tag") == [[-100, 1]]


@pytest.mark.parametrize(
    ("labels", "warning"),
    [
        ((1, 2, 5), 'renumbered: 1 has the id 0. To keep the ids, pass labels="0,1,2,3,4,5"'),
        (("pos", "pos"), "only one class, 'pos'"),
        (("pos", "pos ", "neg"), "differ only in surrounding space are one class: 'pos', 'pos '"),
        ((0, 1, 2), None),
        ((True, False), None),
        (("Arts, crafts", "Sport"), None),
    ],
)
def test_doubtful_classes_are_warned_of_until_they_are_listed(prepare, labels, warning):
    data, warnings = warned(prepare, records(*labels), LABELLED)
    assert warning in warnings if warning else not warnings
    assert not warned(prepare, records(*labels), silo.Text(label="label", labels=data.labels["label"]))[1]


def test_integer_tags_are_renumbered_with_a_warning(prepare):
    sentences = [{"tokens": ["Mila", "in", "Oslo"], "ner_tags": [1, 0, 5]}]
    data, warnings = warned(prepare, sentences, silo.Words())
    assert column(data, "tag") == [[1, 0, 2]] and "5 has the id 2" in warnings
    assert column(prepare(sentences, silo.Words(labels=range(6))), "tag") == [[1, 0, 5]]


@pytest.mark.parametrize("first", [{}, {"tags": None}])
def test_a_first_sentence_without_tags(prepare, first):
    data, warnings = warned(
        prepare, [{"words": ["so"]} | first, {"words": ["a", "b"], "tags": ["X", "O"]}], silo.Words()
    )
    assert column(data, "tag") == [[-100], [1, 0]] and "1 record without the field of labels" in warnings


def test_tags_that_begin_after_the_first_sentences_stop_the_run(prepare):
    with pytest.raises(silo.InputError, match=r"item 1001: this sentence has labels in 'tags'.*Put one"):
        prepare([{"words": ["so"]}] * 1000 + [{"words": ["a"], "tags": ["X"]}], silo.Words(), on_bad="skip")


def test_the_tags_of_a_first_sentence_that_is_too_long_for_a_first_look(prepare):
    sentences = [{"words": ["a"], "tags": ["X"], "note": "." * 13_000_000}]
    with pytest.raises(silo.InputError, match='Pass tag_column="tags"'):
        prepare(sentences, silo.Words())
    assert prepare(sentences, silo.Words(tag_column="tags")).labels == {"tag": ["X"]}

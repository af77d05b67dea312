import csv

import pytest

import silo
from support import commands, needs
from support.reference import GPT2
from support.texts import column, write

LABELLED = silo.Text(label="label")


def labelled(*labels):
    return [{"text": "a heron", "label": label} for label in labels]


@pytest.mark.parametrize(
    ("values", "options", "names", "rows"),
    [
        (["pos", "neg", " pos", "NA"], {}, ["NA", "neg", "pos"], [2, 1, 2, 0]),
        ([10, "2", -1, -2], {}, ["-2", "-1", "2", "10"], [3, 2, 1, 0]),
        ([True, False], {}, ["false", "true"], [1, 0]),
        (["b", "a"], {"labels": "b,c,a"}, ["b", "c", "a"], [0, 2]),
        ([1.0, 0.0], {"label_kind": "class"}, ["0", "1"], [1, 0]),
        (["a", None, "-", ""], {"keep_unlabelled": True, "missing_labels": "-"}, ["a"], [0, -100, -100, -100]),
        ([["b", "a"], [], "b", None], {"keep_unlabelled": True}, ["a", "b"], [[0, 1], [], [1], [-100]]),
        (["a, b", ""], {"label_kind": "multi"}, ["a", "b"], [[0, 1], []]),
        ([1, "2.5", 1e-3, None], {"keep_unlabelled": True}, None, [1.0, 2.5, 0.001, -100.0]),
        (["+", "-"], {"labels": "+,-"}, ["+", "-"], [0, 1]),
        (["1.0", "0"], {"labels": "0,1"}, ["0", "1"], [1, 0]),
        (["['x', 'y']", "[]"], {}, ["x", "y"], [[0, 1], []]),
        (["0.5", "NaN"], {"keep_unlabelled": True}, None, [0.5, -100.0]),
        (["2,5", 3], {"decimal_comma": True}, None, [2.5, 3.0]),
    ],
)
def test_kinds(prepare, values, options, names, rows):
    data = prepare(labelled(*values), silo.Text(label="label", **options))
    assert (data.labels.get("label"), column(data, "label")) == (names, rows)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1] * 1500 + [2.5], 'item 1501.*label_kind="number"'),
        (["1"] * 1500 + ["2.5"], 'item 1501.*label_kind="number"'),
        (["a"] * 1500 + [["a"]], 'item 1501.*label_kind="multi"'),
        ([0.5] * 1500 + ["high"], "item 1501.*expected a finite number"),
        (["0.5", "1.5", "high"], "item 3.*expected a finite number"),
        (["1,2"], 'decimal_comma=True or label_kind="multi"'),
    ],
)
def test_the_kind_is_decided_once(prepare, values, message):
    with pytest.raises(silo.InputError, match=message):
        prepare(labelled(*values), LABELLED)


def test_a_semicolon_file_has_decimal_commas(prepare, tmp_path):
    assert column(prepare(write(tmp_path / "a.csv", "text;label\na;3,25\nb;4\n"), LABELLED), "label") == [3.25, 4]


def test_a_misnamed_label_field_lists_the_fields(prepare):
    with pytest.raises(silo.InputError, match="expected the label field 'label', found 'text', 'stars'"):
        prepare([{"text": "a", "stars": 1}], LABELLED)


def test_too_many_classes(prepare, monkeypatch):
    monkeypatch.setattr("silo.tasks.labelling.labels.MAX_LABELS", 50)
    with pytest.raises(silo.InputError, match="50 different values of label at most"):
        prepare(labelled(*range(51)), LABELLED)


def test_banking77(prepare):
    train_file, test_file = (needs.shared(f"data/classify/banking77_{name}.csv") for name in ("train", "test"))
    train = prepare(train_file, silo.Text(label="category"))
    test = prepare(test_file, tokenizer=None, like=train.path)
    with test_file.open(newline="") as file:
        expected = [row["category"] for row in csv.DictReader(file)]
    assert (len(train), len(train.labels["label"])) == (10_003, 77)
    assert [train.labels["label"][label] for label in column(test, "label")] == expected


def test_an_added_input_may_not_renumber_labels(prepare, tmp_path):
    files = [write(tmp_path / f"{at}.jsonl", labelled(*names)) for at, names in enumerate(["bc", "d", "a"])]
    out = prepare(files[:1], LABELLED).path
    assert prepare(files[:2], LABELLED, out=out).labels["label"] == ["b", "c", "d"]
    with pytest.raises(silo.OutputError, match="would renumber"):
        prepare(files, LABELLED, out=out)
    assert len(silo.open(out)) == 3 and len(list(out.glob("*.arrow"))) == 2
    data = prepare(files, LABELLED, out=out, overwrite=True)
    assert column(data, "label") == [1, 2, 3, 0] and data.summary["shards_reused"] == 3


def test_like(prepare):
    task = silo.Text(label="label", max_length=4, overflow="drop")
    train = prepare(labelled("x", "y", "z"), task, GPT2, special={"pad": "!"})
    records = [*labelled("z"), {"text": "a long line that does not fit", "label": "x"}]
    with pytest.warns(silo.SiloWarning, match=r"1 record dropped \(1 too_long\)"):
        dev = prepare(records, silo.Text(overflow="drop"), None, like=train.path)
    assert (dev.labels, column(dev, "label"), dev.special_ids) == (train.labels, [2], train.special_ids)
    dev.check(like=train)
    # An option counts as given even when it is the default.
    assert [len(ids) for ids in column(prepare(records, silo.Text(overflow="truncate"), None, like=train))][1] == 4
    with pytest.raises(silo.InputError, match=r'item 2: .*got .new.*unknown_labels="ignore"'):
        prepare(labelled("x", "new"), tokenizer=None, like=train)
    assert column(prepare(labelled("x", "new"), silo.Text(unknown_labels="ignore"), None, like=train), "label") == [
        0,
        -100,
    ]
    with pytest.raises(silo.OptionError, match="expected a dataset of the pairs task"):
        prepare(records, silo.Pairs(), None, like=train)


def test_like_on_the_command_line_for_words(prepare, tmp_path):
    train = prepare([{"words": ["a", "b"], "tags": ["A", "B"]}], silo.Words(max_word_pieces=1))
    dev = write(tmp_path / "dev.conll", "thistledown B\nb C\n")
    job = ("words", dev, "-o", tmp_path / "dev", "--like", train.path)
    assert "got 'C'" in commands.run(*job, status=1).stderr
    assert commands.summary(*job, "--unknown-labels", "ignore")["unknown_labels"] == 1
    row = silo.open(tmp_path / "dev")[0]
    assert (row["tag"].tolist(), row["word_lengths"].tolist()) == ([1, -100], [1, 1])

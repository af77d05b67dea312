"""Labels with one meaning are read so. Others stop the run, and the option that it names settles them."""

import ast
import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from support.needs import module
from support.texts import column, write

LABELLED = silo.Text(label="label", keep_unlabelled=True)


def records(*labels):
    return [{"text": f"note {at}", "label": label} for at, label in enumerate(labels)]


def names_of(data):
    names = data.labels["label"]
    named = lambda label: None if label == -100 else names[label]  # noqa: E731
    return [list(map(named, label)) if isinstance(label, list) else named(label) for label in column(data, "label")]


def offered(refusal):
    """Gives each option that a message names, as keyword arguments."""
    return [{name: ast.literal_eval(value)} for name, value in re.findall(r'(\w+)=("[^"]*")', str(refusal.value))]


@pytest.mark.parametrize(
    ("labels", "meant"),
    [
        (("0", "NA", "1", "nan", "#DIV/0!"), ["0", None, "1", None, None]),
        (("1.0", "0.0", ""), ["1", "0", None]),
        ((1.0, 0.0, float("nan")), ["1", "0", None]),
        (("+", "-"), ["+", "-"]),
        ((1, -1), ["1", "-1"]),
        (("entailment", "-", "neutral"), ["entailment", None, "neutral"]),
        (("EU", "NA"), ["EU", "NA"]),
        (("caf\u00e9", "cafe\u0301"), ["caf\u00e9", "caf\u00e9"]),
        (({"late": 1.0, "rude": 0.0}, {"late": True, "rude": 1}), [["late"], ["late", "rude"]]),
    ],
    ids=str,
)
def test_what_has_one_meaning_is_read(prepare, labels, meant):
    assert names_of(prepare(records(*labels), LABELLED)) == meant


@pytest.mark.parametrize(
    ("labels", "readings"),
    [
        ((0, 1, -1), [["0", "1", None], ["0", "1", "-1"]]),
        (("a", "-", "b"), [["a", None, "b"], ["a", "-", "b"]]),
        (("a", "#N/A"), [["a", None], ["a", "#N/A"]]),
        (("Positive", "positive", "bad"), [["positive", "positive", "bad"], ["Positive", "positive", "bad"]]),
        (("0", "1", "１"), [["0", "1", "1"], ["0", "1", "１"]]),
        (("pos", "pos.", "ｐｏｓ"), [["pos"] * 3, ["pos", "pos.", "ｐｏｓ"]]),
        *(((f"a{mark}b", "b"), [[["a", "b"], ["b"]], [f"a{mark}b", "b"]]) for mark in "|;,"),
    ],
    ids=str,
)
def test_each_option_that_a_refusal_names_gives_one_reading(prepare, labels, readings):
    with pytest.raises(silo.InputError) as refusal:
        prepare(records(*labels), LABELLED)
    tasks = [silo.Text(label="label", keep_unlabelled=True, **options) for options in offered(refusal)]
    assert [names_of(prepare(records(*labels), task)) for task in tasks] == readings


def test_whole_decimals_may_be_classes_or_numbers(prepare):
    with pytest.raises(silo.InputError, match='label_kind="class" or label_kind="number"'):
        prepare(records("1.0", "2.0", "3.0"), LABELLED)
    assert column(prepare(records("1.0", "2.5"), LABELLED), "label") == [1.0, 2.5]


@pytest.mark.parametrize(("stray", "options"), [("Good", {"labels": "bad,good"}), ("-", {"missing_labels": "-"})])
def test_the_rerun_makes_only_the_shard_with_the_stray_label(prepare, tmp_path, stray, options):
    parts = [records("good", "bad") * 600, records("bad", "good"), records("good", stray)]
    files = [write(tmp_path / f"{at}.jsonl", part) for at, part in enumerate(parts)]
    with pytest.raises(silo.InputError, match="are kept"):
        prepare(files, silo.Text(label="label"), out=tmp_path / "out")
    data = prepare(files, silo.Text(label="label", **options), out=tmp_path / "out")
    assert data.summary["shards_reused"] == data.summary["shards"] - 1 > 0
    assert data.summary["digest"] == prepare(files, silo.Text(label="label", **options)).summary["digest"]


@pytest.mark.parametrize("form", ["frame", "table", "parquet"])
def test_an_ordered_categorical_keeps_its_order(prepare, tmp_path, form):
    pandas, order = module("pandas"), ["low", "middle", "high"]
    frame = pandas.DataFrame({"text": ["a", "b"], "label": pandas.Categorical(["high", "low"], order, ordered=True)})
    pq.write_table(table := pa.Table.from_pandas(frame), tmp_path / "in.parquet")
    data = prepare({"frame": frame, "table": table, "parquet": tmp_path / "in.parquet"}[form], LABELLED)
    assert (data.labels["label"], column(data, "label")) == (order, [2, 0])


def test_a_tag_is_known_if_its_kind_of_entity_was_trained(prepare):
    train = prepare([{"words": ["in", "Oslo"], "tags": ["O", "B-LOC"]}], silo.Words())
    dev = prepare([{"words": ["in", "New", "York"], "tags": ["O", "B-LOC", "I-LOC"]}], like=train)
    assert dev.labels["tag"] == [*train.labels["tag"], "I-LOC"]
    assert [dev.labels["tag"][tag] for tag in dev[0]["tag"]] == ["O", "B-LOC", "I-LOC"]
    with pytest.raises(silo.InputError, match="B-PER"):
        prepare([{"words": ["Mila"], "tags": ["B-PER"]}], like=train)


def test_lists_whose_places_may_matter(prepare):
    ratings = records(["good", "bad", "good"], ["bad", "bad", "good"])
    with pytest.raises(silo.InputError, match=r'label_kind="multi".*label="label.0"'):
        prepare(ratings, LABELLED)
    assert names_of(prepare(ratings, silo.Text(label="label.0"))) == ["good", "bad"]


def test_a_named_mark_is_no_label_of_any_kind(prepare):
    task = silo.Text(label="label", keep_unlabelled=True, missing_labels="?,-1")
    assert column(prepare(records("1.5", "2", "?"), task), "label") == [1.5, 2.0, -100.0]
    assert column(prepare(records([5, 7], [-1], [7, "?"]), task), "label") == [[0, 1], [-100], [1]]


def test_a_late_fraction_among_zeros_and_ones_is_never_skipped(prepare):
    with pytest.raises(silo.InputError, match=r'this one is 0.5. Pass label_kind="number"'):
        prepare(records(*[0.0] * 1000, 0.5), LABELLED, on_bad="skip")

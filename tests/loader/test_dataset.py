import pickle
from collections import Counter

import numpy as np
import pytest

import silo
from support.batches import plain
from support.reference import BERT, BERT_CASED, MINILM, edited
from support.texts import column, sentences, write


def records_of(data):
    return {data.origin(row)[1] for row in range(len(data))}


def test_rows_are_read_only_views_and_pickles_are_small(datasets):
    data = datasets["text"]
    assert not data[0]["input_ids"].flags.writeable and len(pickle.dumps(data)) < 2500
    view = data.select([5, -1, 5]).select([1, 2])
    assert column(pickle.loads(pickle.dumps(view))) == [column(data)[-1], column(data)[5]] and view.origin(
        1
    ) == data.origin(5)
    with pytest.raises(IndexError):
        data[len(data)]
    with pytest.raises(silo.OptionError):
        data.select([len(data)])


def test_a_dataset_that_was_prepared_otherwise_says_so(prepare):
    old = prepare(["one"])
    pickled = pickle.dumps(old)
    prepare(["two"], silo.Text(max_length=9), out=old.path, overwrite=True)
    for use in (lambda: pickle.loads(pickled), lambda: old[0]):
        with pytest.raises(silo.DatasetError, match="pen it again"):
            use()


@pytest.mark.parametrize("stratify", [False, True, "label"])
def test_splits_and_folds_keep_records_whole(datasets, stratify):
    data = datasets["windows"]
    everything, labels = records_of(data), {data.origin(row)[1]: data[row]["label"] for row in range(len(data))}
    rest, held = data.split(0.25, seed=1, stratify=stratify)
    folds = data.folds(4, seed=1, stratify=stratify)
    assert len(records_of(held)) == round(len(everything) / 4) < len(held)
    assert (
        records_of(held)
        == records_of(data.split(0.25, seed=1, stratify=stratify)[1])
        != records_of(data.split(0.25, seed=2)[1])
    )
    assert sorted(record for _, part in folds for record in records_of(part)) == sorted(everything)
    for train, test in [(rest, held), *folds]:
        assert len(train) + len(test) == len(data) and not records_of(train) & records_of(test)
        counts = Counter(map(labels.get, records_of(test)))
        assert not stratify or all(
            abs(counts[label] - count / 4) <= 1 for label, count in Counter(labels.values()).items()
        )


def test_class_weights(prepare):
    data = prepare([{"text": "a", "y": y} for y in "aaab"], silo.Text(label="y", labels="a,b,c"))
    assert data.class_weights("label").tolist() == pytest.approx([7 / 12, 7 / 6, 7 / 3])
    assert data.select([3]).class_weights().tolist() == pytest.approx([4 / 3, 4 / 6, 4 / 3])
    words = prepare(
        [{"words": ["a", "b", "c"], "tags": ["X", "_", "X"]}, {"words": ["d"], "tags": ["Y"]}], silo.Words()
    )
    assert words.class_weights("tag").tolist() == pytest.approx([5 / 6, 5 / 4])


def test_check(datasets, prepare, tmp_path):
    def swap(config):
        vocabulary = config["model"]["vocab"]
        vocabulary["the"], vocabulary["and"] = vocabulary["and"], vocabulary["the"]

    data = datasets["text"]
    longest = max(map(len, column(data)))
    data.check(tokenizer=MINILM, vocab_size=30522, max_length=longest, like=datasets["windows"].path)
    for expected, message in [
        ({"tokenizer": edited(BERT, tmp_path / "swapped", swap)}, "'the' is 1996 in the data and 1998 there"),
        (
            {
                "tokenizer": edited(
                    BERT, tmp_path / "cased", lambda config: config["normalizer"].update(lowercase=False)
                )
            },
            "other ids",
        ),
        ({"vocab_size": 28996}, "30,522 ids"),
        ({"max_length": longest - 1}, f"with {longest}"),
        ({"like": prepare([{"text": "a", "y": "a"}], silo.Text(label="y", labels="b,a,c"))}, "the labels of label"),
    ]:
        with pytest.raises(silo.DatasetError, match=message):
            data.check(**expected)


@pytest.fixture
def parts(prepare):
    return {
        "large": prepare(iter(sentences(420))).select(range(20, 420)),
        "small": prepare(iter(sentences(25, seed=1))),
    }


@pytest.mark.parametrize(
    ("options", "counts"),
    [
        ({}, (400, 25)),
        ({"alpha": 0.5, "rows": 200}, (160, 40)),
        ({"weights": {"large": 1, "small": 3}, "rows": 80}, (20, 60)),
    ],
)
@pytest.mark.parametrize(
    "size", [{"batch_size": 8}, {"max_tokens": 300, "by_source": True}, {"batch_size": 8, "by_source": True}], ids=str
)
def test_a_mix_draws_in_proportion_and_anew(parts, options, counts, size):
    mixed = silo.mix(parts, **options)
    loader, drawn = silo.Loader(mixed, **size), []
    for _ in range(2):
        batches = list(loader)
        assert Counter(name for batch in batches for name in batch.sources) == dict(zip(parts, counts, strict=True))
        assert all(len(set(batch.sources)) == 1 for batch in batches) == ("by_source" in size)
        drawn.append(Counter(row for batch in batches for row in batch.rows.tolist()))
        small = [drawn[-1][row] for row in range(400, 425)]
        assert max(drawn[-1][row] for row in range(400)) == 1 and max(small) - min(small) <= 1
    assert len(mixed) == sum(counts) and (drawn[0] != drawn[1]) == bool(options)
    for batch in batches:
        for row, name, ids, mask in zip(
            batch.rows, batch.sources, batch["input_ids"], batch["attention_mask"], strict=True
        ):
            assert (
                ids[mask == 1].tolist()
                == mixed[row]["input_ids"].tolist()
                == parts[name][row % 400]["input_ids"].tolist()
            )
    restored = silo.Loader(pickle.loads(pickle.dumps(mixed)), **size)
    restored.load_state_dict(loader.state_dict())
    assert plain(restored) == plain(loader)


def test_a_mix_of_whole_records(datasets):
    mixed = silo.mix({"a": datasets["windows"], "b": datasets["windows"]}, weights={"a": 1, "b": 0})
    batches = list(silo.Loader(mixed, batch_size=1, whole_records=True))
    sizes = Counter(datasets["windows"].origin(row)[1] for row in range(len(datasets["windows"])))
    assert sorted(len(batch.rows) for batch in batches) == sorted([*sizes.values()] * 2)


def test_parts_must_agree(parts, prepare, datasets):
    for other, message in [
        (prepare(["a"], tokenizer=BERT_CASED), "differs"),
        (datasets["text"], "different columns"),
        (datasets["words"], "task"),
    ]:
        with pytest.raises(silo.DatasetError, match=message):
            silo.mix(parts | {"other": other})
    with pytest.raises(silo.OptionError, match="a weight for each"):
        silo.mix(parts, weights={"large": 1})


def test_sources_of_a_plain_dataset_are_its_inputs(prepare, tmp_path):
    files = [write(tmp_path / f"{name}.txt", "word\n" * count) for name, count in (("a", 5), ("empty", 0), ("b", 7))]
    data = prepare(files)
    for batch in silo.Loader(data, batch_size=3, by_source=True):
        assert set(batch.sources) == {data.origin(batch.rows[0])[0]} and np.array_equal(batch.records, batch.rows)
    assert data.origin(5) == (str(files[2]), 0)


def test_class_weights_in_a_models_order(prepare):
    data = prepare([{"text": "a", "label": name} for name in "aaab"], silo.Text(label="label"))
    assert data.class_weights(labels={0: "B", 1: "A"}).tolist() == data.class_weights()[::-1].tolist() == [1.5, 0.75]


def test_a_mix_that_would_draw_nothing_of_a_large_share_is_refused(prepare):
    parts = {"books": prepare(["a " * 900]), "lines": prepare(["b"] * 50)}
    with pytest.raises(silo.OptionError, match="one of 'books' is more than"):
        silo.mix(parts, weights={"books": 1, "lines": 1}, by="tokens", tokens=200)


@pytest.mark.parametrize(
    "options",
    [{"alpha": "half"}, {"alpha": -1}, {"by": ["rows"]}, {"weights": {"a": "1"}}, {"rows": 1.5}, {"tokens": 1e30}],
    ids=str,
)
def test_bad_arguments_to_mix_are_named(prepare, options):
    with pytest.raises(silo.OptionError, match=next(iter(options))):
        silo.mix({"a": prepare(["one"])}, **options)

import functools

import numpy as np
import pytest

import silo
from support.reference import BERT, GPT2, ROBERTA, SMOLLM, THREE, reference
from support.texts import column, sentences

EOS = 50256


def one_batch(data, collate=None, **options):
    return next(iter(silo.Loader(data, batch_size=len(data), shuffle=False, collate=collate, **options)))


def test_label_kinds(prepare):
    def labels(*values):
        return one_batch(
            prepare([{"text": "a", "y": value} for value in values], silo.Text(label="y", keep_unlabelled=True))
        )["labels"]

    assert labels(["b"], ["a", "b"], [], None).tolist() == [[0, 1], [1, 1], [0, 0], [-100, -100]]
    assert labels(0.5, None).tolist() == [0.5, -100] and labels(0.5).dtype == labels(["a"]).dtype == np.float32


def test_the_keys_of_each_task(datasets, prepare):
    assert list(one_batch(prepare([("a", "b c")], silo.Pairs(), ROBERTA))) == ["input_ids", "attention_mask"]
    assert list(one_batch(datasets["separate"])) == [
        f"{side}_{name}" for side in ("first", "second") for name in ("input_ids", "attention_mask")
    ]
    batch = one_batch(datasets["parallel"])
    assert [row[row != -100].tolist() for row in batch["labels"]] == column(datasets["parallel"], "target_ids")


@pytest.mark.parametrize(("model", "eos"), [(GPT2, EOS), (SMOLLM, 2), (ROBERTA, 2)])
def test_causal_ends_each_record_once_and_masks_by_length(prepare, model, eos):
    ending = {GPT2: "<|endoftext|>", SMOLLM: "<|im_end|>", ROBERTA: ""}[model]
    data = prepare(["one", "one two three" + ending], tokenizer=model)
    expected = [ids if ids[-1] == eos else [*ids, eos] for ids in column(data)]
    batch = one_batch(data, silo.Causal())
    assert [row[row != -100].tolist() for row in batch["labels"]] == expected and all(
        ids.count(eos) == 1 for ids in expected
    )
    assert (batch["labels"] == np.where(batch["attention_mask"], batch["input_ids"], -100)).all()


def test_causal_ends_only_a_records_last_window_and_stays_inside_the_model(prepare):
    batch = one_batch(prepare(["a b c d e f g"], silo.Text(max_length=3, overflow="window"), GPT2), silo.Causal())
    assert (batch["labels"] == EOS).sum(axis=1).tolist() == [0, 0, 1]
    assert one_batch(prepare(["a " * 2000], silo.Text(max_length=1024), GPT2), silo.Causal())["input_ids"].shape == (
        1,
        1024,
    )


def test_causal_on_single_tokens_has_a_target(prepare):
    data = prepare(["a", "a b"], tokenizer=GPT2)
    first = next(iter(silo.Loader(data, batch_size=1, shuffle=False, collate=silo.Causal(eos=False))))
    assert first.weight == 0 and (first["labels"][:, 1:] != -100).any() and first["attention_mask"].tolist() == [[1, 0]]


def test_masks_are_fixed_in_number_and_new_each_epoch(prepare):
    data = prepare(
        [(text, "a heron [SEP] flew") for text in sentences(400, most=80)], silo.Pairs(specials_as_tokens=True)
    )
    loader = silo.Loader(data, batch_size=400, shuffle=False, collate=silo.Masked())
    (first,), (second,), ids = list(loader), list(loader), one_batch(data)["input_ids"]
    for batch in (first, second):
        chosen = batch["labels"] != -100
        assert chosen.sum(axis=1).tolist() == [max(1, int((len(row) - 3) * 0.15 + 0.5)) for row in column(data)]
        assert (np.where(chosen, batch["labels"], batch["input_ids"]) == ids).all() and not np.isin(
            ids[chosen], [0, 101, 102]
        ).any()
        shown = batch["input_ids"][chosen]
        assert ((shown == 103).mean(), (shown == ids[chosen]).mean()) == pytest.approx((0.8, 0.1), abs=0.025)
    assert ((first["labels"] != -100) & (second["labels"] != -100)).sum() < 0.2 * (first["labels"] != -100).sum()
    alone = one_batch(data.select([0]), silo.Masked())["labels"][0]
    assert alone.tolist() == first["labels"][0, : len(alone)].tolist()


@pytest.mark.parametrize("model", THREE)
def test_whole_word_masks(prepare, model):
    rows = [["the", "a", *(word for word in text.split() if word.isalpha())] for text in sentences(100, most=40)]
    batch = one_batch(prepare(iter(map(" ".join, rows)), tokenizer=model), silo.Masked(0.3, whole_word=True))
    several = 0
    for words, labels in zip(rows, batch["labels"], strict=True):
        ends = 1 + np.cumsum([len(reference(model).pieces(" " * bool(at) + word)) for at, word in enumerate(words)])
        chosen = [part != -100 for part in np.split(labels[: ends[-1]], [1, *ends[:-1]])[1:]]
        totals = functools.reduce(lambda sums, part: sums | {total + len(part) for total in sums}, chosen, {0})
        assert all(part.all() or not part.any() for part in chosen) == ((labels != -100).sum() in totals)
        several += sum(len(part) > 1 and part.all() for part in chosen)
    assert several > 50


def test_masked_parallel_rows_are_joined(prepare):
    data = prepare([{"source": "one two", "target": "un"}, {"source": "a", "target": "b"}], silo.Parallel())
    batch = one_batch(data, silo.Masked())
    restored = np.where(batch["labels"] == -100, batch["input_ids"], batch["labels"])
    assert restored[0].tolist() == reference(BERT).ids("one two") + reference(BERT).ids("un")
    assert batch["position_ids"].tolist() == [[0, 1, 2, 3, 0, 1, 2], [0, 1, 2, 0, 1, 2, 0]]
    assert batch.documents.tolist() == [[0, 0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1, -1]]


@pytest.mark.parametrize("positive", ["first", "random"])
def test_passages(datasets, positive):
    data = datasets["retrieval"]
    loader = silo.Loader(data, batch_size=len(data), shuffle=False, collate=silo.Passages(3, 1, positive))
    seen = [set() for _ in data]
    for _ in range(25):
        (batch,) = list(loader)
        for at, row in enumerate(data):
            ids, mask, real = (batch[f"passage_{name}"][at] for name in ("input_ids", "attention_mask", "mask"))
            for name, slots in (("positive_ids", [0]), ("hard_negative_ids", [1, 2, 3]), ("negative_ids", [4])):
                stored = [tuple(passage) for passage in row[name]]
                drawn = [tuple(ids[slot][mask[slot] == 1]) for slot in slots if real[slot]]
                assert len(set(drawn)) == min(len(slots), len(stored)) == len(drawn) and set(drawn) <= set(stored)
                seen[at].update((name, stored.index(passage)) for passage in drawn)
    for row, drawn in zip(data, seen, strict=True):
        positives = len(row["positive_ids"]) if positive == "random" else 1
        assert (
            len(drawn) == positives + len(row["hard_negative_ids"]) + len(row["negative_ids"])
            and ("positive_ids", 0) in drawn
        )


def test_chunks_for_gradient_caching(datasets):
    batch = one_batch(datasets["retrieval"].select(range(5)))
    for side, sizes in (("query", [4, 1]), ("passage", [4, 4, 2])):
        chunks = batch.chunks(side, 4)
        assert [len(chunk["attention_mask"]) for chunk in chunks] == sizes
        assert (
            np.concatenate([chunk["input_ids"] for chunk in chunks]).ravel().tolist()
            == batch[f"{side}_input_ids"].ravel().tolist()
        )
    with pytest.warns(silo.SiloWarning, match="gradient caching"):
        silo.Loader(datasets["retrieval"], batch_size=2, accumulate=2)


def test_the_three_layouts_of_words(prepare):
    records = [
        {"words": ["re-run", "it"], "head": [0, 1], "upos": ["V", "N"]},
        {"words": ["go"], "head": [0], "upos": ["_"]},
    ]
    data, (a, b, c, it, go) = prepare(records, silo.Words()), reference(BERT).pieces("re-run it go")
    batch = {name: array.tolist() for name, array in one_batch(data).items()}
    assert (batch["word_starts"], batch["word_mask"]) == ([[1, 4], [1, 0]], [[1, 1], [1, 0]])
    assert (batch["head"], batch["upos"]) == ([[0, 1], [0, -100]], [[1, 0], [-100, -100]])
    assert one_batch(data, silo.TokenLabels("upos"))["labels"].tolist() == [[-100, 1, -100, -100, 0, -100], [-100] * 6]
    grid = one_batch(data, silo.WordGrid())
    assert grid["input_ids"].tolist() == [[[101, 0, 0], [a, b, c], [it, 0, 0]], [[101, 0, 0], [go, 0, 0], [0, 0, 0]]]
    assert (grid["head"].tolist(), grid["word_mask"].tolist()) == (
        [[-100, 0, 1], [-100, 0, -100]],
        [[0, 1, 1], [0, 1, 0]],
    )


@pytest.mark.parametrize(
    ("name", "collate", "message"),
    [
        ("gpt2", silo.Masked(), 'needs a mask token.*special={"mask": "TOKEN"}'),
        ("text", silo.Passages(), "needs questions with passages"),
        ("retrieval", silo.Causal(), "needs one sequence"),
        ("text", silo.WordGrid(), "needs the words task"),
        ("words", silo.TokenLabels("tag"), "'upos', 'head', got 'tag'"),
    ],
)
def test_a_collator_says_what_it_lacks(datasets, name, collate, message):
    with pytest.raises(silo.SiloError, match=message):
        silo.Loader(datasets[name], batch_size=2, collate=collate)

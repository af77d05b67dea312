"""split, data.split and folds keep the same groups together."""

import random
from collections import Counter
from dataclasses import replace

import pytest

import silo
from silo.dataset import shuffled_records
from silo.files import on_disk
from support import needs
from support.copies import chat, origins, prose
from support.reference import BERT, GPT2, SMOLLM, XLMR

HALVES = {"a": 0.6, "b": 0.4}


@pytest.fixture(params=["split", "data.split", "folds"])
def divide_by(request, tmp_path):
    """Gives the parts of a dataset, in one of the three ways."""

    def divide_by(data, **options):
        if request.param == "split":
            return list(silo.split(data, tmp_path / f"{data.path.name}{options}", parts=HALVES, **options).values())
        return (
            data.split(0.4, **options)
            if request.param == "data.split"
            else [held for _, held in data.folds(3, **options)]
        )

    return divide_by


def straddling(parts, group_of):
    groups = Counter(group for part in parts for group in {group_of(number) for number in origins(part)})
    return sum(count > 1 for count in groups.values())


def spelled(number):
    """Four records in a row have the same words, though not the same characters."""
    text = prose(number // 4, 30)
    return [text, text.upper(), text.replace(" ", ",\n"), f"{text}!"][number % 4]


RECORDS = {
    "text": (silo.Text(), lambda at: {"text": spelled(at)}),
    "windows": (silo.Text(max_length=16, overflow="window", overlap=4), lambda at: {"text": spelled(at)}),
    "words": (silo.Words(), lambda at: {"tokens": spelled(at).split()}),
    "pairs": (silo.Pairs(), lambda at: {"premise": spelled(at), "hypothesis": prose(-at, 6)}),
    "parallel": (silo.Parallel(prefix="say: "), lambda at: {"source": spelled(at), "target": prose(-at, 6)}),
    "qa": (silo.QA(max_length=48, overlap=8), lambda at: {"context": spelled(at), "question": prose(-at, at % 7 + 1)}),
    "retrieval": (silo.Retrieval(max_query_length=None), lambda at: {"query": spelled(at), "positive": prose(-at, 9)}),
    "chat": (silo.Chat(), lambda at: chat(spelled(at), *[f"turn {at}"] * (1 + at % 2 * 2), system=prose(-at, 9))),
    "greeting": (silo.Chat(), lambda at: chat("Hi", "Hello!", spelled(at), f"answer {at}")),
    "preference": (silo.Preference(), lambda at: {"prompt": spelled(at), "chosen": f" {at}", "rejected": " no"}),
}


@pytest.mark.thorough
@pytest.mark.parametrize("name", RECORDS)
def test_a_shared_input_stays_together(prepare, divide_by, name):
    task, make = RECORDS[name]
    data = prepare([make(at) for at in range(120)], task, SMOLLM)
    parts = divide_by(data)
    assert sorted(number for part in parts for number in origins(part)) == origins(data)
    assert straddling(parts, lambda number: number // 4) == 0
    assert straddling(divide_by(data, by="record"), lambda number: number // 4) > 10


def test_variants_stay_together_and_join_the_records_that_equal_one(prepare, divide_by, monkeypatch):
    monkeypatch.setattr(on_disk, "PARTITION_SIZE", 128)
    # Each record has a variant in common with the next, in chains of ten.
    records = [{"text": prose(at + at // 10, 9), "next": prose(at + at // 10 + 1, 9)} for at in range(300)]
    random.Random(0).shuffle(order := list(range(300)))
    data = prepare([records[at] for at in order], transform=lambda record: [record, {"text": record["next"]}])
    parts = divide_by(data)
    assert straddling(parts, lambda number: order[number] // 10) == 0 and sum(map(len, parts)) == 600


def test_by_a_kept_field_in_which_a_missing_value_is_no_group(prepare, divide_by):
    users = [None if at % 3 == 0 else at // 15 if at % 2 else str(at // 15) for at in range(300)]
    data = prepare([{"text": prose(at, 9), "user": user} for at, user in enumerate(users)], silo.Text(keep=["user"]))
    parts = divide_by(data, by="user")
    assert straddling(parts, lambda number: -number - 1 if users[number] is None else int(users[number])) == 0
    assert all(None in part["user"] for part in parts)
    with pytest.raises(silo.OptionError, match=r"'record', or a field .*'user'"):
        divide_by(data, by="name")


def test_too_few_groups_are_refused(prepare, divide_by):
    data = prepare([{"context": prose(0, 30), "question": prose(at, 5)} for at in range(1, 13)], silo.QA())
    with pytest.raises(
        silo.DatasetError, match=r'too few groups.*the same context.*12 records make 1 group.*by="record"'
    ):
        divide_by(data)


def test_one_group_that_would_swamp_a_part_is_refused(prepare, tmp_path):
    data = prepare(["the same"] * 990 + [prose(seed, 9) for seed in range(10)])
    for attempt in (
        lambda: data.split(0.3),
        lambda: data.folds(5),
        lambda: silo.split(data, tmp_path / "parts", parts=HALVES),
    ):
        with pytest.raises(silo.DatasetError, match="the largest has 990"):
            attempt()


@pytest.mark.parametrize("piles", [1, 4])
def test_sizes_are_exact_where_groups_allow_and_classes_keep_their_shares(prepare, monkeypatch, piles):
    monkeypatch.setattr(shuffled_records, "_SORTED_AT_ONCE", 1000 // piles + 1)
    rng = random.Random(0)
    groups = [0] * 300 + [rng.randrange(1, 400) for _ in range(700)]
    data = prepare([{"text": prose(group, 5), "label": "ab"[group % 2]} for group in groups], silo.Text(label="label"))
    held = [data.split(0.1, seed=seed, stratify=True)[1] for seed in range(5)]
    assert {len(part) for part in held} == {100} and len({tuple(origins(part)) for part in held}) == 5
    assert all(abs(part["label"].mean() - data["label"].mean()) <= 0.02 for part in held)
    assert sorted(len(part) for _, part in data.folds(3)) == [333, 333, 334]


def test_as_many_folds_as_groups(prepare):
    groups = [group for group, size in enumerate([1, 1, 1, 2, 30]) for _ in range(size)]
    data = prepare([prose(group, 5) for group in groups])
    assert sorted(len(held) for _, held in data.folds(5)) == [1, 1, 1, 2, 30]


def test_views_in_any_order_and_with_some_windows(prepare):
    task, make = RECORDS["qa"]
    data = prepare([make(at) for at in range(80)], task)
    for view in (data[::-1], data[1::2], data[[*range(len(data)), 0, 0]]):
        parts = view.split(0.3)
        assert straddling(parts, lambda number: number // 4) == 0 and sum(map(len, parts)) == len(view)


def test_a_saved_view_of_some_windows_or_of_shuffled_ones(prepare, divide_by, tmp_path):
    task, make = RECORDS["qa"]
    data = prepare([make(at) for at in range(120)], task)
    later_windows = data.select([row > 0 and data.origin(row) == data.origin(row - 1) for row in range(len(data))])
    for view in (later_windows, silo.save(later_windows, tmp_path / "later")):
        assert straddling(divide_by(view), lambda number: number // 4) == 0
    texts = prepare([prose(at, 30) for at in range(120)], RECORDS["windows"][0])
    shuffled = texts.select(random.Random(0).sample(range(len(texts)), len(texts)))
    assert straddling(divide_by(silo.save(shuffled, tmp_path / "shuffled")), int) == 0


def test_pairs_without_special_tokens(prepare, divide_by):
    for task, make in (RECORDS["pairs"], RECORDS["qa"]):
        data = prepare([make(at) for at in range(120)], replace(task, no_special_tokens=True), XLMR)
        assert straddling(divide_by(data), lambda number: number // 4) == 0


def test_texts_without_words_and_variants_without_a_value(prepare, divide_by):
    signs = prepare([chr(0x1F600 + at // 2) for at in range(120)], tokenizer=GPT2)
    assert straddling(divide_by(signs), lambda number: number // 2) == 0
    records = [{"text": prose(at, 9), "user": None} for at in range(60)]
    both = prepare(records, silo.Text(keep=["user"]), transform=lambda one: [one, one | {"text": one["text"][::-1]}])
    assert straddling(divide_by(both, by="user"), int) == 0


@pytest.mark.slow
def test_no_context_of_squad_is_in_two_parts(prepare, divide_by):
    data = prepare(needs.shared("data/qa/squad2_dev_half.json"), silo.QA(keep=["context"]))
    contexts = Counter(context for part in divide_by(data) for context in set(part["context"]))
    assert len(contexts) > 500 and set(contexts.values()) == {1}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task", "tokenizers"),
    [
        ("classify/banking77_train.csv", silo.Text(label="category"), [BERT, GPT2, XLMR]),
        ("ner/wnut17train.conll", silo.Words(), [BERT, GPT2]),
        ("qa/xquad.zh.json", silo.QA(), [BERT, XLMR]),
        ("news/newstest2019.fr", silo.Text(), [BERT, GPT2, XLMR]),
        ("news/newstest2019.hin", silo.Text(), [GPT2, XLMR]),
        ("duplicates/licences.jsonl", silo.Text(), [GPT2, SMOLLM]),
    ],
)
def test_the_parts_do_not_depend_on_the_tokenizer(prepare, tmp_path, name, task, tokenizers):
    found = []
    for data in (prepare(needs.shared(f"data/{name}"), task, each, allow_unknown=True) for each in tokenizers):
        parts = silo.split(data, tmp_path / f"{data.path.name}-parts", parts=HALVES)
        found.append([set(origins(part)) for part in parts.values()])
    assert all(other == found[0] for other in found[1:])

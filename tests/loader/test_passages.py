"""Batches for retrievers: no question meets one of its positives as a negative."""

import random
from collections import defaultdict

import numpy as np
import pytest

import silo
from silo.loader import epochs
from support.batches import plain, steps_of
from support.needs import shared
from support.texts import WORDS

SIZES = [{"batch_size": 6}, {"max_tokens": 90}, {"batch_size": 4, "shuffle": False}]


def unpadded(ids, mask):
    return tuple(ids[mask == 1].tolist())


def false_negatives(data, batches):
    """Counts the passages that are a question's known positive, but for its own first one."""
    known = defaultdict(set)
    for part in getattr(data, "parts", {"": data}).values():
        for row in part:
            known[tuple(row["query_ids"].tolist())] |= {tuple(ids.tolist()) for ids in row["positive_ids"]}
    count = 0
    for batch in batches:
        is_real = batch["passage_mask"] == 1
        passages = list(map(unpadded, batch["passage_input_ids"][is_real], batch["passage_attention_mask"][is_real]))
        for query in map(unpadded, batch["query_input_ids"], batch["query_attention_mask"]):
            count += sum(passage in known[query] for passage in passages) - 1
    return count


def rows_of(batches):
    return [row for batch in batches for row in batch.rows.tolist()]


@pytest.fixture
def tangled(prepare):
    """Questions that come again with other positives, and negatives that are others' positives or their own."""
    rng, passages = random.Random(0), [f"{first} {second}" for first in WORDS[:8] for second in WORDS[:10]]
    records = [
        {
            "query": f"question {rng.randrange(90)}",
            "positives": rng.sample(passages, rng.choice([1, 1, 2])),
            "hard_negatives": rng.sample(passages, 4),
        }
        for _ in range(120)
    ]
    return prepare(records, silo.Retrieval())


@pytest.mark.parametrize("pool", [2**15, 37])
@pytest.mark.parametrize("positive", ["first", "random"])
@pytest.mark.parametrize("size", SIZES, ids=str)
def test_no_positive_is_a_negative_and_every_row_comes(tangled, monkeypatch, size, positive, pool):
    monkeypatch.setattr(epochs, "POOL_UNITS", pool)
    for data in (tangled, tangled[::2]):
        batches = list(silo.Loader(data, collate=silo.Passages(2, positive=positive), **size))
        assert false_negatives(data, batches) == 0
        assert (sorted if size.get("shuffle", True) else list)(rows_of(batches)) == list(range(len(data)))
        assert np.concatenate([batch["passage_mask"] for batch in batches]).mean() > 0.9
        assert max(batch["query_input_ids"].size + batch["passage_input_ids"].size for batch in batches) <= size.get(
            "max_tokens", 999
        )
    assert false_negatives(tangled, silo.Loader(tangled, collate=silo.Passages(2, distinct=False), **size)) > 20


def test_resuming_and_dropping_short_batches(tangled):
    first, second = (silo.Loader(tangled, batch_size=8, drop_last=True) for _ in range(2))
    whole = list(silo.Loader(tangled, batch_size=8, drop_last=True))
    assert {len(batch.rows) for batch in whole} == {8} and len(whole) == len(first) > 3
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert plain(second) == plain(whole[1:])


def test_a_row_that_a_mix_repeats_is_in_a_batch_once(prepare):
    data = prepare([{"query": f"q {word}", "positive": word} for word in WORDS[:9]], silo.Retrieval())
    mix = silo.mix({"only": data}, rows=27)
    batches = list(silo.Loader(mix, batch_size=8))
    assert sorted(rows_of(batches)) == sorted([*range(9)] * 3)
    assert false_negatives(mix, batches) == 0


def test_ranks_that_gather_their_passages_meet_no_false_negative(tangled):
    for step in steps_of(tangled, 3, 1, batch_size=4, by_source=True, pad_to_multiple_of=16):
        gathered = {name: np.concatenate([batch[name] for batch in step if len(batch.rows)]) for name in step[0]}
        assert false_negatives(tangled, [gathered]) == 0


@pytest.mark.parametrize("size", [{"max_tokens": 8192}, {"batch_size": 32}], ids=str)
def test_squad_fills_its_batches_without_a_false_negative(prepare, size):
    data = prepare(shared("data/qa/xquad.en.json"), silo.Retrieval())
    batches, mixed = (list(silo.Loader(data, collate=silo.Passages(0, distinct=way), **size)) for way in (True, False))
    assert false_negatives(data, batches) == 0 < false_negatives(data, mixed)
    assert sorted(rows_of(batches)) == list(range(len(data)))
    assert len(batches) < 1.5 * len(mixed)


def test_a_field_called_negatives_reaches_default_batches(prepare):
    plainly = prepare(
        [{"query": "heron", "positive": "fish", "negatives": ["the old mill by the river"]}], silo.Retrieval()
    )
    both = prepare(
        [{"query": "tide", "positive": "moon", "hard_negatives": ["sun"], "negatives": ["ox"]}], silo.Retrieval()
    )
    (batch,) = silo.Loader(silo.mix({"a": plainly, "b": both}), max_tokens=99, shuffle=False)
    texts = both.decode(batch["passage_input_ids"], skip_special_tokens=True)
    assert texts == [["fish", "the old mill by the river"], ["moon", "sun"]]
    with pytest.raises(silo.DatasetError, match="takes 19 cells"):
        silo.Loader(plainly, max_tokens=18)


def test_a_few_hard_negatives_do_not_hide_the_others(prepare):
    records = [{"query": word, "positive": f"of {word}", "negatives": ["ox"]} for word in WORDS[:3]]
    data = prepare([*records, {"query": "q", "positive": "p", "hard_negatives": ["sun"]}], silo.Retrieval())
    (batch,) = silo.Loader(data[1:], batch_size=4, shuffle=False)
    assert data.decode(batch["passage_input_ids"][:, 1], skip_special_tokens=True) == ["ox", "ox", "sun"]


def test_sides_have_a_sequence_for_each_question(prepare):
    negatives = {"heron": ["mill", "mill"], "tide": [], "owl": ["ox"]}
    records = [{"query": name, "positive": f"of {name}", "negatives": own} for name, own in negatives.items()]
    data = prepare(records, silo.Retrieval())

    def sides(view):
        (batch,) = silo.Loader(view, batch_size=3, shuffle=False, collate=silo.Passages(2))
        return [data.decode(side["input_ids"], skip_special_tokens=True) for side in batch.sides()]

    assert sides(data) == [
        ["heron", "tide", "owl"],
        ["of heron", "of tide", "of owl"],
        ["mill", "mill", "ox"],
        ["mill", "mill", "ox"],
    ]
    assert sides(data[1:2]) == [["tide"], ["of tide"]]

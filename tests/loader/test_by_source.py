"""Under by_source, a step has one source and one size on all ranks."""

import json
from collections import Counter
from itertools import islice

import pytest

import silo
from silo.loader import epochs
from support.batches import steps_of


@pytest.fixture(autouse=True, params=[2**15, 50], ids=["one pool", "many pools"])
def _pools(request, monkeypatch):
    monkeypatch.setattr(epochs, "POOL_UNITS", request.param)


@pytest.fixture
def mix(datasets):
    data = datasets["text"]
    return silo.mix({"a": data[:40], "b": data[40:59], "c": data[59:]}, weights={"a": 80, "b": 38, "c": 2}, rows=120)


ALL_ROWS = Counter([*range(59)] * 2 + [59, 60])


@pytest.mark.parametrize("size", [{"batch_size": 4}, {"max_tokens": 150}, {"batch_size": 4, "shuffle": False}], ids=str)
@pytest.mark.parametrize("ranks", [(2, 1), (3, 2)], ids=str)
def test_a_step_has_one_source_and_one_size(mix, size, ranks):
    steps = steps_of(mix, *ranks, by_source=True, **size)
    for step in steps:
        assert len({source for batch in step for source in batch.sources}) == 1
        assert len({len(batch["input_ids"]) for batch in step}) == 1
        assert all(batch["input_ids"].size <= size.get("max_tokens", 999) for batch in step)
        assert sum(batch.weight for batch in step) in (0, pytest.approx(ranks[0]))
    assert Counter(row for step in steps for batch in step for row in batch.rows.tolist()) == ALL_ROWS


def test_whole_records_keep_the_budget_on_every_rank(datasets):
    data = datasets["windows"]
    batches = [
        batch for step in steps_of(data, 3, 1, by_source=True, whole_records=True, max_tokens=150) for batch in step
    ]
    assert max(batch["input_ids"].size for batch in batches) <= 150
    assert sorted(row for batch in batches for row in batch.rows) == list(range(len(data)))


def test_drop_last_leaves_no_filler(mix):
    steps = steps_of(mix, 3, 1, by_source=True, batch_size=4, drop_last=True)
    assert steps and all(len(batch.rows) for step in steps for batch in step)


@pytest.mark.parametrize("size", [{"batch_size": 3}, {"max_tokens": 100}], ids=str)
def test_an_epoch_goes_on_under_other_ranks_again_and_again(mix, size):
    state, seen = None, Counter()
    for world_size, count in ((2, 2), (3, 1), (3, 1), (1, 3), (4, 2), (2, None)):
        loaders = [
            silo.Loader(mix, by_source=True, rank=rank, world_size=world_size, **size) for rank in range(world_size)
        ]
        for loader in loaders if state else ():
            loader.load_state_dict(state)
        for step in islice(zip(*loaders, strict=True), count):
            assert len({source for batch in step for source in batch.sources}) == 1
            seen.update(row for batch in step for row in batch.rows.tolist())
        state = json.loads(json.dumps(loaders[0].state_dict()))
    assert seen == ALL_ROWS

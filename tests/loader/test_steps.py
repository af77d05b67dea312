"""The rows of any step, and leaving rows and steps out."""

import json
import random
from collections import Counter

import numpy as np
import pytest

import silo
from silo.loader import epochs
from support.batches import LAYOUTS, content, steps_of, target_count

CASES = {
    **{name: (data, {"collate": collate, "batch_size": 3}) for name, (data, collate) in LAYOUTS.items()},
    "budget": ("text", {"max_tokens": 120}),
    "records": ("windows", {"batch_size": 3, "whole_records": True}),
    "best fit": ("gpt2", {"batch_size": 1, "collate": silo.Packed(96)}),
    "joined masks": ("text", {"batch_size": 2, "collate": silo.Masked(pack=24)}),
    "filling": ("gpt2", {"batch_size": 2, "collate": silo.FillInMiddle(24, markers=("{", "|", "}"))}),
    "reranking": ("retrieval", {"batch_size": 3, "collate": silo.Reranking()}),
    "own": ("text", {"batch_size": 3, "collate": lambda rows: {"count": np.ones(len(rows))}}),
    "drop last": ("text", {"batch_size": 3, "drop_last": True}),
    "blocks": ("text", {"batch_size": 3, "shuffle": silo.Blocks(rows=4, at_once=2)}),
}


def delivered(loaders):
    """One pass of all ranks, as a list of steps."""
    batches = [batch for turn in zip(*map(list, loaders), strict=True) for batch in turn]
    size = len(loaders) * loaders[0].accumulate
    return [batches[start : start + size] for start in range(0, len(batches), size)]


def rows_of(step):
    return [row for batch in step for row in batch.rows.tolist()]


def two_ranks(data, **options):
    return [silo.Loader(data, rank=rank, world_size=2, accumulate=2, **options) for rank in range(2)]


@pytest.mark.parametrize("case", CASES)
def test_rows_at_equals_what_was_delivered(datasets, case):
    name, options = CASES[case]
    loaders = two_ranks(datasets[name], **options)
    steps = [rows_of(step) for _ in range(3) for step in delivered(loaders)]
    fresh = silo.Loader(datasets[name], accumulate=4, **options)
    for number in random.Random(0).sample(range(len(steps)), len(steps)):
        assert fresh.rows_at(number).tolist() == loaders[1].rows_at(number).tolist() == steps[number]


def test_rows_at_looks_back_from_a_state_and_across_a_change_of_the_steps_size(datasets, monkeypatch):
    monkeypatch.setattr(epochs, "POOL_UNITS", 7)
    for options in ({"max_tokens": 100}, {"batch_size": 2, "by_source": True}):
        steps, state = [], None
        for accumulate, count in ((1, 14), (2, 1), (3, 9), (1, 3)):
            loader = silo.Loader(datasets["text"], accumulate=accumulate, **options)
            if state:
                loader.load_state_dict(json.loads(json.dumps(state)))
            batches = (batch for _ in range(9) for batch in loader)
            for _ in range(count):
                steps.append(rows_of([next(batches) for _ in range(accumulate)]))
            state = loader.state_dict()
            resumed = silo.Loader(datasets["text"], accumulate=accumulate, **options)
            resumed.load_state_dict(state)
            assert [resumed.rows_at(number).tolist() for number in range(len(steps))] == steps


def test_a_step_far_ahead(datasets):
    loader = silo.Loader(datasets["text"], batch_size=31)
    found = loader.rows_at(2 * 10**9 + 1)
    loader.set_epoch(10**9)
    assert found.tolist() == list(loader)[1].rows.tolist()


@pytest.mark.parametrize("case", CASES)
def test_skipped_rows_leave_the_other_batches_and_the_weights_right(datasets, case):
    name, options = CASES[case]
    before = steps_of(datasets[name], 2, 2, **options)
    skipped = {*before[0][1].rows.tolist(), int(before[1][2].rows[0])}
    loaders = two_ranks(datasets[name], **options)
    for loader in loaders:
        loader.skip(rows=skipped)
    after = delivered(loaders)
    for number, (old, new) in enumerate(zip(before, after, strict=True)):
        assert rows_of(new) == [row for row in rows_of(old) if row not in skipped] == [*loaders[0].rows_at(number)]
        real = [batch for batch in new if len(batch.rows)]
        for was, now in zip(old, new, strict=True):
            assert not skipped & {*now._made_of.tolist()}
            if len(was.rows) and not skipped & {*was.rows.tolist()}:
                assert content(was) == content(now)
        if case in LAYOUTS:
            assert all(batch.targets == target_count(case, batch) for batch in real if batch.has_targets)
        total = sum(batch.targets for batch in real) or 1
        assert [batch.weight for batch in real] == pytest.approx([2 * batch.targets / total for batch in real])
    assert not skipped & {row for step in delivered(loaders) for row in rows_of(step)}


def test_a_joined_batch_loses_just_the_tokens_of_a_skipped_row(datasets):
    data, options = datasets["gpt2"], {"batch_size": 3, "collate": silo.Causal(pack=16)}
    loader = silo.Loader(data, **options)
    loader.skip(rows=[7, 20])
    tokens = Counter(token for batch in loader for token in batch["input_ids"][batch["attention_mask"] > 0].tolist())
    left = [row["input_ids"].tolist() for at, row in enumerate(data) if at not in (7, 20)]
    assert tokens == Counter(token for ids in left for token in [*ids, data.special_ids["eos"]])


@pytest.mark.parametrize("case", ["text", "packed", "budget", "best fit"])
def test_steps_are_skipped_in_a_running_loader_and_the_state_remembers(datasets, case):
    name, options = CASES[case]
    straight = silo.Loader(datasets[name], accumulate=2, **options)
    steps = [[*map(content, step)] for _ in range(2) for step in delivered([straight])]
    last = silo.Loader(datasets[name], accumulate=2, **options).steps - 1
    skipped = [2, 3, last, last + 1]
    loader, given, state = silo.Loader(datasets[name], accumulate=2, **options), [], None
    for batch in (batch for _ in range(2) for batch in loader):
        given.append(content(batch))
        if len(given) == 3:
            loader.skip(steps=[0, *skipped])
            assert len(loader) == 2 * (last + 1 - 3)
        state = json.loads(json.dumps(loader.state_dict())) if len(given) == 4 else state
    expected = [batch for number, step in enumerate(steps) if number not in skipped for batch in step]
    assert given == expected
    assert [bool(len(loader.rows_at(number))) for number in range(5)] == [True, True, False, False, True]
    resumed = silo.Loader(datasets[name], accumulate=2, **options)
    resumed.load_state_dict(state)
    assert [content(batch) for _ in range(2) for batch in resumed] == expected[4:]


def test_skipping_holds_when_the_loader_goes_back_to_a_checkpoint(datasets):
    loader = silo.Loader(datasets["text"], batch_size=1)
    state = loader.state_dict()
    rows = [int(batch.rows[0]) for batch in loader]
    loader.skip(rows=rows[-1:], steps=range(1, 3))
    assert loader.rows_at(1).tolist() == rows[1:2]
    loader.load_state_dict(state)
    batches = list(loader)
    assert rows_of(batches) == rows[:1] + rows[3:-1]
    assert batches[-1].weight == 0 and batches[-1]._made_of.tolist() != rows[-1:]


@pytest.mark.parametrize("given", [{"rows": [61]}, {"rows": [-1]}, {"steps": [1.5]}, {"rows": np.ones(3, bool)}])
def test_what_cannot_be_skipped(datasets, given):
    with pytest.raises(silo.OptionError, match="skip: expected"):
        silo.Loader(datasets["text"], batch_size=1).skip(**given)

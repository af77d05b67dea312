import itertools
import json
import pickle
import random
import subprocess
import sys
import threading

import numpy as np
import pytest

import silo
from silo.dataset import randomness
from silo.dataset.shards import resident, stored
from silo.loader import epochs
from support.batches import LAYOUTS, content, id_cells, plain, steps_of, target_count
from support.commands import wait_for
from support.texts import column, sentences


@pytest.fixture(params=[2**15, 13], ids=["one pool", "many pools"])
def _pools(request, monkeypatch):
    monkeypatch.setattr(epochs, "POOL_UNITS", request.param)


def random_size(rng):
    return rng.choice(
        [{"batch_size": rng.randint(1, 9)}, {"max_tokens": rng.randint(230, 600)}, {"batch_size": 3, "max_tokens": 230}]
    )


@pytest.mark.usefixtures("_pools")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_rows_ceilings_and_weights_for_any_ranks(datasets, layout):
    name, collate = LAYOUTS[layout]
    rng = random.Random(layout)
    for seed in range(12):
        data = datasets[name].select(rng.sample(range(len(datasets[name])), rng.choice([7, 30, 45])))
        world_size, accumulate = rng.randint(1, 4), rng.randint(1, 3)
        options = random_size(rng) | {
            "collate": collate,
            "seed": seed,
            "shuffle": seed % 4 > 0,
            "pad_to_multiple_of": rng.choice([None, 8]),
        }
        steps = steps_of(data, world_size, accumulate, **options)
        batches = [batch for step in steps for batch in step]
        real = [batch for batch in batches if len(batch.rows)]
        assert list(map(content, real)) == list(map(content, silo.Loader(data, **options)))
        rows = [row for batch in real for row in batch.rows.tolist()]
        rows = list(dict.fromkeys(rows)) if layout == "packed" else rows
        assert (sorted(rows) if options["shuffle"] else rows) == list(range(len(data)))
        assert all(len(batch.rows) for step in steps[:-1] for batch in step)
        for batch in batches:
            assert id_cells(layout, batch) <= options.get("max_tokens", 10**9) and target_count(layout, batch) > 0
            assert {len(array) for array in batch.values()} == {len(next(iter(batch.values())))}
            assert len(next(iter(batch.values()))) <= options.get("batch_size", 10**9)
            assert all(array.dtype == np.int64 for array in batch.values()) and (len(batch.rows) or batch.weight == 0)
            for key in (key for key in batch if key.endswith("attention_mask")):
                mask = batch[key].reshape(len(batch[key]), -1) if layout == "grid" else batch[key]
                assert (
                    mask.any(axis=-1).all()
                    and batch[key].shape[1 if layout == "grid" else -1] % (options["pad_to_multiple_of"] or 1) == 0
                )
        for step in steps:
            counts = [target_count(layout, batch) * (batch.weight > 0) for batch in step]
            assert [batch.weight for batch in step] == pytest.approx(
                [count * world_size / max(1, sum(counts)) for count in counts]
            )


def test_weights_of_2_and_18_targets(prepare):
    data = prepare(["a " * 2 + "b", "a " * 18 + "b"], tokenizer="openai-community/gpt2")
    loader = silo.Loader(data, batch_size=1, accumulate=2, shuffle=False, collate=silo.Causal(eos=False))
    assert [batch.weight for batch in loader] == [0.1, 0.9]


def test_only_batches_without_a_label_have_no_weight(datasets):
    data = datasets["text"]
    for batch in silo.Loader(data, batch_size=1):
        label = data[batch.rows[0]]["label"]
        assert (batch.weight, batch["labels"].tolist()) == ((0, [0]) if label == -100 else (1, [label]))
    unlabelled = data.select([row["label"] == -100 for row in data])
    assert all((batch["labels"] == -100).all() for batch in silo.Loader(unlabelled, batch_size=4))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("layout", ["text", "packed"])
def test_a_step_depends_only_on_the_product(datasets, layout, drop_last):
    name, collate = LAYOUTS[layout]

    def step_ids(batch_size, world_size, accumulate):
        steps = steps_of(
            datasets[name], world_size, accumulate, batch_size=batch_size, drop_last=drop_last, collate=collate
        )
        real = [[batch for batch in step if len(batch.rows)] for step in steps]
        return [
            [token for batch in step for token in batch["input_ids"][batch["attention_mask"] == 1].tolist()]
            for step in real
        ]

    assert step_ids(8, 1, 1) == step_ids(2, 2, 2) == step_ids(1, 8, 1) == step_ids(4, 1, 2)
    assert layout == "packed" or len(step_ids(8, 1, 1)) == 8 - drop_last


def test_drop_last_under_a_token_budget(datasets):
    count = len(silo.Loader(datasets["text"], max_tokens=100))
    for size in (2, 3, 5):
        assert len(steps_of(datasets["text"], size, 1, max_tokens=100, drop_last=True)) == count // size


@pytest.mark.usefixtures("_pools")
@pytest.mark.parametrize("layout", ["text", "packed", "masked", "passages"])
@pytest.mark.parametrize("size", [{"batch_size": 4}, {"max_tokens": 200}], ids=str)
def test_restoring_at_every_batch(datasets, layout, size):
    def new_loader():
        return silo.Loader(
            datasets[LAYOUTS[layout][0]], collate=LAYOUTS[layout][1], rank=1, world_size=2, accumulate=2, **size
        )

    loader = new_loader()
    states, first = [json.dumps(loader.state_dict())], []
    for batch in loader:
        first += plain([batch])
        states.append(json.dumps(loader.state_dict()))
    after, second = loader.state_dict(), plain(loader)
    assert first != second and max(map(len, states)) < 600
    for given, state in enumerate(states):
        restored = new_loader()
        restored.load_state_dict(json.loads(state))
        restored.set_epoch(0)
        assert len(restored) == len(first) and restored.state_dict() == json.loads(state)
        assert (plain(restored), plain(restored)) == (first[given:], second)
    restored.load_state_dict(after)
    assert plain(restored) == second


@pytest.mark.usefixtures("_pools")
@pytest.mark.parametrize("size", [{"batch_size": 3}, {"max_tokens": 90}], ids=str)
def test_restoring_on_another_world_size(datasets, size):
    data = datasets["text"]
    whole, loader = (
        list(map(content, silo.Loader(data, **size))),
        silo.Loader(data, rank=0, world_size=2, accumulate=2, **size),
    )
    for given, batch in enumerate(loader, 1):
        others = [silo.Loader(data, rank=rank, world_size=3, **size) for rank in range(3)]
        if not batch.ends_step:
            with pytest.raises(silo.DatasetError, match="inside a step"):
                others[0].load_state_dict(loader.state_dict())
            continue
        for other in others:
            other.load_state_dict(loader.state_dict())
        assert [content(batch) for turn in zip(*others, strict=True) for batch in turn if len(batch.rows)] == whole[
            given * 2 :
        ]


def test_state_from_other_data_or_options_is_refused(datasets):
    data = datasets["text"]
    state = silo.Loader(data, batch_size=4).state_dict()
    for loader, message in [
        (silo.Loader(datasets["pairs"], batch_size=4), "other data"),
        (silo.Loader(data.select(range(len(data) - 1, -1, -1)), batch_size=4), "other data"),
        (silo.Loader(data, batch_size=5), "batch_size=4"),
        (silo.Loader(data, batch_size=4, seed=1), "seed=0"),
        (silo.Loader(data, batch_size=4, collate=silo.Masked()), "collate="),
    ]:
        with pytest.raises(silo.DatasetError, match=message):
            loader.load_state_dict(state)
    for wrong, message in [({"epoch": 1}, "expected a state"), (state | {"version": 99}, "Upgrade")]:
        with pytest.raises(silo.DatasetError, match=message):
            silo.Loader(data, batch_size=4).load_state_dict(wrong)


def test_taking_exactly_every_batch_finishes_an_epoch_and_a_peek_spoils_no_pass(datasets):
    expected, loader = (silo.Loader(datasets["text"], batch_size=4) for _ in range(2))
    for _ in range(2):
        assert plain(itertools.islice(loader, len(loader))) == plain(expected)
    batches, others = iter(loader), iter(expected)
    for _ in range(3):
        next(iter(loader))
        assert plain([next(batches)]) == plain([next(others)]) and loader.state_dict() == expected.state_dict()


def test_epochs_and_peeking(datasets):
    loader = silo.Loader(datasets["text"], batch_size=4)
    peeked = plain([next(iter(loader))])
    first, second = plain(loader), plain(loader)
    assert first[:1] == peeked and first != second and loader.epoch == 2
    loader.set_epoch(1)
    assert plain(pickle.loads(pickle.dumps(loader))) == plain(loader) == second


@pytest.mark.parametrize("layout", LAYOUTS)
def test_batches_do_not_depend_on_shards(datasets, make_records, prepare, divide, monkeypatch, layout):
    name, collate = LAYOUTS[layout]
    divide(4000, 1500)
    monkeypatch.setattr(stored, "MAX_MAPPED_SHARDS", 2)
    monkeypatch.setattr(resident, "MAX_RESIDENT_BYTES", -(2**40))
    divided = prepare(*make_records(name))
    assert divided.summary["shards"] > 5 and datasets[name].summary["shards"] == 1
    for size in ({"batch_size": 5}, {"max_tokens": 250}):
        loaders = [silo.Loader(data, collate=collate, **size) for data in (divided, datasets[name])]
        assert plain(loaders[0]) == plain(loaders[1]) and loaders[0].state_dict() == loaders[1].state_dict()


def test_like_lengths_are_grouped_but_batches_differ(prepare):
    data = prepare(iter(sentences(6000, most=200)))
    loader = silo.Loader(data, max_tokens=8192)
    first, second = list(loader), list(loader)
    assert sum(batch["attention_mask"].sum() for batch in first) > 0.97 * sum(
        batch["input_ids"].size for batch in first
    )
    assert not {frozenset(batch.rows) for batch in first} & {frozenset(batch.rows) for batch in second}
    widths = [batch["input_ids"].shape[1] for batch in first]
    assert abs(np.corrcoef(widths, range(len(widths)))[0, 1]) < 0.4


def test_a_row_that_cannot_fit_is_named_at_once(prepare):
    with pytest.raises(silo.DatasetError, match=r"row 1 \(record 2 of <iterable>\), which takes 32 cells"):
        silo.Loader(prepare(["short", "", "word " * 30, "short"]), max_tokens=31)


@pytest.mark.parametrize("count", [1, 2, 4096, 4097, 70_001])
def test_permutations(count):
    orders = [randomness.permute(key, np.arange(count), count) for key in (1, 2)]
    assert all(np.array_equal(np.sort(order), np.arange(count)) for order in orders)
    if count > 2:
        for other in (orders[1], np.arange(count), np.roll(orders[0], 1)):
            assert abs(np.corrcoef(orders[0], other)[0, 1]) < 0.06


@pytest.mark.parametrize("size", [{"batch_size": 2}, {"max_tokens": 120}], ids=str)
def test_whole_records(datasets, size):
    data = datasets["windows"].select(random.Random(0).sample(range(len(datasets["windows"])), 90))
    batches = [batch for step in steps_of(data, 2, 1, whole_records=True, **size) for batch in step]
    assert sorted(row for batch in batches for row in batch.rows) == list(range(len(data)))
    assert all(batch.records.tolist() == [data.origin(row)[1] for row in batch.rows] for batch in batches)
    records = [record for batch in batches for record in set(batch.records)]
    assert len(records) == len(set(records)) < len(data)
    assert all(batch["input_ids"].size <= size.get("max_tokens", 999) for batch in batches)


@pytest.mark.parametrize("variable", ["WORLD_SIZE", "SLURM_STEP_NUM_TASKS"])
def test_the_rank_is_never_guessed(datasets, monkeypatch, variable):
    with pytest.raises(silo.OptionError, match="world_size is 2, but it was given no rank"):
        silo.Loader(datasets["text"], batch_size=2, world_size=2)
    monkeypatch.setenv(variable, "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(silo.OptionError, match="2 processes were launched"):
        silo.Loader(datasets["text"], batch_size=2)
    for options in ({"rank": 0, "world_size": 2}, {"world_size": 1}):
        assert silo.Loader(datasets["text"], batch_size=2, **options).rank == 0


def test_a_function_gets_a_generator_of_its_seed_epoch_and_batch(datasets):
    def draws(seed, **ranks):
        same_row = datasets["text"].select([0] * 6)
        loader = silo.Loader(same_row, batch_size=1, seed=seed, collate=lambda _, rng: {"x": rng.random()}, **ranks)
        return [batch["x"] for _ in range(2) for batch in loader]

    assert len({*draws(0), *draws(1)}) == 24
    assert draws(0, rank=1, world_size=2) == draws(0)[1::2]
    (batch,) = silo.Loader(datasets["text"][:1], batch_size=1, collate=lambda _, rng="its own": {"x": rng})
    assert batch["x"] == "its own"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"batch_size": 2, "rank": 1},
        {"batch_size": 2, "collate": silo.Causal},
    ],
)
def test_bad_options(datasets, options):
    with pytest.raises(silo.OptionError):
        silo.Loader(datasets["text"], **options)


def test_prefetching_is_bounded_ends_with_its_pass_and_passes_errors_on(datasets):
    made = []

    def collate(rows):
        made.append(rows)
        return {"first": 1 // (len(made) - 50)}

    batches = iter(silo.Loader(datasets["text"], batch_size=1, collate=collate))
    next(batches)
    wait_for(lambda: len(made) > 10)
    assert len(made) < 40 and len([next(batches) for _ in range(48)]) == 48
    with pytest.raises(ZeroDivisionError):
        next(batches)
    wait_for(lambda: not any(thread.name.startswith("silo-prefetch") for thread in threading.enumerate()), 5)


def test_an_epoch_imports_neither_torch_nor_pandas_and_holds_no_file_open(datasets):
    script = """
import os, sys, silo
files = os.listdir("/proc/self/fd")
for path in sys.argv[1:]:
    data = silo.open(path)
    assert data[0] and list(silo.Loader(data, max_tokens=300)) and os.listdir("/proc/self/fd") == files
print([name for name in sys.modules if name in ("torch", "pandas", "tokenizers", "transformers", "silo.run")])
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, *(data.path for data in datasets.values())], text=True)
        == "[]\n"
    )


def test_the_default_batch_holds_its_rows(datasets):
    data = datasets["pairs"]
    for batch in silo.Loader(data, batch_size=7):
        assert list(batch) == ["input_ids", "attention_mask", "token_type_ids", "labels"] and set(batch.sources) == {
            "<iterable>"
        }
        rows, lengths = data.select(batch.rows), batch["attention_mask"].sum(axis=1)
        for name in ("input_ids", "token_type_ids"):
            assert batch[name].tolist() == [ids + [0] * (lengths.max() - len(ids)) for ids in column(rows, name)]
        assert batch["labels"].tolist() == column(rows, "label") and lengths.tolist() == list(map(len, column(rows)))

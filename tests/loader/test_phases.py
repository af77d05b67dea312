"""Mixes with phases, shares of what is trained, and text beside chats."""

import json
import pickle
import random
from collections import Counter

import numpy as np
import pytest

import silo
from silo.dataset import order
from silo.loader import epochs
from support.batches import plain, steps_of
from support.chats import CHATML, said
from support.reference import GPT2, SMOLLM, tokenizer_file
from support.texts import sentence

PHASES = [
    {"tokens": 9000, "weights": {"web": 0.7, "code": 0.3}},
    {"tokens": 6e3, "weights": {"web": 0.3, "code": 0.3, "math": 0.4}},
    {"tokens": 12000, "weights": {"web": 1, "code": 1, "math": 2}},
]
OPTIONS = {
    "rows": {"batch_size": 7},
    "budget": {"max_tokens": 256},
    "packed": {"batch_size": 2, "collate": silo.Packed(96)},
    "joined": {"batch_size": 2, "collate": silo.Causal(pack=48)},
    "blocks": {"batch_size": 7, "shuffle": silo.Blocks(rows=16, at_once=2)},
    "by source": {"batch_size": 7, "by_source": True},
    "in order": {"batch_size": 7, "shuffle": False},
}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("parts"), random.Random(0)
    shapes = {"web": (700, 25), "code": (400, 8), "math": (150, 16)}
    texts = {name: [sentence(rng, most) for _ in range(count)] for name, (count, most) in shapes.items()}
    return {name: silo.prepare(own, folder / name, tokenizer=tokenizer_file(GPT2)) for name, own in texts.items()}


@pytest.fixture(scope="module")
def mix(parts):
    return silo.mix(parts, by="tokens", phases=PHASES)


def drawn(loader):
    return [pair for batch in loader for pair in zip(batch.sources, batch.rows.tolist(), strict=True)]


@pytest.mark.parametrize("name", [name for name in OPTIONS if name != "joined"])
def test_no_row_repeats_before_its_part_is_used_up(mix, name):
    loader = silo.Loader(mix, seed=3, **OPTIONS[name])
    rows = drawn(loader) + drawn(loader)
    for part, data in mix.parts.items():
        own = [row for source, row in rows if source == part]
        assert len(own) > len(data)
        for start in range(0, len(own), len(data)):
            assert max(Counter(own[start : start + len(data)]).values()) == 1


@pytest.mark.parametrize("options", [{"seed": 0}, {"seed": 5}, {"shuffle": False}, {"shuffle": silo.Blocks(rows=9)}])
def test_each_phase_has_its_size_and_its_shares_to_within_a_row(mix, options):
    lengths = [len(row["input_ids"]) for row in mix]
    loader, longest = silo.Loader(mix, batch_size=10**5, **options), max(lengths)
    for _ in range(2):
        for batch, phase in zip(list(loader), PHASES, strict=True):
            tokens = Counter()
            for source, row in zip(batch.sources, batch.rows, strict=True):
                tokens[source] += lengths[row]
            assert abs(tokens.total() - phase["tokens"]) <= longest / 2
            total = sum(phase["weights"].values())
            shares = {name: weight / total for name, weight in phase["weights"].items()}
            assert {name: own / tokens.total() for name, own in tokens.items()} == pytest.approx(shares, abs=0.01)


def test_every_stretch_is_near_the_weights(parts):
    mix = silo.mix(parts, phases=[{"rows": 9000, "weights": {"web": 0.6, "code": 0.3, "math": 0.1}}])
    assert (len(mix), mix.phases[0]["counts"]) == (9000, {"web": 5400, "code": 2700, "math": 900})
    for batch in silo.Loader(mix, batch_size=100):
        assert Counter(batch.sources) == pytest.approx({"web": 60, "code": 30, "math": 10}, abs=3)


def test_a_run_of_billions_of_tokens_is_planned_without_going_through_it(parts):
    phases = [{"tokens": 9e9, "weights": {"web": 1, "code": 1}}, {"tokens": 1e9, "weights": {"math": 1}}]
    mix = silo.mix(parts, by="tokens", phases=phases)
    assert mix.passes["math"] == pytest.approx(1e9 / parts["math"].summary["tokens"], abs=1)
    loader = silo.Loader(mix, batch_size=8)
    assert loader.rows_at(loader.steps - 1).min() >= len(parts["web"]) + len(parts["code"])


@pytest.mark.parametrize("name", OPTIONS)
def test_a_resume_at_any_step_on_another_world_size_gives_the_same_steps(mix, name, monkeypatch):
    monkeypatch.setattr(epochs, "POOL_UNITS", 300)
    monkeypatch.setattr(order, "POOL_UNITS", 300)
    steps = steps_of(mix, 1, 4, **OPTIONS[name])
    loader = silo.Loader(mix, accumulate=4, **OPTIONS[name])
    states = [loader.state_dict() for batch in loader if batch.ends_step]
    for done, state in list(enumerate(states[:-1], 1))[::3]:
        resumed = silo.Loader(mix, rank=1, world_size=2, accumulate=2, prefetch=False, **OPTIONS[name])
        resumed.load_state_dict(json.loads(json.dumps(state)))
        got = [batch.rows.tolist() for batch, _ in zip(resumed, range(4), strict=False)]
        assert got == [batch.rows.tolist() for step in steps[done : done + 2] for batch in step[1::2]]


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("stop", ["inside", "after the last batch", "after the pass"])
def test_phases_and_parts_can_be_added_to_a_run(parts, mix, name, stop):
    first = silo.mix({name: parts[name] for name in ("web", "code")}, by="tokens", phases=PHASES[:1])
    loader, given = silo.Loader(first, accumulate=4, **OPTIONS[name]), []
    count = 8 if stop == "inside" else len(loader)
    for batch in loader:
        given.append(batch.rows.tolist())
        if len(given) == count and stop != "after the pass":
            break
    resumed = silo.Loader(mix, accumulate=4, **OPTIONS[name])
    resumed.load_state_dict(loader.state_dict())
    given += [batch.rows.tolist() for batch in resumed]
    straight = silo.Loader(mix, accumulate=4, **OPTIONS[name])
    assert [*filter(None, given)] == [batch.rows.tolist() for batch in straight if len(batch.rows)]
    steps = [[row for rows in given[at : at + 4] for row in rows] for at in range(0, len(given), 4)]
    assert [resumed.rows_at(step).tolist() for step in range(len(steps))] == steps


def test_a_phase_that_has_begun_cannot_change(parts, mix):
    loader = silo.Loader(mix, batch_size=10**5)
    batches = iter(loader)
    next(batches)
    changed = silo.Loader(silo.mix(parts, by="tokens", phases=[PHASES[0], PHASES[2]]), batch_size=10**5)
    changed.load_state_dict(loader.state_dict())
    assert len(list(changed)) == 1
    next(batches)
    with pytest.raises(silo.DatasetError, match="after phase 2 had begun"):
        changed.load_state_dict(loader.state_dict())
    with pytest.raises(silo.DatasetError, match="Only a run that began with phases"):
        changed.load_state_dict(silo.Loader(silo.mix(parts), batch_size=10**5).state_dict())


def test_it_pickles_and_splits(mix):
    assert drawn(silo.Loader(pickle.loads(pickle.dumps(mix)), batch_size=9)) == drawn(silo.Loader(mix, batch_size=9))
    train, dev = mix.split(0.1)
    assert [phase["tokens"] for phase in train.phases] == [9000, 6000, 12000]
    assert not {*map(train.decode, train)} & {*map(dev.decode, dev)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"phases": []}, "a list of dicts"),
        ({"phases": [{"weights": {"web": 1}}]}, "either 'tokens' or 'rows'"),
        ({"phases": [{"tokens": 0, "weights": {"web": 1}}]}, "a positive number of tokens"),
        ({"phases": [{"tokens": 99, "weights": {"wbe": 1}}]}, "a weight for any of 'web'"),
        ({"phases": PHASES, "tokens": 5}, "its own size and weights"),
        ({"phases": [{"tokens": 2, "weights": {"web": 1, "math": 1}}], "by": "tokens"}, "share of phase 1"),
    ],
)
def test_wrong_phases_are_named(parts, options, message):
    with pytest.raises(silo.OptionError, match=message):
        silo.mix(parts, **options)


def chats(rng, count, prompt, answer):
    return [{"messages": said(sentence(rng, prompt), sentence(rng, answer))} for _ in range(count)]


def test_shares_of_what_is_trained(chat):
    rng = random.Random(1)
    shapes = {"a": (3, 60), "b": (60, 3), "c": (20, 20), "d": (90, 30)}
    mix = silo.mix({name: chat(chats(rng, 300, *shape)) for name, shape in shapes.items()}, alpha=0, by="targets")
    trained = Counter()
    for batch in silo.Loader(mix, batch_size=16):
        for source, labels in zip(batch.sources, batch["labels"], strict=True):
            trained[source] += (labels[1:] != -100).sum()
    assert [own / trained.total() for own in trained.values()] == pytest.approx([0.25] * 4, abs=0.01)
    assert len(mix) == 1200


@pytest.mark.parametrize("collate", [silo.Causal(), silo.Packed(256)])
def test_text_beside_chats_is_trained_whole_and_ended(chat, prepare, collate):
    rng = random.Random(2)
    records = [{"text": sentence(rng), "url": at} for at in range(30)]
    parts = {"text": prepare(records, silo.Text(keep=["url"]), SMOLLM), "chat": chat(chats(rng, 30, 9, 9))}

    def trained(data):
        batches = list(silo.Loader(data, batch_size=4, collate=collate))
        assert all(batch.targets == (batch["labels"][:, 1:] != -100).sum() for batch in batches)
        return Counter(label for batch in batches for label in batch["labels"][:, 1:].ravel().tolist() if label >= 0)

    mix = silo.mix(parts)
    assert trained(mix) == trained(parts["text"]) + trained(parts["chat"])
    assert plain(silo.Loader(mix, batch_size=4)) == plain(silo.Loader(mix, batch_size=4, collate=silo.Causal()))
    assert np.all(mix[0]["target_mask"]) and "url" not in mix[0]
    with pytest.raises(silo.DatasetError, match="one set of columns"):
        silo.export(mix, mix.parts["text"].path.parent / "all.parquet", to="parquet")


def test_chats_with_different_templates_are_mixed_only_if_asked(chat):
    records = chats(random.Random(3), 5, 4, 4)
    parts = {"own": chat(records), "other": chat(records, template=CHATML)}
    with pytest.raises(silo.DatasetError, match=r"different chat templates.*any_template=True"):
        silo.mix(parts)
    assert len(silo.mix(parts, any_template=True)) == 10

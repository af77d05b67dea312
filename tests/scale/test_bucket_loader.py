"""Batches from a bucket are those from a disk, at about one download of each shard."""

import logging
import multiprocessing
import os
import pickle
import threading
from collections import Counter

import pytest
from compatibility.make_fixtures import JOBS, RECORDS, as_json

import silo
from support.commands import wait_for
from support.reference import GPT2
from support.texts import sentences, write

SHARDS, ROWS = 32, 6400
BLOCKS = silo.Blocks(rows=150, at_once=3)


@pytest.fixture(scope="module")
def places(s3, bert, tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("loader"), sentences(ROWS)
    for number in range(SHARDS):
        write(folder / "in" / f"{number:02}.txt", "\n".join(texts[number::SHARDS]))
    places = folder / "out", f"s3://{s3.bucket}/loader"
    assert [silo.prepare(folder / "in", out, tokenizer=bert).summary["shards"] for out in places] == [SHARDS] * 2
    return places


@pytest.fixture
def fetched(caplog):
    caplog.set_level(logging.DEBUG, "silo")
    return lambda: Counter(
        message for message in caplog.messages if message.startswith("fetching") and "part-" in message
    )


def small_cache(places, tmp_path):
    """Room for half of the shards."""
    return {
        "cache_dir": tmp_path / "cache",
        "cache_size": sum(path.stat().st_size for path in places[0].glob("*.arrow")) // 2,
    }


def held_bytes(folder):
    return sum(entry.stat().st_size for entry in os.scandir(folder) if entry.name.endswith(".arrow"))


@pytest.mark.parametrize("name", JOBS)
def test_each_task(prefix, prepare, name):
    task, options = JOBS[name]
    local, remote = prepare(RECORDS, task), pickle.loads(pickle.dumps(prepare(RECORDS, task, out=prefix)))
    assert as_json(list(remote)) == as_json(list(local)) and str(remote.path) == prefix
    for more in ({}, {"batch_size": None, "max_tokens": 400}, {"shuffle": silo.Blocks(rows=2, at_once=2)}):
        assert as_json(list(silo.Loader(remote, **options | more))) == as_json(
            list(silo.Loader(local, **options | more))
        )
    remote.check(like=local, max_length=300)


def test_texts_that_end_with_the_end_token(prefix, prepare):
    local, remote = (prepare(["a<|endoftext|>", "b c"], tokenizer=GPT2, out=out) for out in (None, prefix))
    assert as_json(list(silo.Loader(remote, batch_size=2, collate=silo.Causal()))) == as_json(
        list(silo.Loader(local, batch_size=2, collate=silo.Causal()))
    )


@pytest.mark.parametrize(
    "options", [{"shuffle": BLOCKS}, {"shuffle": False}, {"shuffle": BLOCKS, "collate": silo.Causal(pack=64)}]
)
def test_an_epoch_fetches_each_shard_about_once_through_a_small_cache(places, tmp_path, fetched, options):
    cache = small_cache(places, tmp_path)
    remote, local = (silo.Loader(silo.open(place, **cache), batch_size=20, **options) for place in places[::-1])
    assert not fetched()
    for ours, expected in zip(remote, local, strict=True):
        assert as_json(ours) == as_json(expected)
    assert len(fetched()) == SHARDS and fetched().total() <= SHARDS * 1.25
    wait_for(lambda: not any(thread.name.startswith("silo-download") for thread in threading.enumerate()))
    assert held_bytes(cache["cache_dir"]) <= cache["cache_size"]


def test_shards_are_fetched_before_they_are_needed(places, tmp_path, fetched):
    loader = silo.Loader(silo.open(places[1], cache_dir=tmp_path), batch_size=1, shuffle=False)
    batches = iter(loader)
    next(batches)
    wait_for(lambda: len(fetched()) >= 4)  # The batches made so far lie in the first.


def test_a_shuffle_over_more_than_the_cache_is_warned_of(places, tmp_path):
    with pytest.warns(silo.SiloWarning, match=r"shuffle=silo\.Blocks"):
        silo.Loader(silo.open(places[1], **small_cache(places, tmp_path)), batch_size=20)
    with pytest.raises(silo.ResourceError, match="do not fit in a cache"):
        silo.open(places[1], cache_dir=tmp_path, cache_size="2K")[0]


def rank_of_three(data, rank, in_step, results):
    class Fetches(logging.Handler):
        def emit(self, record):
            fetches.append(record.getMessage())

    rows, fetches = [], []
    logging.getLogger("silo").addHandler(Fetches())
    for batch in silo.Loader(data, batch_size=20, shuffle=BLOCKS, rank=rank, world_size=3):
        in_step.wait(60)
        rows += batch.rows.tolist()
    results.put((rows, sum("part-" in message for message in fetches)))


def test_forked_ranks_share_the_cache(places, tmp_path, fetched):
    data, context = (
        silo.open(places[1], **small_cache(places, tmp_path) | {"cache_size": "16M"}),
        multiprocessing.get_context("fork"),
    )
    in_step, results = context.Barrier(3), context.Queue()
    ranks = [
        context.Process(target=rank_of_three, args=(data, rank, in_step, results), daemon=True) for rank in range(3)
    ]
    for rank in ranks:
        rank.start()
    rows, fetches = zip(*(results.get(timeout=120) for _ in ranks), strict=True)
    assert sorted(row for part in rows for row in part) == list(range(ROWS)) and sum(fetches) == SHARDS


def test_a_resumed_epoch_fetches_only_what_is_left(places, tmp_path, fetched):
    local = silo.Loader(silo.open(places[0]), batch_size=20, shuffle=BLOCKS)
    batches = iter(local)
    for _ in range(280):
        next(batches)
    remote = silo.Loader(silo.open(places[1], cache_dir=tmp_path), batch_size=20, shuffle=BLOCKS)
    remote.load_state_dict(local.state_dict())
    assert as_json(list(remote)) == as_json(list(batches)) and fetched().total() < SHARDS / 2

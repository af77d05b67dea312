"""The datasets and loader states of format 2 open, and give what they gave."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from compatibility.make_command_fixtures import described
from compatibility.make_version2 import LOADERS, NAMES, PREPARED, VIEWS, arguments, contents
from compatibility.mended import comparable

import silo
from support import commands

RELEASED = Path(__file__).parent / "version2"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())


@pytest.fixture(scope="module")
def released():
    return {name: silo.open(RELEASED / name) for name in NAMES}


@pytest.fixture
def copy(tmp_path):
    return shutil.copytree(RELEASED, tmp_path / "copy")


@pytest.mark.parametrize("name", NAMES)
def test_a_dataset_opens_whole(released, name):
    assert contents(released[name]) == EXPECTED["datasets"][name]


@pytest.mark.parametrize("name", ["qa", "chat", "distinct", "clean", "parts/dev", "many"])
def test_inspect_and_verify_take_it(name):
    assert EXPECTED["datasets"][name]["digest"] in commands.run("inspect", RELEASED / name, "--rows", 1).stdout
    commands.run("verify", RELEASED / name)


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_gives_the_rest_of_its_epoch(released, name):
    loader = LOADERS[name](released)
    loader.load_state_dict(EXPECTED["loaders"][name]["state"])
    is_joined = "joined" in name
    assert comparable(described(loader), is_joined) == comparable(EXPECTED["loaders"][name]["batches"], is_joined)


@pytest.mark.parametrize("name", ["causal", "causal, joined", "packed"])
def test_a_former_default_lasts_through_a_second_resume_and_ends_with_the_epoch(released, name):
    saved = EXPECTED["loaders"][name]
    first, second, fresh = (LOADERS[name](released) for _ in range(3))
    rest = comparable(saved["batches"], is_joined := "joined" in name)
    assert comparable(described(fresh)[1:], is_joined) != rest
    first.load_state_dict(saved["state"])
    next(iter(first))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert comparable(described(second), is_joined) == rest[1:]
    assert described(second) == described(fresh)


def test_a_state_by_source_gives_the_same_rows_on_other_ranks(released):
    saved, mix = EXPECTED["loaders"]["mix"], LOADERS["mix"](released).data
    rows = []
    for rank in range(2):
        loader = silo.Loader(mix, batch_size=6, by_source=True, rank=rank, world_size=2)
        loader.load_state_dict(saved["state"])
        rows += [row for batch in loader for row in batch.rows.tolist()]
    assert sorted(rows) == sorted(row for _, attributes in saved["batches"] for row in attributes["rows"])


# Another version of Python counts as a changed transform, and the 70 inputs of "many" are not kept.
@pytest.mark.parametrize("name", sorted(PREPARED.keys() - {"many", "transformed" * (sys.version_info >= (3, 12))}))
def test_a_rerun_makes_the_shards_again_with_the_same_digest(copy, name):
    summary = commands.summary(*arguments(name), cwd=copy)
    assert (summary["shards_reused"], summary["digest"]) == (0, EXPECTED["datasets"][name]["digest"])


@pytest.mark.parametrize("name", VIEWS)
def test_a_state_of_a_view_that_has_changed_names_the_old_way(released, name):
    saved = EXPECTED["loaders"][name]
    with pytest.raises(silo.DatasetError, match='pass by="record"'):
        silo.Loader(VIEWS[name](released), batch_size=4).load_state_dict(saved["state"])
    loader = silo.Loader(VIEWS[name](released, by="record"), batch_size=4)
    loader.load_state_dict(saved["state"])
    assert described(loader) == saved["batches"]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(PREPARED.keys() - {"many"}))
def test_a_released_dataset_is_compared_and_split_as_a_new_one_is(copy, name):
    commands.run(*arguments(name), "-o", "new", cwd=copy)
    found = []
    for data in (silo.open(copy / name), silo.open(copy / "new")):
        distinct = silo.dedup(data, copy / f"{data.path.name}-distinct")
        found.append((contents(distinct), len(data) > 1 and contents(data.split(0.3)[1])))
    assert found[0] == found[1]


def test_released_chats_that_share_a_system_prompt_stay_and_mix_with_new_ones(released, copy):
    assert len(silo.dedup(released["chat"], copy / "distinct-chats")) == 16
    commands.run(*arguments("chat"), cwd=copy)
    mixed = silo.mix({"old": released["chat"], "new": silo.open(copy / "chat")})
    assert sum(len(batch.rows) for batch in silo.Loader(mixed, batch_size=4)) == 36


def test_a_released_dedup_is_made_again_by_the_same_command(copy):
    summary = commands.summary(*arguments("distinct"), cwd=copy)
    assert (summary["shards_reused"], summary["kept"], summary["different_labels"]) == (0, 20, 4)


@pytest.mark.parametrize("name", ["parts/train", "chat-parts/train"])
def test_a_released_split_needs_overwrite_and_by_record_gives_its_parts(copy, name):
    assert "--by record" in commands.run(*arguments(name), cwd=copy, status=1).stderr
    commands.run(*arguments(name), "--by", "record", "--overwrite", cwd=copy)
    assert contents(silo.open(copy / name)) == EXPECTED["datasets"][name]


def test_a_recipe_does_not_replace_a_released_split_by_itself(copy):
    step = '[parts]\nrun = "split"\ndata = "text"\nout = "parts"\nparts = "train=0.7,dev=0.3"\n'
    (copy / "silo.toml").write_text(step)
    assert "by an earlier method" in commands.run("run", cwd=copy, status=1).stderr
    assert contents(silo.open(copy / "parts/dev")) == EXPECTED["datasets"]["parts/dev"]
    commands.run("run", "--overwrite", cwd=copy)
    assert "leaked" in silo.open(copy / "parts/train").summary["dropped"]

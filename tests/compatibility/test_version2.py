"""The datasets and loader states of format 2 open, and give what they gave."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from compatibility.make_command_fixtures import described
from compatibility.make_version2 import LOADERS, NAMES, PREPARED, arguments, contents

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
    assert described(loader) == EXPECTED["loaders"][name]["batches"]


@pytest.mark.parametrize("name", ["causal", "causal, joined", "packed"])
def test_a_former_default_lasts_through_a_second_resume_and_ends_with_the_epoch(released, name):
    saved = EXPECTED["loaders"][name]
    first, second, fresh = (LOADERS[name](released) for _ in range(3))
    assert described(fresh)[1:] != saved["batches"]
    first.load_state_dict(saved["state"])
    next(iter(first))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert described(second) == saved["batches"][1:]
    assert described(second) == described(fresh)


# Another version of Python counts as a changed transform, and the 70 inputs of "many" are not kept.
@pytest.mark.parametrize("name", sorted(PREPARED.keys() - {"many", "transformed" * (sys.version_info >= (3, 12))}))
def test_a_rerun_makes_the_shards_again_with_the_same_digest(copy, name):
    summary = commands.summary(*arguments(name), cwd=copy)
    assert (summary["shards_reused"], summary["digest"]) == (0, EXPECTED["datasets"][name]["digest"])

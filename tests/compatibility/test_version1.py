"""The datasets and loader states of format 1 open, and give what they gave."""

import json
import shutil
from pathlib import Path

import pytest
from compatibility.make_command_fixtures import COMMANDS, LOADERS, arguments, described
from compatibility.make_fixtures import JOBS, RECORDS, as_json
from compatibility.mended import comparable

import silo
from support import commands

HERE = Path(__file__).parent
RELEASED = HERE / "commands"
SAVED = json.loads((RELEASED / "loaders.json").read_text())


@pytest.fixture(scope="module")
def rerun(tmp_path_factory):
    """The same folders, after this version has run the same commands."""
    folder = shutil.copytree(RELEASED, tmp_path_factory.mktemp("rerun") / "copy")
    for name in COMMANDS:
        assert commands.summary(*arguments(name), cwd=folder)["shards_reused"] == 0
    return folder


@pytest.mark.parametrize("name", JOBS)
def test_stored_datasets_and_states(tmp_path, name):
    task, options = JOBS[name]
    expected = json.loads((HERE / "version1" / f"{name}.json").read_text())
    data = silo.open(shutil.copytree(HERE / "version1" / name, tmp_path / name))
    loader = silo.Loader(data, **options)
    loader.load_state_dict(expected["state"])
    assert as_json(list(data)) == expected["rows"]
    assert as_json([*loader, *loader]) == expected["batches"]
    again = silo.prepare(RECORDS, data.path, task, tokenizer=HERE / "version1" / "letters.json")
    assert again.summary["digest"] == data.summary["digest"]


@pytest.mark.parametrize("name", LOADERS)
def test_a_state_gives_the_same_batches_before_and_after_a_rerun(rerun, name):
    for folder in (RELEASED, rerun):
        loader = LOADERS[name]({dataset: silo.open(folder / dataset) for dataset in COMMANDS})
        loader.load_state_dict(SAVED[name]["state"])
        found, saved = described([*loader, next(iter(loader))]), SAVED[name]["batches"]
        if "packed" in name or "passages" in name:  # Their later epochs are drawn in a better way.
            found, saved = (comparable(batches[:-1], "packed" in name) for batches in (found, saved))
        assert found == saved


@pytest.mark.parametrize(
    "other",
    [{"collate": silo.Causal(pack=8)}, {"collate": silo.Causal(pack=4, eos=False)}, {"shuffle": silo.Blocks()}],
)
def test_a_state_is_refused_under_other_options(other):
    options = {"batch_size": 9, "collate": silo.Causal(pack=4)} | other
    with pytest.raises(silo.DatasetError, match="was saved with"):
        silo.Loader(silo.open(RELEASED / "lines"), **options).load_state_dict(SAVED["packed"]["state"])

"""A default may change, since nothing that is stored depends on one."""

import dataclasses
import json
from pathlib import Path

import pytest
from compatibility.make_version2 import LOADERS, NAMES

import silo
from silo.derive.export.job import Export
from silo.derive.job import Derive, Save
from silo.format.manifest import FORMAT_VERSION
from silo.format.opening import read_manifest
from silo.loader.collators.base import Collator
from silo.loader.state import STATE_VERSION, State
from silo.sources.options import ReadOptions
from silo.tasks import task_class

HERE = Path(__file__).parent
MANIFESTS = [read_manifest(path.parent) for path in sorted(HERE.glob("**/manifest.json"))]
STATES = [
    saved["state"]
    for loaders in (
        json.loads((HERE / "commands/loaders.json").read_text()),
        json.loads((HERE / "version2/expected.json").read_text())["loaders"],
    )
    for saved in loaders.values()
]
CLASSES = {kind.__name__: kind for kind in (*Collator.__subclasses__(), silo.Blocks)}


def test_every_earlier_version_has_fixtures():
    assert {manifest.format_version for manifest in MANIFESTS} == set(range(1, FORMAT_VERSION))
    assert {state["version"] for state in STATES} == set(range(1, STATE_VERSION))


def test_upgraded_datasets_have_exactly_todays_options():
    """A new option fails here until it has its line in silo/format/upgrade.py."""
    for recipe in (manifest.provenance.recipe for manifest in MANIFESTS):
        assert recipe.options.keys() == task_class(recipe.task)().options().keys()
        assert recipe.reading.keys() == ReadOptions().as_stored().keys()


def test_upgraded_states_have_exactly_todays_options():
    loader = LOADERS["padded"]({name: silo.open(HERE / "version2" / name) for name in NAMES})
    for options in (State.read(state).options for state in STATES):
        assert options.keys() == loader.state_dict()["options"].keys()
        for chosen in filter(None, (options["collate"], options["blocks"])):
            if kind := CLASSES.get(chosen["name"]):
                assert chosen.keys() == {"name", *(field.name for field in dataclasses.fields(kind))}


def test_a_state_holds_every_option_and_refuses_any_other_value(prepare):
    data = prepare(["a heron waits in the reeds"] * 9)
    state = silo.Loader(data, batch_size=2, collate=silo.Causal(eos_if_cut=True)).state_dict()
    collator = {"name": "Causal", "pack": None, "eos": True, "eos_if_cut": True, "max_length": None}
    assert state["options"]["collate"] == collator | {"shuffle_sequences": True}
    assert state["options"]["seed"] == 0
    with pytest.raises(silo.DatasetError, match=r"saved with collate=Causal\(pack=None, eos=True, eos_if_cut=True"):
        silo.Loader(data, batch_size=2, collate=silo.Causal()).load_state_dict(state)


def test_an_option_that_a_dataset_lacks_is_not_read_as_the_default(monkeypatch, tmp_path):
    monkeypatch.setitem(silo.Text.__init__.__kwdefaults__, "no_special_tokens", True)
    released = silo.open(HERE / "commands/lines")
    assert len(silo.prepare(["a"], tmp_path / "default", tokenizer=HERE / "commands/letters.json")[0]["input_ids"]) == 1
    assert len(silo.prepare(["a"], tmp_path / "like", like=released)[0]["input_ids"]) == 3


def test_an_output_of_another_revision_is_made_again(prepare, tmp_path, monkeypatch):
    data = prepare(["a heron waits"])

    def reused():
        saved = silo.save(data, tmp_path / "saved").summary["shards_reused"]
        return bool(saved), silo.export(data, tmp_path / "ids.bin", to="bin")["reused"]

    assert [reused(), reused()] == [(False, False), (True, True)]
    for kind in (Save, Export):
        monkeypatch.setattr(kind, "revision", Derive.revision + 100)
    assert [reused(), reused()] == [(False, False), (True, True)]

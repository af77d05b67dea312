"""A manifest that has changed is never believed, and a rerun replaces it."""

import random
import shutil
from pathlib import Path

import pytest

import silo
from silo.preparing import work
from support import commands
from support.texts import column, write

RECORDS = [{"text": "a heron", "label": "bird"}, {"text": 7, "label": "x"}, {"text": "a pike", "label": "fish"}]
TASK = silo.Text(label="label")


def test_every_flipped_bit_and_cut_gives_the_same_rows_or_names_the_file(prepare):
    data, rng = prepare(RECORDS, TASK, on_bad="skip"), random.Random(0)
    whole, expected = (data.path / "manifest.json").read_bytes(), (data.labels, column(data), data.special_ids)
    for trial in range(500):
        at, damaged = rng.randrange(len(whole)), bytearray(whole)
        damaged[at] ^= 1 << rng.randrange(8)
        write(data.path / "manifest.json", bytes(damaged) if trial % 5 else whole[:at])
        try:
            opened = silo.open(data.path)
        except silo.DatasetError as error:
            assert str(data.path) in str(error)
        else:
            assert (opened.labels, column(opened), opened.special_ids) == expected and at > len(whole) - 40


def test_a_changed_label_in_a_manifest_of_the_first_release(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "compatibility/version1/rejected", tmp_path / "copy")
    write(folder / "manifest.json", (folder / "manifest.json").read_bytes().replace(b'["tag"]', b'["tug"]', 1))
    assert "its shards have the label 'tag'" in commands.run("verify", folder, status=1).stderr


def test_a_changed_input_in_a_manifest_of_the_first_release(tmp_path):
    folder = shutil.copytree(Path(__file__).parents[1] / "compatibility/version1/rejected", tmp_path / "copy")
    write(folder / "manifest.json", (folder / "manifest.json").read_bytes().replace(b'"input":0', b'"input":4', 1))
    with pytest.raises(silo.DatasetError, match="its shards do not follow its inputs"):
        silo.open(folder)


@pytest.mark.parametrize("kept_bytes", [0, 5, 300])
def test_a_cut_manifest_is_replaced_on_request(prepare, kept_bytes):
    data = prepare(RECORDS, TASK, on_bad="skip")
    write(data.path / "manifest.json", (data.path / "manifest.json").read_bytes()[:kept_bytes])
    with pytest.raises(silo.OutputError, match=r"manifest.json: is damaged .* with overwrite=True"):
        prepare(RECORDS, TASK, out=data.path, on_bad="skip")
    again = prepare(RECORDS[:1], TASK, out=data.path, overwrite=True)
    assert len(again) == len(list(data.path.glob("*.arrow"))) == 1 and not (data.path / "rejected.jsonl").exists()


def test_a_shard_that_is_deleted_during_the_run(prepare, tmp_path, monkeypatch):
    def publish_without_it(*arguments):
        next((tmp_path / "out").glob("*.arrow")).unlink()
        monkeypatch.undo()
        return work.publish_dataset(*arguments)

    monkeypatch.setattr(work, "publish_dataset", publish_without_it)
    with pytest.raises(silo.OutputError, match="was changed or removed during the run"):
        prepare(["a heron"], out=tmp_path / "out")
    assert not (tmp_path / "out/manifest.json").exists() and len(prepare(["a heron"], out=tmp_path / "out")) == 1

"""Many files and many classes, whose lists are kept in pages."""

import json
import os
import pickle
import random
import shutil
import tempfile

import pytest

import silo
from silo.files import paged, spool
from silo.files.paged import Paged, in_order
from silo.preparing import splitter
from support import commands
from support.damage import damaged
from support.texts import column, jsonl, write

pytestmark = pytest.mark.thorough
FILES = 2100


@pytest.fixture(params=["memory", "file", "nowhere to write"])
def room(request, monkeypatch, tmp_path):
    if request.param != "memory":
        monkeypatch.setattr(spool, "HELD_BYTES", 0)
    if request.param == "nowhere to write":
        monkeypatch.setattr(spool, "_spools", type(spool._spools)())
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))


@pytest.mark.parametrize("count", [0, 64, 65, 1024, 20_001])
def test_a_paged_list_is_a_list(room, monkeypatch, count):
    monkeypatch.setattr(paged, "_SORTED_AT_ONCE", 700)
    rng = random.Random(0)
    items = [str(rng.random()) for _ in range(count)]
    found = Paged(iter(items), str)
    assert list(found) == list(pickle.loads(pickle.dumps(found))) == items and len(found) == count
    assert all(found[at] == items[at] for at in rng.sample(range(-count, count), min(count, 50)))
    assert found == Paged(items) != Paged([*items[:-1], "other"]) and list(in_order(items)) == sorted(items)
    with pytest.raises(IndexError):
        found[count]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(splitter, "MAX_STRETCHES", 300)
    for number in range(FILES):
        write(tmp_path / "in" / f"{number:04}.jsonl", jsonl([{"text": f"heron {number}"}] * (number % 3)))
    return tmp_path / "in"


def require_right(data, folder):
    records = [(str(path), at) for path in sorted(folder.iterdir()) for at in range(path.read_text().count("\n"))]
    assert [data.origin(row) for row in range(len(data))] == records
    assert next(iter(silo.Loader(data, batch_size=9999, shuffle=False))).sources == [name for name, _ in records]
    assert len(list(data.path.glob("lists-*"))) == 1 and (data.path / "manifest.json").stat().st_size < 20_000


def test_reruns_keep_what_holds(prepare, folder, monkeypatch):
    monkeypatch.setattr(spool, "HELD_BYTES", 0)
    first = prepare(folder)
    require_right(first, folder)
    written = (first.path / "manifest.json").stat().st_mtime_ns
    assert prepare(folder, out=first.path).summary["shards_reused"] == first.summary["shards"] == 7
    assert (first.path / "manifest.json").stat().st_mtime_ns == written

    moved = shutil.copytree(folder, folder.with_name("moved"))
    write(moved / "1000.jsonl", jsonl([{"text": "edited"}]))
    write(moved / "0400a.jsonl", jsonl([{"text": "added"}]))
    with pytest.raises(silo.OutputError, match=r"the input \S+in/1000.jsonl was removed"):
        prepare(moved, out=first.path)
    again = prepare(moved, out=first.path, overwrite=True)
    assert again.summary["shards_reused"] == 5 and column(again) == column(prepare(moved))
    require_right(again, moved)


def test_a_run_that_stopped_goes_on_from_its_journal(prepare, folder, tmp_path):
    write(folder / "2000.jsonl", '{"text": "a"}\n{\n')
    with pytest.raises(silo.InputError, match=r"2000.jsonl, line 2"):
        prepare(folder, out=tmp_path / "out")
    journal = tmp_path / "out/.silo/journal.jsonl"
    *lines, page, entry = journal.read_bytes().splitlines(keepends=True)
    write(journal, b"".join([*lines, page[:20] + b"\n", entry]))
    data = prepare(folder, out=tmp_path / "out", on_bad="skip")
    rejected = json.loads((data.path / "rejected.jsonl").read_text())
    assert data.summary["shards_reused"] == 5 and (rejected["file"], rejected["line"]) == (f"{folder}/2000.jsonl", 2)


def test_a_glob_that_matches_folders_and_their_files_gives_each_once(tmp_path):
    names = [write(tmp_path / "in" / folder / f"{n:03}.txt", f"{folder}{n}") for folder in "ab" for n in range(70)]
    assert [record["text"] for record in silo.read(f"{tmp_path}/in/**")] == [path.read_text() for path in names]


def test_a_pipe_among_many_files(prepare, folder):
    reader, writer = os.pipe()
    with open(reader), open(writer, "w") as pipe:
        pipe.write('{"text": "piped"}\n')
        pipe.close()
        data = prepare([str(folder), f"/dev/fd/{reader}"])
    assert data.origin(-1) == (f"/dev/fd/{reader}", 0) and len(data) == FILES + 1


def test_classes_stand_in_the_manifest_once(prepare, divide, tmp_path):
    divide(20_000, 10_000)
    rng, task = random.Random(0), silo.Text(label="label")
    records = [{"text": "a", "label": f"class {rng.randrange(400)}"} for _ in range(4000)]
    data = prepare(source := write(tmp_path / "in.jsonl", jsonl(records)), task)
    assert data.summary["shards"] > 5 and (data.path / "manifest.json").read_text().count('"class 7"') == 1
    write(source, jsonl(records := [*records, {"text": "a", "label": "last"}]))
    again = prepare(source, task, out=data.path)
    assert again.summary["shards_reused"] == data.summary["shards"] - 1
    assert [again.labels["label"][row["label"]] for row in again] == [record["label"] for record in records]


def test_damaged_lists_are_named_and_replaced_on_request(prepare, folder):
    data, rng = prepare(folder), random.Random(0)
    (path,), expected = data.path.glob("lists-*"), data.origin(-1)
    for _ in range(40):
        with damaged(path, rng):
            try:
                assert silo.open(data.path).origin(-1) == expected
            except silo.DatasetError as error:
                assert f"{path}: is damaged" in str(error)
    path.unlink()
    assert path.name in commands.run("verify", data.path, status=1).stderr
    with pytest.raises(silo.OutputError, match=rf"{path.name}: is damaged .* with overwrite=True"):
        prepare(folder, out=data.path)
    require_right(prepare(folder, out=data.path, overwrite=True), folder)

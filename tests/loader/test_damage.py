"""A shard that has changed gives the right batches or an error that names it, and a rerun mends it."""

import random
import shutil
from pathlib import Path

import pytest

import silo
from silo.dataset.shards import resident
from support.batches import LAYOUTS, plain
from support.damage import damaged
from support.texts import sentences, write

RELEASED = Path(__file__).parents[1] / "compatibility"


@pytest.fixture(params=["mapped", "direct"])
def reading(request, monkeypatch):
    if request.param == "direct":
        monkeypatch.setattr(resident, "MAX_RESIDENT_BYTES", 0)


def right_or_named(folder, read, trials, seed):
    """Returns how many trials were refused."""
    rng, expected, refused = random.Random(seed), read(), 0
    for _ in range(trials):
        with damaged(path := rng.choice(sorted(folder.glob("*.arrow"))), rng):
            try:
                assert read() == expected
            except silo.DatasetError as error:
                assert str(path) in str(error)
                refused += 1
    assert read() == expected
    return refused


@pytest.mark.parametrize("layout", ["text", "packed", "masked", "words", "passages"])
def test_flipped_bits_and_cuts(make_records, prepare, divide, reading, layout):
    name, collate = LAYOUTS[layout]
    divide(150_000, 40_000)
    folder = prepare(*make_records(name, 300)).path

    def read():
        return plain(silo.Loader(silo.open(folder), max_tokens=3000, collate=collate, prefetch=False))

    assert right_or_named(folder, read, 40, layout) > 20


def test_shards_of_the_first_release(tmp_path, reading):
    folder = shutil.copytree(RELEASED / "version1/rejected", tmp_path / "copy")
    assert right_or_named(folder, lambda: plain(silo.Loader(silo.open(folder), batch_size=2)), 60, 0) == 60


def flip_in_the_ids(data, row):
    (path,) = data.path.glob("*.arrow")
    content = bytearray(path.read_bytes())
    content[content.index(data[row]["input_ids"].tobytes()) + 2] ^= 1
    path.unlink()  # Not in place: `data` has it mapped.
    return write(path, bytes(content))


def test_only_what_is_read_is_checked_and_a_rerun_mends_the_rest(prepare, divide, reading):
    divide(10**7, 50_000)
    texts = [f"{number} {text}" for number, text in enumerate(sentences(3000, most=60))]
    data = prepare(texts)
    expected = plain(silo.Loader(data, max_tokens=2000, shuffle=False))
    path = flip_in_the_ids(data, 2500)
    batches = iter(silo.Loader(silo.open(data.path), max_tokens=2000, shuffle=False))
    assert plain([next(batches)]) == expected[:1]
    with pytest.raises(silo.DatasetError, match=f"{path.name} is damaged: .* prepared it again"):
        list(batches)
    with pytest.raises(silo.DatasetError, match=f"{path.name} is damaged"):
        silo.open(data.path)
    mended = prepare(texts, out=data.path)
    assert plain(silo.Loader(mended, max_tokens=2000, shuffle=False)) == expected


def test_a_folder_that_cannot_take_a_note_says_to_delete_the_shard(prepare):
    data = prepare(texts := ["a heron waits"])
    path = flip_in_the_ids(data, 0)
    shutil.rmtree(data.path / ".silo")
    (data.path / ".silo").touch()
    with pytest.raises(silo.DatasetError, match="Delete it, and run the command"):
        silo.open(data.path)[0]
    (data.path / ".silo").unlink()
    path.unlink()
    assert prepare(texts, out=data.path)[0]["input_ids"].tolist() == data[0]["input_ids"].tolist()


def test_a_large_shard_that_is_cut_during_training(prepare, monkeypatch):
    monkeypatch.setattr(resident, "MAX_RESIDENT_BYTES", 0)
    data = prepare(sentences(3000))
    batches = iter(silo.Loader(data, batch_size=8, prefetch=False))
    next(batches)
    with (path := next(data.path.glob("*.arrow"))).open("r+b") as file:
        file.truncate(4096)
    with pytest.raises(silo.DatasetError, match=f"{path.name} is damaged: it has changed"):
        list(batches)

"""Every writer replaces only what the same job wrote, and never what it reads."""

import gc
import os
import shutil
import stat

import numpy as np
import pyarrow.parquet as pq
import pytest

import silo
from support import commands
from support.reference import BERT, GPT2, tokenizer_file
from support.texts import column, sentences, write

pytestmark = pytest.mark.thorough

COMMANDS = {
    "text": lambda place, out: ["text", place / "raw.jsonl", "-t", tokenizer_file(GPT2), "-o", out],
    "like": lambda place, out: ["text", place / "raw.jsonl", "--like", place / "data", "-o", out],
    "dedup": lambda place, out: ["dedup", place / "data", "-o", out],
    "split": lambda place, out: ["split", place / "data", "--parts", "train=0.5,dev=0.5", "-o", out],
    "bin": lambda place, out: ["export", place / "data", "--to", "bin", "-o", out],
    "parquet": lambda place, out: ["export", place / "data", "--to", "parquet", "-o", out],
    "page": lambda place, out: ["inspect", place / "data", "--html", out],
    "recipe": lambda place, out: ["run", recipe_at(place, out)],
}
CALLS = {
    "save": lambda data, out: silo.save(data[:2], out),
    "predictions": lambda data, out: data.write_predictions(out, np.eye(2)[[0] * len(data)], format="jsonl"),
}
READ = ["raw.jsonl", "data/manifest.json", "link"]
OF_OTHERS = ["notes.txt", "other", "other/manifest.json", "export.bin", "export.parquet"]


def recipe_at(place, out):
    return write(place.parent / "recipe.toml", f'[step]\nrun = "dedup"\ndata = "{place}/data"\nout = "{out}"\n')


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and ".silo" not in str(path.relative_to(folder)))
    return {path: path.read_bytes() for path in files}


@pytest.fixture
def place(prepare, tmp_path):
    """A folder with an input, its dataset, a user's notes, and what other jobs have written."""
    place = tmp_path / "place"
    raw = write(place / "raw.jsonl", [{"text": text, "label": at % 2} for at, text in enumerate(sentences(20))])
    prepare(raw, silo.Text(label="label"), GPT2, place / "data")
    other = prepare(sentences(7), silo.Text(max_length=9), GPT2, place / "other")
    silo.export(other, place / "export.bin", to="bin")
    silo.export(other, place / "export.parquet", to="parquet")
    write(place / "notes.txt", "Mine.")
    (place / "link").symlink_to(raw)
    return place


def attempt(writer, place, out):
    if writer in COMMANDS:
        result = commands.run(*COMMANDS[writer](place, out), status=None)
        assert "Traceback" not in result.stderr
        return result.returncode == 0
    try:
        CALLS[writer](silo.open(place / "data"), out)
    except silo.SiloError:
        return False
    return True


@pytest.mark.parametrize("writer", [*COMMANDS, *CALLS])
def test_no_writer_harms_its_input_a_strangers_file_or_another_jobs_output(place, writer):
    before = contents(place)
    for name in [*READ, *OF_OTHERS, "data"]:
        attempt(writer, place, place / name)
        assert before.items() <= contents(place).items(), name
    assert attempt(writer, place, place / "new.out") and attempt(writer, place, place / "new.out")


@pytest.mark.parametrize("writer", ["like", "dedup", "bin", "parquet", "page"])
def test_overwrite_does_not_reach_what_is_read(place, writer):
    before = contents(place)
    for name in [*READ, "data"]:
        commands.run(*COMMANDS[writer](place, place / name), "--overwrite", status=None)
        assert before.items() <= contents(place).items(), name


def test_overwrite_replaces_a_strangers_file(place):
    commands.run(*COMMANDS["page"](place, place / "notes.txt"), "--overwrite")
    assert "<html" in (place / "notes.txt").read_text()


def test_a_users_file_under_an_earlier_exports_name_stays(place):
    write(place / "export.bin", "Mine.")
    with pytest.raises(silo.OutputError, match="has changed since it was exported"):
        silo.export(place / "other", place / "export.bin", to="bin")
    assert (place / "export.bin").read_text() == "Mine."


def test_an_export_leaves_a_pipe_alone(place):
    os.mkfifo(pipe := place / "pipe.bin")
    with pytest.raises(silo.OutputError, match="pipe"):
        silo.export(place / "other", pipe, to="bin", overwrite=True)
    assert stat.S_ISFIFO(pipe.stat().st_mode)


def test_parquet_goes_into_a_mounted_folder_without_touching_the_one_above(place):
    (volume := place / "mounts" / "volume").mkdir(parents=True)
    silo.export(place / "other", volume, to="parquet")
    assert os.listdir(volume.parent) == ["volume"] and pq.read_table(volume).num_rows == 7


@pytest.mark.parametrize("out", ["data", "alias"])
def test_a_step_does_not_replace_an_earlier_steps_source(place, out):
    (place / "alias").symlink_to(place / "data")
    steps = f'[one]\nrun = "dedup"\ndata = "data"\n[two]\nrun = "dedup"\ndata = "@one"\nout = "{out}"\n'
    assert "is read or written by [one]" in commands.run("run", write(place / "r.toml", steps), status=2).stderr


def test_a_recipe_replaces_its_own_output_even_after_it_has_moved(tmp_path, bert):
    write(tmp_path / "a/in.txt", "one two three\n")
    step = f'[train]\nrun = "text"\ninputs = "in.txt"\ntokenizer = "{bert}"\n'
    commands.run("run", write(tmp_path / "a/r.toml", step))
    shutil.move(tmp_path / "a", tmp_path / "b")
    commands.run("run", write(tmp_path / "b/r.toml", step + "max_length = 3\n"))
    assert len(silo.open(tmp_path / "b/prepared/train")[0]["input_ids"]) == 3
    assert "--overwrite" in commands.run("run", write(tmp_path / "b/another.toml", step), status=1).stderr


def test_a_running_loader_outlives_preparing_again(prepare, tmp_path):
    source = write(tmp_path / "in.txt", "one\ntwo\n")
    old = prepare(source, silo.Text(keep=["text"]))
    loader, path = silo.Loader(old, batch_size=2), old.path
    for text in ("one\ntwo\nthree\n", "four\n"):
        commands.run("text", write(source, text), "-o", path, "--keep", "text", "-t", BERT)
    assert len(list(loader)) == 1 and column(old, "text") == ["one", "two"]
    assert column(silo.open(path), "text") == ["four"]
    assert list(path.glob(".silo/*part-*-arrow"))
    del old, loader
    gc.collect()
    prepare(write(source, "five\n"), silo.Text(keep=["text"]), out=path)
    assert not list(path.glob(".silo/*part-*-arrow"))


def test_verify_notices_an_emptied_list_of_duplicates(prepare, tmp_path):
    distinct = silo.dedup(prepare(sentences(5) * 2), tmp_path / "distinct")
    commands.run("verify", distinct.path)
    write(distinct.path / "duplicates.jsonl", "")
    assert "duplicates.jsonl" in commands.run("verify", distinct.path, status=1).stderr


def test_parquet_does_not_join_other_files(place):
    write(place / "mine/notes.txt", "Mine.")
    for out, message in (
        ("mine", "expected an empty folder"),
        ("other", "a prepared dataset"),
        (".", "holds an input"),
    ):
        with pytest.raises(silo.OutputError, match=message):
            silo.export(place / "data", place / out, to="parquet", overwrite=out != "mine")

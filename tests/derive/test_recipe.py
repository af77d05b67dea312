import json
import shutil

import pytest

import silo
from support import commands
from support.needs import ROOT
from support.texts import sentences, write

EXAMPLES = ROOT / "docs" / "examples"


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.name != "lock"}


def test_the_example_its_rerun_and_a_change(tmp_path):
    for name in ("silo.toml", "notes.jsonl", "quiz.jsonl"):
        shutil.copy(EXAMPLES / name, tmp_path)
    recipe, out = tmp_path / "silo.toml", tmp_path / "prepared"
    first = commands.summary("run", recipe)
    assert (first["distinct"]["dropped"]["duplicate"], first["clean"]["dropped"]["leaked"]) == (2, 1)
    assert first["corpus"]["documents"] == first["parts"]["parts"]["train"]["rows"]
    before = stamps(out)
    printed = commands.run("run", "--quiet", "--", "printenv", "SILO_DATA_PARTS_DEV", "SILO_DATA_CORPUS", cwd=tmp_path)
    assert printed.stdout.split() == [f"{out}/parts/dev", f"{out}/corpus"] and stamps(out) == before
    recipe.write_text(recipe.read_text().replace("train = 0.75, dev = 0.25", "train = 0.5, dev = 0.5"))
    assert list(silo.run(recipe, ["distinct"])) == ["notes", "distinct"]
    assert silo.run(recipe)["corpus"]["documents"] < first["corpus"]["documents"]
    changed = {path.relative_to(out).parts[0] for path, stamp in stamps(out).items() if before.get(path) != stamp}
    assert changed == {"parts", "corpus.bin", "corpus.idx", ".corpus.silo"}


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('run = "txt"', r"\[last\]: expected run = one of"),
        ('run = "text"\ninputs = "in.jsonl"\nmax-lenght = 5', "no option 'max_lenght'. The nearest are 'max_length'"),
        ('run = "text"\ninputs = "in.jsonl"\nmax_length = "long"', r"\[last\]: max_length: expected"),
        ('run = "text"\ninputs = "missing.jsonl"', r"\[last\]: .*missing.jsonl"),
        ('run = "text"\ninputs = "missing.jsonl"\nlike = "@first"', r"\[last\]: .*missing.jsonl"),
        ('run = "text"\ninputs = "in.jsonl"\ntokenizer = "./nowhere"', r"\[last\]: .*nowhere"),
        ('run = "dedup"\ndata = ["@first", "@first"]', "each output needs a folder's name of its own"),
        ('run = "export"\nto = "bin"\ndata = ["@first"]', "data: expected one dataset"),
        ('run = "text"\ninputs = "in.jsonl"\nlike = ["@first"]', "like: expected one dataset"),
        ('run = "dedup"\ndata = "@first"\nagainst = [["@first"]]', "expected the names of datasets"),
        ('run = "dedup"', "dedup needs 'data'"),
        ('run = "dedup"\ndata = "@last"', "expected a dataset of an earlier step"),
        ('run = "dedup"\ndata = "nowhere"', r"\[last\]: .*nowhere"),
        ('run = "dedup"\ndata = "@first"\nout = "prepared/first"', r"that of \[first\] too"),
        ('run = "export"\ndata = "@first"', "export needs 'to'"),
        ("run = text", "expected a recipe in TOML .*line 7"),
    ],
)
def test_the_whole_file_is_checked_before_any_work(tmp_path, bert, last, message):
    write(tmp_path / "in.jsonl", sentences(3))
    first = f'[defaults]\ntokenizer = {json.dumps(bert)}\n[first]\nrun = "text"\ninputs = ["in.jsonl"]\n'
    with pytest.raises(silo.SiloError, match=message):
        silo.run(write(tmp_path / "silo.toml", f"{first}[last]\n{last}\n"))
    assert not (tmp_path / "prepared").exists()


def test_a_dry_run_checks_every_step_and_writes_nothing(tmp_path, bert):
    write(tmp_path / "in.txt", "a heron\n")
    steps = f'[train]\nrun = "text"\ninputs = "in.txt"\ntokenizer = "{bert}"\n'
    steps += '[dev]\nrun = "text"\ninputs = "dev.txt"\nlike = "@train"\n'
    recipe = write(tmp_path / "dry.toml", steps)
    with pytest.raises(silo.InputError, match=r"dev\.txt"):
        silo.run(recipe, dry_run=True)
    write(tmp_path / "dev.txt", "a kite\n")
    found = silo.run(recipe, dry_run=True)
    assert found["train"]["plan"]["in_process"]
    assert found["dev"] == {"reads": ["dev.txt", f"{tmp_path}/prepared/train"], "writes": [f"{tmp_path}/prepared/dev"]}
    assert "started" not in commands.run("run", recipe, "--dry-run", "--", "echo", "started").stdout
    assert not (tmp_path / "prepared").exists()

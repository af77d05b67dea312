"""One file and one line give a format all that the others have."""

import zipfile
from pathlib import Path

import pytest

import silo
from support import commands
from support.extended import extended_silo
from support.texts import column, write

LINE = '"zip": Reader("zipped:Zipped", (".zip",), rb"PK.{28}notes/", opens_file=True),'


@pytest.fixture
def extended(tmp_path):
    file = Path(__file__).with_name("zipped.py")
    return extended_silo(tmp_path, file, "sources/formats", "sources/readers.py", "READERS = {", LINE)


def archive(path, *texts, folder="any"):
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as file:
        for number, text in enumerate(texts):
            file.writestr(f"{folder}/{number}.txt", text)
    return path


def test_it_is_known_by_suffix_by_content_by_flag_and_in_a_recipe(extended, tmp_path, bert):
    archive(tmp_path / "a.zip", "one")
    archive(tmp_path / "b", "two", folder="notes")
    archive(tmp_path / "c", "three")
    assert "|zip|" in commands.run("text", "--help", **extended).stdout.replace("[", "|")
    commands.run("text", "a.zip", "b", "-o", "found", "-t", bert, "--keep", "text", **extended)
    assert column(silo.open(tmp_path / "found"), "text") == ["one", "two"]
    assert commands.summary("text", "c", "--format", "zip", "-o", "named", "-t", bert, **extended)["rows"] == 1
    write(tmp_path / "silo.toml", f'[c]\nrun = "text"\ninputs = "c"\nformat = "zip"\ntokenizer = "{bert}"\n')
    assert commands.summary("run", **extended)["c"]["rows"] == 1


def test_it_has_workers_reruns_and_errors(extended, tmp_path, bert):
    for number in range(6):
        archive(tmp_path / "in" / f"{number}.zip", f"note {number}", "tea")
    job = "text", "in", "-o", "out", "-t", bert, "--workers", 2
    first = commands.summary(*job, **extended)
    assert (first["rows"], first["plan"]["in_process"]) == (12, False)
    archive(tmp_path / "in" / "3.zip", "changed")
    again = commands.summary(*job, **extended)
    assert (again["rows"], again["shards_reused"]) == (11, 5)
    errors = commands.run(*job, "--field", "body", "--overwrite", status=1, **extended).stderr
    assert "0.zip, member 1: expected the field 'body'" in errors

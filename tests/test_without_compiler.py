"""Without the C extensions silo gives the same result, and says why it is slower."""

import json
import shutil
from pathlib import Path

import pytest

import silo
from support import commands
from support.copies import made_up
from support.texts import sentences, write


@pytest.mark.parametrize("name", ["in.json", "in.csv"])
def test_the_python_fallbacks(tmp_path, bert, name):
    shutil.copytree(Path(silo.__file__).parent, tmp_path / "bare" / "silo", ignore=shutil.ignore_patterns("*.so"))
    texts = sentences(300)
    content = (
        json.dumps([{"text": text} for text in texts])
        if name == "in.json"
        else "text\n" + "".join(f'"{text}"\n' for text in texts)
    )
    job = ("text", write(tmp_path / name, content), "-t", bert, "--workers", 2, "--json", "-o")
    slow = commands.run(*job, tmp_path / "slow", env={"PYTHONPATH": str(tmp_path / "bare")}, cwd=tmp_path)
    fast = json.loads(commands.run(*job, tmp_path / "fast").stdout)
    assert "installed without its C kernel" in slow.stderr and json.loads(slow.stdout)["digest"] == fast["digest"]


def test_dedup_leaks_and_splits_are_the_same(tmp_path, bert):
    shutil.copytree(Path(silo.__file__).parent, tmp_path / "bare" / "silo", ignore=shutil.ignore_patterns("*.so"))
    texts = made_up(60)
    data = silo.prepare(texts, tmp_path / "data", tokenizer=bert).path
    test = write(tmp_path / "test.jsonl", texts[:5])
    for number, job in enumerate([("dedup",), ("dedup", "--against", test), ("split", "--parts", "a=0.7,b=0.3")]):
        lists = []
        for name, settings in (
            ("fast", {}),
            ("slow", {"env": {"PYTHONPATH": str(tmp_path / "bare")}, "cwd": tmp_path}),
        ):
            commands.run(job[0], data, *job[1:], "-o", tmp_path / f"{name}{number}", **settings)
            lists.append(next(tmp_path.glob(f"{name}{number}/**/duplicates.jsonl")).read_text())
        assert lists[0] == lists[1] != ""


def test_the_compiled_filters_say_what_they_need_and_the_others_work(tmp_path):
    shutil.copytree(Path(silo.__file__).parent, tmp_path / "bare" / "silo", ignore=shutil.ignore_patterns("*.so"))
    bare = {"env": {"PYTHONPATH": str(tmp_path / "bare")}, "cwd": tmp_path}
    job = (
        "clean",
        write(tmp_path / "in.jsonl", ["The heron waits by the river.", "Der Reiher wartet am Fluss."]),
        "-o",
        "out",
    )
    for name in ("fineweb", "pii", "mojibake"):
        assert "needs silo's compiled extension" in commands.run(*job, "--filter", name, status=2, **bare).stderr
    assert commands.summary(*job, "--filter", "language:keep=de", **bare)["kept"] == 1

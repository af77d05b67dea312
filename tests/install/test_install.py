"""Each way of installing gives a command that prepares text, chats, questions and a crawl outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

import silo
from support import needs
from support.reference import BERT, SMOLLM

pytestmark = pytest.mark.slow


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A repository of the files that git tracks, and a wheel built from its sdist."""
    needs.module("build")
    needs.need(shutil.which("git") and (needs.ROOT / ".git").exists(), "needs a git checkout")
    folder = tmp_path_factory.mktemp("sources")
    for name in call("git", "-c", "safe.directory=*", "ls-files", "-z", cwd=needs.ROOT).stdout.split("\0")[:-1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(needs.ROOT / name, folder / name)
    for step in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "all"],
    ):
        call("git", *step, cwd=folder)
    call(sys.executable, "-m", "build", folder)
    return {"wheel": next(folder.glob("dist/*.whl")), "git": f"silo-prep[xlsx] @ git+file://localhost{folder}"}


def test_the_wheel_is_typed_and_serves_every_later_python(sources):
    names = zipfile.ZipFile(sources["wheel"]).namelist()
    assert "-cp311-abi3-" in sources["wheel"].name and {"silo/py.typed", "silo/encode/_kernel.pyi"} <= set(names)
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"silo"}


@pytest.mark.parametrize(("kind", "has_compiler"), [("wheel", False), ("git", True), ("git", False)])
def test_the_main_jobs(sources, tmp_path, prepare, kind, has_compiler):
    target, is_compiled = tmp_path / "site", has_compiler or kind == "wheel"
    building = os.environ | ({} if has_compiler else {"CC": "/no/compiler"})
    # The dependencies are this environment's. Its own silo is hidden by the one under test.
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--no-cache-dir", "--target", target]
    call(*pip, sources[kind], env=building)
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    assert call(sys.executable, "-c", "import silo; print(silo.__file__)", **options).stdout.startswith(str(target))
    jobs = [(silo.Text(), "reviews", BERT), (silo.Chat(), "chats", SMOLLM), (silo.QA(), "answers", BERT)]
    for task, name, tokenizer in jobs:
        source = needs.ROOT / "docs" / "examples" / f"{name}.jsonl"
        expected = prepare(source, task, tokenizer).summary["digest"]
        arguments = [task.name, source, "-o", name, "-t", tokenizer, "--workers", 2, "--json"]
        done = call(target / "bin" / "silo-prep", *arguments, **options)
        summary = json.loads(done.stdout)
        assert summary["digest"] == expected
        assert (summary["encoder"] == "kernel") == is_compiled != ("installed without its C kernel" in done.stderr)
    call(target / "bin" / "silo-prep", "inspect", "chats", "--html", "page.html", **options)
    if is_compiled:  # The filters need the compiled part.
        shutil.copytree(needs.ROOT / "docs" / "examples", tmp_path, dirs_exist_ok=True)
        call(target / "bin" / "silo-prep", "run", "crawl.toml", **options)
        pages = [page["url"] for page in silo.read(tmp_path / "prepared" / "corpus.jsonl.gz")]
        assert len(pages) == 3 and "https://river.example/herons" in pages

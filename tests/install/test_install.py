"""Each way of installing gives a command that does the main job outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support import needs

pytestmark = pytest.mark.slow


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """A repository of the files that git tracks, and an sdist and a wheel built from it."""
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
    call(sys.executable, "-m", "build", folder)  # The wheel is built from the sdist.
    return {
        "wheel": next(folder.glob("dist/*.whl")),
        "sdist": next(folder.glob("dist/*.tar.gz")),
        "git": f"git+{folder.as_uri()}",
    }


def test_the_wheel_is_typed_and_serves_every_later_python(sources):
    names = zipfile.ZipFile(sources["wheel"]).namelist()
    assert "-cp311-abi3-" in sources["wheel"].name and {"silo/py.typed", "silo/encode/_kernel.pyi"} <= set(names)
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"silo"}


@pytest.mark.parametrize(("kind", "has_compiler"), [("wheel", False), ("sdist", True), ("git", True), ("sdist", False)])
def test_the_main_job(sources, tmp_path, bert, prepare, kind, has_compiler):
    target, source = tmp_path / "site", needs.ROOT / "docs" / "examples" / "reviews.jsonl"
    building = os.environ | ({} if has_compiler else {"CC": "/no/compiler"})
    # The dependencies are this environment's. Its own silo is hidden by the one under test.
    call(
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-cache-dir",
        "--target",
        target,
        sources[kind],
        env=building,
    )
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(target)}}
    assert Path(call(sys.executable, "-c", "import silo; print(silo.__file__)", **options).stdout).is_relative_to(
        target
    )
    done = call(
        target / "bin" / "silo-prep", "text", source, "-o", "out", "-t", bert, "--workers", 2, "--json", **options
    )
    summary, is_compiled = json.loads(done.stdout), has_compiler or kind == "wheel"
    assert summary["digest"] == prepare(source).summary["digest"]
    assert (summary["encoder"] == "kernel") == is_compiled != ("installed without its C kernel" in done.stderr)
    call(target / "bin" / "silo-prep", "inspect", "out", "--html", "page.html", **options)

"""Every command and program in the docs runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support.needs import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_pages_one_after_the_other(tmp_path):
    (tmp_path / "docs").symlink_to(ROOT / "docs")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for page in PAGES:
        for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL):
            # Installing is what the test run itself has done.
            code = re.sub(r"(?s)^python3 -m venv.*?(\.venv/bin/(?=silo-prep)|$)", "", code)
            command = ["sh", "-ec", code] if language == "sh" else [sys.executable, "-c", code]
            subprocess.run(command, cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()))

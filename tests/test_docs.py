"""The manual's commands run and print what it shows, its links lead somewhere, and its reference is current."""

import re
import runpy
import tomllib

import pytest

from silo.format.counts import DROP_REASONS
from silo.variables import Variable
from support.needs import ROOT
from support.pages import BLOCK, PAGES, TRAINING_PAGES, as_it_runs, name_of

OUT_OF_DATE = "Run scripts/update_docs.py, and read what it changes."


@pytest.mark.parametrize("page", [page for page in PAGES if page not in TRAINING_PAGES], ids=name_of)
def test_a_page_shows_what_happens(page, tmp_path):
    assert as_it_runs(page, tmp_path) == page.read_text(), OUT_OF_DATE


def test_wrong_output_is_noticed(tmp_path):
    shown = "```console\n$ echo one two\n{} ...\n```\n```pycon\n>>> 1 + 1\n{}\n```\n"
    (page := tmp_path / "page.md").write_text(shown.format("three", 3))
    assert as_it_runs(page, tmp_path) == shown.replace("...", "two").format("one", 2)


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", BLOCK.sub("", page.read_text())):
        yield (page.parent / path).resolve() if path else page, anchor


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_and_anchors(page):
    broken = [
        (path, anchor) for path, anchor in links(page) if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    first_pages = ROOT / "README.md", ROOT / "CONTRIBUTING.md"
    assert set(PAGES) - {path for page in first_pages for path, _ in links(page)} == set()


def test_install_lines_need_no_index_and_name_real_extras():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    text = "".join(path.read_text() for path in [*PAGES, *ROOT.glob("silo/**/*.py")])
    assert re.findall(r"pip install (?:-\w+ )*'?silo(?![^`]* @ )\S*", text) == []
    assert set() < set(re.findall(r"pip install '[\w.-]+\[(\w+)\]", text)) <= set(extras)


def test_every_variable_and_reason_is_declared():
    source = "".join(path.read_text() for path in ROOT.glob("silo/**/*.py"))
    assert set(re.findall(r"\bSILO_[A-Z0-9_]+", source)) == set(Variable.__members__)
    # A label that is unknown borrows the type, but its record stays.
    assert {"ratio"} < set(re.findall(r'(?:\.drop\(.*|Dropped\()"(\w+)"\)', source)) - {"unknown"} <= set(DROP_REASONS)


def test_the_reference_is_current():
    reference = runpy.run_path(ROOT / "scripts" / "reference.py")["reference"]
    assert reference() == (ROOT / "docs" / "reference.md").read_text(), OUT_OF_DATE

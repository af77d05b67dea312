"""The page in a real browser."""

import importlib
import shutil

import numpy as np
import pytest
from compatibility.make_fixtures import JOBS

import silo
from support import commands, needs
from support.reference import BERT, reference
from support.texts import sentences, write

pytestmark = pytest.mark.thorough
ATTACKS = [
    "<script>document.title='owned'</script>",
    '"><img/src=x/onerror=alert(1)>',
    "</style></title></td><h1>big</h1>&amp;",
]


@pytest.fixture(scope="module")
def browser():
    needs.module("playwright")
    needs.need(program := shutil.which("chromium") or shutil.which("chromium-browser"), "needs Chromium")
    with importlib.import_module("playwright.sync_api").sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a dataset's page, which must ask for nothing and report no error."""
    page, events = browser.new_page(offline=True, viewport={"width": 400, "height": 800}), []
    for event in ("request", "dialog", "pageerror", "console"):
        page.on(event, lambda found: events.append(found))

    def show(folder):
        commands.run("inspect", folder, "--html", tmp_path / "page.html")
        page.goto((tmp_path / "page.html").as_uri())
        assert [event.url for event in events] == [page.url]
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        return page

    yield show
    page.close()


@pytest.mark.parametrize("overflow", ["truncate", "drop"])
def test_the_histogram_marks_the_cap_and_the_table_tells_the_loss(prepare, show, overflow):
    texts = sentences(800)
    lengths = np.array([len(reference(BERT).pieces(text)) + 2 for text in texts])
    page = show(prepare(texts, silo.Text(max_length=40, overflow=overflow)).path)
    cap = page.locator("line.cap").bounding_box()
    for kind, side in (("within", -1), ("beyond", 1)):
        bars = [bar.bounding_box() for bar in page.locator(f"rect.{kind}").all()]
        assert bars and all((bar["x"] + bar["width"] / 2 - cap["x"] - cap["width"] / 2) * side > 0 for bar in bars)
    rows = [row.locator("td").all_inner_texts() for row in page.locator(".numbers tbody tr").all()]
    assert len(rows) >= 4 and [row[0] for row in rows if row[3] == "now"] == ["40"]
    for limit, cut, lost in ([int(cell.split()[0].replace(",", "")) for cell in row[:3]] for row in rows):
        assert (cut, lost) == (
            (lengths > limit).sum(),
            (lengths[lengths > limit] - limit * (overflow == "truncate")).sum(),
        )


def test_users_text_stays_text(prepare, show, tmp_path):
    source = write(tmp_path / "<b>.jsonl", [{"text": attack, "label": attack, "<i>": attack} for attack in ATTACKS])
    page = show(prepare(source, silo.Text(label="label", keep=["<i>"]), out=tmp_path / "<u>").path)
    assert page.locator("script, img, b, i, u").count() == 0 and page.locator("h1").count() == 1
    assert page.title().endswith("<u>") and all(page.inner_text("body").count(attack) >= 3 for attack in ATTACKS)


@pytest.mark.parametrize("name", JOBS)
def test_each_task_also_without_statistics(show, name):
    page = show(needs.ROOT / "tests" / "compatibility" / "version1" / name)
    assert page.locator("svg rect").count() and page.locator(".piece").first.inner_text() == "[CLS]"


def test_a_page_that_cannot_be_written(prepare, tmp_path):
    (tmp_path / "file").touch()
    errors = commands.run("inspect", prepare(["a"]).path, "--html", tmp_path / "file" / "page.html", status=1).stderr
    assert "page.html: cannot be written" in errors and "--html" in errors

import pytest

from support import needs
from support.pages import TRAINING_PAGES, as_it_runs, name_of

pytestmark = pytest.mark.torch


@pytest.mark.parametrize("page", TRAINING_PAGES, ids=name_of)
def test_a_page_shows_what_happens(page, tmp_path, monkeypatch):
    monkeypatch.setattr(needs.module("datasets").config, "HF_DATASETS_CACHE", tmp_path / "cache")
    for library in ("trl", "sentence_transformers", "megatron.core", "lightning"):
        needs.module(library)
    assert as_it_runs(page, tmp_path) == page.read_text()

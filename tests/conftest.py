import dataclasses
import itertools
import os

import pytest

import silo
from silo.resources import governor
from support.needs import ROOT, module
from support.reference import BERT, SMOLLM, tokenizer_file
from support.small_datasets import datasets, make_records  # noqa: F401


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in list(os.environ):
        if (name.startswith("SILO_") and not name.startswith("SILO_TESTS_")) or name == "WORLD_SIZE":
            monkeypatch.delenv(name)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))  # For --transform support.hooks:…


@pytest.fixture(scope="session")
def bert():
    return str(tokenizer_file(BERT))


@pytest.fixture(params=[True, False], ids=["vectors", "portable"])
def vectors(request):
    """Runs a test with the vector code, where the processor has it, and with its portable twin."""
    natives = [module("silo._loops"), module("silo.encode._kernel")]
    in_use = [native.use_vectors(request.param) for native in natives]
    assert request.param or not any(in_use)
    yield
    for native in natives:
        native.use_vectors(True)


@pytest.fixture
def prepare(tmp_path):
    """silo.prepare into a new folder, with BERT unless told otherwise."""
    numbers = itertools.count()

    def prepare(inputs, task=None, tokenizer=BERT, out=None, **options):
        if isinstance(tokenizer, str):
            tokenizer_file(tokenizer)
        return silo.prepare(inputs, out or tmp_path / f"out{next(numbers)}", task, tokenizer=tokenizer, **options)

    return prepare


@pytest.fixture
def chat(prepare):
    """Prepares chats, with SmolLM2 unless told otherwise."""
    return lambda records, tokenizer=SMOLLM, out=None, **options: prepare(records, silo.Chat(**options), tokenizer, out)


@pytest.fixture
def divide(monkeypatch):
    """Makes the plan use spans and chunks far smaller than it would choose."""
    make_plan = governor.make_plan

    def divide(span_bytes, chunk_bytes):
        def small_plan(*arguments):
            return dataclasses.replace(make_plan(*arguments), span_bytes=span_bytes, chunk_bytes=chunk_bytes)

        monkeypatch.setattr(governor, "make_plan", small_plan)

    return divide

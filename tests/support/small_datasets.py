"""A small dataset of each kind, as fixtures."""

import random

import pytest

import silo
from support.reference import BERT, GPT2, tokenizer_file
from support.texts import WORDS, sentence


def records(task, count=61):
    rng = random.Random(task)

    def passages(most, least=0):
        return [{"title": sentence(rng, 2), "text": sentence(rng, 12)} for _ in range(rng.randint(least, most))]

    for _ in range(count):
        words = rng.choices(WORDS, k=rng.randint(1, 9))
        yield {
            "text": sentence(rng, rng.choice([1, 25])),
            "other": sentence(rng, 9),
            "label": rng.choice(["a", "a", "b", "c", None]),
            "words": words,
            "head": [rng.randint(0, len(words)) for _ in words],
            "upos": rng.choices(["N", "V", "_"], k=len(words)),
            "question": sentence(rng, 6),
            "positive_ctxs": passages(3, 1),
            "hard_negative_ctxs": passages(6),
            "negative_ctxs": passages(2),
        }


TASKS = {
    "text": (silo.Text(label="label", keep_unlabelled=True), BERT),
    "windows": (silo.Text(label="label", max_length=9, overflow="window"), BERT),
    "gpt2": (silo.Text(), GPT2),
    "pairs": (silo.Pairs(fields=["text", "other"], label="label"), BERT),
    "separate": (silo.Pairs(fields=["text", "other"], separate=True), BERT),
    "parallel": (silo.Parallel(fields=["text", "other"]), BERT),
    "words": (silo.Words(), BERT),
    "retrieval": (silo.Retrieval(), BERT),
}


@pytest.fixture(scope="session")
def make_records():
    return lambda name, count=61: (list(records(name, count)), *TASKS[name])


@pytest.fixture(scope="session")
def datasets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets")
    return {
        name: silo.prepare(records(name), folder / name, task, tokenizer=tokenizer_file(model))
        for name, (task, model) in TASKS.items()
    }

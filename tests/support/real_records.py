"""Real records for any task, chosen by the fields that it expects."""

import itertools
import json

import silo
from support import needs

COUNT = 300
SHARED_INPUTS = (
    "context",
    "sentence1",
    "prompt",
    "instruction",
    "question",
    "source",
    "text",
    "words",
    "conversations",
    "messages",
)
"""What a user would not want in two parts of a split. The first that a task reads counts."""


def _read(name):
    return list(itertools.islice(silo.read(needs.shared(f"data/{name}")), COUNT))


def _squad():
    articles = json.loads(needs.shared("data/qa/squad2_dev_half.json").read_text())["data"]
    paragraphs = (paragraph for article in articles for paragraph in article["paragraphs"][:4])
    records = (
        {"context": paragraph["context"], "question": each["question"], "answers": each["answers"]}
        for paragraph in paragraphs
        for each in paragraph["qas"]
        if each["answers"]
    )
    return list(itertools.islice(records, COUNT))


def _snli():
    fields = ("sentence1", "sentence2", "gold_label")
    return [{name: record[name] for name in fields} for record in _read("pairs/snli_dev_1289.jsonl")]


def _translations():
    sides = [_read(f"news/newstest2019.{language}") for language in ("en", "de")]
    return [{"source": source["text"], "target": target["text"]} for source, target in zip(*sides, strict=True)]


def _banking():
    records = itertools.islice(silo.read(needs.shared("data/classify/banking77_test.csv")), 0, None, 10)
    return [{"text": record["text"], "label": record["category"]} for record in records]


def _intents():
    """Asks which of four intents a message has."""
    records, questions = _banking(), []
    for at, record in enumerate(records):
        choices = [records[(at + 70 * (place - at % 4)) % len(records)]["label"] for place in range(4)]
        questions.append({"question": record["text"], "choices": choices, "answer_index": at % 4})
    return questions


_SOURCES = [
    _squad,
    _snli,
    _translations,
    lambda: _read("ner/wnut17train.conll"),
    _banking,
    lambda: _read("chat/alpaca_en.json"),
    lambda: _read("chat/dpo_en.json"),
    lambda: _read("chat/kto_en.json"),
    _intents,
]


def records_for(task):
    """Gives the records that have most of what the task reads, and the field that is their shared input.

    A task that none of them suits gets GSM8K's questions and answers under the names of its fields.
    """
    wanted = task.expectation()
    suitable = [records for records in (source() for source in _SOURCES) if wanted.is_met_by(set(records[0]))]
    if not suitable:
        problems = _read("leaks/gsm8k_test.jsonl")
        suitable = [[dict(zip(wanted.required[0], itertools.cycle(each.values()))) for each in problems]]
    records = max(suitable, key=lambda records: len(records[0].keys() & set(wanted.names)))
    required = next(fields for fields in wanted.required if set(fields) <= records[0].keys())
    names = (name for among in (required, records[0]) for name in SHARED_INPUTS if name in among)
    return records, next(names, required[0])

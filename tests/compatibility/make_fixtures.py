"""Writes a dataset and a loader state for each task in version1/.

Commit e523a9d wrote them, and they are never written again. To see how, install that commit and run this in an empty
folder.
"""

import json
import shutil
import string
from pathlib import Path

import silo
from silo.format.manifest import FORMAT_VERSION

TEXTS = ["a heron waits", "the mill turns by the river", "go", "kites fly high", "no wind today", "rain again"]
RECORDS = [
    {
        "id": number,
        "text": text,
        "other": TEXTS[number - 1],
        "label": "ab"[number % 2],
        "words": text.split(),
        "head": list(range(len(text.split()))),
        "question": text,
        "positive_ctxs": [{"title": "t", "text": text}],
        "hard_negative_ctxs": [{"text": other} for other in TEXTS[:number]],
    }
    for number, text in enumerate(TEXTS)
]
JOBS = {
    "text": (silo.Text(label="label", keep=["id"], max_length=12, overflow="window"), {"max_tokens": 30}),
    "pairs": (silo.Pairs(fields=["text", "other"]), {"batch_size": 2, "collate": silo.Masked()}),
    "parallel": (silo.Parallel(fields=["text", "other"]), {"batch_size": 2}),
    "words": (silo.Words(), {"batch_size": 2, "collate": silo.WordGrid()}),
    "retrieval": (silo.Retrieval(), {"batch_size": 2, "collate": silo.Passages(hard_negatives=2)}),
}


def as_json(value):
    return json.loads(json.dumps(value, default=lambda array: array.tolist()))


def write_tokenizer(path):
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    pieces = [*special, *string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    model = {
        "type": "WordPiece",
        "unk_token": "[UNK]",
        "continuing_subword_prefix": "##",
        "max_input_chars_per_word": 100,
    }
    config = {
        "version": "1.0",
        "added_tokens": [{"id": at, "content": token, "special": True, **flags} for at, token in enumerate(special)],
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
        "model": model | {"vocab": {piece: at for at, piece in enumerate(pieces)}},
    }
    path.write_text(json.dumps(config))


if __name__ == "__main__":
    folder = Path(f"version{FORMAT_VERSION}")
    folder.mkdir()
    write_tokenizer(folder / "letters.json")
    for name, (task, options) in JOBS.items():
        data = silo.prepare(RECORDS, folder / name, task, tokenizer=folder / "letters.json")
        shutil.rmtree(folder / name / ".silo")
        loader = silo.Loader(data, **options)
        batches = iter(loader)
        next(batches)
        expected = {"rows": list(data), "state": loader.state_dict(), "batches": [*batches, *loader]}
        (folder / f"{name}.json").write_text(json.dumps(as_json(expected)) + "\n")

"""Runs each task's command on each format, and saves a loader state for each way of batching.

Commit e523a9d wrote the files in commands/, and they are never written again. To see how, install that commit
and run this in an empty folder.
"""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from compatibility.make_fixtures import as_json, write_tokenizer

import silo

COMMANDS = {
    "jsonl": "text in.jsonl --label label --keep id --max-length 16 --overflow window --overlap 2",
    "array": "text in.json --label tags --max-word-pieces 3",
    "document": "text one.json",
    "lines": "text in.txt",
    "paragraphs": "text in.txt --record paragraph",
    "parquet": "text in.parquet --label score",
    "csv": "pairs in.csv --fields text other --label label --max-length 24",
    "tsv": "pairs in.tsv --fields text other --separate",
    "parallel": "parallel in.txt other.txt --max-ratio 3",
    "conll": "words in.conll --max-length 14 --overflow window",
    "conllu": "words in.conllu",
    "retrieval": "retrieval in.jsonl --max-passage-length 20",
}
LOADERS = {
    "padded": lambda data: silo.Loader(data["jsonl"], max_tokens=64, whole_records=True, seed=3),
    "multi-label": lambda data: silo.Loader(data["array"], batch_size=5, drop_last=True),
    "numbers": lambda data: silo.Loader(data["parquet"], batch_size=4, shuffle=False, pad_to_multiple_of=8),
    "pairs": lambda data: silo.Loader(data["csv"], batch_size=2, rank=1, world_size=2, accumulate=2),
    "separate": lambda data: silo.Loader(data["tsv"], max_tokens=150),
    "parallel": lambda data: silo.Loader(data["parallel"], batch_size=4),
    "causal": lambda data: silo.Loader(data["lines"], batch_size=4, collate=silo.Causal()),
    "packed": lambda data: silo.Loader(data["lines"], batch_size=9, collate=silo.Causal(pack=4)),
    "packed, no eos": lambda data: silo.Loader(data["jsonl"], max_tokens=64, collate=silo.Causal(16, 0)),
    "masked": lambda data: silo.Loader(data["lines"], batch_size=4, collate=silo.Masked(0.3, whole_word=True)),
    "masked sides": lambda data: silo.Loader(data["parallel"], batch_size=4, collate=silo.Masked(rate=1)),
    "word labels": lambda data: silo.Loader(data["conllu"], batch_size=4),
    "token labels": lambda data: silo.Loader(data["conll"], batch_size=4, collate=silo.TokenLabels()),
    "word grid": lambda data: silo.Loader(data["conllu"], max_tokens=120, collate=silo.WordGrid()),
    "passages": lambda data: silo.Loader(data["retrieval"], batch_size=4),
    "drawn passages": lambda data: silo.Loader(data["retrieval"], batch_size=4, collate=silo.Passages(2, 1, "random")),
    "function": lambda data: silo.Loader(data["jsonl"], batch_size=4, collate=kept_ids),
    "blocks": lambda data: silo.Loader(data["jsonl"], batch_size=4, shuffle=silo.Blocks(rows=3, at_once=2)),
    "default blocks": lambda data: silo.Loader(data["lines"], batch_size=4, shuffle=silo.Blocks()),
    "mix": lambda data: silo.Loader(
        silo.mix({"a": data["lines"], "b": data["paragraphs"]}, alpha=0.5), batch_size=3, by_source=True
    ),
    "split": lambda data: silo.Loader(data["jsonl"].split(0.25, seed=1, stratify=True)[0], batch_size=4),
    "fold": lambda data: silo.Loader(data["csv"].folds(3)[1][0], batch_size=3),
}


def kept_ids(rows):
    return {"id": [row["id"] for row in rows]}


def arguments(name):
    return [*COMMANDS[name].split(), "-o", name, "-t", "letters.json"]


def described(batches):
    released = {"rows", "records", "sources", "weight", "ends_step", "has_targets", "documents"}
    return as_json([[batch, {name: vars(batch)[name] for name in released & set(vars(batch))}] for batch in batches])


def write_inputs():
    nouns, verbs = ["heron", "mill", "kite", "ox"], ["waits", "turns by the river", "is up", "went"]
    texts = [f"the {noun} {verb}" for noun in nouns for verb in verbs]
    records = [
        {"id": number, "text": text, "other": texts[number - 5], "label": "ab"[number % 2], "score": number / 8}
        for number, text in enumerate(texts)
    ]
    questions = [
        {"question": text, "positive_ctxs": [{"title": "t", "text": text}, {"text": "too"}]}
        | {"hard_negative_ctxs": texts[: number % 4], "negative_ctxs": texts[: number % 3]}
        for number, text in enumerate(texts)
    ]
    files = {
        "in.jsonl": [json.dumps(record | question) for record, question in zip(records, questions, strict=True)],
        "in.json": [json.dumps([{"text": text, "tags": text.split()[1:3]} for text in texts])],
        "one.json": [json.dumps(records[0], indent=1)],
        "in.txt": [text + "\n" * (number % 2) for number, text in enumerate(texts)],
        "other.txt": [record["other"] + "\n" * (record["id"] % 2) for record in records],
        "in.conll": ["".join(f"{word} {'OX'[len(word) % 2]}\n" for word in text.split()) for text in texts],
        "in.conllu": [
            "".join(f"{at + 1}\t{word}\t_\tU{at}\t_\t_\t{at}\td{at}\t_\t_\n" for at, word in enumerate(text.split()))
            for text in texts
        ],
    }
    for name, lines in files.items():
        Path(name).write_text("\n".join(lines) + "\n")
    for name, style in (("in.csv", {"quoting": csv.QUOTE_ALL}), ("in.tsv", {"delimiter": "\t"})):
        with open(name, "w", newline="") as file:
            csv.writer(file, lineterminator="\n", **style).writerows([records[0], *map(dict.values, records)])
    pq.write_table(pa.Table.from_pylist(records), "in.parquet")


if __name__ == "__main__":
    write_inputs()
    write_tokenizer(Path("letters.json"))
    for name in COMMANDS:
        subprocess.run([sys.executable, "-m", "silo", *arguments(name)], check=True)
        shutil.rmtree(Path(name, ".silo"))
    datasets, saved = {name: silo.open(name) for name in COMMANDS}, {}
    for name, make in LOADERS.items():
        loader = make(datasets)
        next(iter(loader))
        state, loader = loader.state_dict(), make(datasets)
        loader.load_state_dict(state)
        saved[name] = {"state": state, "batches": described([*loader, next(iter(loader))])}
    Path("loaders.json").write_text(json.dumps(saved, separators=(",", ":")) + "\n")

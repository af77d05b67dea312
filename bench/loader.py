"""The loader against `datasets` with a torch DataLoader, its padding, and its start on 10 million rows.

    python bench/loader.py real.jsonl

Needs torch and datasets beside silo.
"""

import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import datasets
import torch
from measure import hardware, measure, print_header, print_row

import silo

TOKENIZER = "google-bert/bert-base-uncased"
FIRST_BATCH = """
import json, re, sys, silo
next(iter(silo.Loader(silo.open(sys.argv[1]), **json.loads(sys.argv[2]))))
print(int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024)
"""


def pad(rows):
    ids = torch.nn.utils.rnn.pad_sequence([torch.as_tensor(row["input_ids"]) for row in rows], batch_first=True)
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def tokens_a_second(batches, tokens):
    start = time.perf_counter()
    for _ in batches:
        pass
    return tokens / (time.perf_counter() - start)


def throughput(data, work):
    files = sorted(map(str, data.path.glob("*.arrow")))
    theirs = datasets.load_dataset("arrow", data_files=files, split="train", cache_dir=work).select_columns("input_ids")
    loaders = {"silo": silo.Loader(data, batch_size=32)}
    for format, workers in (("torch", 0), ("numpy", 0), ("numpy", 2)):
        rows = theirs.with_format(format, dtype=torch.int64 if format == "torch" else "int64")
        loaders[f"datasets as {format}, {workers} workers"] = torch.utils.data.DataLoader(
            rows, 32, shuffle=True, collate_fn=pad, num_workers=workers
        )
    for loader in loaders.values():
        assert sum(int(batch["attention_mask"].sum()) for batch in loader) == data.summary["tokens"]
    turns = [
        {name: tokens_a_second(loader, data.summary["tokens"]) for name, loader in loaders.items()} for _ in range(3)
    ]
    rates = {name: statistics.median(turn[name] for turn in turns) for name in loaders}
    print_header("shuffled, padded batches of 32", "million tokens a second", "silo's times that")
    for name, rate in rates.items():
        print_row(name, f"{rate / 1e6:.1f}", f"{rates['silo'] / rate:.1f}")


def padding(data):
    cells = sum(batch["input_ids"].size for batch in silo.Loader(data, max_tokens=8192))
    print(f"\npadding with max_tokens=8192: {1 - data.summary['tokens'] / cells:.2%}\n")


def first_batch(source, work):
    rng = random.Random(0)
    with source.open() as lines:
        words = " ".join(json.loads(line)["text"] for line in lines.readlines(10**7)).split()
    with (work / "short.txt").open("w") as file:
        starts = (rng.randrange(len(words) - 20) for _ in range(10**7))
        file.writelines(" ".join(words[start : start + 1 + start % 20]) + "\n" for start in starts)
    data = silo.prepare(work / "short.txt", work / "short", tokenizer=TOKENIZER, format="text")
    print_header(f"{len(data):,} rows", "seconds to the first batch, whole process", "peak MiB, file pages included")
    for options in ({"batch_size": 32}, {"max_tokens": 8192}):
        run = measure([sys.executable, "-c", FIRST_BATCH, data.path, json.dumps(options)])
        print_row(options, f"{run.seconds:.2f}", f"{float(run.printed):.0f}")


if __name__ == "__main__":
    datasets.disable_progress_bars()
    torch.set_num_threads(1)
    print(hardware(), "\n")
    with tempfile.TemporaryDirectory() as folder:
        novels = silo.prepare(sys.argv[1], Path(folder, "out"), silo.Text(max_length=512), tokenizer=TOKENIZER)
        throughput(novels, folder)
        padding(novels)
        first_batch(Path(sys.argv[1]), Path(folder))

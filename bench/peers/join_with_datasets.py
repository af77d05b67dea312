"""Joins a corpus, queries, judgments and a run with `datasets`, and tokenizes: the corpus once, or every joined row.

It prints the seconds of its last step, which joins the questions.
"""

import sys
import time
from collections import defaultdict

import datasets
import numpy as np
import tokenizers

how, folder, tokenizer_file, out = sys.argv[1:]
datasets.disable_progress_bars()
tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file).compile()


def load(name, columns, delimiter="\t"):
    options = {"delimiter": delimiter, "column_names": columns, "quoting": 3, "keep_default_na": False}
    return datasets.load_dataset("csv", data_files=f"{folder}/{name}", cache_dir=out, split="train", **options)


def encode(texts):
    encodings = tokenizer.encode_batch(list(texts), truncation=tokenizers.Truncation(256))
    return [np.from_dlpack(each.ids_dlpack).astype(np.uint16) for each in encodings]


def lists_of(links):
    found = defaultdict(list)
    for batch in links.select_columns(["qid", "pid"]).with_format("numpy").iter(100_000):
        for query, passage in zip(batch["qid"].tolist(), batch["pid"].tolist(), strict=True):
            found[query].append(row_of[passage])
    return found


def join(batch):
    positive = [positives[query] for query in batch["id"]]
    negative = [[row for row in ranked[query] if row not in positives[query]] for query in batch["id"]]
    if how == "joined":
        positive, negative = ([encode(corpus[rows]["text"]) for rows in lists] for lists in (positive, negative))
    return {"query_ids": encode(batch["text"]), "positive": positive, "negative": negative}


corpus, queries = load("collection.tsv", ["id", "text"]), load("queries.tsv", ["id", "text"])
row_of = {name: row for row, name in enumerate(corpus.with_format("numpy")[:]["id"].tolist())}
positives = lists_of(load("qrels.tsv", ["qid", "zero", "pid", "grade"]))
ranked = lists_of(load("run.txt", ["qid", "q0", "pid", "rank", "score", "tag"], " "))
if how == "once":
    corpus.map(lambda batch: {"ids": encode(batch["text"])}, batched=True, remove_columns=["text"])
start = time.perf_counter()
queries.map(join, batched=True, batch_size=100, remove_columns=["text"], new_fingerprint="joined")
print(time.perf_counter() - start)

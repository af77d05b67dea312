"""`load_dataset` and a batched `map`, at the fastest ordinary settings for each version of tokenizers."""

import os
import sys

import datasets
import numpy as np
import tokenizers

task, source, tokenizer_file, out = sys.argv[1:]
datasets.disable_progress_bars()
is_new = hasattr(tokenizers.Tokenizer, "compile")
tokenizer = tokenizers.Tokenizer.from_file(tokenizer_file)
tokenizer = tokenizer.compile() if is_new else tokenizer


def encode(texts, max_length=None):
    if is_new:
        truncation = tokenizers.Truncation(max_length) if max_length else None
        encodings = tokenizer.encode_batch(texts, truncation=truncation)
        return [np.from_dlpack(encoding.ids_dlpack).astype(np.int32) for encoding in encodings]
    if max_length:
        tokenizer.enable_truncation(max_length)
    return [np.array(encoding.ids, np.int32) for encoding in tokenizer.encode_batch_fast(texts)]


def text_rows(batch):
    return {"input_ids": encode(batch["text"])}


def retrieval_rows(batch):
    rows = {"query_ids": encode(batch["question"], 64)}
    for name in ("positive", "hard_negative"):
        groups = batch[f"{name}_ctxs"]
        ids = iter(encode([(passage["title"], passage["text"]) for group in groups for passage in group], 256))
        rows[f"{name}_ids"] = [[next(ids) for _ in group] for group in groups]
    return rows


# The tokenizer's own threads use every core. PROCESSES=n tries n processes of one thread instead.
processes = int(os.environ.get("PROCESSES", "0")) or None
data = datasets.load_dataset("json", data_files=source, split="train", cache_dir=f"{out}/cache")
data.map(
    text_rows if task == "text" else retrieval_rows,
    batched=True,
    batch_size=1000 if task == "text" else 50,
    remove_columns=data.column_names,
    num_proc=processes,
    cache_file_name=f"{out}/rows.arrow",
    new_fingerprint="rows",  # Spares it hashing the tokenizer.
)

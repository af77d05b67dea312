"""The join by id on MS MARCO's shape: 8.8 million passages, 500,000 questions, and 200 ranked passages for each.

    python bench/retrieval.py corpus.jsonl --share 0.1 --boxed BOXED --datasets PYTHON

The passages are cut from the corpus's texts, and the links are random. `--datasets` names a Python that has that
library and `tokenizers` 1.0. It is timed in two ways: tokenizing the corpus once and storing lists of rows, and
tokenizing every joined row, as its users' scripts do. The second would take hours, so its last step is timed on few
questions and extrapolated.
"""

import argparse
import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np
from dedup import in_a_box
from huggingface_hub import hf_hub_download
from measure import hardware, measure, print_header, print_row

import silo

PASSAGES, QUERIES, RANKED = 8_800_000, 500_000, 200
FEW_QUERIES = 1000


def write_texts(path, text, count, size, draw):
    with path.open("w") as out:
        starts = draw.integers(len(text) - size, size=count).tolist()
        out.writelines(f"{number}\t{text[start : start + size]}\n" for number, start in enumerate(starts))


def write_links(folder, passages, queries, draw):
    tails = [f" {rank} {30 - rank / 10:.4f} bm25\n" for rank in range(1, RANKED + 1)]
    with (folder / "qrels.tsv").open("w") as qrels, (folder / "run.txt").open("w") as run:
        for query in range(queries):
            ranked = draw.integers(passages, size=RANKED).tolist()
            qrels.write(f"{query}\t0\t{ranked[query % 20]}\t1\n")
            run.write("".join([f"{query} Q0 {passage}{tail}" for passage, tail in zip(ranked, tails, strict=True)]))


def batches_a_second(data):
    start = time.perf_counter()
    batches = iter(silo.Loader(data, batch_size=32, collate=silo.Passages(hard_negatives=7)))
    next(batches)
    first = time.perf_counter()
    count = sum(1 for _ in islice(batches, 1000))
    return first - start, count / (time.perf_counter() - first)


def with_datasets(python, how, folder, tokenizer):
    peer = Path(__file__).parent / "peers" / "join_with_datasets.py"
    shutil.rmtree(folder / "theirs", ignore_errors=True)
    return measure([python, peer, how, folder, tokenizer, folder / "theirs"])


def joined_with_datasets(python, folder, tokenizer, queries):
    """The seconds that all questions would take. Reading the files and the links is paid once."""
    lines = (folder / "queries.tsv").read_text().splitlines(keepends=True)
    (folder / "queries.tsv").write_text("".join(lines[:FEW_QUERIES]))
    run = with_datasets(python, "joined", folder, tokenizer)
    last_step = float(run.printed.split()[-1])
    return run.seconds + last_step * (queries / FEW_QUERIES - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("--share", type=float, default=1)
    parser.add_argument("--boxed", required=True)
    parser.add_argument("--datasets")
    options = parser.parse_args()
    passages, queries, draw = int(PASSAGES * options.share), int(QUERIES * options.share), np.random.default_rng(0)
    text = " ".join(word for record in islice(silo.read(options.corpus), 30_000) for word in record["text"].split())
    text, tokenizer = text.replace('"', "'"), hf_hub_download("google-bert/bert-base-uncased", "tokenizer.json")
    with tempfile.TemporaryDirectory(dir=options.corpus.parent) as name:
        folder = Path(name)
        write_texts(folder / "collection.tsv", text, passages, 335, draw)
        write_texts(folder / "queries.tsv", text, queries, 33, draw)
        write_links(folder, passages, queries, draw)
        print(f"{passages:,} passages, {queries:,} questions; {hardware()}\n")
        job = ["retrieval", folder / "queries.tsv", "--qrels", folder / "qrels.tsv", "--run", folder / "run.txt"]
        first, second = folder / "first" / "data", folder / "second" / "data"
        seconds, memory = in_a_box(options.boxed, first, *job, "--corpus", folder / "collection.tsv", "-t", tokenizer)
        print_header("job", "seconds", "")
        print_row("silo inside 256M", f"{seconds:.1f}", memory)
        print_row("a further run on the same corpus", *in_a_box(options.boxed, second, *job, "--like", first))
        wait, speed = batches_a_second(silo.open(first))
        print_row("the loader's first batch", f"{wait:.1f}", f"then {speed:.0f} batches of 32 × 8 passages a second")
        if options.datasets:
            once = with_datasets(options.datasets, "once", folder, tokenizer).seconds
            print_row("datasets, the corpus once", f"{once:.0f}", f"{once / seconds:.1f} times as long")
            joined = joined_with_datasets(options.datasets, folder, tokenizer, queries)
            print_row("datasets, joined (extrapolated)", f"{joined:.0f}", f"{joined / seconds:.0f} times as long")


if __name__ == "__main__":
    sys.exit(main())

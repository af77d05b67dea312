"""Large corpora: the hub's Parquet, a rerun after new files, repeated lines, and what a job array costs.

    python bench/corpora.py parquet corpus.jsonl
    python bench/corpora.py rerun corpus.jsonl
    python bench/corpora.py lines pages.jsonl --boxed BOXED
    python bench/corpora.py slices corpus.jsonl

`parquet` gives each record an id and a URL, and writes those as JSON Lines and as Parquet. `rerun` plants near copies
as dedup.py does, runs a recipe, adds a file with the last hundredth of the corpus, and runs it again. `slices` times
one slice with no work, and the publishing, for many input files and many slices.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from dedup import in_a_box, plant_copies, timed
from measure import hardware, measure, median, print_header, print_row, warm

import silo

SILO = [sys.executable, "-m", "silo"]
WITH_OWN_TIME = [
    sys.executable,
    "-c",
    "import atexit, time; atexit.register(lambda: print(time.process_time())); from silo.cli.main import main; main()",
]
KEEP = ["--keep", "id", "--keep", "url"]
RECIPE = """
[ids]
run = "text"
inputs = "in"
tokenizer = "{tokenizer}"

[distinct]
run = "dedup"
data = "@ids"

[parts]
run = "split"
data = "@distinct"
parts = {{ train = 0.99, dev = 0.01 }}
"""


def write_with_fields(source, folder):
    """Writes the corpus as JSON Lines, as Parquet in the hub's groups of 1,000 rows, and as Parquet in one group."""
    texts = [record["text"] for record in silo.read(source)]
    columns = {"text": texts, "id": [f"<urn:{at:032x}>" for at in range(len(texts))]}
    table = pa.table(columns | {"url": [f"https://site{at % 999}.example/{at}" for at in range(len(texts))]})
    with (folder / "fields.jsonl").open("w") as out:
        for batch in table.to_batches(1000):
            out.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in batch.to_pylist())
    pq.write_table(table, folder / "groups.parquet", row_group_size=1000)
    pq.write_table(table, folder / "one.parquet", row_group_size=len(table))


def parquet(options, folder):
    write_with_fields(options.corpus, folder)
    cases = {
        "JSONL": [options.corpus],
        "JSONL, two kept fields": [folder / "fields.jsonl", *KEEP],
        "Parquet": [folder / "groups.parquet"],
        "Parquet, two kept fields": [folder / "groups.parquet", *KEEP],
        "the same in one row group": [folder / "one.parquet", *KEEP],
    }
    runs = {name: [] for name in cases}
    for _ in range(options.runs):
        for name, arguments in cases.items():
            shutil.rmtree(folder / "out", ignore_errors=True)
            warm(arguments[0])
            job = ["text", *arguments, "-o", folder / "out", "-t", options.tokenizer, "--quiet"]
            runs[name].append(measure([*WITH_OWN_TIME, *job]))
    plain = median(runs["JSONL"])
    print_header("input", "seconds", "times JSONL", "CPU seconds", "times JSONL", "the main process's", "its share")
    for name, run in ((name, median(own)) for name, own in runs.items()):
        times = run.seconds, run.seconds / plain.seconds, run.cpu_seconds, run.cpu_seconds / plain.cpu_seconds
        own = float(run.printed)
        print_row(name, *(f"{value:.2f}" for value in (*times, own)), f"{own / run.cpu_seconds:.1%}")


def rerun(options, folder):
    plant_copies(options.corpus, whole := folder / "whole.jsonl", shuffle=True)
    (folder / "in").mkdir()
    with whole.open("rb") as lines:
        (folder / "in/1.jsonl").write_bytes(b"".join(lines.readlines(whole.stat().st_size * 99 // 100)))
        added = lines.read()
    (folder / "silo.toml").write_text(RECIPE.format(tokenizer=options.tokenizer))
    print_header("steps", "first run", "after 1% is added", "share")
    for steps in (["distinct"], ["parts"]):
        pairs = []
        for _ in range(options.runs):
            shutil.rmtree(folder / "prepared", ignore_errors=True)
            (folder / "in/2.jsonl").unlink(missing_ok=True)
            warm(folder / "in/1.jsonl")
            first = measure([*SILO, "run", folder / "silo.toml", *steps]).seconds
            (folder / "in/2.jsonl").write_bytes(added)
            second = measure([*SILO, "run", folder / "silo.toml", *steps]).seconds
            pairs.append((second / first, first, second))
        share, first, second = median(pairs)
        print_row(f"up to {steps[0]}", f"{first:.1f} s", f"{second:.1f} s", f"{share:.2f}")


def lines(options, folder):
    job, out = ["text", options.corpus, "-t", options.tokenizer], folder / "out" / "data"
    print_header("filter", "seconds", "times none", "lines removed", "under 256M", "times none there")
    plain = None
    for spec in ("none", "repeated-lines"):
        warm(options.corpus)
        seconds, summary = timed(out, *job, "--filter", spec, runs=options.runs)
        boxed_seconds, peak = in_a_box(options.boxed, out, *job, "--filter", spec)
        plain = plain or (seconds, boxed_seconds)
        removed = summary.get("rewritten", {}).get("repeated_lines", 0)
        boxed = f"{boxed_seconds:.1f} s, {peak}", f"{boxed_seconds / plain[1]:.2f}"
        print_row(spec, f"{seconds:.1f}", f"{seconds / plain[0]:.2f}", f"{removed:,}", *boxed)


def slices(options, folder):
    with open(options.corpus, "rb") as corpus:
        records = list(islice(corpus, 20_000))
    print_header("input files", "slices", "seconds for a slice", "for the last, which publishes")
    for files, count in ((1, 100), (1, 1000), (2000, 20), (20_000, 20)):
        (inputs := folder / f"in-{files}-{count}").mkdir()
        for at in range(files):
            (inputs / f"{at:06}.jsonl").write_bytes(b"".join(records[:2000] if files == 1 else records[at : at + 1]))
        seconds = []
        for number in range(count):
            start = time.perf_counter()
            summary = silo.prepare(
                inputs, f"{inputs}.out", tokenizer=options.tokenizer, slice=f"{number}/{count}", workers=1
            )
            seconds.append(time.perf_counter() - start)
        assert summary["published"]
        print_row(f"{files:,}", f"{count:,}", f"{median(seconds):.2f}", f"{seconds[-1]:.2f}")


def main():
    benches = {bench.__name__: bench for bench in (parquet, rerun, lines, slices)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("bench", choices=benches)
    parser.add_argument("corpus", type=lambda name: Path(name).resolve(), help="JSON Lines with a text field")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--boxed", help="a wrapper that runs a job under a container's limits")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    print(f"{options.corpus.stat().st_size / 1e6:,.0f} MB; {hardware()}\n")
    with tempfile.TemporaryDirectory() as folder:
        benches[options.bench](options, Path(folder))


if __name__ == "__main__":
    main()

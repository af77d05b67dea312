"""Whether memory and time grow with the input: each job at one size and at ten times that, under a container's limit.

    python bench/growth.py real.jsonl files classes rows batches mix --boxed ../shared/tools/boxed --work /big/disk

It makes its inputs from the words of a JSONL file and keeps them in --work, where they take about 20 GB.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from pathlib import Path

from measure import hardware, measure, median, print_header, print_row

import silo

BERT = "google-bert/bert-base-uncased"
LOADERS = {
    "batch_size": "batch_size=64",
    "max_tokens": "max_tokens=8192",
    "Masked": "max_tokens=8192, collate=silo.Masked()",
    "packing": "batch_size=8, collate=silo.Causal(pack=512)",
}
FIRST_BATCHES = """
import itertools, silo, sys
train, held_out = silo.open(sys.argv[1]).split(0.1, stratify=True, by="record")
assert len(list(itertools.islice(silo.Loader(train, {options}), 20))) == 20
"""
BATCH_COST = r"""
import itertools, re, silo, sys, time
data = silo.open(sys.argv[1])
batches = iter(silo.Loader(silo.mix(dict(a=data, b=data)) if sys.argv[2] == "mix" else data, batch_size=64))
for count in (2000, 10000):
    start = time.perf_counter()
    assert sum(1 for _ in itertools.islice(batches, count)) == count
    print((time.perf_counter() - start) / count * 1000)
print(int(re.search(r"VmHWM:\s+(\d+)", open("/proc/self/status").read())[1]) / 1024)
"""
MIX = """
import silo, sys, time
parts = {str(number): silo.open(sys.argv[1]) for number in range(int(sys.argv[2]))}
start = time.perf_counter()
mix = silo.mix(parts, weights={name: 1 + int(name) % 3 for name in parts})
next(iter(loader := silo.Loader(mix, batch_size=8, collate=silo.Causal(pack=512))))
print(time.perf_counter() - start)
len(loader)
print(time.perf_counter() - start)
"""


class Growth:
    def __init__(self, source, boxed, work):
        self.boxed, self.work, rng = boxed, work, random.Random(0)
        with source.open() as lines:
            words = " ".join(json.loads(line)["text"] for line in lines.readlines(10**7)).replace('"', "").split()
        starts = [rng.randrange(len(words) - 200) for _ in range(100_003)]
        self.short = [" ".join(words[start : start + 1 + start % 20]) for start in starts]
        self.long = [" ".join(words[start : start + 180]) for start in starts[:10_007]]

    def run(self, name, limit, *arguments):
        start, command = time.perf_counter(), [self.boxed, "--memory", limit, "--", sys.executable, *arguments]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"{name}: {done.stderr}")
        report = json.loads(done.stderr.rsplit("boxed: ", 1)[1])
        print_row(name, limit, f"{time.perf_counter() - start:.1f}", report["peak_mib"], report["oom_kills"])
        return done.stdout

    def prepare(self, name, source, *options):
        shutil.rmtree(out := self.work / "out", ignore_errors=True)
        command = "-m", "silo", "text", source, "-o", out, "-t", BERT, "--json", *options
        first, again = (json.loads(self.run(job, "256M", *command)) for job in (name, "its rerun"))
        assert again["shards_reused"] == first["shards"] and again["digest"] == first["digest"]
        self.run(
            "its first batch", "256M", "-c", f"import silo; next(iter(silo.Loader(silo.open('{out}'), batch_size=64)))"
        )
        return first

    def table(self, rows, classes):
        if not (path := self.work / f"{rows}-{classes}.jsonl").exists():
            texts, rng = self.short, random.Random(0)
            with path.with_suffix(".tmp").open("w") as file:
                file.writelines(
                    f'{{"text":"{texts[row % len(texts)]}","label":"c{int(rng.random() * classes)}"}}\n'
                    for row in range(rows)
                )
            path.with_suffix(".tmp").rename(path)
        return path

    def dataset(self, rows):
        if not (out := self.work / f"rows-{rows}").exists():
            task, source = silo.Text(label="label"), self.table(rows, 10)
            silo.prepare(source, out, task, tokenizer=BERT, special={"eos": "[SEP]"})
            source.unlink()
        return out

    def files(self):
        print_header("job", "limit", "seconds", "peak MiB", "kills")
        for count in (10**5, 10**6):
            (folder := self.work / f"files-{count}").mkdir(exist_ok=True)
            for number in range(count) if not (folder / f"{count - 1:07}.txt").exists() else ():
                (folder / f"{number:07}.txt").write_text(f"{number} {self.long[number % len(self.long)]}")
            assert self.prepare(f"{count:,} files of 1 kB", folder, "--record", "file")["rows"] == count

    def classes(self):
        print_header("job", "limit", "seconds", "peak MiB", "kills")
        for rows in (3_500_000, 35_000_000):
            source = self.table(rows, 90_000)
            self.prepare(f"{source.stat().st_size / 1e9:.1f} GB with 90,000 classes", source, "--label", "label")

    def rows(self):
        print_header("job", "limit", "seconds", "peak MiB", "kills")
        for rows in (10**7, 10**8):
            for name, options in LOADERS.items():
                script = FIRST_BATCHES.format(options=options)
                self.run(f"{rows:,} rows: split, then {name}", "1G", "-c", script, self.dataset(rows))

    def batches(self):
        print_header("rows", "ms for each of the first 2,000 batches", "of the next 10,000", "peak MiB, file pages too")
        cases = [(self.dataset(rows), kind) for rows, kind in ((2 * 10**6, ""), (2 * 10**7, ""), (2 * 10**7, "mix"))]
        turns = [
            [measure([sys.executable, "-c", BATCH_COST, *case]).printed.split() for case in cases] for _ in range(5)
        ]
        for (folder, kind), runs in zip(cases, zip(*turns, strict=True), strict=True):
            figures = (median(list(map(float, column))) for column in zip(*runs, strict=True))
            print_row(f"{folder.name} {kind}", *(f"{figure:.3f}" for figure in figures))

    def mix(self):
        print_header("parts of 100,000 rows, packed", "seconds to the first batch", "and to len(loader)")
        for parts in (20, 200):
            runs = [measure([sys.executable, "-c", MIX, self.dataset(10**5), parts]).printed.split() for _ in range(3)]
            print_row(parts, *(f"{median(list(map(float, column))):.2f}" for column in zip(*runs, strict=True)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="JSONL with a text field")
    parser.add_argument("jobs", nargs="+", choices=["files", "classes", "rows", "batches", "mix"])
    parser.add_argument("--boxed", required=True, help="as for containers.py")
    parser.add_argument("--work", type=Path, required=True)
    options = parser.parse_args()
    options.work.mkdir(exist_ok=True)
    growth = Growth(options.source, options.boxed, options.work)
    for job in options.jobs:
        print(f"\n{hardware()}\n")
        getattr(growth, job)()

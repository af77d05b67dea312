"""dedup, split and export against the time of preparing the same file, and dedup at two numbers of short rows.

    python bench/dedup.py large corpus.jsonl --boxed ../shared/tools/boxed --datatrove other-venv/bin/python
    python bench/dedup.py rows corpus.jsonl --boxed ../shared/tools/boxed
    python bench/dedup.py tests corpus.jsonl --boxed ../shared/tools/boxed

`large` replaces every tenth document by a copy of an earlier one in which one word of a hundred is changed. Its test
set has 10,000 items, of which 1,000 are 30 words of a document and the others are shuffled words. datatrove is timed
on the first --part MB. `rows` draws sentences of twelve of the corpus's words, a tenth of them twice. `tests` runs
--against with test sets of two sizes, as many items and as one.
"""

import argparse
import itertools
import json
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from measure import hardware, measure, median, print_header, print_row

SILO = [sys.executable, "-m", "silo"]


def plant_copies(source, target, shuffle):
    """Returns the line of each copy."""
    draw, earlier, planted = random.Random(0), [], set()
    with open(source) as lines, target.open("w") as out:
        for number, line in enumerate(lines):
            if number % 10 == 9:
                words = json.loads(earlier.pop(draw.randrange(len(earlier))))["text"].split(" ")
                for place in draw.sample(range(len(words)), len(words) // 100):
                    words[place] = "changed"
                line = json.dumps({"text": " ".join(words)}, ensure_ascii=False) + "\n"
                planted.add(number)
            else:
                if shuffle:
                    draw.shuffle(words := json.loads(line)["text"].split(" "))
                    line = json.dumps({"text": " ".join(words)}, ensure_ascii=False) + "\n"
                if len(earlier) < 20_000:
                    earlier.append(line)
            out.write(line)
    return planted


def write_test_set(source, target):
    """Returns the lines of the documents that it quotes."""
    draw, quoted = random.Random(1), set()
    with open(source) as lines, target.open("w") as out:
        for number, line in itertools.islice(enumerate(lines), 0, 100_000, 10):
            words = json.loads(line)["text"].split()[:30]
            if number % 100:
                draw.shuffle(words)
            else:
                quoted.add(number)
            out.write(json.dumps({"text": " ".join(words).upper()}) + "\n")
    return quoted


def removed_from(folder):
    return {json.loads(line)["origin"][1] for line in (folder / "duplicates.jsonl").open()}


def write_short_rows(source, target, count):
    with open(source) as lines:
        words = " ".join(json.loads(line)["text"] for line in itertools.islice(lines, 2000)).split()
    draw, words = np.random.default_rng(0), np.array(words, object)
    with target.open("w") as out:
        for _ in range(count // 100_000):
            rows = list(map(" ".join, words[draw.integers(len(words), size=(90_000, 12))].tolist()))
            out.write("\n".join(rows + rows[::9]) + "\n")


def timed(out, *arguments, runs=3, silo=SILO):
    """The median time and the summary, with `out` made anew each time."""
    found = []
    for _ in range(runs):
        shutil.rmtree(out.parent, ignore_errors=True)
        found.append(measure([*silo, *arguments, "-o", out, "--json"]))
    return median(found).seconds, json.loads(found[-1].printed)


def in_a_box(boxed, out, *arguments, silo=SILO):
    shutil.rmtree(out.parent, ignore_errors=True)
    command = [boxed, "--memory", "256M", "--", *silo, *arguments, "-o", out, "--quiet"]
    errors = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True).stderr
    found = json.loads(errors.rpartition("boxed: ")[2])
    return found["wall_s"], f"{found['peak_mib']} MiB, {found['oom_kills']} kills"


def large(options, folder):
    source, data, out = folder / "planted.jsonl", folder / "prepared" / "data", folder / "derived" / "out"
    planted = plant_copies(options.corpus, source, options.shuffle_words)
    preparing, summary = timed(data, "text", source, "-t", options.tokenizer)
    size, seconds = source.stat().st_size / 1e6, {}
    print(f"{size:,.0f} MB, {summary['records']:,} documents, prepared in {preparing:.1f} s; {hardware()}\n")
    quoted = write_test_set(source, folder / "test.jsonl")
    jobs = {
        "dedup": ["dedup"],
        "dedup --against": ["dedup", "--against", folder / "test.jsonl"],
        "split, 1% held out": ["split", "--parts", "train=0.99,dev=0.01"],
        "split, 10% held out": ["split", "--parts", "train=0.9,dev=0.1"],
        **{f"export --to {to}": ["export", "--to", to] for to in ("megatron", "bin", "parquet")},
    }
    removed = {}
    print_header("job", "time", "against preparing", "under 256M", "there against preparing there")
    boxed_preparing = in_a_box(options.boxed, data, "text", source, "-t", options.tokenizer)[0] if options.boxed else 0
    for name, (command, *arguments) in jobs.items():
        seconds[name], summary = timed(out, command, data, *arguments)
        if command != "export":
            removed[name] = removed_from(out / "train" if command == "split" else out)
        boxed = ["", ""]
        if options.boxed:
            boxed_seconds, peak = in_a_box(options.boxed, out, command, data, *arguments)
            boxed = [f"{boxed_seconds:.1f} s, {peak}", f"{boxed_seconds / boxed_preparing:.2f}"]
        print_row(name, f"{seconds[name]:.1f} s", f"{seconds[name] / preparing:.2f}", *boxed)
    print("\nremoved:", ", ".join(f"{len(found):,} by {name}" for name, found in removed.items()))
    print(f"found: {len(removed['dedup'] & planted) / len(planted):.2%} of the planted copies")
    print(f"found: {len(removed['dedup --against'] & quoted) / len(quoted):.2%} of the quoted documents")
    if options.other_silo:
        compare_with(options, source, data, out)
    if options.datatrove:
        (part := folder / "part").mkdir()
        with source.open() as lines:
            for number in range(2):
                (part / f"{number}.jsonl").write_text("".join(lines.readlines(options.part * 10**6 // 2)))
        peer = Path(__file__).with_name("peers") / "minhash_with_datatrove.py"
        theirs = options.part / measure([options.datatrove, peer, part, folder / "theirs", 2]).seconds
        ours = size / (preparing + seconds["dedup"])
        print(f"datatrove: {theirs:.2f} MB/s; silo, preparing included: {ours:.1f} MB/s, {ours / theirs:.0f} times")


def compare_with(options, source, data, out):
    """Times this silo's dedup and another's in turns, under 256M, each on the dataset that it has prepared itself."""
    other, its_data = [options.other_silo, "-P", "-m", "silo"], data.parent.with_name("other") / "data"
    timed(its_data, "text", source, "-t", options.tokenizer, runs=1, silo=other)
    turns = [(SILO, data), (other, its_data)] * 5
    seconds = [in_a_box(options.boxed, out, "dedup", own, silo=silo)[0] for silo, own in turns]
    ours, theirs = np.median(seconds[::2]), np.median(seconds[1::2])
    print(f"dedup under 256M: {ours:.1f} s against the other silo's {theirs:.1f} s, {ours / theirs:.2f} times")


def tests(options, folder):
    data, out, test = folder / "prepared" / "data", folder / "derived" / "out", folder / "test.txt"
    write_short_rows(options.corpus, test, 100_000)
    timed(data, "text", test, "-t", options.tokenizer, runs=1)
    with open(options.corpus) as lines:
        texts = [" ".join(json.loads(line)["text"].split()) for line in itertools.islice(lines, 7000)]
    print_header("test set", "size", "--against under 256M", "peak")
    for name, between in (("items", "\n"), ("one item", " ")):
        for count in (700, 7000):
            test.write_text(between.join(texts[:count]))
            seconds, peak = in_a_box(options.boxed, out, "dedup", data, "--against", test)
            print_row(name, f"{test.stat().st_size / 1e6:.1f} MB", f"{seconds:.1f} s", peak)


def rows(options, folder):
    source, data, out = folder / "rows.txt", folder / "prepared" / "data", folder / "derived" / "out"
    print_header("rows", "preparing", "dedup under 256M", "peak", "removed")
    for count, are_copies in ((2_000_000, False), (20_000_000, False), (100_000, True), (1_000_000, True)):
        if are_copies:
            source.write_text("The heron waits by the mill while the river turns its wheel.\n" * count)
        else:
            write_short_rows(options.corpus, source, count)
        preparing, _ = timed(data, "text", source, "-t", options.tokenizer, runs=1)
        seconds, peak = in_a_box(options.boxed, out, "dedup", data)
        removed = json.loads((out / "manifest.json").read_text())["summary"]["dropped"]["duplicate"]
        print_row(f"{count:,}" + " copies" * are_copies, f"{preparing:.1f} s", f"{seconds:.1f} s", peak, f"{removed:,}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["large", "rows", "tests"])
    parser.add_argument("corpus", help="JSON Lines with a text field")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--boxed", help="as for containers.py; all but `large` need it")
    parser.add_argument("--other-silo", metavar="PYTHON", help="an interpreter with another release, to compare dedup")
    parser.add_argument("--datatrove", metavar="PYTHON", help="an interpreter that has datatrove[processing] and spacy")
    parser.add_argument("--shuffle-words", action="store_true", help="so that only the planted copies are alike")
    parser.add_argument("--part", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        {"large": large, "rows": rows, "tests": tests}[options.what](options, Path(folder))


if __name__ == "__main__":
    main()

"""The filters against preparing without them, against datatrove, and against fastText's own program.

    python bench/filters.py rules pages.jsonl --datatrove other-venv/bin/python
    python bench/filters.py score pages.jsonl
    python bench/filters.py large pages.jsonl

`rules` times whole commands in turns. datatrove gets the first --part MB, on one core, and is credited with a perfect
use of the others. `score` trains classifiers on the pages, and takes loading out of both sides' times. `large` judges
one document at two sizes.
"""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

from measure import hardware, measure, median, print_header, print_row, warm

import silo
from silo.filters.quality.rules import RULES
from silo.filters.specs import parse
from silo.filters.verdict import TextBatch
from silo.texts import Texts

SILO = [sys.executable, "-m", "silo"]
RULES_OFF = ",".join(
    f"{name}=off" for name in ("line_punct_thr", "short_line_thr", "char_duplicates_ratio", "new_line_ratio")
)
CHAINS = {
    "no filter": [],
    "a filter that does nothing": [f"fineweb-quality:language=en,{RULES_OFF}"],
    "fineweb:language=en": ["fineweb:language=en"],
    "fineweb, pii": ["fineweb", "pii"],
    "mojibake, fineweb, pii": ["mojibake", "fineweb", "pii"],
}
MODELS = {
    "softmax, word bigrams, 100 wide": "-dim 100 -wordNgrams 2",
    "hierarchical, word bigrams, 100 wide": "-dim 100 -wordNgrams 2 -loss hs",
    "hierarchical, character n-grams, 16 wide, 40 labels": "-dim 16 -minn 2 -maxn 4 -loss hs",
}


def run(folder, arguments, specs, samples_memory=False):
    shutil.rmtree(folder / "out", ignore_errors=True)
    filters = [word for spec in specs for word in ("--filter", spec)]
    return measure([*SILO, *arguments, *filters, "-o", folder / "out", "--quiet"], samples_memory=samples_memory)


def first_part(source, target, megabytes):
    with open(source, "rb") as lines:
        target.write_bytes(b"".join(lines.readlines(int(megabytes * 1e6))))
    return target


def rules(options, folder):
    text = ["text", options.corpus, "-t", options.tokenizer, "--memory", "256M"]
    jobs = {name: (text, specs) for name, specs in CHAINS.items()}
    jobs["clean with fineweb, pii"] = ["clean", options.corpus, "--memory", "256M"], ["fineweb", "pii"]
    rounds = [{name: run(folder, *job).seconds for name, job in jobs.items()} for _ in range(options.runs)]
    print_header("filters", "seconds", "times as long as none", "peak MiB")
    for name, job in jobs.items():
        ratio = median([times[name] / times["no filter"] for times in rounds])
        peak = run(folder, *job, samples_memory=True).peak_mib
        print_row(name, f"{median([times[name] for times in rounds]):.1f}", f"{ratio:.2f}", f"{peak:.0f}")
    if options.datatrove:
        against_datatrove(options, folder, median([times["fineweb:language=en"] for times in rounds]))


def against_datatrove(options, folder, our_seconds):
    part = first_part(options.corpus, folder / "part.jsonl", options.part)
    peer = Path(__file__).parent / "peers/filters_with_datatrove.py"
    seconds = float(measure([options.datatrove, peer, part, folder / "theirs.jsonl"]).printed)
    theirs = part.stat().st_size / seconds * len(os.sched_getaffinity(0))
    ours = Path(options.corpus).stat().st_size / our_seconds
    print(f"\ndatatrove: {theirs / 1e6:.3f} MB/s. silo: {ours / 1e6:.0f} MB/s, which is {ours / theirs:,.0f} times.")
    run(folder, ["clean", part], ["fineweb:language=en"])
    expected = list(silo.read(folder / "theirs.jsonl"))
    reasons = {entry["origin"][1]: entry["reason"] for entry in silo.read(folder / "out/removed.jsonl")}
    same = sum(
        reasons.get(number) == each["reason"] or each["reason"] == "empty" for number, each in enumerate(expected)
    )
    same_texts = [each["text"] for each in expected if each["text"]] == [
        each["text"] for each in silo.read(folder / "out")
    ]
    print(f"The same fate and reason: {same:,} of {len(expected):,}. The same texts: {same_texts}.")


def score(options, folder):
    part = first_part(options.corpus, folder / "part.jsonl", 10 * options.part)
    texts = [" ".join(record["text"].split()) for record in silo.read(part)]
    (folder / "part.txt").write_text("\n".join(texts) + "\n")
    (folder / "none.txt").write_text("a\n")
    print_header("model", "MB", "fastText MB/s", "silo MB/s", "times as fast", "peak MiB with 1, 2 workers")
    for name, settings in MODELS.items():
        labels = 40 if "40 labels" in name else 2
        lines = (f"__label__{len(text) % labels} {text[:2000]}\n" for text in texts[:2000])
        (folder / "train.txt").write_text("".join(lines))
        measure(
            [
                "fasttext",
                "supervised",
                "-input",
                folder / "train.txt",
                "-output",
                folder / "model",
                "-epoch",
                1,
                *settings.split(),
            ]
        )
        model = folder / "model.bin"
        whole, loading = (
            measure(["fasttext", "predict-prob", model, folder / file]).cpu_seconds for file in ("part.txt", "none.txt")
        )
        theirs = (folder / "part.txt").stat().st_size / (whole - loading) / 1e6
        ours = speed_of(f"score:model={model},label=0", texts)
        jobs = (["clean", part, "--workers", count] for count in (1, 2))
        peaks = ", ".join(f"{run(folder, job, [f'score:model={model},label=0'], True).peak_mib:.0f}" for job in jobs)
        print_row(
            name, f"{model.stat().st_size / 1e6:.0f}", f"{theirs:.1f}", f"{ours:.0f}", f"{ours / theirs:.1f}", peaks
        )


def speed_of(spec, texts):
    """Gives the MB that a filter judges in a second of one core, from a cold cache."""
    kind, packed = parse(spec), Texts.of(texts)
    judge, start = kind.start(kind.load()), time.thread_time()
    for first in range(0, len(texts), 128):
        judge(TextBatch(packed[first : first + 128], None, lambda size: None))
    return packed.size / (time.thread_time() - start) / 1e6


def large(options, folder):
    pages = "\n".join(record["text"] for record in silo.read(first_part(options.corpus, folder / "part.jsonl", 110)))
    lenient = (f"{rule.option}={'1e12' if rule.is_upper else 'off'}" for rule in RULES if rule.step)
    spec = f"fineweb:language=en,{','.join(lenient)},filter_lorem_ipsum=false,filter_curly_bracket=false"
    print_header("one document of", "10 MB", "100 MB", "ratio", "peak MiB at 100 MB")
    for name, text in (("pages", pages), ("one repeated word", "word " * 20_000_000)):
        runs = []
        for size in (10**7, 10**8):
            (folder / "one.jsonl").write_text(json.dumps({"text": text[:size]}, ensure_ascii=False) + "\n")
            runs.append(run(folder, ["clean", folder / "one.jsonl"], ["mojibake", spec, "pii"], samples_memory=True))
        seconds = [each.seconds for each in runs]
        print_row(
            name, *(f"{each:.1f} s" for each in seconds), f"{seconds[1] / seconds[0]:.1f}", f"{runs[1].peak_mib:,.0f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["rules", "score", "large"])
    parser.add_argument("corpus", help="English web pages as JSON Lines")
    parser.add_argument("--tokenizer", default="openai-community/gpt2")
    parser.add_argument("--datatrove", help="an interpreter that has datatrove and spaCy")
    parser.add_argument("--part", type=float, default=2, help="the MB for datatrove, and a tenth of those for fastText")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    warm(options.corpus)
    print(f"{hardware()}\n")
    with tempfile.TemporaryDirectory() as folder:
        {"rules": rules, "score": score, "large": large}[options.what](options, Path(folder))


if __name__ == "__main__":
    main()

"""Extractive QA: silo against `datasets.map` with offsets, as transformers' examples prepare it.

    python bench/qa.py speed squad.json --boxed ../shared/tools/boxed
    python bench/qa.py score xquad.en.json

`speed` repeats the articles up to --mb, each time with other first words. silo reads the nested file, and the peer its
flat form. `score` runs one trained model on both preparations. Needs transformers and datasets, and torch for `score`.
"""

import argparse
import itertools
import json
import re
import shutil
import string
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import hardware, measure, median, print_header, print_row

import silo

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
WINDOWS = {"truncation": "only_second", "max_length": 384, "stride": 128}


def windows_of(tokenizer, batch):
    questions = [text.lstrip() for text in batch["question"]]
    return tokenizer(
        questions, batch["context"], **WINDOWS, return_overflowing_tokens=True, return_offsets_mapping=True
    )


def peer(source, out):
    import datasets
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)

    def with_positions(batch):
        found, positions = windows_of(tokenizer, batch), []
        for row, (number, offsets) in enumerate(
            zip(found["overflow_to_sample_mapping"], found["offset_mapping"], strict=True)
        ):
            answers, sides = batch["answers"][number], found.sequence_ids(row)
            first, last = sides.index(1), len(sides) - 2
            start = answers[0]["answer_start"] if answers else -1
            if answers and offsets[first][0] <= start and (end := start + len(answers[0]["text"])) <= offsets[last][1]:
                while offsets[first][1] <= start:
                    first += 1
                while offsets[last][0] >= end:
                    last -= 1
                positions.append((first, last))
            else:
                positions.append((0, 0))
        starts, ends = map(list, zip(*positions, strict=True))
        return {"input_ids": found["input_ids"], "start_positions": starts, "end_positions": ends}

    data = datasets.load_dataset("json", data_files=source, split="train", cache_dir=out)
    print(len(data.map(with_positions, batched=True, num_proc=2, remove_columns=data.column_names)))


def write_copies(source, nested, flat, size):
    with nested.open("w") as out, flat.open("w") as lines:
        out.write('{"data": [')
        for number, article in enumerate(itertools.cycle(json.loads(Path(source).read_text())["data"])):
            opening, copy = f"Copy {number}. ", json.loads(json.dumps(article))
            for paragraph in copy["paragraphs"]:
                paragraph["context"] = opening + paragraph["context"]
                for one in paragraph["qas"]:
                    one["id"] += f"-{number}"
                    for answer in one["answers"]:
                        answer["answer_start"] += len(opening)
                    wanted = {name: one[name] for name in ("id", "question", "answers")}
                    lines.write(json.dumps(wanted | {"context": paragraph["context"]}) + "\n")
            out.write("," * bool(number) + json.dumps(copy))
            if out.tell() >= size:
                break
        out.write("]}")


def speed(options, folder):
    nested, flat, out = (folder / name for name in ("nested.json", "flat.jsonl", "out"))
    write_copies(options.file, nested, flat, options.mb * 10**6)
    command = [sys.executable, "-m", "silo", "qa", nested, "-o", out, "-t", MODEL, "--quiet"]

    def ours():
        shutil.rmtree(out, ignore_errors=True)
        return measure(command).seconds

    times = [ours()]
    theirs = measure([sys.executable, __file__, "peer", flat, "--out", folder / "theirs"])
    times += [ours(), ours()]
    print(f"{options.mb} MB; {len(silo.open(out)):,} rows against {int(theirs.printed):,}; {hardware()}\n")
    print_header("silo, median of three", "datasets", "speed-up")
    print_row(f"{median(times):.1f} s", f"{theirs.seconds:.1f} s", f"{theirs.seconds / median(times):.1f}")
    if options.boxed:
        shutil.rmtree(out)
        subprocess.run(list(map(str, [options.boxed, "--memory", "256M", "--", *command])), check=True)


def compute_f1(gold, given):
    """Apart from silo's own scorer."""
    texts = ("".join(one for one in text.lower() if one not in string.punctuation) for text in (gold, given))
    gold, given = (re.sub(r"\b(a|an|the)\b", " ", text).split() for text in texts)
    common = sum(min(gold.count(word), given.count(word)) for word in set(gold))
    return common and 2 / (len(gold) / common + len(given) / common)


def score(options, folder):
    import torch
    import transformers

    model = transformers.AutoModelForQuestionAnswering.from_pretrained(MODEL).requires_grad_(False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    data, known = silo.prepare(options.file, folder / "out", silo.QA(), tokenizer=MODEL), {}

    def logits(ids):
        """The model runs once for a window that both sides have."""
        if (key := tuple(ids)) not in known:
            known[key] = [each[0] for each in model(torch.tensor([key])).to_tuple()]
        return known[key]

    ours = data.answers(*zip(*(logits(row["input_ids"].tolist()) for row in data), strict=True))
    asked, theirs = list(silo.read(options.file, format="squad")), {}
    for one in asked:
        found, candidates = windows_of(tokenizer, {name: [one[name]] for name in ("question", "context")}), []
        for row, offsets in enumerate(found["offset_mapping"]):
            (starts, ends), sides = logits(found["input_ids"][row]), found.sequence_ids(row)
            best = (each.topk(min(20, len(each))).indices.tolist() for each in (starts, ends))
            candidates += [
                (float(starts[first] + ends[last]), one["context"][offsets[first][0] : offsets[last][1]])
                for first, last in itertools.product(*best)
                if sides[first] == sides[last] == 1 and 0 <= last - first < 30
            ]
        theirs[one["id"]] = max(candidates, default=(0, ""))[1]

    def f1(answers):
        each = (max(compute_f1(gold["text"], answers[one["id"]]) for gold in one["answers"]) for one in asked)
        return f"{100 * sum(each) / len(asked):.2f}"

    print_header("F1 through silo", "by silo's own scorer", "F1 through transformers", "answers that differ")
    differing = sum(ours[key] != theirs[key] for key in ours)
    print_row(f1(ours), f"{data.score_answers(ours)['f1']:.2f}", f1(theirs), differing)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["speed", "score", "peer"])
    parser.add_argument("file")
    parser.add_argument("--boxed", help="as for containers.py; adds a run under 256M")
    parser.add_argument("--mb", type=int, default=100)
    parser.add_argument("--out", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.what == "peer":
        return peer(options.file, options.out)
    with tempfile.TemporaryDirectory() as folder:
        return {"speed": speed, "score": score}[options.what](options, Path(folder))


if __name__ == "__main__":
    main()

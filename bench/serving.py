"""Times requests against AutoTokenizer, and writes predictions for many records inside a memory limit.

    python bench/serving.py requests real.jsonl
    python bench/serving.py predictions real.jsonl --records 2e6 --boxed BOXED --work FOLDER

The model for the predictions is a sum of the ids, so the time is silo's own.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import timeit
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from measure import hardware, print_header, print_row

import silo
from silo.format.health import checksum_of

BERT = "google-bert/bert-base-uncased"


def sentences(source):
    with source.open() as lines:
        found = (own for line in lines for own in json.loads(line)["text"].split(". "))
        return list(islice((" ".join(own.split()) for own in found if 20 < len(own) < 200), 200_000))


def requests(options):
    from transformers import AutoTokenizer

    texts = sentences(options.source)
    print_header("tokenizer", "requests", "silo, µs", "AutoTokenizer, µs", "ratio")
    for name in (BERT, "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"):
        with tempfile.TemporaryDirectory() as folder:
            task = silo.Text(label="label", max_length=128)
            ours = silo.processor(
                silo.prepare([{"text": "a", "label": own} for own in "xy"], folder, task, tokenizer=name)
            )
        tokenizer = AutoTokenizer.from_pretrained(name)

        def theirs(some, tokenizer=tokenizer):
            return tokenizer(some, padding=True, truncation=True, max_length=128, return_tensors="np")

        assert np.array_equal(ours(texts[:64])["input_ids"], theirs(texts[:64])["input_ids"])
        for size in (1, 64):
            streams = [(texts[at : at + size] for at in cycle(range(0, len(texts) - size, size))) for _ in range(2)]
            timers = [
                timeit.Timer(lambda call=call, own=own: call(next(own)))
                for call, own in zip((ours, theirs), streams, strict=True)
            ]
            medians = np.median([[timer.timeit(100) for timer in timers] for _ in range(15)], axis=0) * 1e4
            print_row(name, size, *(f"{each:.0f}" for each in medians), f"{medians[0] / medians[1]:.2f}")


def predict(folder, out, stop_at):
    """Runs in the box. It kills itself at a batch, unless that is 0."""
    seen = np.zeros(3, np.int64)

    def model(batch):
        seen[:] += 1, batch["attention_mask"].sum(), batch["attention_mask"].size
        if seen[0] == int(stop_at):
            os.kill(os.getpid(), signal.SIGKILL)
        return (batch["input_ids"].sum(axis=1, keepdims=True) % np.array([7, 11])).astype(np.float32)

    silo.open(folder).write_predictions(out, model, batch_size=256)
    print(f"{1 - seen[1] / seen[2]:.2%} of {seen[0]:,} batches")


def predictions(options):
    count, work = int(options.records), options.work
    work.mkdir(parents=True)
    with (work / "in.jsonl").open("w") as file:
        texts = zip(range(count), cycle(json.dumps(own[:90]) for own in sentences(options.source)))
        file.writelines(f'{{"id": {at}, "text": {text}, "label": {at % 2}}}\n' for at, text in texts)
    data = silo.prepare(work / "in.jsonl", work / "data", silo.Text(label="label", keep=["id"]), tokenizer=BERT)
    print_header("run", "padding", "seconds", "the box")
    for name, out, stop_at in (("whole", "a", 0), ("killed", "b", count // 256 * 3 // 4), ("resumed", "b", 0)):
        command = [options.boxed, "--memory", "256M", "--", sys.executable, __file__, "predict"]
        start = time.perf_counter()
        done = subprocess.run(
            [*command, data.path, work / f"{out}.jsonl", str(stop_at)],
            capture_output=True,
            text=True,
            check=not stop_at,
        )
        print_row(
            name, done.stdout.strip(), f"{time.perf_counter() - start:.0f}", done.stderr.strip().rpartition("\n")[2]
        )
    print("the files are equal:", checksum_of(work / "a.jsonl") == checksum_of(work / "b.jsonl"))


def main():
    if sys.argv[1] == "predict":
        return predict(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["requests", "predictions"])
    parser.add_argument("source", type=Path, help="JSON Lines with a text field")
    parser.add_argument("--records", type=float, default=2e6)
    parser.add_argument("--boxed")
    parser.add_argument("--work", type=Path, help="a new folder for the data")
    options = parser.parse_args()
    print(hardware())
    return {"requests": requests, "predictions": predictions}[options.what](options)


if __name__ == "__main__":
    main()

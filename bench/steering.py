"""Times `rows_at` for an early and a late step on many rows, and `grep` against preparing.

python bench/steering.py steps --rows 100e6 --work FOLDER
python bench/steering.py grep 1g.jsonl --boxed BOXED --work FOLDER
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from measure import hardware, print_header, print_row

import silo

TOKENIZER = "openai-community/gpt2"
PART_ROWS = 10**7
LOADERS = {
    "batch_size": {"batch_size": 64},
    "Causal(pack=2048)": {"batch_size": 8, "collate": silo.Causal(pack=2048)},
    "max_tokens": {"max_tokens": 8192},
}


def steps(options):
    """Mixes one dataset with itself. Each time is that of a new loader's first call, and its making is apart."""
    source, draw = options.work / "rows.txt", np.random.default_rng(0)
    if not source.exists():
        source.write_text("".join(f"{'word ' * count}end\n" for count in draw.integers(0, 12, PART_ROWS).tolist()))
    part = silo.prepare(source, options.work / "rows", tokenizer=TOKENIZER)
    mix = silo.mix(dict.fromkeys(map(str, range(int(options.rows) // PART_ROWS)), part))
    tokens = mix.summary["tokens"]
    late = {
        "batch_size": len(mix) // 64,
        "Causal(pack=2048)": (tokens + len(mix)) // 2**14,
        "max_tokens": tokens // 8192,
    }
    print_header(
        "loader", "making it, s", "step 10", "a step at 90%", "the next", "the same from a state 1,000 steps later"
    )
    for name, own in LOADERS.items():
        step, (making, loader) = late[name] * 9 // 10, timed(silo.Loader, mix, **own)
        early = timed(silo.Loader(mix, **own).rows_at, 10)[0]
        first, second = (timed(loader.rows_at, number)[0] for number in (step, step + 1))
        loader.rows_at(step + 1000)
        resumed = silo.Loader(mix, **own)
        resumed.load_state_dict(loader._state_after(step + 1000))
        print_row(name, *(f"{each:.3f}" for each in (making, early, first, second, timed(resumed.rows_at, step)[0])))


def timed(function, *arguments, **keywords):
    start, result = time.perf_counter(), function(*arguments, **keywords)
    return time.perf_counter() - start, result


def grep(options):
    command, out = [sys.executable, "-m", "silo"], options.work / "text"
    limit = [options.boxed, "--memory", "256M", "--"] if options.boxed else []
    preparing = timed(run, [*limit, *command, "text", options.source, "-o", out, "-t", TOKENIZER, "--overwrite"])[0]
    print_header("text", "records", "as in the source", "seconds", "times the preparing", "the box")
    for text in ("Mr. Darcy", "ing the", "no such text at all"):
        seconds, done = timed(run, [*limit, *command, "grep", out, text, "--json"])
        found = [match["origin"][1] for match in json.loads(done.stdout)["matches"]]
        with options.source.open() as lines:
            expected = [at for at, line in enumerate(lines) if text in line and text in json.loads(line)["text"]]
        box = done.stderr.strip().rpartition("\n")[2]
        print_row(text, f"{len(found):,}", found == expected, f"{seconds:.2f}", f"{seconds / preparing:.2f}", box)


def run(command):
    return subprocess.run(command, check=True, capture_output=True, text=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["steps", "grep"])
    parser.add_argument("source", nargs="?", type=Path, help="JSON Lines with a text field")
    parser.add_argument("--rows", type=float, default=1e8)
    parser.add_argument("--boxed")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the data, which must be new for grep")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=options.what == "steps")
    print(hardware())
    {"steps": steps, "grep": grep}[options.what](options)


if __name__ == "__main__":
    main()

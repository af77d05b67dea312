"""Whole jobs under a container's limits, with no tuning flags.

    python bench/containers.py --boxed ../shared/tools/boxed --text 1g.jsonl --dpr nq.json

`boxed` runs a command with a small /dev/shm and a memory limit, and ends with a line of JSON about it.
Without it, run silo-prep in `docker run --memory 512m` to the same effect.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import hardware, print_header, print_row

import silo


def run(boxed, limits, task, source):
    with tempfile.TemporaryDirectory(dir=source.parent) as out:
        job = [sys.executable, "-m", "silo", task, source, "-o", out, "-t", "google-bert/bert-base-uncased", "--json"]
        done = subprocess.run([boxed, *limits.split(), "--", *job], capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr)
        summary, report = json.loads(done.stdout), json.loads(done.stderr.rsplit("boxed: ", 1)[1])
        kept = f"{summary['rows']:,} rows"
        if task == "retrieval":
            stored = sum(len(row[name]) for row in silo.open(out) for name in row if name != "query_ids")
            with source.open("rb") as lines:
                listed = sum(
                    block.count(b'"passage_id"') for block in iter(lambda: lines.read(2**24) + lines.readline(), b"")
                )
            kept += f", {stored:,} of {listed:,} passages"
    megabytes = source.stat().st_size / 1e6
    print_row(
        f"{task}, {megabytes:,.0f} MB",
        limits,
        report["wall_s"],
        f"{megabytes / report['wall_s']:.0f}",
        report["peak_mib"],
        report["oom_kills"],
        kept,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--boxed", required=True)
    parser.add_argument("--text", type=Path, help="JSONL with a text field")
    parser.add_argument("--dpr", type=Path, help="an indented file in DPR's format")
    options = parser.parse_args()
    print(hardware(), "\n")
    print_header("job", "limits", "seconds", "MB/s", "peak MiB", "kills", "kept")
    if options.text:
        run(options.boxed, "--shm 64M", "text", options.text)
        run(options.boxed, "--memory 384M --shm 64M", "text", options.text)
    if options.dpr:
        run(options.boxed, "--memory 512M --shm 64M", "retrieval", options.dpr)

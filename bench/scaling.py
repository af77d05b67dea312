"""silo against itself: start-up, workers, input size, gzip, and the parent's share of the work.

python bench/scaling.py 1g.jsonl --dpr nq.json
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from measure import hardware, measure, median, print_header, print_row, warm
from zlib_ng import gzip_ng

BERT = "google-bert/bert-base-uncased"
SILO = Path(sys.executable).with_name("silo-prep")
DECOMPRESS = """
import sys
from zlib_ng import zlib_ng
stream, file = zlib_ng.decompressobj(31), open(sys.argv[1], "rb")
while block := file.read(2**17):
    stream.decompress(block)
"""
# The command as it is, but telling the CPU time of its own process once the workers have started.
COMMAND = """
import atexit, sys, time
from silo.cli.main import main
from silo.engine.pool.supervisor import Pool
start = Pool.__init__
def timed(*arguments):
    before = time.process_time()
    atexit.register(lambda: print(time.process_time() - before))
    start(*arguments)
Pool.__init__ = timed
main()
"""


def prepare(source, *options, task="text"):
    def once():
        warm(source)
        with tempfile.TemporaryDirectory(dir=source.parent) as out:
            return measure([sys.executable, "-c", COMMAND, task, source, "-o", out, "-t", BERT, "--quiet", *options])

    return once


def medians(jobs, runs):
    """The jobs take turns, so that a slow minute slows them all."""
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(runs)]
    return {name: median([times[name] for times in rounds]) for name in jobs}


def feeds(run):
    parent = float(run.printed)
    return (
        f"the parent has {parent / run.cpu_seconds:.1%} of the CPU time: enough for "
        f"{run.cpu_seconds / parent - 1:.0f} workers"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="JSONL with a text field, of about 1 GB")
    parser.add_argument("--dpr", type=Path)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    source, size = options.source, options.source.stat().st_size
    print(f"{source.name}, {size / 1e6:,.0f} MB; {hardware()}\n")
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        ten, tenth, packed = (Path(folder, name) for name in ("ten.jsonl", "tenth.jsonl", "all.jsonl.gz"))
        with source.open("rb") as lines, gzip_ng.open(packed, "wb", 6) as out:
            first = lines.readlines(size // 10)
            ten.write_bytes(b"".join(first[:10]))
            tenth.write_bytes(b"".join(first))
            lines.seek(0)
            shutil.copyfileobj(lines, out)
        jobs = {
            "--help": lambda: measure([SILO, "--help"]),
            "ten lines": prepare(ten),
            "a tenth": prepare(tenth),
            "one worker": prepare(source, "--workers", "1"),
            "two workers": prepare(source, "--workers", "2"),
            "decompression alone": lambda: measure([sys.executable, "-c", DECOMPRESS, packed]),
            "gzip": prepare(packed, "--workers", "2"),
        }
        runs = medians(
            jobs | ({"JSON array": prepare(options.dpr, task="retrieval")} if options.dpr else {}), options.runs
        )
    one, two, alone = runs["one worker"], runs["two workers"], runs["decompression alone"]
    # Decompression is serial, and on two cores it also takes half its time from the workers.
    allowed = max(alone.seconds, two.seconds + alone.seconds / 2)
    notes = {
        "one worker": f"{one.seconds / two.seconds:.2f} times two workers",
        "two workers": f"{two.seconds / runs['a tenth'].seconds:.1f} times a tenth; {feeds(two)}",
        "gzip": f"{runs['gzip'].seconds / allowed:.2f} times what decompression allows; {feeds(runs['gzip'])}",
        "JSON array": options.dpr and feeds(runs["JSON array"]),
    }
    print_header("job", "median s", "")
    for name, run in runs.items():
        print_row(name, f"{run.seconds:.2f}", notes.get(name, ""))

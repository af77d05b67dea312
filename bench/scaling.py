"""silo against itself: start-up, workers, input size, gzip, and the parent's share of the work.

python bench/scaling.py 1g.jsonl --dpr nq.json
"""

import argparse
import gzip
import shutil
import sys
import tempfile
from pathlib import Path

from measure import hardware, measure, median, print_header, print_row, warm

SILO = Path(sys.executable).with_name("silo-prep")
DECOMPRESS = """
import sys, zlib
stream, file = zlib.decompressobj(31), open(sys.argv[1], "rb")
while block := file.read(2**17):
    stream.decompress(block)
"""


def prepare(source, *options, task="text", runs=3):
    def once():
        warm(source)
        with tempfile.TemporaryDirectory(dir=source.parent) as out:
            return measure([SILO, task, source, "-o", out, "-t", "google-bert/bert-base-uncased", *options])

    return median([once() for _ in range(runs)])


def show(name, run, note=""):
    print_row(name, f"{run.seconds:.2f}", f"{run.cpu_seconds:.2f}", note)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="JSONL with a text field, of about 1 GB")
    parser.add_argument("--dpr", type=Path)
    options = parser.parse_args()
    source, size = options.source, options.source.stat().st_size
    print(f"{source.name}, {size / 1e6:,.0f} MB; {hardware()}\n")
    print_header("job", "median s", "parent's CPU s", "")
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        ten, tenth, packed = (Path(folder, name) for name in ("ten.jsonl", "tenth.jsonl", "all.jsonl.gz"))
        with source.open("rb") as lines, gzip.open(packed, "wb", 1) as out:
            first = lines.readlines(size // 10)
            ten.write_bytes(b"".join(first[:10]))
            tenth.write_bytes(b"".join(first))
            lines.seek(0)
            shutil.copyfileobj(lines, out)
        show("--help", median([measure([SILO, "--help"]) for _ in range(5)]))
        show("ten lines", prepare(ten))
        show("a tenth", small := prepare(tenth, "--workers", "2"))
        show(
            "two workers", two := prepare(source, "--workers", "2"), f"{two.seconds / small.seconds:.1f} times a tenth"
        )
        show("one worker", one := prepare(source, "--workers", "1"), f"{one.seconds / two.seconds:.2f} times two")
        show("zlib alone", alone := measure([sys.executable, "-c", DECOMPRESS, packed]))
        show("gzip", zipped := prepare(packed), f"{zipped.seconds / alone.seconds:.2f} times zlib alone")
    if options.dpr:
        show(
            f"JSON array of {options.dpr.stat().st_size / 1e6:,.0f} MB", prepare(options.dpr, task="retrieval", runs=1)
        )

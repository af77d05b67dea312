"""One command under this silo and under another release, in turns.

python bench/releases.py other-venv/bin/python --runs 7 -- chat chats.jsonl -t llama3/ --template llama3.jinja
"""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path

from measure import hardware, measure, median, print_header, print_row


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("other", help="an interpreter with another release")
    parser.add_argument("command", nargs="+", help="the arguments of silo-prep, without -o")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as folder:

        def seconds(python):
            shutil.rmtree(out := Path(folder, "out"), ignore_errors=True)
            return measure([python, "-P", "-m", "silo", *options.command, "-o", out]).seconds

        pairs = [(seconds(sys.executable), seconds(options.other)) for _ in range(options.runs)]
    print(f"{hardware()}\n")
    print_header("this silo", "the other", "median of the ratios")
    times = (f"{median(column):.2f} s" for column in zip(*pairs, strict=True))
    print_row(*times, f"{median([ours / theirs for ours, theirs in pairs]):.2f}")


if __name__ == "__main__":
    main()

"""Flips bits in a dataset's files, and cuts them. Each trial must give the right batches or an error naming the file.

    python bench/damage.py prepared --trials 1000

It works on a copy. Each trial is a forked process, so that a crash is counted. Half read past the mapping, as they
would in a large dataset.
"""

import argparse
import hashlib
import os
import random
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from pathlib import Path

import silo
from silo.dataset.shards import resident

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.damage import damaged

OUTCOMES = {0: "the right batches", 10: "an error that names the file", 11: "OTHER BATCHES", 12: "ANOTHER ERROR"}


def batches_of(folder):
    found = hashlib.sha256()
    for batch in silo.Loader(silo.open(folder), max_tokens=2**15, prefetch=False):
        found.update(
            b"".join(array.tobytes() for array in (*batch.values(), batch.records)) + str(batch.sources).encode()
        )
    return found.digest()


def outcome(path, expected):
    try:
        return 0 if batches_of(path.parent) == expected else 11
    except Exception as error:
        if isinstance(error, silo.SiloError) and str(path) in str(error):
            return 10
        traceback.print_exc()
        return 12


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--trials", type=int, default=1000)
    options = parser.parse_args()
    tally = Counter()
    with tempfile.TemporaryDirectory() as work:
        folder = shutil.copytree(options.folder, Path(work, "copy"))
        expected, shards = batches_of(folder), sorted(folder.glob("*.arrow"))
        for trial in range(options.trials):
            rng = random.Random(trial)
            path = rng.choice(shards if trial % 4 else [folder / "manifest.json", *folder.glob("lists-*")])
            with damaged(path, rng):
                if not (child := os.fork()):
                    resident.MAX_RESIDENT_BYTES *= rng.randrange(2)
                    os._exit(outcome(path, expected))
                status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
            tally[path.name.split("-")[0], OUTCOMES.get(status, "A CRASH")] += 1
    for (kind, result), count in sorted(tally.items()):
        print(f"{kind}: {result}: {count}")
    return any(result.isupper() for _, result in tally)


if __name__ == "__main__":
    sys.exit(main())

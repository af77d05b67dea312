"""Every original template that trl ships, on files of chats: texts against transformers', masks against its twin's.

    python bench/chat_templates.py chats.json more.jsonl --each 100

Needs transformers and trl. White space is left out of the comparison of masks.
"""

import argparse
import sys
from pathlib import Path

import silo

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.chat_reference import FINE, compare, trl_templates

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--each", type=int, help="records of each file")
    options = parser.parse_args()
    records = [record for file in options.files for record in list(silo.read(file))[: options.each]]
    found = {path.stem: compare(path, records) for path in trl_templates()}
    for name, tally in found.items():
        if tally.keys() - FINE:
            print(name, dict(tally))
    print(f"{len(found)} templates, {len(records):,} chats:", dict(sum(found.values(), start=type(tally)())))

"""Chats with masks: silo against `datasets.map` with `apply_chat_template`, on the same cores.

    python bench/chat.py chats.json more.jsonl --tokenizer llama3/ --template llama3 --boxed ../shared/tools/boxed

The chats without tools are repeated up to --mb, each time with other first words. silo gets trl's original template,
and transformers its marked twin. Needs transformers, datasets and trl.
"""

import argparse
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import datasets
from measure import hardware, measure, median, print_header, print_row

import silo
from silo.chat.layouts import Layouts

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.chat_reference import trl_templates

PEER = """
import sys, datasets, transformers
source, tokenizer, template, out = sys.argv[1:]
tokenizer, template = transformers.AutoTokenizer.from_pretrained(tokenizer), open(template).read()

def encode(batch):
    found = tokenizer.apply_chat_template(batch["messages"], chat_template=template, return_assistant_tokens_mask=True)
    return {"input_ids": found["input_ids"], "mask": found["assistant_masks"]}

data = datasets.load_dataset("json", data_files=source, split="train", cache_dir=out)
data.map(encode, batched=True, num_proc=2, remove_columns="messages", cache_file_name=f"{out}/map.arrow")
"""


def write_chats(files, path, size):
    records = (record | {"label": None} for file in files for record in silo.read(file))
    chats = [chat.messages for record in records for chat in Layouts("any").chat(record).sides if not chat.tools]
    with path.open("w") as out:
        for number, messages in enumerate(itertools.cycle(chats)):
            numbered = [{"role": one["role"], "content": f"{number}. {one['content']}"} for one in messages]
            out.write(json.dumps({"messages": numbered}) + "\n")
            if out.tell() >= size:
                return


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("files", nargs="+")
    parser.add_argument("--tokenizer", required=True)
    parser.add_argument("--template", required=True, help="the name of one of trl's")
    parser.add_argument("--boxed", help="as for containers.py; adds a run under 256M")
    parser.add_argument("--mb", type=int, default=100)
    options = parser.parse_args()
    template = next(path for path in trl_templates() if path.stem == options.template)
    with tempfile.TemporaryDirectory() as folder:
        source, out, theirs = (Path(folder, name) for name in ("chats.jsonl", "out", "theirs"))
        write_chats(options.files, source, options.mb * 10**6)
        command = [
            sys.executable,
            "-m",
            "silo",
            "chat",
            source,
            "-o",
            out,
            "-t",
            options.tokenizer,
            "--template",
            template,
        ]

        def ours():
            shutil.rmtree(out, ignore_errors=True)
            return measure(command).seconds

        times = [ours()]
        twin = template.with_stem(f"{template.stem}_training")
        peer = measure([sys.executable, "-c", PEER, source, options.tokenizer, twin, theirs]).seconds
        times += [ours(), ours()]
        expected = datasets.concatenate_datasets(
            [datasets.Dataset.from_file(str(path)) for path in sorted(theirs.glob("map*.arrow"))]
        ).with_format("numpy")
        pairs = zip(silo.open(out), expected, strict=True)
        differing = sum(
            row["input_ids"].tolist() != other["input_ids"].tolist() or (row["target_mask"] != other["mask"]).any()
            for row, other in pairs
        )
        print(f"{options.mb} MB, {len(expected):,} chats, of which {differing} differ; {hardware()}\n")
        print_header("silo, median of three", "datasets", "speed-up")
        print_row(f"{median(times):.1f} s", f"{peer:.1f} s", f"{peer / median(times):.1f}")
        if options.boxed:
            shutil.rmtree(out)
            subprocess.run(list(map(str, [options.boxed, "--memory", "256M", "--", *command, "--quiet"])), check=True)


if __name__ == "__main__":
    main()

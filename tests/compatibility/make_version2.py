"""Writes version2/: a dataset of every task, derived ones, long lists, and a loader state for every collator.

Commit 9e004f8 wrote that folder, and it is never written again. To see how, install that commit and run this in an
empty folder.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from compatibility.make_command_fixtures import described, kept_ids, write_inputs
from compatibility.make_fixtures import as_json, write_tokenizer

import silo

PREPARED = {
    "text": "text in.jsonl --label label --keep id --max-length 16 --overflow window --overlap 2",
    "cut": "text in.txt --max-length 14 --special eos=[MASK]",
    "prefixed": "text twice.jsonl --prefix say --label label",
    "transformed": "text in.jsonl --transform variants.py:both --keep id",
    "rejected": "text bad.jsonl --on-bad skip",
    "many": "text files --label label",
    "pairs": "pairs in.csv --fields text other --label score --max-length 24",
    "separate": "pairs in.tsv --fields text other --separate",
    "parallel": "parallel in.txt other.txt --max-ratio 3",
    "conll": "words in.conll --max-length 14 --overflow window",
    "conllu": "words in.conllu",
    "qa": "qa questions.jsonl --max-length 40 --overlap 4",
    "retrieval": "retrieval in.jsonl --max-passage-length 20",
    "queries": "retrieval in.jsonl --only queries",
    "chat": "chat chats.jsonl --template chat.jinja",
    "preference": "preference preferences.jsonl --template chat.jinja",
}
DERIVED = {
    "distinct": "dedup prefixed -o distinct",
    "exact": "dedup prefixed -o exact --exact",
    "clean": "dedup text -o clean --against rejected",
    "parts/train": "split text -o parts --parts train=0.7,dev=0.3",
    "chat-parts/train": "split chat -o chat-parts --parts train=0.5,dev=0.5",
}
NAMES = [*PREPARED, *DERIVED, "parts/dev", "chat-parts/dev", "saved"]
LOADERS = {
    "padded": lambda data: silo.Loader(data["text"], max_tokens=64, whole_records=True, seed=3),
    "padded left": lambda data: silo.Loader(data["pairs"], batch_size=3, padding_side="left", drop_last=True),
    "ranks": lambda data: silo.Loader(data["separate"], batch_size=2, rank=1, world_size=2, accumulate=2),
    "parallel": lambda data: silo.Loader(data["parallel"], batch_size=4, shuffle=False, pad_to_multiple_of=8),
    "positions": lambda data: silo.Loader(data["qa"], batch_size=4),
    "causal": lambda data: silo.Loader(data["cut"], batch_size=4, collate=silo.Causal()),
    "causal, joined": lambda data: silo.Loader(data["cut"], batch_size=2, collate=silo.Causal(pack=16)),
    "causal, no end if cut": lambda data: silo.Loader(
        data["cut"], max_tokens=60, collate=silo.Causal(eos_if_cut=False)
    ),
    "packed": lambda data: silo.Loader(data["cut"], batch_size=1, collate=silo.Packed(44)),
    "chat": lambda data: silo.Loader(data["chat"], batch_size=4),
    "packed chat": lambda data: silo.Loader(data["chat"], batch_size=1, collate=silo.Packed(512)),
    "preferred": lambda data: silo.Loader(data["preference"], batch_size=4),
    "masked": lambda data: silo.Loader(data["text"], batch_size=8, collate=silo.Masked()),
    "masked sides": lambda data: silo.Loader(data["parallel"], batch_size=4, collate=silo.Masked(0.3, True, 1)),
    "word labels": lambda data: silo.Loader(data["conllu"], batch_size=4),
    "token labels": lambda data: silo.Loader(data["conll"], batch_size=8, collate=silo.TokenLabels()),
    "word grid": lambda data: silo.Loader(data["conllu"], max_tokens=120, collate=silo.WordGrid()),
    "passages": lambda data: silo.Loader(data["retrieval"], batch_size=4),
    "drawn passages": lambda data: silo.Loader(data["retrieval"], batch_size=4, collate=silo.Passages(2, 1, "random")),
    "function": lambda data: silo.Loader(data["transformed"], batch_size=4, collate=silo.Custom(kept_ids)),
    "blocks": lambda data: silo.Loader(data["many"], batch_size=16, shuffle=silo.Blocks(rows=9)),
    "mix": lambda data: silo.Loader(
        silo.mix({"a": data["parts/train"], "b": data["parts/dev"]}, alpha=0.5), batch_size=6, by_source=True
    ),
    "derived": lambda data: silo.Loader(data["distinct"], batch_size=4),
    "split without groups": lambda data: silo.Loader(data["text"].split(0.25, stratify=True)[0], batch_size=8),
}
VIEWS = {
    "split": lambda data, **by: data["qa"].split(0.25, **by)[0],
    "fold": lambda data, **by: data["transformed"].folds(3, **by)[1][0],
}
"""Their records have groups."""

TEMPLATE = (
    "{% for message in messages %}[CLS]{{ message.role }} {{ message.content }}[SEP]{% endfor %}"
    "{% if add_generation_prompt %}[CLS]assistant {% endif %}"
)
SYSTEM = "you answer for the keeper of the lock and never guess at the height of the water or the hour of the tide"


def write_more_inputs():
    records = [json.loads(line) for line in Path("in.jsonl").read_text().splitlines()]
    texts = [record["text"] for record in records]

    def turn(role, text):
        return [{"role": role, "content": text}]

    def question(number):
        context, word = " and ".join(texts[number // 4 * 4 :][:3]), texts[number].split()[1]
        answers = {"text": [word], "answer_start": [context.index(word)]}
        return {"id": f"q{number}", "question": texts[number].split()[2], "context": context, "answers": answers}

    asked = [turn("system", SYSTEM) + turn("user", text) for text in texts]
    files = {
        "twice.jsonl": [{"text": text, "label": "ab"[at % 3 % 2]} for at, text in enumerate(texts + texts[:6])],
        "bad.jsonl": [{"text": texts[1]}, {"text": 7}],
        "questions.jsonl": list(map(question, range(16))),
        "chats.jsonl": [{"messages": prompt + turn("assistant", "yes")} for prompt in asked + asked[:2]],
        "preferences.jsonl": [
            {"prompt": asked[at // 2], "chosen": turn("assistant", text), "rejected": turn("assistant", "no")}
            for at, text in enumerate(texts)
        ],
        **{f"files/{at:02}.jsonl": [{"text": texts[at % 16], "label": f"class {at}"}] for at in range(70)},
    }
    Path("files").mkdir()
    for name, lines in files.items():
        Path(name).write_text("".join(json.dumps(line) + "\n" for line in lines))
    Path("chat.jinja").write_text(TEMPLATE)
    Path("variants.py").write_text('def both(record):\n    return [record, record | {"text": record["text"][::-1]}]\n')


def arguments(name):
    return DERIVED[name].split() if name in DERIVED else [*PREPARED[name].split(), "-o", name, "-t", "letters.json"]


def contents(data):
    origins = [data.origin(row) for row in range(len(data))]
    return as_json({"rows": list(data), "origins": origins, "labels": data.labels, "digest": data.summary["digest"]})


def saved_after_one_batch(make):
    loader = make()
    next(iter(loader))
    state, loader = loader.state_dict(), make()
    loader.load_state_dict(state)
    return {"state": state, "batches": described(loader)}


if __name__ == "__main__":
    write_inputs()
    write_more_inputs()
    write_tokenizer(Path("letters.json"))
    for name in [*PREPARED, *DERIVED]:
        subprocess.run([sys.executable, "-B", "-m", "silo", *arguments(name), "--quiet"], check=True)
    silo.save(silo.open("qa")[[9, 3, 3, 0]], "saved")
    datasets = {name: silo.open(name) for name in NAMES}
    loaders = {name: lambda make=make: make(datasets) for name, make in LOADERS.items()}
    loaders |= {name: lambda view=view: silo.Loader(view(datasets), batch_size=4) for name, view in VIEWS.items()}
    expected = {
        "datasets": {name: contents(data) for name, data in datasets.items()},
        "loaders": {name: saved_after_one_batch(make) for name, make in loaders.items()},
    }
    Path("expected.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
    for leftover in ["files", "in.json", "one.json", "in.parquet", *Path().glob("**/.silo")]:
        shutil.rmtree(leftover) if Path(leftover).is_dir() else Path(leftover).unlink()

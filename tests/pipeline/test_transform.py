import functools
import json
import re
import subprocess
import sys
import threading

import pytest

import silo
from silo.filters.user.fingerprint import fingerprint
from support import commands
from support.reference import BERT, GPT2, reference
from support.texts import column, write
from support.warned import warned

RECORDS = [
    {"title": "A", "body": "heron", "stars": 5},
    {"title": "", "body": "spam", "stars": 1},
    {"title": "B", "body": "kite", "stars": 1},
]


def test_a_lambda_changes_filters_and_labels(prepare):
    data = prepare(
        RECORDS,
        silo.Text(label="label"),
        transform=lambda record: (
            {"text": "{title}: {body}".format(**record), "label": record["stars"] > 3} if record["title"] else None
        ),
    )
    assert column(data) == [reference(BERT).ids(text) for text in ("A: heron", "B: kite")]
    assert (data.summary["dropped"]["filtered"], column(data, "label"), data.origin(1)[1]) == (1, [1, 0], 2)


def test_on_the_command_line(tmp_path, bert):
    source = write(tmp_path / "in.jsonl", RECORDS)
    write(tmp_path / "clean.py", "def body(record):\n    print('noise')\n    return {'text': record['title'][0]}\n")
    job = ("text", source, "-o", "out", "-t", bert, "--transform", "clean:body")
    errors = commands.run(*job, status=1, cwd=tmp_path).stderr
    assert "in.jsonl, line 2: the transform raised IndexError" in errors and 'clean.py", line 3, in body' in errors
    assert re.findall(r'File "[^"]*?(\w+)\.py"', errors) == ["clean"]
    assert commands.summary(*job, "--on-bad", "skip", cwd=tmp_path)["rejected"] == 1
    assert commands.summary(*job, "--on-bad", "skip", cwd=tmp_path)["shards_reused"] == 1
    assert "--transform was" in commands.run(*job, "--transform-version", "2", status=1, cwd=tmp_path).stderr
    write(tmp_path / "clean.py", "def body(record):\n    return {'text': record['body']}\n")
    assert "--transform was" in commands.run(*job, status=1, cwd=tmp_path).stderr
    assert "cannot be imported" in commands.run(*job[:-1], "clean:absent", status=2, cwd=tmp_path).stderr


def test_a_change_in_another_module_of_the_users_is_seen(tmp_path, bert):
    write(tmp_path / "clean.py", "import helper\ndef body(record):\n    return {'text': helper.cut(record['body'])}\n")
    job = ("text", write(tmp_path / "in.jsonl", RECORDS), "-o", "out", "-t", bert, "--transform", "clean:body")
    for code, status in [("text", 0), ("text  # the same", 0), ("text[:2]", 1)]:
        write(tmp_path / "helper.py", f"def cut(text):\n    return {code}\n")
        commands.run(*job, status=status, cwd=tmp_path)


@pytest.mark.parametrize(
    ("transform", "error", "message"),
    [
        (
            lambda record: record["body"],
            silo.InputError,
            "item 1: expected the transform to return a dict, a list of dicts, None or a Drop",
        ),
        (lambda record: {"text": "\ud800"}, silo.InputError, "item 1: .*surrogate"),
        (lambda record: sys.exit(0), silo.InputError, "item 1: the transform raised SystemExit"),
        (functools.partial(print, threading.Lock()), silo.OptionError, "cannot be sent to the workers"),
    ],
)
def test_misbehaviour(prepare, transform, error, message):
    with pytest.raises(error, match=message):
        prepare(RECORDS, transform=transform)


SOURCE = """
import re
STOP, PATTERN = {"a", "b", "c", "d"}, re.compile("x+")
def helper(text): return text.lower()
class Cleaner:
    def __init__(self, most): self.most = most
    def __call__(self, record): return helper(record["text"])[: self.most]
def make(limit):
    cleaner = Cleaner(5)
    return lambda record, extra=1: (cleaner(record), limit, STOP, PATTERN, record["k"] in {"p", "q", "r"})
transform = make(10)
"""


def test_the_fingerprint_follows_code_and_values_but_not_layout_or_hash_seeds():
    def of(source):
        exec(source, space := {"__name__": "__main__"})
        return fingerprint(space["transform"]).digest

    changes = [
        ('"d"', '"e"'),
        ("x+", "y+"),
        ("lower", "upper"),
        ("Cleaner(5)", "Cleaner(6)"),
        ("make(10)", "make(9)"),
        ("extra=1", "extra=2"),
    ]
    assert len({of(SOURCE.replace(*change)) for change in changes} | {of(SOURCE)}) == 7
    assert of("# a comment\n\n" + SOURCE) == of(SOURCE)
    script = SOURCE + "from silo.filters.user.fingerprint import fingerprint\nprint(fingerprint(transform).digest)"
    printed = {
        subprocess.check_output(["env", f"PYTHONHASHSEED={seed}", sys.executable, "-c", script], text=True)
        for seed in (1, 2)
    }
    assert len(printed) == 1 and re.match(r"\w{12}$", printed.pop())


def test_a_list_of_records_is_counted_and_traced(prepare, divide, tmp_path):
    def sentences(record):
        return [{"text": None if part == "bad" else part} for part in record["body"].split(".")[:-1]]

    bodies = ["one.two. .three.", "none", "bad.four.", "five."] * 30
    files = [write(tmp_path / name, [{"body": body} for body in bodies]) for name in ("a.jsonl", "b.jsonl")]
    divide(500, 100)
    data = prepare(files, None, GPT2, transform=sentences, on_bad="skip")
    summary = data.summary
    assert (summary["records"], summary["records_added"], summary["kept"], summary["rejected"]) == (480, 240, 300, 60)
    assert summary["dropped"] == {"empty": 60, "filtered": 60} and summary["shards"] > 4 and not summary["windowed"]
    origins = [(str(file), first + at) for file in files for first in range(0, 120, 4) for at in (0, 0, 0, 2, 3)]
    assert [data.origin(row) for row in range(len(data))] == origins
    last_rejected = json.loads((data.path / "rejected.jsonl").read_text().splitlines()[-1])
    assert (last_rejected["record"], last_rejected["line"]) == (118, 119)
    # Each is a record of its own, and no window.
    (batch,) = silo.Loader(data, batch_size=300, shuffle=False, collate=silo.Causal())
    assert batch.sources == [file for file, _ in origins] and len(set(batch.records)) == 300
    assert (batch["labels"][:, 1] == data.special_ids["eos"]).all()


def test_dropped_records_are_counted_and_listed_by_reason(prepare, divide, tmp_path):
    def by_number(record):
        number = int(record["text"])
        return [silo.Drop("even"), record, silo.Drop("even"), None][number % 4] if number != 5 else 1 / 0

    divide(4096, 1024)
    source = write(tmp_path / "in.jsonl", map(str, range(3000)))
    data = prepare(source, transform=by_number, on_bad="skip")
    listed = [json.loads(line) for line in (data.path / "removed.jsonl").read_text().splitlines()]
    reasons = {at: "filtered" if at % 2 else "even" for at in range(3000) if at % 4 != 1}
    assert listed == [{"origin": [str(source), at], "reason": reason} for at, reason in reasons.items()]
    assert (data.summary["dropped"], data.summary["rejected"]) == ({"even": 1500, "filtered": 750}, 1)
    assert data.summary["shards"] > 5
    assert json.loads((data.path / "rejected.jsonl").read_text())["record"] == 5

    (data.path / "removed.jsonl").unlink()
    again = prepare(source, transform=by_number, on_bad="skip", out=data.path)
    assert again.summary["shards_reused"] == again.summary["shards"]
    assert len((data.path / "removed.jsonl").read_text().splitlines()) == 2250
    assert silo.dedup(data, tmp_path / "distinct", exact=True).summary["removed"] == {}


@pytest.mark.parametrize(
    ("drop", "message"),
    [(lambda record: silo.Drop(record["text"]), "200 reasons"), (lambda record: silo.Drop("\x1b[2J"), "printable")],
)
def test_a_reason_is_one_of_a_few_plain_names(prepare, drop, message):
    with pytest.raises(silo.InputError, match=message):
        prepare(iter(map(str, range(300))), transform=drop)


def test_a_reason_may_have_the_name_of_one_of_silos(prepare):
    records = [{"text": "a", "label": "x"}, {"text": "b", "label": "y"}, {"text": "c c", "label": "y"}]
    short = lambda record: silo.Drop("too_long") if " " in record["text"] else record  # noqa: E731
    data, warnings = warned(prepare, records, silo.Text(label="label"), transform=short)
    assert (data.summary["dropped"], warnings) == ({"too_long": 1}, "")
    assert len(list(silo.open(data.path).predictions([0, 1]))) == 2

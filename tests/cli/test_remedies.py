"""Each remedy that a message names is followed, and then the message is gone.

`commands.run` also checks, in every test, that a task's messages name only flags that the task has.
"""

import json
import re
import shlex

import pytest

from silo.jobs import JOBS
from silo.tasks import TASKS
from support import commands
from support.needs import ROOT
from support.texts import jsonl, write

SIX = "one two three four five six"
LONG = jsonl([{"text": SIX, "words": SIX.split(), "query": SIX, "positive": SIX}])
TREE = "1\tone\t_\tNUM\t_\t_\t0\troot\t_\t_\n"


def labelled(*labels):
    return jsonl([{"text": "a", "label": label} for label in labels])


# The command, its input, words of the message, and the remedies that it names.
CASES = [
    ("text in.jsonl", '{"body": "a"}', "expected the field 'text'", "--field body"),
    ("text in.csv", "id,body\n1,a\n", "expected a header", "--field body", "--no-header --field 2", "--format text"),
    ("pairs in.csv", "a,b\nc,d\n", "expected a header", "--fields a b", "--no-header --fields 1 2"),
    ("pairs in.jsonl", '{"a": "c", "b": "d"}', "expected two fields", "--fields a b"),
    ("retrieval in.tsv", "a\tb\nc\td\n", "expected a header", "--fields a b", "--no-header --fields 1 2"),
    ("retrieval in.jsonl", '{"q": "a", "p": "b"}', "expected the field 'question'", "--fields q p"),
    ("retrieval in.jsonl", '{"text": "a"}', "expected the field 'question'", "--only queries", "--only passages"),
    ("retrieval in.jsonl", '{"query": "a", "p": "b"}', "'positive_ctxs'", "--fields query p", "--only queries"),
    ("retrieval in.jsonl --only passages", '{"body": "a"}', "expected the field 'text'", "--fields body"),
    ("words in.csv", "a,b\nc,d\n", "got a table", "--format conll"),
    ("words in.jsonl", '{"w": ["a"]}', "a list of words", "--word-column w"),
    ("words in.jsonl --tag-column x", '{"words": ["a"], "t": ["O"]}', "a list of labels", "--tag-column t"),
    ("words in.conll", "1 a O\n2 b O\n3 c O\n", "counts 1, 2, 3", "--word-column 2"),
    ("words in.conllu --max-length 9 --overflow window", TREE, "heads that point outside", "--tag-column upos"),
    ("words in.jsonl --max-length 5 --overlap 1", LONG, "--overlap needs", "--overflow window"),
    ("text in.jsonl --overflow window", LONG, "needs --max-length", "--max-length 9"),
    ("text in.jsonl --max-length 5", LONG, "truncation lost", "--max-length 9", "--overflow window"),
    ("words in.jsonl --max-length 5", LONG, "truncation lost", "--max-length 9", "--overflow window"),
    ("retrieval in.jsonl --max-query-length 4", LONG, "truncation lost", "--max-query-length 9"),
    ("words in.jsonl", json.dumps({"words": ["a"] * 600}), "longer than the model's limit", "--max-length 512"),
    ("qa in.jsonl --max-length 99", '{"question": "a", "context": "b"}', "the default overlap", "--overlap 33"),
    ("text in.txt --max-word-pieces 1", "unbelievably-so", "the cap on words removed", "--max-word-pieces 20"),
    ("text in.txt --max-length 512", "-" * 300, "has 300 pieces", "--max-word-pieces 20"),
    ("text in.txt", "[CLS] a [SEP]", "starts with a special token", "--specials-as-text", "--specials-as-tokens"),
    ("text in.txt", "__label__a b\n__label__a c\nd", "but not all", "--format text"),
    ("text in.txt", "un café noir".encode("cp1252"), "expected UTF-8", "--encoding cp1252"),
    ("text in.txt", "a heron\nwaits\n".encode("utf-16-le"), "many zero bytes", "--encoding utf-16-le"),
    ("text in.txt --max-record-bytes 1K", "a " * 600 + "\nb", "at most", "--max-record-bytes 2K"),
    ("text in.csv", 'text,id\n"a" b,1\n', "closing quote", "--quoting none"),
    ("text in.json", json.dumps({"a": [{"text": "x"}], "b": [{"text": "y"}]}), "one array of records", "--json-key a"),
    ("text in.jsonl", '{"text": 1}\n{"text": "a"}', "expected text", "--on-bad skip"),
    ("text in.jsonl --on-bad skip", '{"text": "a"}\n' + "{}\n" * 100, "are bad", "--max-bad-share 1"),
    ("text in.jsonl --label x", labelled("a"), "expected the label field", "--label label", "--keep-unlabelled"),
    ("text in.jsonl --label label", labelled(None), "none of 1 record was kept", "--keep-unlabelled"),
    (
        "text in.jsonl --label label",
        labelled("a", None),
        "dropped for having no label",
        "--keep-unlabelled",
    ),
    ("text in.jsonl --label label", labelled("3,5"), "a number or a list", "--decimal-comma", "--label-kind multi"),
    ("text in.jsonl --label label", labelled(1.0, 2.0), "all are whole", "--label-kind class", "--label-kind number"),
    ("text in.jsonl --label label", labelled(1, 2), "renumbered", "--labels 0,1,2", "--labels 1,2"),
    ("text in.jsonl --label label", labelled(-1), "every label", "--labels -1"),
    (
        "text in.jsonl --label label",
        labelled(-1, 0),
        "may mean no label",
        "--labels -1,0",
        "--missing-labels -1",
    ),
    ("text in.jsonl --label label", labelled("a", "a,b"), "may be lists", "--label-kind multi", "--label-kind class"),
    ("text in.jsonl --label label", labelled("bad", "Bad"), "only in case", "--labels bad,Bad", "--labels bad"),
    ("text in.jsonl --label label --labels a", labelled("a", "b"), "one of the labels", "--unknown-labels ignore"),
    ("text in.jsonl --label label --label-kind class", labelled(0.5), "a class name", "--label-kind number"),
    ("text in.jsonl --label label --label-kind class", labelled(["a"]), "a class name", "--label-kind multi"),
    ("text in.jsonl --label label --label-kind number", labelled("a"), "a finite number", "--label-kind class"),
    ("text in.jsonl --label label --label-kind multi-hot", labelled([3]), "each 0 or 1", "--label-kind multi"),
    (
        "pairs in.jsonl --max-length 6 --cut first",
        json.dumps({"text_a": "a", "text_b": SIX}),
        "no room",
        "--cut longest",
        "--max-length 12",
    ),
]


def outcome(arguments, folder, number):
    job = (*shlex.split(arguments), "-o", f"out{number}", "-t", "google-bert/bert-base-uncased")
    done = commands.run(*job, cwd=folder, status=None)
    return done.returncode, done.stderr


@pytest.mark.slow
@pytest.mark.usefixtures("bert")
@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}: {case[2]}")
def test_following_a_remedy(tmp_path, case):
    command, content, problem, *remedies = case
    write(tmp_path / command.split()[1], content)
    message = next(line for line in outcome(command, tmp_path, 0)[1].splitlines() if problem in line)
    for number, remedy in enumerate(remedies, 1):
        assert remedy.split()[0] in message
        # A second --label would add a field, where any other flag replaces its first value.
        before = command.replace("--label x", "") if remedy.startswith("--label ") else command
        status, errors = outcome(f"{before} {remedy}", tmp_path, number)
        assert status == 0 and problem not in errors, errors
    assert ("--on-bad" in message) == ("--on-bad skip" in remedies or problem == "one of the labels")


def test_every_flag_in_a_message_belongs_to_some_command():
    named = {
        name
        for path in (ROOT / "silo").rglob("*.py")
        for name in re.findall(r"""\bflag\(["'](\w+)""", path.read_text())
    }
    assert {"--" + name.replace("_", "-") for name in named} <= {
        flag for name in [*TASKS, *JOBS, "batch"] for flag in commands.flags_of(name)
    }


@pytest.mark.slow
def test_skipping_is_not_advised_where_every_record_is_bad_and_such_a_run_stops_early(tmp_path, bert):
    source = write(tmp_path / "in.jsonl", '{"body": "a heron"}\n' * 300_000 + '{"text": "a heron"}\n')
    job = ("text", source, "-o", tmp_path / "out", "-t", bert)
    assert "--on-bad" not in commands.run(*job, status=1).stderr
    error = commands.run(*job, "--on-bad", "skip", status=1).stderr
    assert "Name the right one with --field" in error and "--max-bad-share 1" in error
    assert int(re.search(r"All ([\d,]+) records before it are bad", error)[1].replace(",", "")) < 60_000
    assert commands.summary(*job, "--on-bad", "skip", "--max-bad-share", 1)["rows"] == 1

"""A run uses the very code that it names, and a rerun follows what that code imports and reads."""

import pytest

import silo
from support import commands
from support.texts import column, write

pytestmark = pytest.mark.thorough


@pytest.fixture
def transformed(tmp_path, bert):
    """Prepares two lines with rule.py's function, and gives the texts and the number of reused shards."""
    job = "text", write(tmp_path / "in.txt", "tea\nspam\n"), "-o", tmp_path / "out", "-t", bert, "--keep", "text"

    def transformed():
        summary = commands.summary(*job, "--transform", f"{tmp_path}/rule.py:rule", "--overwrite")
        return column(silo.open(tmp_path / "out"), "text"), summary["shards_reused"]

    return transformed


@pytest.mark.parametrize("importing", ["import helper", "helper = __import__('hel' + 'per')"])
def test_a_helper_that_is_imported_in_the_body_is_followed(transformed, tmp_path, importing):
    write(
        tmp_path / "rule.py", f"def rule(record):\n    {importing}\n    return {{'text': helper.fix(record['text'])}}\n"
    )
    write(tmp_path / "helper.py", "fix = str.upper\n")
    assert [transformed(), transformed()] == [(["TEA", "SPAM"], 0), (["TEA", "SPAM"], 1)]
    write(tmp_path / "helper.py", "fix = str.capitalize\n")
    assert transformed() == (["Tea", "Spam"], 0)


@pytest.mark.parametrize(
    "code",
    [
        "def rule(record):\n    return None if record['text'] in open(LIST).read().split() else record\n",
        "BAD = open(LIST).read().split()\ndef rule(record):\n    return None if record['text'] in BAD else record\n",
        "def rule(record):\n    return None if record['text'] in open(LIST, 'r+').read().split() else record\n",
        "import tempfile\ndef rule(record):\n    with tempfile.TemporaryDirectory():\n"
        "        return None if record['text'] in open(LIST).read().split() else record\n",
    ],
    ids=["in its body", "on import", "for updating", "beside a temporary folder"],
)
def test_a_block_list_is_followed(transformed, tmp_path, code):
    write(tmp_path / "rule.py", f"LIST = {str(write(tmp_path / 'blocked', 'spam'))!r}\n{code}")
    assert [transformed(), transformed()] == [(["tea"], 0), (["tea"], 1)]
    write(tmp_path / "blocked", "tea")
    assert transformed() == (["spam"], 0)


def test_transforms_of_one_name_in_one_recipe_each_run(tmp_path, bert):
    steps = f'[defaults]\ntokenizer = "{bert}"\ninputs = "in.txt"\nkeep = ["text"]\n'
    for language in ("en", "de"):
        write(tmp_path / language / "words.py", f"OWN = {language!r}\n")
        write(tmp_path / language / "clean.py", "import words\ndef fix(record):\n    return {'text': words.OWN}\n")
        steps += f'[{language}]\nrun = "text"\ntransform = "{language}/clean.py:fix"\n'
    write(tmp_path / "in.txt", "a\n")
    commands.run("run", write(tmp_path / "r.toml", steps))
    assert [column(silo.open(tmp_path / "prepared" / name), "text") for name in ("en", "de")] == [["en"], ["de"]]


def test_a_recipe_expands_variables(tmp_path, bert, monkeypatch):
    step = '[a]\nrun = "text"\ninputs = "${RAW}/$${in}.txt"\nmax_length = "${LENGTH}"\n' + f'tokenizer = "{bert}"\n'
    recipe = write(tmp_path / "r.toml", step)
    monkeypatch.setenv("RAW", str(write(tmp_path / "raw/${in}.txt", "one two three\n").parent))
    assert "the variable LENGTH is not set" in commands.run("run", recipe, status=2).stderr
    monkeypatch.setenv("LENGTH", "4")
    commands.run("run", recipe)
    assert len(silo.open(tmp_path / "prepared/a")[0]["input_ids"]) == 4


def test_a_deeply_nested_recipe_is_refused(tmp_path):
    recipe = write(tmp_path / "r.toml", "[a]\nrun = " + "[" * 5000 + "]" * 5000)
    assert "expected a recipe in TOML" in commands.run("run", recipe, status=2).stderr


def test_a_folder_of_block_lists_is_followed_and_never_written(transformed, tmp_path):
    first = write(tmp_path / "lists/a", "spam")
    blocked = f"[path.read_text() for path in pathlib.Path({str(first.parent)!r}).glob('*')]"
    write(tmp_path / "rule.py", f"import pathlib\nrule = lambda r: [] if r['text'] in {blocked} else r\n")
    assert [transformed(), transformed()] == [(["tea"], 0), (["tea"], 1)]
    write(tmp_path / "lists/b", "coffee")
    assert transformed() == (["tea"], 0)
    assert "is an input" in commands.run("inspect", tmp_path / "out", "--html", first, "--overwrite", status=1).stderr

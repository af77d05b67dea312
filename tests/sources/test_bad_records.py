import gzip
import json

import pytest

import silo
from support.texts import jsonl, sentences, write

GOOD = b'{"text": "fine"}\n'
BAD_LINES = {
    b'{"text": "cut': "expected valid JSON",
    b'{"text": "a"} {"text": "b"}': "Extra data",
    b'{"body": "a", "meta": {"id": 1}}': "expected the field 'text', found the fields 'body', 'meta.id'",
    b'{"text": 42}': "field 'text': expected text, got the number 42",
    b'{"text": null}': "expected text, got null",
    b'{"text": "nice \\ud83e day"}': "half of a surrogate pair",
    b'{"text": "caf\xe9"}': "expected UTF-8",
    b"42": "expected a JSON object",
    b'{"text": "a", "m": ' + b"[" * 250 + b"]" * 250 + b"}": "200 levels",
    b'{"text": "a", "m": ' + b"[" * 3000 + b"]" * 3000 + b"}": "200 levels",
    b'{"text": "a", "m": ' + b"9" * 5000 + b"}": "expected valid JSON",
    b'{"text": "' + b"long " * 3000 + b'"}': "expected a record of 8.0 KiB at most",
}


@pytest.mark.parametrize("line", BAD_LINES, ids=range(len(BAD_LINES)))
def test_by_default_a_bad_record_stops_the_run(prepare, divide, tmp_path, line):
    divide(500, 100)
    with pytest.raises(silo.InputError) as caught:
        prepare(write(tmp_path / "in.jsonl", GOOD * 99 + line + b"\n" + GOOD * 50 + b"{\n"), max_record_bytes="8K")
    assert f"{tmp_path}/in.jsonl, line 100: " in str(caught.value) and BAD_LINES[line] in str(caught.value)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("workers", [1, 2])
def test_skipped_records_are_listed_and_counted(prepare, divide, tmp_path, pack, workers):
    divide(3000, 500)
    path = write(tmp_path / "in.jsonl", pack(b"".join(GOOD * 40 + b"\n" + line + b"\n" for line in BAD_LINES) + GOOD))
    data = prepare(path, on_bad="skip", max_record_bytes="8K", workers=workers)
    listed = [json.loads(line) for line in (data.path / "rejected.jsonl").read_text().splitlines()]
    assert [(entry["file"], entry["line"], entry["record"]) for entry in listed] == [
        (str(path), 42 * n, 41 * n - 1) for n in range(1, 13)
    ]
    assert all(message in entry["error"] for entry, message in zip(listed, BAD_LINES.values(), strict=True))
    assert (data.summary["records"], data.summary["kept"], data.summary["rejected"], data.origin(-1)[1]) == (
        493,
        481,
        12,
        492,
    )


def test_the_list_follows_reruns(prepare, tmp_path):
    files = [write(tmp_path / name, GOOD + b"{\n") for name in ("a.jsonl", "b.jsonl")]
    out = prepare(files, on_bad="skip").path
    with pytest.raises(silo.InputError, match=r"a\.jsonl, line 2"):
        prepare(files, out=out)
    write(files[0], GOOD)
    assert prepare(files, out=out, on_bad="skip").summary["shards_reused"] == 1
    assert json.loads((out / "rejected.jsonl").read_text())["file"] == str(files[1])
    write(files[1], GOOD * 2)
    assert len(prepare(files, out=out)) == 3 and not (out / "rejected.jsonl").exists()


def test_the_first_bad_record_is_reported_whichever_worker_finds_one_first(prepare, tmp_path):
    lines = jsonl(sentences(40_000)).splitlines(keepends=True)
    lines[9_500] = lines[10_500] = b"{\n"
    with pytest.raises(silo.InputError, match="line 9501:"):
        prepare(write(tmp_path / "in.jsonl", b"".join(lines)), workers=2)


def test_too_large_a_share_still_fails(prepare, tmp_path):
    assert len(prepare(write(tmp_path / "few.jsonl", GOOD + b"{\n" * 99), on_bad="skip")) == 1
    path = write(tmp_path / "many.jsonl", GOOD * 900 + b"{\n" * 100)
    with pytest.raises(silo.InputError, match=r"100 of 1,000 records are bad \(10.0%\).*line 901"):
        prepare(path, out=tmp_path / "out", on_bad="skip")
    assert prepare(path, out=tmp_path / "out", on_bad="skip", max_bad_share=0.1).summary["shards_reused"] == 1


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", "", "no records"),
        ("a.csv", "text\n", "no records"),
        ("a.json", "[]", "no records"),
        ("a.jsonl", [" ", ""], r"none of 2 records was kept \(2 empty\)"),
        ("a.csv", 'text,n\nfine,1\n"open,2\nswallowed,3\n', "line 3: expected each quoted cell to end"),
        ("a.csv", "text,n\nfine,1\nsplit, here,2\n", "line 3: expected 2 cells"),
        ("a.csv", "text\none\nsplit, here\nand, here\nand, so on\n", "line 3: expected 1 cell"),
        ("a.csv", "text,n\nfine,1\ntext,n\n", "line 3: .*the header again"),
        ("a.csv", "text,text\na,b\n", "one column named 'text', found 2"),
        ("a.json", '[{"text": "a"},\n{"text": "b"}\n{"text": "c"}]', "line 3: expected valid JSON"),
        ("a.json", '[{"text": "a"},,{"text": "b"}]', "got a comma"),
        ("a.json", '[{"text": "a"}] [{"text": "b"}]', "expected nothing after the array"),
        ("a.json", '[{"text": "a"},\n', "cut off"),
        ("a.zip", b"PK\x03\x04....", "expected a whole archive"),
        ("a.jsonl", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_files_that_are_refused(prepare, tmp_path, name, content, message):
    with pytest.raises(silo.InputError, match=message):
        prepare(write(tmp_path / name, content))
    assert not (tmp_path / "out0" / "manifest.json").exists()


def test_python_values_that_are_not_text(prepare):
    for value, message in [(b"\xff", "unsupported value"), (float("nan"), "the number nan"), ("\ud83e", "surrogate")]:
        with pytest.raises(silo.InputError, match=f"<iterable>, item 2: .*{message}"):
            prepare([{"text": "fine", "unused": object()}, {"text": value}])

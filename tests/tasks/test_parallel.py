import gzip

import pytest

import silo
from support import commands, needs
from support.reference import BERT, GPT2, T5, THREE, reference, tokenizer_file
from support.texts import column, write


@pytest.mark.parametrize("model", THREE)
def test_news(prepare, divide, model):
    files = [needs.shared(f"data/news/newstest2019.{language}") for language in ("en", "de")]
    divide(100_000, 20_000)
    data = prepare(files, silo.Parallel(max_length=48), model)
    for name, file in zip(("source_ids", "target_ids"), files, strict=True):
        lines = file.read_text().rstrip("\n").split("\n")
        assert len(lines) == 1997 and column(data, name) == [
            reference(model).ids(line, max_length=48) for line in lines
        ]


def test_pairs_are_dropped_whole_and_every_line_counts(prepare, tmp_path):
    source = write(tmp_path / "a.src", "\ufeffone\r\n\r\nthree\r\n" + "long " * 20 + "\r\na b c d e f g\r\nlast")
    target = write(tmp_path / "a.tgt.gz", gzip.compress(b'un\ndeux\n \nlong\na\n{"text": 1}\n'))
    data = prepare([source, target], silo.Parallel(max_length=12, overflow="drop", max_ratio=6, target_tokenizer=GPT2))
    assert data.summary["dropped"] == {"empty": 2, "ratio": 1, "too_long": 1}
    assert [data.origin(row)[1] for row in range(len(data))] == [0, 5]
    assert column(data, "source_ids") == [reference(BERT).ids(text) for text in ("one", "last")]
    assert column(data, "target_ids") == [reference(GPT2).ids(text) for text in ("un", '{"text": 1}')]


@pytest.mark.parametrize("counts", [(3, 5), (70_000, 2)])
def test_different_line_counts(tmp_path, bert, counts):
    files = [write(tmp_path / name, "a line\n" * count) for name, count in zip("ab", counts, strict=True)]
    message = commands.run("parallel", *files, "-o", tmp_path / "out", "-t", bert, status=1).stderr
    assert f"{files[0]} has {counts[0]:,} lines and {files[1]} has {counts[1]}" in message
    with pytest.raises(silo.DatasetError):
        silo.open(tmp_path / "out")


def test_a_bad_byte_names_its_side(prepare, tmp_path):
    with pytest.raises(silo.InputError, match="line 2: in the target: expected UTF-8"):
        prepare([write(tmp_path / "a", "x\ny\n"), write(tmp_path / "b", b"x\ncaf\xe9\n")], silo.Parallel())


def test_two_files_of_records_are_not_aligned_as_lines(prepare, tmp_path):
    files = [write(tmp_path / name, [{"source": "one", "target": "un"}]) for name in ("a.jsonl", "b.jsonl")]
    assert column(prepare(files, silo.Parallel()), "target_ids") == [reference(BERT).ids("un")] * 2


def test_records_with_two_fields(prepare):
    data = prepare(
        [{"translation": {"en": "one", "fr": "un"}}], silo.Parallel(fields=["translation.en", "translation.fr"])
    )
    assert column(data, "target_ids") == [reference(BERT).ids("un")]


def test_a_summary_has_its_own_limit_on_the_command_line(tmp_path):
    source = write(
        tmp_path / "a.csv", "id,article,gist\n7,the mill by the river stood for a century,a mill stood long\n"
    )
    lengths = "--max-length", 9, "--max-target-length", 3
    options = "--fields", "article", "gist", "--keep", "id", "--prefix", "summarize: ", *lengths
    commands.run("parallel", source, "-o", tmp_path / "out", "-t", tokenizer_file(T5), *options)
    (row,), ids = silo.open(tmp_path / "out"), reference(T5).ids
    assert row["source_ids"].tolist() == ids("summarize: the mill by the river stood for a century", max_length=9)
    assert (row["target_ids"].tolist(), row["id"]) == (ids("a mill stood long", max_length=3), "7")

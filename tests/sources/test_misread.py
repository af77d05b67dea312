"""Files that look like something else than they are."""

import gzip
import json

import pytest

import silo
from support.needs import module
from support.reference import GPT2
from support.texts import column, write
from support.workbooks import row, text_cell, workbook


def warc_record(kind, content, address="https://example.org/"):
    headers = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Target-URI: {address}\r\nContent-Length: {len(content.encode())}"
    return f"{headers}\r\n\r\n{content}\r\n\r\n".encode()


@pytest.mark.parametrize(("name", "pack"), [("a.warc.wet", bytes), ("a.wet.gz", gzip.compress), ("a", bytes)])
def test_a_crawls_text_is_one_record_for_each_page(tmp_path, name, pack):
    pages = ['Zürich "now"\n\nWARC/1.0\nsecond line', "页面" * 400_000]
    content = [warc_record("warcinfo", "software: x"), *(warc_record("conversion", page) for page in pages)]
    found = list(silo.read(write(tmp_path / name, b"".join(map(pack, content)))))
    assert found == [{"url": "https://example.org/", "text": page} for page in pages]


@pytest.mark.parametrize(
    ("content", "message"),
    [(warc_record("conversion", "a page")[:-8], "ends inside it"), (b"WARC/1.0\r\nA: b\r\n\r\n", "Content-Length")],
)
def test_a_crawl_that_is_cut_or_damaged(tmp_path, content, message):
    with pytest.raises(silo.InputError, match=message):
        list(silo.read(write(tmp_path / "a.warc", content)))


def test_a_cell_is_an_error_by_its_type_and_not_by_its_text(tmp_path):
    cells = [text_cell("text"), text_cell("#N/A"), '<c t="e"><v>#SPILL!</v></c>', text_cell("last")]
    path = workbook(tmp_path / "a.xlsx", [row(at, cell, text_cell("x")) for at, cell in enumerate(cells, 3)])
    assert [record["text"] for record in silo.read(path)] == ["#N/A", "", "last"]


def test_a_text_that_looks_escaped_stays(tmp_path):
    rows = [row(1, text_cell("text")), row(2, text_cell("field_x0041_name_x000D_"))]
    assert list(silo.read(workbook(tmp_path / "a.xlsx", rows))) == [{"text": "field_x0041_name\r"}]


def test_a_formula_without_a_result_is_bad_only_where_it_is_read(prepare, tmp_path):
    book = module("openpyxl").Workbook()
    book.active.append(["text", "label"])
    book.active.append(["a", "=1+1"])
    book.save(path := tmp_path / "a.xlsx")
    assert len(prepare(path)) == 1
    with pytest.raises(silo.InputError, match="expected a formula's result"):
        prepare(path, silo.Text(label="label"))


def test_ids_are_not_trained_as_passages(prepare):
    records = [{"query": "a weir", "pos": ["doc12"], "neg": ["doc7", "doc9"]}]
    with pytest.raises(silo.InputError, match="look like their ids"):
        prepare(records, silo.Retrieval())
    assert len(prepare(records, silo.Retrieval(fields=["query", "pos", "neg"]))) == 1


def tagged(data):
    names = data.labels["tag"]
    return [word for row in data for word, tag in zip(row["words"], row["tag"], strict=True) if names[tag] != "O"]


@pytest.mark.parametrize("start", [11, 13], ids=["characters", "utf-16"])
def test_offsets_are_counted_in_the_way_that_fits(prepare, start):
    record = {"text": "🦉🦉 flew to Tartu at night", "label": [[start, start + 5, "LOC"]]}
    assert tagged(prepare([record], silo.Words())) == ["Tartu"]


def test_offsets_that_fit_both_ways_need_the_option(prepare):
    records = [{"text": "🦉🦉🦉🦉 Ulm and", "label": [[9, 12, "LOC"]]}]
    with pytest.raises(silo.InputError, match=r'offsets="characters".*offsets="utf-16"'):
        prepare(records, silo.Words())
    assert [tagged(prepare(records, silo.Words(offsets=each), GPT2)) for each in ("utf-16", "characters")] == [
        ["Ulm"],
        ["and"],
    ]


def before_answers(data):
    """Gives the token before each row's answer."""
    return [data.decode(row["input_ids"][: row["start_position"]][-1:]) for row in data]


def test_an_answer_without_a_start_is_whole_words(prepare):
    records = [
        {"question": "?", "context": "A party of 120 saw 2 pieces of art.", "answer": each} for each in ("2", "art")
    ]
    assert before_answers(prepare(records, silo.QA())) == ["saw", "of"]


def test_mrqas_header_and_offsets(prepare, tmp_path):
    question = {"qid": "a", "question": "?", "answers": ["weir"], "detected_answers": [{"char_spans": [[14, 17]]}]}
    path = write(
        tmp_path / "in.jsonl", [{"header": {"split": "dev"}}, {"context": "old weir, new weir", "qas": [question]}]
    )
    assert before_answers(prepare(path, silo.QA())) == ["new"]


@pytest.mark.parametrize("lacking", [{}, {"answer": None}, {"answer": ""}], ids=str)
def test_a_question_without_its_answers_does_not_teach_that_there_is_none(prepare, lacking):
    records = [
        {"question": "?", "context": "a weir", "answer": "weir"},
        {"question": "?", "context": "a mill"} | lacking,
    ]
    with pytest.raises(silo.InputError, match=r'unanswered="drop".*unanswered="no-answer"'):
        prepare(records, silo.QA())
    assert len(prepare(records, silo.QA(unanswered="drop"))) == 1
    assert column(prepare(records, silo.QA(unanswered="no-answer")), "start_position")[1] == 0


def test_a_huge_title(prepare, tmp_path):
    article = {"title": "t" * 100_000, "paragraphs": [{"context": "a", "qas": [{"question": "?", "answers": []}]}]}
    with pytest.raises(silo.InputError, match="expected a title of 64 KiB at most"):
        prepare(write(tmp_path / "in.json", json.dumps({"data": [article]})), silo.QA(keep=["title"]))

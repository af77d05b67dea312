"""Windows and positions on real files are compared with transformers' in tests/training/test_questions.py."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from support import commands
from support.reference import BERT, ROBERTA, THREE, reference
from support.texts import write
from support.warned import warned

MILL = "The  mill at Åsen was built in 1820.\nA flood took the mill in 1871, and Ida Lund rebuilt it."
HERON = "苍鹭住在河边。นกกระสาอาศัยอยู่ริมแม่น้ำ"


def question(key, text, context, answer=None, **more):
    answers = [{"text": answer, "answer_start": context.index(answer)}] if answer else []
    return {"id": key, "question": text, "answers": answers, **more}


ARTICLES = [
    {
        "paragraphs": [
            {"qas": [question("a", " When?", MILL, "1820"), question("b", "Who?", MILL, "Ida Lund")], "context": MILL},
            {"context": "Nothing is asked of this.", "qas": []},
        ],
        "title": 'Mills "[{',
    },
    {"title": "Empty", "paragraphs": []},
    {"title": "Birds", "paragraphs": [{"context": HERON, "qas": [question("c", "哪里？", HERON, "河边")]}]},
]
PARAGRAPHS = [{"title": each["title"], **paragraph} for each in ARTICLES for paragraph in each["paragraphs"]]
NESTED = [{"title": each["title"], "context": each["context"], **one} for each in PARAGRAPHS for one in each["qas"]]
FLAT = [one | {"answers": {key: [value] for key, value in one["answers"][0].items()}} for one in NESTED]
LAYOUTS = {
    "v1.json": json.dumps({"version": "1.1", "data": ARTICLES}),
    "pretty.json": "\ufeff"
    + json.dumps({"data": ARTICLES, "version": 2}, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
    "packed.json.gz": gzip.compress(json.dumps({"data": ARTICLES}).encode()),
    "articles.json": json.dumps(ARTICLES),
    "articles.jsonl": ARTICLES,
    "paragraphs.json": json.dumps(PARAGRAPHS),
    "flat.jsonl": FLAT,
    "flat.json": json.dumps({"data": FLAT}),
    "flat.parquet": FLAT,
    "flat.csv": FLAT,
}


def saved(folder, name):
    if name.endswith(".parquet"):
        pq.write_table(pa.Table.from_pylist(FLAT), folder / name)
    elif name.endswith(".csv"):
        import pyarrow.csv

        pyarrow.csv.write_csv(
            pa.Table.from_pylist([one | {"answers": str(one["answers"])} for one in FLAT]), folder / name
        )
    else:
        write(folder / name, LAYOUTS[name])
    return folder / name


def gold_logits(data):
    return [
        [9.0 * (np.arange(len(row["input_ids"])) == row[f"{end}_position"]) for row in data] for end in ("start", "end")
    ]


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_questions(prepare, tmp_path, name):
    data = prepare(path := saved(tmp_path, name), silo.QA(keep=["title", "id"]))
    assert [(row["id"], row["title"]) for row in data] == [(one["id"], one["title"]) for one in FLAT]
    assert [row["input_ids"].tolist() for row in data] == [
        reference(BERT).ids(one["question"], one["context"]) for one in FLAT
    ]
    assert data.origin(2) == (str(path), 2) and data.summary["records"] == 3
    path.unlink()
    assert data.answers(*gold_logits(data)) == {"a": "1820", "b": "Ida Lund", "c": "河边"}


def test_one_article_may_be_larger_than_any_record(prepare, divide, tmp_path):
    paragraphs = [{"context": MILL, "qas": [question(at, "When?", MILL, "1871")]} for at in range(3000)]
    path = write(tmp_path / "one.json", json.dumps({"data": [{"paragraphs": paragraphs, "title": "Last"}]}))
    whole = prepare(paragraphs, silo.QA())
    divide(100_000, 10_000)
    assert prepare(path, silo.QA(), max_record_bytes="1K").summary["digest"] == whole.summary["digest"]
    assert [one["title"] for one in silo.read(path, format="squad")] == ["Last"] * 3000
    assert len(list(silo.read(path))) == 1


@pytest.mark.parametrize("model", THREE)
def test_answers_at_the_ends_and_across_windows(prepare, model):
    context = "Åsen " + "stone " * 30 + "old grey mill " + "river " * 30 + "鹭"
    wanted = {"first": "Åsen", "middle": "old grey mill", "last": "鹭"}
    records = [question(key, "What?", context, text) | {"context": context} for key, text in wanted.items()]
    data = prepare(records, silo.QA(max_length=20, overlap=5), model)
    assert max(len(row["input_ids"]) for row in data) == 20 and data.summary["windowed"] == 3
    assert data.answers(*gold_logits(data)) == wanted
    assert sum(row["start_position"] > 0 for row in data) <= 4
    batch = next(iter(silo.Loader(data, batch_size=4, shuffle=False)))
    types = {"token_type_ids"} if model == BERT else set()
    assert batch.keys() == {"input_ids", "attention_mask", "start_positions", "end_positions", *types}
    assert batch["end_positions"].tolist() == [data[row]["end_position"] for row in range(4)]


def test_wrong_starts_move_to_the_nearest_place(prepare):
    def record(text, start):
        return {"question": "What?", "context": MILL, "answers": {"text": [text], "answer_start": [start]}}

    second = MILL.rindex("mill")
    records = [
        record("mill", 5),
        record("mill", 7),
        record("mill", second - 3),
        record(" mill ", second - 1),
        record("weir", 5),
    ]
    data, warnings = warned(prepare, records, silo.QA())
    places = [at for at, token in enumerate(data[0]["input_ids"]) if token == reference(BERT).pieces("mill")[0]]
    assert [row["start_position"] for row in data] == [places[0]] * 2 + [places[1]] * 2
    assert [data.summary[key] for key in ("spans_moved", "spans_dropped", "dropped")] == [
        2,
        1,
        {"answer_not_found": 1},
    ]
    assert "2 answers did not stand at answer_start" in warnings and "1 answer left out" in warnings
    assert data.answers(*gold_logits(data)) == dict.fromkeys(range(4), "mill")


def test_no_answer_is_given_only_where_the_data_has_such_questions(prepare):
    def with_context(*questions):
        return [{"context": MILL, "qas": list(questions)}]

    def answer_to_x(data, **options):
        logits = [np.r_[9.0, np.zeros(len(row["input_ids"]) - 3), 1, 0] for row in data]
        return data.answers(logits, logits, **options)["x"]

    plausible = {"is_impossible": True, "plausible_answers": [{"text": "1820", "answer_start": 31}]}
    train = prepare(
        with_context(question("x", "Why?", MILL, **plausible), question("y", "When?", MILL, "1820")), silo.QA()
    )
    assert (train[0]["start_position"], train.summary["unanswerable"], answer_to_x(train)) == (0, 1, "")
    for asked in ({"id": "x", "question": "Why?"}, question("x", "Why?", MILL)):
        test, warnings = warned(prepare, with_context(asked), silo.QA())
        assert (answer_to_x(test), answer_to_x(test, may_be_empty=True), warnings) == (".", "", "")
        assert answer_to_x(prepare(with_context(asked), None, None, like=train)) == ""


def test_the_best_span_is_that_of_a_search_through_all(prepare):
    data = prepare(
        [{"question": "the", "context": " ".join("abcdefghijklmnopqrstuvwxyz")}], silo.QA(max_length=14, overlap=4)
    )
    random = np.random.default_rng(0)
    for longest in (1, 3, 30):
        starts, ends = random.normal(size=(2, len(data), 16))
        spans = (
            (
                starts[row, 3 + first] + ends[row, 3 + last],
                " ".join(chr(97 + 6 * row + at) for at in range(first, last + 1)),
            )
            for row in range(len(data))
            for first in range(len(data[row]["input_ids"]) - 4)
            for last in range(first, min(first + longest, len(data[row]["input_ids"]) - 4))
        )
        assert data.answers(starts, ends, max_answer_length=longest) == {0: max(spans)[1]}


def test_a_question_is_not_answered_from_some_of_its_windows(prepare, tmp_path):
    records = [{"id": key, "question": "When?", "context": MILL} for key in "ab"]
    data = prepare(records, silo.QA(max_length=12, overlap=2))
    whole, cut = data[: len(data) // 2], data[:-1]
    assert warned(whole.answers, *gold_logits(whole))[1] == ""
    assert "for 1 record of which" in warned(cut.write_predictions, tmp_path / "new" / "out.csv", gold_logits(cut))[1]
    assert len((tmp_path / "new" / "out.csv").read_text().splitlines()) == 2


def test_scores(prepare):
    data = prepare([*FLAT[:2], {"id": "c", "question": "Why?", "context": MILL, "answers": []}], silo.QA())
    scores = data.score_answers({"a": "the 1820.", "b": "Lund rebuilt it", "c": ""})
    apart = {"answerable": 2, "answerable_exact_match": 50, "answerable_f1": 70}
    apart |= {"unanswerable": 1, "unanswerable_exact_match": 100, "unanswerable_f1": 100}
    assert scores == pytest.approx({"exact_match": 200 / 3, "f1": 100 * (1 + 0.4 + 1) / 3} | apart)


def test_a_long_question_is_cut_and_counted(prepare):
    data = prepare([{"question": "why " * 30, "context": "mill " * 30}], silo.QA(max_question_length=8, prefix="q "))
    assert data[0]["input_ids"].tolist() == reference(BERT).ids("q " + "why " * 7, "mill " * 30)
    assert (data.summary["truncated"], data.summary["tokens_cut"]) == (1, 23)
    narrow = prepare([{"question": "why " * 30, "context": "mill " * 30}], silo.QA(max_length=23, overlap=2))
    assert [len(row["input_ids"]) for row in narrow] == [23, 23, 23, 19]


def test_what_cannot_be_used_is_named(prepare, tmp_path, bert):
    broken = json.loads(LAYOUTS["v1.json"])
    broken["data"][2]["paragraphs"][0]["qas"][0]["answers"] = [{"text": "河边", "answer_start": "four"}]
    path = write(tmp_path / "bad.json", json.dumps(broken))
    message = commands.run("qa", path, "-o", tmp_path / "out", "-t", bert, status=1).stderr
    assert "bad.json, paragraph 3: question 'c': field 'answer_start': expected the number of a character" in message
    with pytest.raises(silo.InputError, match="cut off"):
        prepare(write(tmp_path / "cut.json", LAYOUTS["v1.json"][:-200]), silo.QA())
    with pytest.raises(silo.InputError, match=r"expected the answers in .*, found 'gold_answer'"):
        prepare([{"question": "a", "context": "b", "gold_answer": "b"}], silo.QA())
    twice = prepare([FLAT[0], FLAT[0]], silo.QA())
    with pytest.raises(silo.DatasetError, match="have the same id, 'a'"):
        twice.answers(*gold_logits(twice))
    with pytest.raises(silo.OptionError, match=r"expected a number for each of the \d+ ids of row 0"):
        twice.select([0]).answers([[0.0]], [[0.0]])


def test_retrieval_takes_the_paragraph_and_prefixes(prepare, tmp_path):
    articles = [*ARTICLES, {"title": "T", "paragraphs": [{"context": MILL, "qas": [question("d", "Why?", MILL)]}]}]
    path = write(tmp_path / "squad.json", json.dumps({"data": articles}))
    task = silo.Retrieval(query_prefix="query: ", passage_prefix="passage: ", title="joined")
    data, ids = prepare(path, task, ROBERTA), reference(ROBERTA).ids
    assert [row["query_ids"].tolist() for row in data] == [ids("query: " + one["question"]) for one in FLAT]
    passages = [ids(f"passage: {one['title']} {one['context']}") for one in FLAT]
    assert [row["positive_ids"][0].tolist() for row in data] == passages
    assert data.summary["dropped"]["no_positive"] == 1
    assert prepare(saved(tmp_path, "flat.parquet"), task, ROBERTA).summary["digest"] == data.summary["digest"]
    corpus = prepare([{"text": "a mill"}, {"text": " "}], silo.Retrieval(only="passages"), None, like=data)
    assert [row["passage_ids"].tolist() for row in corpus] == [ids("passage: a mill")]
    titled = prepare(FLAT[:1], silo.Retrieval(passage_prefix="passage: "), ROBERTA)
    assert titled[0]["positive_ids"][0].tolist() == ids("passage: " + FLAT[0]["title"], MILL)

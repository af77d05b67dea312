"""Questions that are joined to a corpus by ids."""

import gzip
import json
import random
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.files.key_table import KeyTable
from support import commands, needs
from support.collections import beir_folder, by_name, collection, expected, judged, lines, ranked, teacher
from support.reference import ROBERTA
from support.texts import write

MADE = collection()
LISTS = ("positive_ids", "hard_negative_ids", "negative_ids")


@pytest.fixture
def folder(tmp_path):
    return beir_folder(MADE, tmp_path / "beir")


@pytest.fixture
def run(folder):
    return folder.parent / "run.txt"


def as_lists(row, names=LISTS):
    return [row["query_ids"].tolist(), *([ids.tolist() for ids in row[name]] for name in names)]


def test_a_key_table_equals_a_dict(tmp_path):
    draw = np.random.default_rng(0)
    keys = draw.integers(0, 2**64, 300_000, np.uint64)
    keys[1000:1100] = keys[5]
    table, absent = KeyTable.of(tmp_path, keys), draw.integers(0, 2**64, 1000, np.uint64)
    first = {key: at for at, key in reversed(list(enumerate(keys.tolist())))}
    assert table.first_numbers(np.append(keys, absent)).tolist() == [*map(first.get, keys.tolist()), *[-1] * 1000]
    (start,), (count,) = table.ranges(keys[5:6])
    assert table.numbers.array[start : start + count].tolist() == [5, *range(1000, 1100)]


def test_beirs_folder_with_chosen_ranks(prepare, folder, run):
    data = prepare(folder, silo.Retrieval(run=run, ranks=(3, 12)))
    assert by_name(data) == expected(MADE, 3, 12)
    assert data.origin(4) == (str(folder / "queries.jsonl"), 4)
    assert [record["text"] for record in data.records()] == [*MADE.queries.values()]


def test_cranfield_by_id_equals_the_joined_file_and_stores_the_corpus_once(prepare, tmp_path):
    folder = needs.shared("data/retrieval/cranfield")
    corpus = {each["_id"]: each for each in silo.read(folder / "corpus.jsonl") if each["text"]}
    positives, hard = {}, {}
    for query, _, passage, grade in map(str.split, (folder / "qrels.trec").read_text().splitlines()):
        positives.setdefault(query, {}).update({passage: int(grade)} if int(grade) > 0 else {})
    for query, _, passage, *_ in map(str.split, (folder / "bm25.run").read_text().splitlines()):
        hard.setdefault(query, []).append(passage)
    joined = [
        {
            "query": each["text"],
            "positive": [corpus[name] for name in sorted(own, key=lambda name: -own[name]) if name in corpus],
            "hard_negatives": [corpus[name] for name in hard[each["_id"]][:30] if name not in own],
        }
        for each in silo.read(folder / "queries.jsonl")
        for own in [positives[each["_id"]]]
    ]
    data = prepare(folder, silo.Retrieval(run=folder / "bm25.run", ranks=(1, 30)))
    theirs = prepare(joined, silo.Retrieval())
    assert [as_lists(row, LISTS[:2]) for row in data] == [as_lists(row, LISTS[:2]) for row in theirs]
    alone = prepare(folder / "corpus.jsonl", silo.Retrieval(only="passages"))
    stored, of_corpus = (sum(path.stat().st_size for path in own.path.rglob("*.arrow")) for own in (data, alone))
    assert stored < 1.2 * of_corpus and data.summary["passages_missing"] == 1


def test_on_cranfield_no_relevant_passage_is_a_negative(prepare):
    folder, relevant = needs.shared("data/retrieval/cranfield"), {}
    for query, _, passage, grade in map(str.split, (folder / "qrels.trec").read_text().splitlines()):
        relevant.setdefault(query, set()).update([passage] * (int(grade) > 0))
    data = prepare(folder, silo.Retrieval(run=folder / "bm25.run", max_positives=2))

    def share_that_meets_one(**options):
        met = []
        for batch in silo.Loader(data, batch_size=32, collate=silo.Passages(hard_negatives=7, **options)):
            for row, query in enumerate(batch.queries):
                assert batch.passages[row, 0] in relevant[query]
                met.append(not relevant[query].isdisjoint(np.delete(batch.passages, 8 * row)))
        assert len(met) == 225
        return np.mean(met)

    assert share_that_meets_one() == 0 and share_that_meets_one(distinct=False) > 0.5


def as_parquet(path, rows, names):
    pq.write_table(pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in rows]), path)
    return path


def shuffled(rows):
    return random.Random(0).sample(rows, len(rows))


def nested(rows):
    found = {}
    for query, passage, value in rows:
        found.setdefault(query, {})[passage] = value
    return found


TREC_QRELS = [(query, 0, passage, grade) for query, passage, grade in judged(MADE)]
TREC_RUN = [(query, "Q0", passage, 0, 50 - rank, "x") for query, passage, rank in ranked(MADE)]
QRELS = {
    "trec": lambda folder: lines(folder / "qrels", TREC_QRELS),
    "tabs": lambda folder: lines(folder / "qrels.tsv", TREC_QRELS, "\t"),
    "aligned": lambda folder: lines(folder / "qrels.txt", [*TREC_QRELS[:9], (), *TREC_QRELS[9:]], " \t "),
    "three columns": lambda folder: lines(folder / "qrels.tsv", judged(MADE), "\t"),
    "csv": lambda folder: lines(folder / "qrels.csv", [("qid", "docid", "relevance"), *judged(MADE)], ","),
    "windows": lambda folder: write(
        folder / "qrels.txt", lines(folder / "plain", TREC_QRELS).read_text().replace("\n", "\r\n").encode("utf-16")
    ),
    "parquet": lambda folder: as_parquet(folder / "q.parquet", judged(MADE), ["query-id", "corpus-id", "score"]),
    "nested": lambda folder: write(folder / "qrels.json", json.dumps(nested(judged(MADE)))),
}
RUNS = {
    "shuffled": lambda folder: lines(folder / "run", shuffled(TREC_RUN)),
    "gzip": lambda folder: write(folder / "run.gz", gzip.compress(lines(folder / "plain", TREC_RUN).read_bytes())),
    "ranks": lambda folder: lines(folder / "run.tsv", ranked(MADE), "\t"),
    "shuffled ranks": lambda folder: lines(folder / "run.tsv", shuffled(ranked(MADE)), "\t"),
    "whole scores": lambda folder: lines(folder / "run.tsv", [(*ids, 20 - rank) for *ids, rank in ranked(MADE)], "\t"),
    "colbert": lambda folder: lines(folder / "run.tsv", [(*row, 1 / row[2]) for row in ranked(MADE)], "\t"),
    "only ids": lambda folder: lines(folder / "run.tsv", [row[:2] for row in ranked(MADE)], "\t"),
    "header": lambda folder: lines(folder / "run.tsv", [("qid", "pid", "rank"), *shuffled(ranked(MADE))], "\t"),
}


@pytest.mark.parametrize("form", QRELS)
def test_each_form_of_judgments(prepare, folder, run, tmp_path, form):
    assert by_name(prepare(folder, silo.Retrieval(qrels=QRELS[form](tmp_path), run=run))) == expected(MADE)


@pytest.mark.parametrize("form", RUNS)
def test_each_form_of_run(prepare, folder, tmp_path, form):
    assert by_name(prepare(folder, silo.Retrieval(run=RUNS[form](tmp_path), ranks=(2, 9)))) == expected(MADE, 2, 9)


@pytest.mark.parametrize("option", ["triples", "qrels"])
def test_ms_marcos_files(tmp_path, bert, option):
    corpus = lines(tmp_path / "collection.tsv", [(name[1:], f'"{text}') for name, text in MADE.corpus.items()], "\t")
    queries = lines(tmp_path / "queries.tsv", [(name[1:], text) for name, text in MADE.queries.items()], "\t")
    triples = [(query[1:], own[0][1:], name[1:]) for query, (own, hard, _) in expected(MADE).items() for name in hard]
    given = f"--{option}", lines(tmp_path / "triples.tsv", shuffled(triples * 2), "\t")
    commands.run("retrieval", queries, "--corpus", corpus, *given, "-o", tmp_path / "out", "-t", bert)
    found = by_name(silo.open(tmp_path / "out"))
    assert sorted((query, own, name) for query, ([own], hard, _) in found.items() for name in hard) == sorted(triples)


def test_records_that_name_their_passages(prepare, tmp_path):
    corpus = write(tmp_path / "corpus.jsonl", [{"id": at, "text": f"heron {at}"} for at in range(9)])
    records = [
        {"query": "a", "pos": [1, "2"], "neg": [3, 2, 4], "pos_scores": [9, 8], "neg_scores": [1, 8, 2]},
        {"query": "b", "pos": 5, "neg": [{"docid": "6"}, 77], "pos_scores": 7, "neg_scores": [3, 0]},
    ]
    data = prepare(records, silo.Retrieval(corpus=corpus))
    found = [[row[name].tolist() for name in ("positive_rows", "hard_negative_rows")] for row in data]
    assert found == [[[1, 2], [3, 4]], [[5], [6]]] and data.summary["passages_missing"] == 1
    (batch,) = silo.Loader(data, batch_size=2, shuffle=False, collate=silo.Passages(positive="first"))
    assert batch.passages[1].tolist() == [5, 6] and batch["passage_scores"][1].tolist() == [7, 3]


def test_batches_name_their_passages_and_carry_the_teachers_scores(prepare, folder, run, monkeypatch):
    data = prepare(folder, silo.Retrieval(run=run, scores=folder.parent / "scores.tsv"))
    texts = {row["_id"]: row["passage_ids"].tolist() for row in data.corpus}
    loader, drawn = silo.Loader(data, max_tokens=900, collate=silo.Passages(hard_negatives=3, negatives=1)), []
    for batch in (*loader, *loader):
        assert batch["passage_input_ids"].size + batch["query_input_ids"].size <= 900
        for (row, place), name in np.ndenumerate(batch.passages):
            assert (name is not None) == batch["passage_mask"][row, place]
            if name:
                assert batch["passage_input_ids"][row, place, : len(texts[name])].tolist() == texts[name]
                assert batch["passage_scores"][row, place] == teacher(batch.queries[row], name)
        drawn += [(query, *own) for query, own in zip(batch.queries, batch.passages.tolist(), strict=True)]
    assert len({*drawn}) == 2 * len(data) and len({own[:2] for own in drawn}) > 1.4 * len(data)
    monkeypatch.setattr("silo.dataset.shards.resident.MAX_RESIDENT_BYTES", 0)  # As a large corpus is read.
    large = silo.Loader(silo.open(data.path), max_tokens=900, collate=silo.Passages(hard_negatives=3, negatives=1))
    assert [tuple(own) for batch in large for own in batch.passages] == [own[1:] for own in drawn[: len(data)]]


def test_a_passage_without_a_score_is_left_out_but_stays_relevant(prepare, folder, run, tmp_path):
    lacking = ("q0", expected(MADE)["q0"][0][0])
    pairs = [(query, name) for query in MADE.queries for name in MADE.corpus if (query, name) != lacking]
    scores = lines(tmp_path / "some.tsv", [(*pair, 1.5) for pair in pairs], "\t")
    data = prepare(folder, silo.Retrieval(run=run, scores=scores))
    assert lacking[1] not in by_name(data)["q0"][0] and data.summary["passages_unscored"] == 1
    loader = silo.Loader(data, batch_size=25, collate=silo.Passages(hard_negatives=20))
    assert not any(lacking[1] in batch.passages for batch in loader if "q0" in batch.queries)


def test_the_same_text_under_another_id_is_no_negative(prepare, tmp_path):
    corpus = write(tmp_path / "corpus.jsonl", [{"id": at, "text": text} for at, text in enumerate("aab")])
    data = prepare([{"query": "q", "pos": [0], "neg": [1, 2]}], silo.Retrieval(corpus=corpus))
    (batch,) = silo.Loader(data, batch_size=1, collate=silo.Passages(hard_negatives=2))
    assert batch.passages.tolist() == [[0, 2, None]]


def test_a_new_run_does_not_tokenize_the_corpus_again(prepare, folder, run, tmp_path):
    first = prepare(folder, silo.Retrieval(run=run), out=tmp_path / "one")
    (shard,) = first.corpus.path.glob("*.arrow")
    inode, other = shard.stat().st_ino, collection(seed=1)
    other.grades, new_run = MADE.grades, lines(tmp_path / "new.run", ranked(other))
    with pytest.raises(silo.OutputError, match=r"run was .*run.txt.*, now .*new.run"):
        prepare(folder, silo.Retrieval(run=new_run), out=first.path)
    again = prepare(folder, silo.Retrieval(run=new_run), out=first.path, overwrite=True)
    task = silo.Retrieval(qrels=folder / "qrels" / "train.tsv", run=new_run)
    beside = prepare(folder / "queries.jsonl", task, tokenizer=None, like=first.path)
    for data in (again, beside):
        assert by_name(data) == expected(other) and (data.corpus.path / shard.name).stat().st_ino == inode


def test_reruns_follow_edited_and_moved_files(prepare, folder, run, tmp_path):
    def again(inside=tmp_path):
        return prepare(inside / "beir", silo.Retrieval(run=inside / "run.txt"), out=inside / "out")

    before = again().summary
    assert again().summary | {"shards_reused": 0, "plan": 0} == before | {"plan": 0}
    shutil.copytree(tmp_path, moved := tmp_path.with_name(f"{tmp_path.name}-moved"))
    assert again(moved).summary["shards_reused"] == 1
    (folder / "corpus.jsonl").write_text("".join(reversed((folder / "corpus.jsonl").read_text().splitlines(True))))
    assert by_name(again()) == expected(MADE)
    in_training = again()
    lines(run, [row for row in ranked(MADE) if row[2] <= 5])
    assert by_name(again()) == expected(MADE, 1, 5) and by_name(in_training) == expected(MADE)


def test_workers_slices_and_portions_change_nothing(prepare, folder, run, tmp_path, divide, monkeypatch):
    task = silo.Retrieval(run=run, scores=folder.parent / "scores.tsv")
    digest = prepare(folder, task).summary["digest"]
    assert prepare(folder, task, workers=2).summary["digest"] == digest
    assert not prepare(folder, task, out=tmp_path / "array", slice="1/2")["published"]
    assert prepare(folder, task, out=tmp_path / "array", slice="0/2")["digest"] == digest
    divide(400, 200)
    monkeypatch.setattr("silo.tasks.passages.by_id._LINKS_AT_ONCE", 300)
    assert prepare(folder, task).summary["digest"] == digest


def test_missing_ids_are_counted_or_refused(prepare, folder, tmp_path):
    few = lines(tmp_path / "few", [*TREC_QRELS, ("q0", 0, "d999", 1), ("q999", 0, "d1", 1)])
    summary = prepare(folder, silo.Retrieval(qrels=few)).summary
    assert (summary["passages_missing"], summary["queries_missing"]) == (1, 1)
    others = lines(tmp_path / "others", [(query, 0, name.upper(), 1) for query, name, _ in judged(MADE)])
    with pytest.raises(silo.InputError, match=r"100 of 100 ids .* The first is 'D\d+', in .*others, line 1\."):
        prepare(folder, silo.Retrieval(qrels=others))
    with pytest.raises(silo.InputError, match="use these questions' ids"):
        prepare(folder, silo.Retrieval(qrels=lines(tmp_path / "asked", [("other", 0, "d1", 1)])))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("q0 0 d1 1\nq0 0 d2\n", "line 2: expected 4 columns"),
        ("q0 0 d1 1\n\nq0 0 d2 nan\n", "line 3: expected a number in column 4"),
        ("q0 Q0 d1 1 2.5 x\n", "expected lines of QUERY 0 PASSAGE GRADE"),
        ("qid\tpid\tverdict\nq0\td1\t0\n", "line 2: expected the field 'score'"),
        ("", "it is empty"),
    ],
)
def test_bad_judgments_are_named(prepare, folder, tmp_path, content, message):
    with pytest.raises(silo.InputError, match=message):
        prepare(folder, silo.Retrieval(qrels=write(tmp_path / "bad.tsv", content)))


def test_what_is_ambiguous_is_refused(prepare, folder, tmp_path):
    shutil.copy(folder / "qrels" / "train.tsv", folder / "qrels" / "test.tsv")
    with pytest.raises(silo.InputError, match=r"several splits. Choose one with qrels=.*test.tsv"):
        prepare(folder, silo.Retrieval())
    twice = write(tmp_path / "twice.jsonl", [{"id": 7, "text": "a"}, {"id": "7", "text": "b"}])
    with pytest.raises(silo.InputError, match=r"record 0 of .* and .*record 1 of .* have the same id"):
        prepare([{"query": "q", "pos": 7}], silo.Retrieval(corpus=twice))


def test_a_prepared_corpus_must_suit(prepare, folder):
    corpus = prepare(folder, silo.Retrieval(only="passages", keep="_id", max_passage_length=9))
    assert prepare(folder, silo.Retrieval(corpus=corpus))._view.options["max_passage_length"] == 9
    with pytest.raises(silo.OptionError, match="max_passage_length 9, and not 30"):
        prepare(folder, silo.Retrieval(corpus=corpus, max_passage_length=30))
    with pytest.raises(silo.OptionError, match="another tokenizer"):
        prepare(folder, silo.Retrieval(corpus=corpus), ROBERTA)


def test_like_passes_on_no_judgments_and_a_folders_own_corpus_wins(prepare, folder, tmp_path):
    training, other = prepare(folder, silo.Retrieval()), collection(seed=1)
    with pytest.raises(silo.InputError, match="Name their file with qrels="):
        prepare(folder / "queries.jsonl", tokenizer=None, like=training)
    data = prepare(beir_folder(other, tmp_path / "other" / "beir"), tokenizer=None, like=training)
    assert data.corpus.summary["digest"] != training.corpus.summary["digest"]


def test_filters_reach_the_corpus_and_leave_ids_alone(prepare, tmp_path):
    corpus = write(tmp_path / "corpus.jsonl", [{"id": "ann@mill.org", "text": "write to ann@mill.org"}])
    data = prepare([{"query": "who", "pos": "ann@mill.org"}], silo.Retrieval(corpus=corpus), filter="pii")
    assert "example" in data.decode(0, "positive_ids")[0]


def test_derived_and_mixed_data_keep_their_corpus(prepare, folder, run, tmp_path):
    data = prepare(folder, silo.Retrieval(run=run))
    parts = silo.split(silo.dedup(data, tmp_path / "distinct"), tmp_path / "parts", parts={"train": 0.8, "dev": 0.2})
    shutil.rmtree(data.path)
    assert by_name(parts["train"]) | by_name(parts["dev"]) == expected(MADE)
    corpus = write(tmp_path / "other.jsonl", [{"docid": "x", "text": "kite"}])
    other = prepare([{"query": "what flies", "pos": "x"}], silo.Retrieval(corpus=corpus))
    batches = silo.Loader(silo.mix({"a": parts["dev"], "b": other}), batch_size=9)
    assert [batch.passages[batch.sources.index("b"), 0] for batch in batches if "b" in batch.sources] == ["x"]
    assert "positive_ids, the first" in commands.run("inspect", parts["dev"].path, "--rows", 1).stdout
    assert pa.table(parts["dev"])["positive_rows"].to_pylist() == [
        own.tolist() for own in parts["dev"]["positive_rows"]
    ]


def test_dedup_keeps_a_question_that_has_other_positives(prepare, folder, tmp_path):
    records = [{"query": "what do herons eat", "pos": name} for name in ("d1", "d2", "d1")]
    data = prepare(records, silo.Retrieval(corpus=folder / "corpus.jsonl"))
    assert [own.tolist() for own in silo.dedup(data, tmp_path / "distinct")["positive_rows"]] == [[1], [2]]


@pytest.mark.parametrize(
    "scores",
    [{"pos_scores": [3.5], "neg_scores": [1, -2]}, {"scores": [3.5, 1, -2]}, {"label": [3.5, 1, -2]}],
    ids=str,
)
def test_a_joined_files_scores_follow_their_passages(prepare, scores):
    data = prepare([{"query": "q", "pos": ["heron"], "neg": ["kite", "mill"]} | scores], silo.Retrieval())
    for batch in (next(iter(silo.Loader(data, batch_size=1, seed=seed))) for seed in range(6)):
        texts = data.decode(batch["passage_input_ids"][0], skip_special_tokens=True)
        assert batch["passage_scores"][0].tolist() == [{"heron": 3.5, "kite": 1, "mill": -2}[text] for text in texts]


def test_scores_of_another_number_than_the_passages_are_bad(prepare):
    with pytest.raises(silo.InputError, match="'neg_scores': expected a score for each of 2 passages"):
        prepare(
            [{"query": "q", "pos": ["a"], "neg": ["b", "c"], "pos_scores": [1], "neg_scores": [1]}], silo.Retrieval()
        )


def test_verify_checks_the_corpus_too(prepare, folder):
    data = prepare(folder, silo.Retrieval())
    assert "its corpus" in commands.run("verify", data.path).stdout
    shard = next((data.path / "corpus").glob("*.arrow"))
    content = bytearray(shard.read_bytes())
    content[len(content) // 2] ^= 1
    shard.unlink()
    shard.write_bytes(content)
    assert shard.name in commands.run("verify", data.path, status=1).stderr


def test_files_that_give_the_questions_nothing_are_refused(prepare, folder, run, tmp_path):
    other = lines(tmp_path / "other.run", [(f"x{query}", passage, rank) for query, passage, rank in ranked(MADE)])
    for options, message in (
        ({"run": other}, "none of the questions that are judged"),
        ({"scores": other}, "none of the questions that are judged"),
        ({"run": run, "ranks": (30, 40)}, "ranks 20 passages at most"),
        (
            {"qrels": lines(tmp_path / "bm25.tsv", [(*pair, 1 / at) for at, (*pair, _) in enumerate(ranked(MADE), 2)])},
            "a run's scores",
        ),
    ):
        with pytest.raises(silo.InputError, match=message):
            prepare(folder, silo.Retrieval(**options))
    with pytest.warns(silo.SiloWarning, match="nothing for 23 of 25 judged questions"):
        prepare(folder, silo.Retrieval(run=lines(tmp_path / "part.run", ranked(MADE)[:40])))

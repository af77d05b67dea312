"""A small made-up collection for retrieval, and the forms in which its files come."""

import random
from types import SimpleNamespace

from support.texts import sentence, write


def collection(passages=120, queries=25, ranked=20, seed=0):
    draw = random.Random(seed)
    corpus = {f"d{at}": f"{sentence(draw, 12)} {at}" for at in range(passages)}
    asked = {f"q{at}": f"{sentence(draw, 4)} {at}" for at in range(queries)}
    grades = {query: dict(zip(draw.sample([*corpus], 4), (1, 2, 1, 0), strict=True)) for query in asked}
    runs = {query: draw.sample([*corpus], ranked) for query in asked}
    return SimpleNamespace(corpus=corpus, queries=asked, grades=grades, runs=runs)


def lines(path, rows, delimiter=" "):
    return write(path, "".join(delimiter.join(map(str, row)) + "\n" for row in rows))


def judged(made):
    return [(query, passage, grade) for query, own in made.grades.items() for passage, grade in own.items()]


def ranked(made):
    return [(query, passage, rank) for query, own in made.runs.items() for rank, passage in enumerate(own, 1)]


def teacher(query, passage):
    return int(query[1:]) / 4 - int(passage[1:]) / 8


def beir_folder(made, folder):
    """Writes BEIR's layout. Beside the folder go a TREC run and a teacher's scores for every pair."""
    write(folder / "corpus.jsonl", [{"_id": name, "title": "", "text": text} for name, text in made.corpus.items()])
    write(folder / "queries.jsonl", [{"_id": name, "text": text} for name, text in made.queries.items()])
    lines(folder / "qrels" / "train.tsv", [("query-id", "corpus-id", "score"), *judged(made)], "\t")
    lines(folder.parent / "run.txt", [(query, "Q0", name, rank, -rank / 7, "x") for query, name, rank in ranked(made)])
    pairs = ((query, passage) for query in made.queries for passage in made.corpus)
    lines(folder.parent / "scores.tsv", [(*pair, teacher(*pair)) for pair in pairs], "\t")
    return folder


def by_name(data):
    """Gives for each question's id the ids of its positives, its hard negatives and its others."""
    (field,) = {*data.corpus.column_names} - {"passage_ids"}
    names, lists = data.corpus[field], ("positive_rows", "hard_negative_rows", "negative_rows")
    return {row["query_id"]: [[names[at] for at in row[column]] for column in lists] for row in data}


def expected(made, first=1, last=None):
    found = {}
    for query, grades in made.grades.items():
        positives = sorted((name for name in grades if grades[name] > 0), key=lambda name: -grades[name])
        hard = [name for name in made.runs[query][first - 1 : last] if name not in positives]
        found[query] = [positives, hard, [name for name in grades if not grades[name] and name not in hard]]
    return found

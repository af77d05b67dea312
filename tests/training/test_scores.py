"""A model that is always right or always wrong gets the score that an outside scorer gives it on the raw file."""

import csv
import json
import string
import unicodedata

import numpy as np
import pytest

import silo
from support import needs
from support.reference import T5, XLMR

pytestmark = pytest.mark.torch  # The scorers are installed beside it.
RIGHT_OR_WRONG = pytest.mark.parametrize("is_right", [True, False], ids=["right", "wrong"])


def of_rows(data, values):
    return [values[data.origin(row)[1]] for row in range(len(data))]


@RIGHT_OR_WRONG
def test_classes(prepare, is_right):
    metrics, source = needs.module("sklearn.metrics"), needs.shared("data/classify/banking77_test.csv")
    gold = [row["category"] for row in csv.DictReader(source.open(newline=""))]
    said = gold if is_right else gold[40:] + gold[:40]
    train = prepare(source, silo.Text(label="category", max_length=12, overflow="drop", min_length=6))
    test = prepare(source, tokenizer=None, like=train)
    found = list(test.predictions(np.eye(77)[[test.labels["label"].index(name) for name in of_rows(test, said)]]))
    assert [one["label"] for one in found] == gold
    assert metrics.f1_score(gold, [one["prediction"] for one in found], average="macro") == is_right
    found = list(train.predictions(of_rows(train, said)))
    assert [one["label"] for one in found] == gold
    assert sum(one["label"] == one["prediction"] for one in found) == len(train) * is_right < len(gold) / 2


@RIGHT_OR_WRONG
@pytest.mark.parametrize("kind", ["number", "multi"])
def test_pairs_with_numbers_or_several_labels(prepare, tmp_path, kind, is_right):
    metrics = needs.module("sklearn.metrics")
    rows = [line.split("\t") for line in needs.shared("data/pairs/stsb_dev.tsv").read_text().splitlines()[1:]]
    gold = [float(row[9]) if kind == "number" else sorted({row[1], row[3]}) for row in rows]
    records = [{"a": row[7], "b": row[8], "label": label} for row, label in zip(rows, gold, strict=True)]
    train = prepare(records, silo.Pairs(fields=["a", "b"], label="label", max_length=40, overflow="drop"))
    test = prepare(records, tokenizer=None, like=train)
    assert len(train) < len(test) == len(records)
    if kind == "number":
        found = list(test.predictions([[label + 2 * (not is_right)] for label in gold]))
        score = metrics.mean_absolute_error(gold, [one["prediction"] for one in found])
        assert score == pytest.approx(2 * (not is_right))
    else:
        logits = [[0.5 if (name in own) == is_right else -0.5 for name in test.labels["label"]] for own in gold]
        found = list(test.predictions(logits))
        as_bits = needs.module("sklearn.preprocessing").MultiLabelBinarizer().fit(gold).transform
        assert (
            metrics.f1_score(as_bits(gold), as_bits([one["prediction"] for one in found]), average="micro") == is_right
        )
    assert [one["label"] for one in found] == gold


@RIGHT_OR_WRONG
def test_entities(prepare, is_right):
    f1, source = needs.module("seqeval.metrics").f1_score, needs.shared("data/ner/wikigold.conll.txt")
    blocks = (block.splitlines() for block in source.read_text().strip().split("\n\n") if "-DOCSTART-" not in block)
    gold = [[line.split()[-1] for line in lines] for lines in blocks]
    train = prepare(source, silo.Words(max_length=20))

    def score(data):
        found = list(data.predictions([row["tag"] if is_right else ["O"] * len(row["tag"]) for row in data]))
        assert [one["tag"] for one in found] == gold
        return f1(gold, [one["prediction"] for one in found], zero_division=0)

    assert score(prepare(source, tokenizer=None, like=train)) == is_right
    assert 0.5 * is_right <= score(train) <= 0.9 * is_right


@RIGHT_OR_WRONG
def test_trees(prepare, tmp_path, is_right):
    conllu, source = needs.module("conllu"), needs.shared("data/conllu/de_gsd-ud-dev.conllu")

    def heads(path):
        return [word["head"] for tree in conllu.parse(path.read_text()) for word in tree if isinstance(word["id"], int)]

    def score(data):
        data.write_conllu(
            tmp_path / "out.conllu", head=[row["head"] if is_right else np.arange(len(row["head"])) + 1 for row in data]
        )
        return sum(ours == theirs for ours, theirs in zip(heads(tmp_path / "out.conllu"), heads(source), strict=True))

    train = prepare(source, silo.Words(max_length=24, unknown_labels="ignore"))
    assert score(prepare(source, tokenizer=None, like=train)) == len(heads(source)) * is_right
    assert score(train) == sum(len(row["head"]) for row in train) * is_right < len(heads(source)) / 2


@RIGHT_OR_WRONG
def test_translations(prepare, is_right):
    bleu = needs.module("sacrebleu").corpus_bleu
    files = [needs.shared(f"data/news/newstest2019.{language}") for language in ("en", "rus")]
    sources, gold = (file.read_text().splitlines() for file in files)
    said = gold if is_right else sources
    train = prepare(files, silo.Parallel(max_length=24, max_ratio=3), T5)
    test = prepare(files, tokenizer=None, like=train)
    found = list(test.predictions(of_rows(test, said)))
    ours = bleu([one["prediction"] for one in found], [[one["target"] for one in found]])
    assert ours.score == bleu(said, [gold]).score == pytest.approx(100 * is_right, abs=2)
    assert [one["target"] for one in train.predictions(of_rows(train, said))] == [one["target"] for one in found]


@pytest.mark.parametrize(
    "say", [str, lambda _: "zzz", lambda text: text[: len(text) // 2]], ids=["right", "wrong", "half"]
)
@pytest.mark.parametrize("language", ["en", "zh"])
def test_answers(prepare, tmp_path, language, say):
    squad = needs.module("torchmetrics.functional.text").squad
    articles = json.loads(needs.shared(f"data/qa/xquad.{language}.json").read_text())["data"]
    questions = [each for article in articles for paragraph in article["paragraphs"] for each in paragraph["qas"]]
    for question in questions[::10]:
        question["answers"][0]["text"] += " not in the context"
    (tmp_path / "dev.json").write_text(json.dumps({"data": articles}))
    data = prepare(tmp_path / "dev.json", silo.QA(), XLMR)
    gold = {question["id"]: question["answers"][0]["text"] for question in questions}
    said, asked = {key: say(text) for key, text in gold.items()}, set(data["id"])

    def spaced(text):
        """As MLQA reads Chinese. SQuAD's own steps then have no article to remove."""
        if language == "en":
            return text
        text = text.translate(str.maketrans("", "", string.punctuation))
        letters = (each for each in text if not unicodedata.category(each).startswith("P"))
        return " ".join(
            f"x{word}" for word in "".join(f" {each} " if "一" <= each <= "龥" else each for each in letters).split()
        )

    assert len(asked) == len(questions) * 0.9
    targets = [{"id": key, "answers": {"text": [spaced(text)], "answer_start": [0]}} for key, text in gold.items()]
    for keys in (gold, asked):
        scores = squad([{"id": key, "prediction_text": spaced(said[key])} for key in keys], targets)
        expected = {name: score.item() for name, score in scores.items()}
        assert data.score_answers({key: said[key] for key in keys}) == pytest.approx(expected, abs=0.01)

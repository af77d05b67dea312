"""Questions and sequence pairs, against transformers' own preparation."""

import functools
import json
import os

import numpy as np
import pytest

import silo
from support import needs
from support.reference import ROBERTA, T5, THREE

pytestmark = pytest.mark.torch
ARTICLE_STEP = 1 if os.environ.get("SILO_TESTS_ALL_DATA") else 8
FILES = ["squad2_dev_half", "xquad.en", "xquad.hi", "xquad.th", "xquad.zh"]


@functools.lru_cache(1)
def auto(model):
    return needs.module("transformers").AutoTokenizer.from_pretrained(model)


def expected_positions(window, one, tokenizer):
    """Of the tokens that overlap the first answer, if the window has them all."""
    if not one["answers"]:
        return 0, 0
    text, start = one["answers"][0]["text"], one["answers"][0]["answer_start"]
    start, end = start + len(text) - len(text.lstrip()), start + len(text.rstrip())

    def overlapping(encoding, side):
        tokens = enumerate(zip(encoding.offsets, encoding.sequence_ids, strict=True))
        return [at for at, ((low, high), own) in tokens if own == side and high > start and low < end]

    found = overlapping(window, 1)
    is_whole = found and len(found) == len(overlapping(tokenizer(one["context"]).encodings[0], 0))
    return (found[0], found[-1]) if is_whole else (0, 0)


@pytest.mark.parametrize("model", THREE)
def test_windows_positions_and_gold_answers(prepare, model):
    tokenizer = auto(model)
    for name in FILES:
        articles = json.loads(needs.shared(f"data/qa/{name}.json").read_text())["data"][::ARTICLE_STEP]
        paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
        asked = [one | {"context": paragraph["context"]} for paragraph in paragraphs for one in paragraph["qas"]]
        # transformers cuts no question, and some in Hindi take 300 of RoBERTa's pieces.
        length = 640 if model == ROBERTA and name in ("xquad.hi", "xquad.th") else 384
        data = prepare(articles, silo.QA(max_length=length, max_question_length=500), model, allow_unknown=True)
        sides = [one["question"].lstrip() for one in asked], [one["context"] for one in asked]
        theirs = tokenizer(
            *sides, truncation="only_second", max_length=length, stride=128, return_overflowing_tokens=True
        )
        rows = list(data)
        for row, window, number in zip(rows, theirs.encodings, theirs["overflow_to_sample_mapping"], strict=True):
            assert (row["input_ids"].tolist(), row["id"]) == (window.ids, asked[number]["id"])
            assert row["token_type_ids"].tolist() == (
                window.type_ids if "token_type_ids" in theirs else [0] * len(window)
            )
            assert (row["start_position"], row["end_position"]) == expected_positions(window, asked[number], tokenizer)
        logits = [
            [np.arange(len(row["input_ids"])) == row[f"{end}_position"] for row in rows] for end in ("start", "end")
        ]
        answers, held = (
            data.answers(*logits, max_answer_length=length),
            {row["id"] for row in rows if row["start_position"]},
        )
        gold = {one["id"]: one["answers"][0]["text"].strip() if one["answers"] else "" for one in asked}
        # An answer may begin or end inside a token.
        assert [(gold[key], answers[key]) for key in held if gold[key] not in answers[key]] == []
        assert len(held) >= 0.99 * sum(map(bool, gold.values())) and not any(
            answers[key] for key in gold if not gold[key]
        )
        print(model, name, len(rows), "rows;", f"{np.mean([answers[key] == gold[key] for key in gold]):.3f} exact")


def test_t5_with_text_target(prepare):
    files = [needs.shared(f"data/news/newstest2019.{language}") for language in ("en", "de")]
    sources, targets = (file.read_text().rstrip("\n").split("\n") for file in files)
    data = prepare(
        files, silo.Parallel(prefix="translate English to German: ", max_length=48, max_target_length=24), T5
    )
    prompts = [f"translate English to German: {text}" for text in sources]
    assert [row["source_ids"].tolist() for row in data] == auto(T5)(prompts, max_length=48, truncation=True).input_ids
    assert [row["target_ids"].tolist() for row in data] == auto(T5)(
        text_target=targets, max_length=24, truncation=True
    ).input_ids


@pytest.mark.parametrize(
    ("kind", "source", "target", "options"),
    [
        ("Nllb", "eng_Latn", "fra_Latn", {}),
        ("Nllb", "eng_Latn", "fra_Latn", {"legacy_behaviour": True}),
        ("MBart", "de_DE", "ro_RO", {}),
        ("MBart50", "de_DE", "ro_RO", {}),
    ],
)
def test_each_side_gets_its_language(prepare, tmp_path, kind, source, target, options):
    """With transformers' classes for these models, on a vocabulary of letters."""
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *"▁abcdefghijklmnopqrstuvwxyz"]
    vocabulary = (
        {piece: at for at, piece in enumerate(pieces)} if kind == "Nllb" else [(piece, -1.0) for piece in pieces]
    )
    tokenizer = getattr(needs.module("transformers"), f"{kind}Tokenizer")(vocab=vocabulary, **options)
    tokenizer.save_pretrained(tmp_path / "saved")
    records, saved = [{"source": "one cat", "target": "un chat"}], tmp_path / "saved"
    for task in (silo.Parallel(), silo.Parallel(source_lang=source)):
        with pytest.raises(silo.OptionError, match="it needs that of both sides"):
            prepare(records, task, saved)
    with pytest.raises(silo.OptionError, match=f"target_lang: expected one of the language codes .* '{target}'"):
        prepare(records, silo.Parallel(source_lang=source, target_lang=target[:-1]), saved)
    data = prepare(records, silo.Parallel(source_lang=source, target_lang=target, max_length=6), saved)
    tokenizer.src_lang, tokenizer.tgt_lang = source, target
    theirs = tokenizer("one cat", text_target="un chat", max_length=6, truncation=True)
    for each in (
        data,
        prepare(records, None, None, like=data),
        prepare(records, silo.Parallel(max_length=6), tokenizer),
    ):
        assert (each[0]["source_ids"].tolist(), each[0]["target_ids"].tolist()) == (
            theirs["input_ids"],
            theirs["labels"],
        )

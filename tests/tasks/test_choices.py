"""Multiple choice, and the batches that join a question to each of several texts."""

import numpy as np
import pytest

import silo
from support import needs
from support.reference import BERT, ROBERTA, tokenizer_file
from support.texts import write

CHOICES = ["fish", "small stones", "hay"]
LAYOUTS = {
    "mmlu": {"question": "Herons eat", "choices": CHOICES, "answer": 1},
    "hellaswag": {"ctx": "Herons eat", "endings": CHOICES, "label": "1"},
    "race": {"article": "Herons", "question": "eat", "options": CHOICES, "answer": "B"},
    "arc": {"question": "Herons eat", "choices": {"text": CHOICES, "label": ["1", "2", "3"]}, "answerKey": "2"},
    "columns": {"question": "Herons eat", **dict(zip("ABC", CHOICES, strict=True)), "D": "", "answer": "b"},
    "text": {"question": "Herons eat", "options": CHOICES, "answer": "small stones"},
}


def reference(model, question, texts, max_length=None):
    tokenizer = needs.module("tokenizers").Tokenizer.from_file(str(tokenizer_file(model)))
    if max_length:
        tokenizer.enable_truncation(max_length)
    return [tokenizer.encode(question, text) for text in texts]


def unpadded(batch, name="input_ids", row=0):
    return [own[mask > 0].tolist() for own, mask in zip(batch[name][row], batch["attention_mask"][row], strict=True)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_tokenizers_own_pairs(prepare, layout):
    (batch,) = silo.Loader(prepare([LAYOUTS[layout]], silo.Choices()), batch_size=2)
    pairs = reference(BERT, "Herons eat", CHOICES)
    assert unpadded(batch) == [pair.ids for pair in pairs] and batch["labels"].tolist() == [1]
    assert unpadded(batch, "token_type_ids") == [pair.type_ids for pair in pairs]


def test_swags_and_mmlus_tables(prepare, tmp_path):
    swag = write(tmp_path / "swag.csv", "sent1,sent2,ending0,ending1,label\nIt rains.,A heron,waits.,sings.,0\n")
    (batch,) = silo.Loader(prepare(swag, silo.Choices(), ROBERTA), batch_size=1)
    assert unpadded(batch) == [
        pair.ids for pair in reference(ROBERTA, "It rains.", ["A heron waits.", "A heron sings."])
    ]
    mmlu = write(tmp_path / "mmlu.csv", '"Two, and two?",3,4,5,6,B\nOne less?,3,4,5,6,A\n')
    assert prepare(mmlu, silo.Choices(), no_header=True)["label"].tolist() == [1, 0]


def test_answers_that_could_be_read_two_ways_or_count_from_one_are_refused(prepare):
    with pytest.raises(silo.InputError, match=r'answer_kind="index" or answer_kind="text"'):
        prepare([{"question": "1 + 0", "choices": ["1", "2", "3"], "answer": "1"}], silo.Choices())
    records = [LAYOUTS["mmlu"] | {"answer": 1 + at % 3} for at in range(9)]
    with pytest.raises(silo.InputError, match="places from 0"):
        prepare(records, silo.Choices())
    with pytest.raises(silo.InputError, match="place from 0 of one of 3 choices, got 3"):
        prepare(records, silo.Choices(answer_kind="index"), on_bad="skip")


def test_batches_have_one_number_of_choices_and_predictions_lead_back(prepare):
    records = [{"question": f"q {at}", "choices": CHOICES[: 2 + at % 2], "answer": at % 2 or None} for at in range(8)]
    data = prepare(records, silo.Choices())
    batches = list(silo.Loader(data, batch_size=8))
    assert sorted((batch["input_ids"].shape[:2], batch.targets) for batch in batches) == [((4, 2), 0), ((4, 3), 4)]
    found = list(data.predictions(np.tile([0.0, 1.0, 2.0], (8, 1))))
    assert [(each["label"], each["prediction"]) for each in found] == [(None, 1), (1, 2)] * 4


def test_every_pair_fits_and_the_cut_is_counted(prepare):
    data = prepare(
        [{"question": "heron " * 30, "choices": ["a", "mill " * 30], "answer": 0}], silo.Choices(max_length=13)
    )
    assert list(map(len, unpadded(next(iter(silo.Loader(data, batch_size=1)))))) == [9, 13]
    assert data.summary["tokens_cut"] == 50


@pytest.mark.parametrize("model", [BERT, ROBERTA])
@pytest.mark.parametrize("max_length", [None, 12])
def test_a_rerankers_pairs_are_the_tokenizers_own(prepare, model, max_length):
    question, texts = "What do herons eat?", ["Herons eat fish, frogs and now and then a vole.", "Bees dance."]
    data = prepare([{"query": question, "pos": texts[0], "neg": texts[::-1]}], silo.Retrieval(), model)
    (batch,) = silo.Loader(data, max_tokens=99, collate=silo.Reranking(hard_negatives=2, max_length=max_length))
    assert unpadded(batch) == [pair.ids for pair in reference(model, question, [*texts, ""], max_length)]
    assert batch["passage_mask"].tolist() == [[1, 1, 0]] and batch["labels"].tolist() == [0]


def test_answers_in_a_field_that_is_not_read_are_not_lost(prepare):
    records = [{"question": "Who waits?", "choices": ["a heron", "a bee"], "correct": "A"}]
    with pytest.raises(silo.InputError, match="found 'question', 'choices', 'correct'"):
        prepare(records, silo.Choices())
    assert prepare(records, silo.Choices(fields=["question", "choices", "correct"]))["label"].tolist() == [0]

"""Filling in the middle, span corruption and masks on joined texts: each can be undone, and loses nothing."""

import random
from collections import Counter

import numpy as np
import pytest

import silo
from support.reference import BERT, GPT2, ROBERTA, T5, edited
from support.texts import sentence

TEXTS = [sentence(random.Random(at), 90 if at % 5 else 1) for at in range(120)]
MARKERS = ("<fim_prefix>", "<fim_suffix>", "<fim_middle>")
PREFIX, SUFFIX, MIDDLE, EOS = 50257, 50258, 50259, 50256


@pytest.fixture
def code(prepare, tmp_path):
    def add_markers(config):
        first = config["added_tokens"][0]
        config["added_tokens"] += [first | {"id": PREFIX + at, "content": name} for at, name in enumerate(MARKERS)]

    tokenizer = edited(GPT2, tmp_path / "tokenizer", add_markers)
    return prepare(TEXTS, silo.Text(), tokenizer)


def pieces_of(batch):
    for ids, documents in zip(batch["input_ids"], batch.documents, strict=True):
        yield from (ids[documents == number].tolist() for number in range(documents.max() + 1))


def put_back(ids):
    """Gives a piece in its own order, and whether its suffix came first."""
    if PREFIX not in ids:
        assert not {SUFFIX, MIDDLE} & {*ids}
        return [token for token in ids if token != EOS], None
    suffix, middle = ids.index(SUFFIX), ids.index(MIDDLE)
    assert ids[0] == PREFIX and suffix < middle and ids[-1] == EOS
    return ids[1:suffix] + ids[middle + 1 : -1] + ids[suffix + 1 : middle], suffix == 1


@pytest.mark.parametrize("pack", [None, 64])
def test_each_texts_three_parts_are_in_one_sequence(code, pack):
    loader = silo.Loader(code, batch_size=4, shuffle=False, collate=silo.FillInMiddle(pack))
    batches = list(loader)
    pieces, orders = zip(*(put_back(piece) for batch in batches for piece in pieces_of(batch)), strict=True)
    assert [token for piece in pieces for token in piece] == [token for row in code for token in row["input_ids"]]
    assert 0.35 < orders.count(None) / len(orders) < 0.65 and min(Counter(orders).values()) > 10
    for batch in batches:
        assert batch.targets == (batch["labels"][:, 1:] != -100).sum()
        assert batch["input_ids"].shape[1] == (pack or batch["attention_mask"].sum(axis=1).max())
    assert next(iter(loader))["input_ids"].tolist() != batches[0]["input_ids"].tolist()


def test_all_pieces_can_be_rearranged_and_none_outgrows_the_limit(code):
    for batch in silo.Loader(code, batch_size=4, collate=silo.FillInMiddle(64, rate=1)):
        assert all(PREFIX in piece or piece == [EOS] for piece in pieces_of(batch))
    longest = max(len(row["input_ids"]) for row in code)
    loader = silo.Loader(code, batch_size=4, collate=silo.FillInMiddle(rate=1, max_length=longest))
    assert max(batch["input_ids"].shape[1] for batch in loader) == longest


def test_a_tokenizer_without_the_tokens_is_named(prepare):
    data = prepare(TEXTS, silo.Text(), GPT2)
    for collate, message in ((silo.FillInMiddle(), "markers="), (silo.SpanCorruption(), "<extra_id_0>")):
        with pytest.raises(silo.DatasetError, match=message):
            silo.Loader(data, batch_size=1, collate=collate)


def restored(inputs, labels):
    inputs, labels = inputs.tolist(), [label for label in labels.tolist() if label >= 0]
    assert inputs.pop() == labels.pop() == 1
    starts = [at for at, token in enumerate(labels) if token >= 32000]
    assert [labels[at] for at in starts] == [32099 - number for number in range(len(starts))]
    spans = {labels[start]: labels[start + 1 : end] for start, end in zip(starts, [*starts[1:], None], strict=True)}
    assert all(spans.values())
    return [each for token in inputs for each in spans.get(token, [token])], [*map(len, spans.values())]


@pytest.mark.parametrize("pack", [None, 512])
def test_corrupted_spans_give_the_text_back(prepare, pack):
    data, tokens, spans = prepare(TEXTS, silo.Text(), T5), [], []
    batches = list(silo.Loader(data, batch_size=2, shuffle=False, collate=silo.SpanCorruption(pack)))
    for batch in batches:
        assert batch.targets == (batch["labels"] != -100).sum()
        for ids, mask, labels in zip(batch["input_ids"], batch["attention_mask"], batch["labels"], strict=True):
            own, lengths = restored(ids[mask > 0], labels)
            tokens, spans = tokens + own + [1] * (pack is None), spans + lengths
    assert tokens == [token for row in data for token in row["input_ids"]]
    assert sum(spans) / len(tokens) == pytest.approx(0.15, abs=0.01)
    assert np.mean(spans) == pytest.approx(3, abs=0.4)
    if pack:  # These are T5's own lengths.
        assert batches[0]["attention_mask"].all() and batches[0]["labels"].shape == (2, 114)


@pytest.mark.parametrize("model", [BERT, ROBERTA])
def test_masks_on_joined_texts(prepare, model):
    data, tokens, masked = prepare(TEXTS, silo.Text(), model), [], 0
    opening, closing = data[0]["input_ids"][[0, -1]]
    for batch in silo.Loader(data, batch_size=3, shuffle=False, collate=silo.Masked(pack=64)):
        is_target = batch["labels"] != -100
        assert batch.targets == is_target.sum() and not np.isin(batch["labels"], [opening, closing]).any()
        masked += batch.targets
        for ids, mask in zip(
            np.where(is_target, batch["labels"], batch["input_ids"]), batch["attention_mask"], strict=True
        ):
            first, *text, last = ids[mask > 0].tolist()
            assert (first, last, len(ids)) == (opening, closing, 64)
            tokens += text
    assert tokens == [token for row in data for token in row["input_ids"][1:]]
    assert masked / (len(tokens) - len(data)) == pytest.approx(0.15, abs=0.01)

"""Causal(pack=N): plain joining, with the sequences shuffled."""

from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import silo
from silo.dataset import interleaving, order
from silo.dataset.shards import resident
from silo.loader import blocks, joined
from support.batches import plain
from support.needs import shared
from support.reference import GPT2, SMOLLM
from support.texts import sentences

EOS = 50256


@pytest.fixture
def _small_pools(monkeypatch):
    for module in (blocks, joined, order):
        monkeypatch.setattr(module, "POOL_UNITS", 11)
    monkeypatch.setattr(order, "_LEAST_POOL_UNITS", 3)
    monkeypatch.setattr(joined, "_SHUFFLED_AT_ONCE", 5)
    monkeypatch.setattr(interleaving, "_SLAB_TURNS", 7)


def counting(prepare, lengths, first=0):
    """Texts in which no token comes twice, so that each tells which one follows it."""
    vocabulary = prepare(["a"], tokenizer=GPT2)
    words = (text for number in range(2000, 20000) if (text := vocabulary.decode([number]))[0] == " ")
    words = [word for word in words if word[1:].isalpha() and word.isascii()][first:]
    bounds = np.cumsum([0, *lengths])
    data = prepare(["".join(words[start:stop]) for start, stop in pairwise(bounds)], tokenizer=GPT2)
    assert len(set(np.concatenate(data["input_ids"]))) == sum(lengths)
    return data


@pytest.mark.usefixtures("_small_pools")
@pytest.mark.parametrize("pack", [2, 7, 64])
@pytest.mark.parametrize("shuffle", [False, True])
def test_unshuffled_sequences_are_the_joined_rows(prepare, pack, shuffle):
    data = prepare([*sentences(40), "long " * 500, "a"], tokenizer=GPT2)
    batches = list(silo.Loader(data, batch_size=3, shuffle=shuffle, collate=silo.Causal(pack, shuffle_sequences=False)))
    rows = dict.fromkeys(row for batch in batches for row in batch.rows)
    stream = [token for row in rows for token in [*data[row]["input_ids"].tolist(), EOS]]
    padding = -len(stream) % pack
    found = {name: np.concatenate([batch[name] for batch in batches]).ravel().tolist() for name in batches[0]}
    assert sorted(rows) == list(range(len(data)))
    assert found == {
        "input_ids": stream + [EOS] * padding,
        "attention_mask": [1] * len(stream) + [0] * padding,
        "labels": stream + [-100] * padding,
    }


@pytest.mark.thorough
@pytest.mark.usefixtures("_small_pools")
@pytest.mark.parametrize("resident_bytes", [2**30, 0], ids=["mapped", "read directly"])
@pytest.mark.parametrize("shuffle", [True, silo.Blocks(rows=4, at_once=2)], ids=["all", "blocks"])
def test_shuffled_sequences_of_a_mix_have_each_token_in_its_place(prepare, monkeypatch, shuffle, resident_bytes):
    monkeypatch.setattr(resident, "MAX_RESIDENT_BYTES", resident_bytes)
    parts = {
        "short": counting(prepare, [1, 2, 9, 14] * 10),
        "long": counting(prepare, [300, 170], 500),
        "tiny": counting(prepare, [3], 1000),
        "unused": counting(prepare, [5], 1100),
    }
    mix = silo.mix(parts, weights={"short": 80, "long": 2, "tiny": 1, "unused": 0}, rows=83)
    texts = [[*ids.tolist(), EOS] for part in parts.values() for ids in part["input_ids"]]
    loader = silo.Loader(mix, batch_size=3, shuffle=shuffle, collate=silo.Causal(pack=8))
    count, batches = len(loader), list(loader)
    found = Counter()
    for batch in batches:
        numbered = zip(batch["input_ids"], batch.documents, strict=True)
        pieces = [ids[own == number].tolist() for ids, own in numbered for number in range(own.max() + 1)]
        for piece, row in zip(pieces, batch.rows, strict=True):
            start = texts[row].index(piece[0])
            assert piece == texts[row][start : start + len(piece)]
            found.update((row, token) for token in piece)
        assert ((batch.documents >= 0) == batch["attention_mask"]).all()
    assert found == {(row, token): 1 + (row < 40) for row in range(43) for token in texts[row]}
    assert count == len(batches) == -(-found.total() // 24)
    assert plain(loader) != plain(batches)


@pytest.mark.parametrize("weight", [0.5, 0.2])
def test_every_step_is_near_the_weights(prepare, weight):
    books = prepare([" ".join(sentences(300, seed=seed)) for seed in range(3)], tokenizer=GPT2)
    parts = {"books": books, "lines": prepare(sentences(2000), tokenizer=GPT2)}
    lengths = {name: part.summary["tokens"] + len(part) for name, part in parts.items()}
    mix = silo.Mix(parts, {"books": 3, "lines": round(2000 * lengths["books"] / lengths["lines"] * (1 / weight - 1))})
    *batches, _ = silo.Loader(mix, batch_size=20, collate=silo.Causal(pack=32))
    of_books = []
    for batch in batches:
        first_rows = np.cumsum([0, *batch.documents.max(axis=1)[:-1] + 1])
        of_books.append(sum(batch.sources[row] == "books" for row in first_rows))
    assert len(batches) > 30
    assert max(abs(count - 20 * weight) for count in of_books) <= 2


def test_no_batch_of_twelve_novels_is_from_one_book(prepare):
    books = [path.read_text(errors="replace") for path in sorted(shared("data/novels").iterdir())[:12]]
    batches = list(silo.Loader(prepare(books, tokenizer=SMOLLM), batch_size=8, collate=silo.Causal(pack=2048)))
    assert len(batches) > 100
    assert min(len(set(batch.rows)) for batch in batches if len(batch["input_ids"]) == 8) > 1

"""The loops over words agree with their twins in Python, and with a plain reading of the rules."""

import random
import re
import unicodedata

import numpy as np
import pytest

from silo import text_loops
from silo.arrays import offsets_of
from silo.dataset.contents.folding import FoldedWords, fold
from silo.derive.leaks.index import IndexFile
from silo.derive.leaks.items import TestItems as Items
from silo.derive.leaks.patterns import Patterns
from silo.derive.leaks.test_sets import open_test_sets
from silo.report.progress import Reporter
from silo.texts import PADDING, Texts
from support import needs
from support.texts import awkward_texts, write


@pytest.fixture
def native():
    return needs.module("silo._loops")


def test_words_are_folded_alike(native, vectors):
    rng = random.Random(0)
    texts = [text.encode() for text in awkward_texts(0, 300)] + [b"", "ﷺ 각".encode(), b"Ab" * 3000 + b" c"]
    texts += [bytes(rng.choices(b"aZ9 .@[`{\x00\xc3\xa9\xf0\x9f", k=rng.randrange(200))) for _ in range(300)]
    texts += [bytes(range(128))[start:] for start in range(70)]
    data, bounds = b"".join([*texts, PADDING]), offsets_of(list(map(len, texts)))
    for keeps_places in (False, True):
        expected = text_loops.python_fold_words(data, bounds, fold, keeps_places)
        assert text_loops.fold_words(data, bounds, fold, keeps_places) == expected
    with pytest.raises(ValueError, match="bounds"):
        text_loops.fold_words(data[:-1], bounds, fold, False)


def test_words_are_what_a_pattern_finds():
    text = "Straße, İSTANBUL; ΟΔΟΣ x_y ﬁ１ naïve Ёж 3.14"
    plain = "".join(each for each in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(each))
    words = FoldedWords.of(Texts.of([text, "a中文b"]))
    found = [words.letters[start:end].decode() for start, end in zip(words.starts, words.starts[1:], strict=False)]
    assert found == [*re.findall(r"[^\W_]+", plain), "a", "中", "文", "b"]


@pytest.mark.parametrize("longest", [3, 40])
def test_ids_are_spelled_alike(native, longest):
    draw = np.random.default_rng(longest)
    piece_bounds = offsets_of(draw.integers(longest, size=50))
    pieces, ids = (
        draw.integers(256, size=piece_bounds[-1], dtype=np.uint8),
        draw.integers(52, size=999, dtype=np.uint32),
    )
    given = ids, np.array([5, 5, 100, 999]), pieces, piece_bounds
    (ours, our_ends), (theirs, their_ends) = native.spell(*given), text_loops.python_spell(*given)
    assert our_ends == their_ends and ours.startswith(theirs)


def test_ranges_are_hashed_alike_and_never_otherwise(native):
    data = bytes(range(40))
    starts, ends = np.array([(start, end) for end in range(41) for start in range(end + 1)]).T.copy()
    hashes = native.hash_ranges(data, starts, ends)
    assert hashes == text_loops.python_hash_ranges(data, starts, ends)
    assert len(set(np.frombuffer(hashes, np.uint64).tolist())) == 1 + np.count_nonzero(ends > starts)
    # Every stable split would change with this value.
    assert FoldedWords.of(Texts.of(["A heron waits."])).hashes().tolist() == [0x1D35012CE977F0B2]
    with pytest.raises(ValueError, match="inside the data"):
        native.hash_ranges(data[:-1], starts, ends)


@pytest.mark.parametrize("run_length", [2, 6, 13])
def test_quotes_are_found_alike(native, tmp_path, run_length):
    rng = random.Random(run_length)
    test = [
        " ".join(rng.choices(["a", "b", "ab", "heron", "kingfisher", "中"], k=rng.randrange(30))) for _ in range(40)
    ]
    items = Items(tmp_path, open_test_sets([write(tmp_path / "test.jsonl", test)], [], Reporter()))
    index = IndexFile.write(tmp_path / "index", tmp_path, items, Patterns(tmp_path, items, run_length)).open().quotes
    words = FoldedWords.of(
        Texts.of([rng.choice(test)[rng.randrange(40) :] + rng.choice(["", "a"]) for _ in range(200)])
    )
    found = native.find_quotes(words.letters, words.starts, words.firsts, index)
    assert found == text_loops.python_find_quotes(words.letters, words.starts, words.firsts, index)
    assert 20 < np.count_nonzero(np.frombuffer(found, np.int64)[1::2]) < 190

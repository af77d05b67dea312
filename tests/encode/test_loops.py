"""The C loops against their Python fallbacks. These tests also run under the sanitizers."""

import json
import random
from array import array

import numpy as np
import pytest

from silo import loops, run_loops
from silo.sources.formats.jsonl import JsonLines
from silo.texts import Texts
from support import needs
from support.encoders import assert_same_as_records
from support.texts import awkward_texts


def random_blocks(seed, alphabet):
    rng = random.Random(seed)
    return [bytes(rng.choices(alphabet, k=rng.randrange(30))) for _ in range(4)]


def test_json_scanners_agree():
    native = needs.module("silo._loops")
    for seed in range(3000):
        state = (seed % 3, False, False)
        for block in random_blocks(seed, b'"""\\\\,,{[]}a     '):
            found = native.scan_json(block, *state)
            assert found == loops.python_scan_json(block, *state)
            if found[1] >= 0:
                break
            state = found[2:]


def test_json_scanners_agree_on_blocks_long_enough_for_vectors():
    native, rng = needs.module("silo._loops"), random.Random(0)
    for _ in range(400):
        texts = ["".join(rng.choices('\\\\"[]{},ab é', k=rng.randrange(150))) for _ in range(9)]
        data = bytearray(json.dumps([[{"a": texts[:4], "b": {"c": [text]}} for text in texts[4:]], texts]).encode())
        for _ in range(rng.randrange(3)):
            data[rng.randrange(len(data))] = rng.choice(b'\\"[}')
        state, cut = (0, False, False), rng.randrange(1, len(data))
        for block in (bytes(data[1:cut]), bytes(data[cut:])):
            found = native.scan_json(block, *state)
            assert found == loops.python_scan_json(block, *state)
            if found[1] >= 0:
                break
            state = found[2:]


def test_csv_scanners_agree():
    native = needs.module("silo._loops")
    for seed in range(3000):
        state = loops.CELL_START
        for block in random_blocks(seed, b'"""\n\r^^a'):
            found = native.scan_csv(block, b"^", state)
            assert found == loops.python_scan_csv(block, b"^", state)
            state = found[1]


def test_word_finders_agree(vectors):
    native, rng = needs.module("silo._loops"), random.Random(0)
    for _ in range(1500):
        letters = rng.choice(["a", "ab", "aé", "a" * 300 + "中ก"])
        words = [
            "".join(rng.choices(letters, k=rng.choice([1, 3, 7, 9, 12, 15, 16, 17, 30, 64, 140]))) for _ in range(20)
        ]
        texts = [
            "".join(word + rng.choice(["", " ", " ", "\n\0"]) for word in rng.sample(words, rng.randrange(9)))
            for _ in range(3)
        ]
        sizes = rng.choice([8, 10, 15, 16, 17, 30, 31, 32, 40, 130]), rng.choice([12, 2000])
        parts = (*vars(Texts.of(texts)).values(), *sizes)
        assert native.find_words(*parts) == loops.python_find_words(*parts)


def test_long_words_are_bounded_in_number():
    texts = Texts.of([" ".join(str(7**30 + number)[-8 - number % 19 :] for number in range(50_000))])
    found = needs.module("silo._loops").find_words(texts.data, texts.bounds, 8, 2000)
    assert found == loops.python_find_words(texts.data, texts.bounds, 8, 2000)
    assert found[0] == 50_000 and 512 < len(found[1]) < 10_000


def test_a_field_is_read_as_the_ordinary_parser_reads_it_or_not_at_all(vectors):
    rng, taken = random.Random(0), 0
    others = [1, -2.5e-7, None, True, "é\n", [], {}, {"text": [1, {"a": "\\"}]}]
    marks = [*(bytes([byte]) for byte in b'"\\{}[],:0e- \n\r\t\0\x0b\xc3\xed\xff'), b"\\ud83d", b"\xed\xa0\x80", b"NaN"]
    for seed in range(6000):
        records = [
            dict(rng.sample([("text", text), ("id", rng.choice(others)), ("téxt", "b")], 3))
            for text in [*awkward_texts(seed, 2), rng.choice(["a", "", " \u2003\x1c", "\u200b"])]
        ]
        ending = rng.choice(["\n", "\r\n", "\n \n"])
        chunk = bytearray(ending.join(json.dumps(record, ensure_ascii=seed % 3 == 0) for record in records).encode())
        if seed % 4:
            at = rng.randrange(len(chunk) + 1)
            chunk[at : at + rng.randrange(2)] = rng.choice(marks)
        found = JsonLines().field_texts(bytes(chunk), "text")
        assert found or seed % 4
        if found:
            assert_same_as_records(found, bytes(chunk))
            taken += 1
    assert 2000 < taken < 5000


def test_every_blank_character_is_known():
    chunk = "".join(json.dumps({"text": chr(code)}) + "\n" for code in range(0x3100)).encode()
    assert_same_as_records(JsonLines().field_texts(chunk, "text"), chunk)


@pytest.mark.parametrize(
    "line",
    ['{"text":"a","text":"b"}', '{"text":1}', "{}", '"a"', '{"text":"a"}{"text":"b"}', '{"text":"a","b":01}',
     '{"text":"a","b":' + "[" * 300 + "]" * 300 + "}", '{"text":"a","b":' + "1" * 5000 + "}"],
    ids=lambda line: line[:24],
)  # fmt: skip
def test_unusual_lines_are_left_to_the_ordinary_parser(line):
    assert JsonLines().field_texts(f'{{"text":"a"}}\n{line}\n'.encode(), "text") is None


def test_a_field_is_written_as_the_json_module_writes_it(vectors):
    texts = ["", "".join(map(chr, range(300))), *awkward_texts(0, 500)]
    packed = Texts.of(texts)
    expected = "".join(json.dumps({"a": text}, ensure_ascii=False) + "\n" for text in texts).encode()
    column = loops.JsonColumn(b'{"a": ', packed.data[: packed.size], packed.bounds, array("q", range(len(texts))))
    assert loops.write_json_lines([column], len(texts)) == expected
    with pytest.raises(ValueError, match="outside"):
        loops.write_json_lines([column._replace(chosen=array("q", [len(texts)]))], 1)


def test_line_counts_agree():
    native = needs.module("silo._loops")
    for data in [b"\n" * 1000, *(b"a\nb" * count for count in range(200))]:
        assert native.count_lines(data) == loops.python_count_lines(data)


def test_segments_are_copied_alike_and_never_out_of_bounds():
    native, source = needs.module("silo._loops"), np.arange(10, dtype=np.uint16)
    for copy in (native.copy_segments, loops.python_copy_segments):
        target = np.zeros(6, np.uint16)
        copy(target, np.array([0, 3, 6]), source, np.array([8, 1, 10]), np.array([2, 3, 0]), 2)
        assert target.tolist() == [8, 9, 0, 1, 2, 3]
    for place, start, length in [(5, 0, 2), (0, 9, 2), (-1, 0, 1), (0, 0, -1), (2**62, 2**62, 2**62)]:
        with pytest.raises(IndexError):
            native.copy_segments(target, np.array([place]), source, np.array([start]), np.array([length]), 2)


@pytest.mark.parametrize("length", [1, 5, 13])
def test_runs_are_hashed_alike(vectors, length):
    native, draw = needs.module("silo._loops"), np.random.default_rng(length)
    factors = draw.integers(2**32, size=102, dtype=np.uint32)
    for size in (0, 4, 5, 13, 300, 9000):
        first = draw.choice(np.array([0, 7, 2**32 - 1], np.uint32), size)
        hashes = native.hash_runs(first, length)
        assert hashes == run_loops.python_hash_runs(first, length)
        stretches = np.array([0, len(hashes) // 16]), np.array([len(hashes) // 8, len(hashes) // 16])
        assert native.band_keys(hashes, *stretches, factors, 6) == run_loops.python_band_keys(
            hashes, *stretches, factors, 6
        )


@pytest.mark.parametrize("threshold", [0, 0.6])
def test_records_are_matched_alike(tmp_path, threshold):
    native, draw = needs.module("silo._loops"), np.random.default_rng(0)
    ids = draw.integers(50, size=200, dtype=np.uint32)
    ids[19::20] = run_loops.FIRST_SEPARATOR + draw.integers(2, size=10)
    ids.tofile(tmp_path / "ids")
    entries = np.zeros(400, run_loops.entry_type(3))
    skipped = draw.choice([0, 1, 2, 17], 400)
    entries["start"] = 4 * (20 * draw.integers(2, size=400) + skipped)
    entries["size"] = 4 * (draw.choice([20, 40], 400) - skipped)
    entries["label"], entries["previous"] = draw.integers(2, size=400), np.arange(400)[:, None] - [1, 2, 7]
    entries["previous"] = entries["previous"].clip(0)
    with (tmp_path / "ids").open("rb") as file:
        native.match_records(file.fileno(), ours := entries.copy(), 3, 1, threshold, False)
        run_loops.python_match_records(file.fileno(), entries, 3, 1, threshold, False)
        assert ours.tobytes() == entries.tobytes() and 50 < np.count_nonzero(ours["matched"]) < 390
        assert ours["conflict"].any() and (not threshold or ((ours["similarity"] > 0) & (ours["similarity"] < 1)).any())
        ours["previous"][5] = 400
        with pytest.raises(ValueError, match="earlier entry"):
            native.match_records(file.fileno(), ours, 3, 1, threshold, False)


def test_phrases_are_heeded_alike(tmp_path):
    native, draw = needs.module("silo._loops"), np.random.default_rng(0)
    records = []
    for family in np.arange(400) // 4:
        ids = np.arange(100 * family, 100 * family + 100).tolist()
        start = draw.integers(100)
        ids[start : start + draw.integers(7)] = draw.integers(10**6, 10**6 + 20, draw.integers(7)).tolist()
        records.append([*ids, run_loops.FIRST_SEPARATOR + family % 2 * run_loops.OF_AN_ANSWER])
    np.concatenate(records).astype(np.uint32).tofile(tmp_path / "ids")
    entries = np.zeros(401, run_loops.entry_type(1))
    entries["size"][1:] = [4 * len(ids) for ids in records]
    entries["start"][1:] = entries["size"].cumsum()[:-1]
    entries["previous"][1:, 0] = np.arange(400) * (np.arange(400) % 4 > 0)
    with (tmp_path / "ids").open("rb") as file:
        found = []
        for match, heeds in (
            (native.match_records, False),
            (native.match_records, True),
            (run_loops.python_match_records, True),
        ):
            match(file.fileno(), own := entries.copy(), 1, 1, 0.6, heeds)
            found.append(own)
    assert found[1].tobytes() == found[2].tobytes()
    assert np.count_nonzero(found[0]["matched"]) == 300 > np.count_nonzero(found[1]["matched"]) + 100 > 140

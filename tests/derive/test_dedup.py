import itertools
import json
import shutil

import numpy as np
import pytest

import silo
from silo import run_loops
from silo.derive.dedup import grouping
from silo.files import on_disk
from support import commands, needs
from support.commands import Running, wait_for
from support.copies import made_up, origins, removals, similar_pairs, with_copies
from support.reference import BERT, GPT2, MBERT, XLMR
from support.texts import column, sentences, write
from support.warned import warned

LONG = "the heron waits by the mill while the river turns its wheel and nobody comes to see it"


def real_texts(name):
    path = needs.shared("data/duplicates/licences.jsonl" if name == "licences" else f"data/languages/{name}.jsonl")
    if name == "licences":
        return [record["text"] for record in silo.read(path)]
    return with_copies([record["text"][:1500] for record in itertools.islice(silo.read(path), 600)])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "tokenizer", "threshold"),
    [("licences", BERT, 0.8), ("ru", XLMR, 0.8), ("zh", MBERT, 0.8), ("zh", GPT2, 0.95), ("made up", GPT2, 0.5)],
)
def test_against_comparing_all_with_all(prepare, tmp_path, record_property, name, tokenizer, threshold):
    data = prepare(made_up(300) if name == "made up" else real_texts(name), tokenizer=tokenizer)
    distinct = silo.dedup(data, tmp_path / "distinct", threshold=threshold)
    unknown = None if tokenizer == GPT2 else data.special_ids["unk"]
    texts = [ids if tokenizer == GPT2 else ids[1:-1] for ids in column(data)]
    similar = similar_pairs([[object() if each == unknown else each for each in ids] for ids in texts], threshold)
    removed = removals(distinct)
    for record, (matched, similarity) in removed.items():
        assert similar[record][matched] == similarity and matched not in removed
    missed = [record for record in origins(distinct) if similar[record].keys() - removed.keys()]
    record_property("removed and missed", (len(removed), len(missed)))
    assert len(removed) > 50 and len(missed) <= 0.02 * len(removed)
    assert column(distinct) == [ids for record, ids in enumerate(column(data)) if record not in removed]
    assert (distinct.summary["records"], distinct.summary["dropped"]["duplicate"]) == (len(data), len(removed))


def test_a_record_stays_if_it_is_only_like_one_that_went(prepare, tmp_path):
    words = [str(number) for number in range(130)]
    data = prepare([" ".join(words[start : start + 100]) for start in (0, 8, 16)])
    assert origins(silo.dedup(data, tmp_path / "distinct")) == [0, 2]


def test_short_records_match_only_their_equals_and_exact_leaves_near_ones(prepare, tmp_path):
    data = prepare(["a b c", "a b c d", "A b  c", LONG, f"{LONG} again", LONG.upper()])
    assert removals(silo.dedup(data, tmp_path / "near")) == {2: (0, 1), 4: (3, 14 / 15), 5: (3, 1)}
    assert removals(silo.dedup(data, tmp_path / "exact", exact=True)) == {2: (0, 1), 5: (3, 1)}


def test_windows_stay_together_and_each_column_counts(prepare, tmp_path):
    texts = sentences(40, most=60)
    windows = prepare([*texts, *texts[::-1]], silo.Text(max_length=12, overflow="window"))
    assert list(map(str, silo.dedup(windows, tmp_path / "windows"))) == [
        str(row) for at, row in enumerate(windows) if windows.origin(at)[1] in origins(silo.open(tmp_path / "windows"))
    ]
    assert set(origins(silo.open(tmp_path / "windows"))) == {texts.index(text) for text in texts}
    sides = [("a b", "c"), ("a", "b c"), ("a b", "c"), (LONG, "yes"), (LONG, " ".join(reversed(LONG.split())))]
    pairs = prepare([{"a": a, "b": b} for a, b in sides], silo.Pairs(fields=["a", "b"], separate=True))
    assert origins(silo.dedup(pairs, tmp_path / "pairs")) == [0, 1, 3, 4]


def test_truncation_is_told(prepare, tmp_path):
    data = prepare([f"{LONG} {end}" for end in "xyz"], silo.Text(max_length=16))
    assert "3 records lost tokens" in warned(silo.dedup, data, tmp_path / "distinct")[1]


def test_sources_are_parted_again_after_dedup(prepare, tmp_path):
    texts = {"books/a.txt": "one\ntwo", "books/b.txt": "three", "web.txt": "two\nfour"}
    for name, text in texts.items():
        write(tmp_path / name, text)
    data = silo.dedup(prepare([tmp_path / "books", tmp_path / "web.txt"]), tmp_path / "distinct")
    for name, words in (("books", "one two three"), (tmp_path / "web.txt", "four"), ("books/b*", "three")):
        part = data.from_input(name)
        assert [part.decode(row, skip_special_tokens=True) for row in part] == words.split()
    assert len(data[1:].from_input("a.txt")) == 1
    with pytest.raises(silo.OptionError, match=r"the name of an input .*a\.txt"):
        data.from_input("ooks")


def test_the_python_loops_and_small_partitions_find_the_same(prepare, tmp_path, monkeypatch):
    data = prepare([*made_up(200), *[LONG] * 300, "a", "a"])
    expected = [removals(silo.dedup(data, tmp_path / f"{exact}", exact=exact)) for exact in (False, True)]
    for name in ("hash_runs", "band_keys", "match_records"):
        monkeypatch.setattr(run_loops, name, getattr(run_loops, f"python_{name}"))
    for module in (grouping, on_disk):
        monkeypatch.setattr(module, "PARTITION_SIZE", 128)
    found = [silo.dedup(data, tmp_path / f"python{exact}", exact=exact, workers=1) for exact in (False, True)]
    assert list(map(removals, found)) == expected and len(expected[0]) > len(expected[1]) > 300


def test_many_copies_are_each_compared_once(prepare, tmp_path, monkeypatch):
    compared, compare = itertools.count(), run_loops._least_similarity
    monkeypatch.setattr(run_loops, "_least_similarity", lambda *given: (next(compared), compare(*given))[1])
    monkeypatch.setattr(run_loops, "match_records", run_loops.python_match_records)
    assert len(silo.dedup(prepare([f"{LONG} {LONG[::-1]} {at}" for at in range(500)]), tmp_path / "one")) == 1
    assert next(compared) == 499


def test_the_command_its_rerun_and_inspect(tmp_path, bert):
    source = write(tmp_path / "in.jsonl", [LONG, "other", *[LONG] * 3, "<b>[red]x", "<b>[red]x"])
    data, out = silo.prepare(source, tmp_path / "data", tokenizer=bert), tmp_path / "out"
    first = commands.summary("dedup", data.path, "-o", out)
    assert (first["records"], first["kept"], first["dropped"]["duplicate"]) == (7, 3, 4)
    line = json.loads((out / "duplicates.jsonl").read_text().splitlines()[0])
    assert line == {"origin": [str(source), 2], "matched": [str(source), 0], "similarity": 1}
    assert silo.dedup(data, out).summary["shards_reused"] == first["shards"]
    shown = commands.run("inspect", out).stdout
    commands.run("inspect", out, "--html", tmp_path / "page.html")
    assert "the heron waits" in (tmp_path / "page.html").read_text()
    commands.run("verify", out)
    assert "the heron waits" in shown and "< b > [ red ] x" in shown
    with pytest.raises(silo.OutputError, match=r"made differently.*overwrite"):
        silo.dedup(data, out, exact=True)
    with pytest.raises(silo.OptionError, match="cannot be the output too"):
        silo.dedup(data, data.path, overwrite=True)
    write(source, [LONG, "changed"])
    assert len(silo.dedup(silo.prepare(source, data.path, tokenizer=bert), out)) == 2


@pytest.mark.slow
def test_one_digest_after_kills_and_for_any_workers_memory_and_shards(prepare, divide, tmp_path):
    source = write(tmp_path / "in.jsonl", made_up(3000))
    expected = silo.dedup(prepare(source), tmp_path / "expected", workers=1)
    divide(12_000, 12_000)
    job = "dedup", prepare(source).path, "-o", (out := tmp_path / "out")
    for pattern, count in (("**/keys-*", 5), ("**/keys-*", 80), ("*.arrow", 20)):
        with Running(*job, "--workers", 2) as running:
            wait_for(lambda: len(list(out.glob(pattern))) >= count)  # noqa: B023
            running.workers()
            running.process.kill()
            assert running.finish() == -9 and not (out / "manifest.json").exists()
    resumed = commands.summary(*job, "--memory", "200M")
    assert resumed["digest"] == expected.summary["digest"] and resumed["shards_reused"] >= 10
    assert removals(silo.open(out)) == removals(expected)
    assert len(list(out.glob("**/keys-*-*"))) == silo.open(job[1]).summary["shards"] and not list(out.glob("**/*.tmp"))
    shutil.rmtree(job[1])
    assert np.array_equal(silo.open(out)[-1]["input_ids"], expected[-1]["input_ids"])

"""dedup across datasets, and reruns that look only at what is new."""

import random

import pytest

import silo
from silo.derive import scan, subset
from silo.derive.dedup.verdicts import Verdicts
from silo.engine import workers
from support import commands
from support.copies import listed, made_up, prose
from support.reference import GPT2
from support.texts import column, write

TEXTS = [f"{text} 𐌰𐌱" if at % 7 == 0 else text for at, text in enumerate(made_up(300))]  # BERT lacks those letters.


@pytest.fixture
def files(tmp_path):
    return [write(tmp_path / f"{name}.jsonl", TEXTS[at::3]) for at, name in enumerate(("web", "books", "news"))]


@pytest.fixture
def sources(prepare, tmp_path, files):
    return [prepare(file, out=tmp_path / "ids" / file.stem) for file in files]


def removals(*datasets):
    return [(line["origin"], line["matched"], line["similarity"]) for data in datasets for line in listed(data)]


def keys_of(data):
    return {path.name: path.stat().st_mtime_ns for path in (data.path / ".silo").glob("keys-*-*")}


@pytest.mark.parametrize("options", [{}, {"exact": True}, {"threshold": 0.5}], ids=str)
def test_three_sources_equal_their_files_prepared_together(prepare, tmp_path, files, sources, options):
    together = silo.dedup(prepare(files), tmp_path / "together", **options)
    apart = silo.dedup(sources, tmp_path / "apart", **options)
    assert list(apart) == ["web", "books", "news"] and apart["news"].path == tmp_path / "apart/news"
    assert [ids for data in apart.values() for ids in column(data)] == column(together)
    assert removals(*apart.values()) == removals(together)
    across = [line for line in listed(apart["news"]) if "matched_in" in line]
    assert across and all(line["matched_in"].rpartition("/")[2] in line["matched"][0] for line in across)


def test_seen_data_is_left_alone_and_takes_from_the_new(tmp_path, sources):
    old = silo.dedup(sources[0], tmp_path / "old")
    before = {path: path.stat().st_mtime_ns for path in old.path.rglob("*")}
    new = silo.dedup(sources[1], tmp_path / "new", seen=old)
    assert column(new) == column(silo.dedup(sources[:2], tmp_path / "both")["books"])
    assert len(new) < len(silo.dedup(sources[1], tmp_path / "alone"))
    assert {path: path.stat().st_mtime_ns for path in old.path.rglob("*")} == before


def test_a_source_that_is_added_last_changes_no_other(tmp_path, sources):
    first = silo.dedup(sources[:2], tmp_path / "out")
    keys = [keys_of(data) for data in first.values()]
    summary = commands.summary("dedup", *(data.path for data in sources), "-o", tmp_path / "out")["parts"]
    assert [own["shards_reused"] for own in summary.values()] == [1, 1, 0]
    assert [keys_of(data) for data in first.values()] == keys and len(keys_of(silo.open(tmp_path / "out/news"))) == 1


def test_after_a_file_is_added_only_its_records_are_hashed_and_copied(prepare, tmp_path):
    files = [write(tmp_path / f"{at}.jsonl", [prose(at * 100 + own % 90, 40) for own in range(100)]) for at in range(4)]
    test_set = write(tmp_path / "quiz.jsonl", [prose(5, 40), prose(305, 40)])

    def run(inputs, out):
        distinct = silo.dedup(prepare(inputs, out=out / "ids", overwrite=True), out / "distinct")
        safe = silo.dedup(distinct, out / "safe", against=test_set)
        return [distinct, safe, *silo.split(safe, out / "parts", parts={"train": 0.8, "dev": 0.2}).values()]

    keys = [keys_of(data) for data in run(files[:3], tmp_path / "grown")]
    grown, fresh = run(files, tmp_path / "grown"), run(files, tmp_path / "fresh")
    assert [data.summary["digest"] for data in grown] == [data.summary["digest"] for data in fresh]
    assert [(data.summary["shards_reused"], data.summary["shards"]) for data in grown] == [(3, 4)] * 4
    for data, before in zip(grown[:3], keys, strict=False):
        assert len(before) == 3 and before.items() < keys_of(data).items()

    # Records are numbered through all inputs, so after a change in the first the later shards are written again.
    grown, fresh = run(files[1:], tmp_path / "grown"), run(files[1:], tmp_path / "other")
    assert [list(data.records()) for data in grown] == [list(data.records()) for data in fresh]
    assert len(keys_of(grown[0]).items() & keys[0].items()) == 2 and len(keys_of(grown[0])) == 3


@pytest.mark.parametrize("damage", [lambda keys: keys[:-16], lambda keys: bytes(64) + keys[64:], lambda keys: b""])
def test_damaged_keys_are_made_again(prepare, tmp_path, files, damage):
    out = silo.dedup(prepare(files[:2], out=tmp_path / "ids"), tmp_path / "out").path
    for path in (out / ".silo").glob("keys-*"):
        path.write_bytes(damage(path.read_bytes()))
    data = prepare(files, out=tmp_path / "ids")
    assert removals(silo.dedup(data, out)) == removals(silo.dedup(data, tmp_path / "fresh"))


@pytest.mark.parametrize("options", [{}, {"threshold": 0.5}, {"by": "page"}, {"exact": True}], ids=str)
def test_earlier_verdicts_are_taken_over_and_nothing_shows_it(prepare, tmp_path, monkeypatch, options):
    rng, texts = random.Random(0), made_up(150)
    records = [{"text": rng.choice(texts), "kind": rng.choice("aaab"), "page": rng.randrange(200)} for _ in range(500)]
    files = [write(tmp_path / f"{at}.jsonl", records[at * 100 : at * 100 + 100]) for at in range(5)]
    task, judged, reach = silo.Text(label="kind", keep=["page"]), [], Verdicts.reach
    monkeypatch.setattr(Verdicts, "reach", lambda own, some: judged.extend(some.tolist()) or reach(own, some))
    other = prepare(files[4], task)

    def run(chosen, out):
        judged.clear()
        data = prepare([files[at] for at in chosen], task, out=tmp_path / "ids", overwrite=True)
        found = silo.dedup(data, tmp_path / out, seen=other, overwrite=True, **options)
        lists = {path.name: path.read_bytes() for path in found.path.glob("*.jsonl")}
        return found.summary["digest"], lists, found._view.manifest.duplicates

    for step, (chosen, first_new) in enumerate(
        [([0], 100), ([0, 1], 200), ([0, 1, 2], 300), ([0, 3, 2], 200), ([0, 3], 300)]
    ):
        grown = run(chosen, "grown")
        assert min(judged, default=first_new) >= first_new
        assert grown == run(chosen, f"fresh{step}") and min(judged) < 200


def test_a_source_of_nothing_but_copies_gives_an_empty_dataset(prepare, tmp_path):
    task, records = (
        silo.Text(label="kind", keep=["kind"]),
        [{"text": prose(at, 30), "kind": "ab"[at % 2]} for at in range(9)],
    )
    first, copy = prepare(records, task), prepare(records[:4], task)
    done = commands.run("dedup", f"all={first.path}", f"some={copy.path}", "-o", tmp_path / "out")
    assert "so its output has no rows" in done.stderr
    empty = silo.open(tmp_path / "out/some")
    assert len(empty) == 0 and len(listed(empty)) == 4
    commands.run("verify", empty.path)
    commands.run("inspect", empty.path, "--html", tmp_path / "page.html")
    assert len(silo.dedup(first, tmp_path / "next", seen=empty)) == 9


def test_leaks_go_from_each_source(prepare, tmp_path):
    sources = {name: prepare([prose(at + own, 40) for own in range(9)]) for at, name in ((0, "a"), (20, "b"))}
    found = silo.dedup(sources, tmp_path / "out", against=write(tmp_path / "quiz.jsonl", [prose(3, 40), prose(24, 40)]))
    assert {name: [line["origin"][1] for line in listed(data)] for name, data in found.items()} == {"a": [3], "b": [4]}


def test_a_recipe_refers_to_each_output(tmp_path, files, bert):
    steps = [f'[{file.stem}]\nrun = "text"\ninputs = "{file.name}"\ntokenizer = "{bert}"' for file in files]
    steps += [
        '[both]\nrun = "dedup"\ndata = ["@web", "@books"]',
        '[more]\nrun = "dedup"\ndata = "@news"\nseen = ["@both/web", "@both/books"]',
    ]
    summary = silo.run(write(tmp_path / "silo.toml", "\n".join(steps)))
    whole = silo.dedup([tmp_path / "prepared" / file.stem for file in files], tmp_path / "whole")
    assert summary["more"]["digest"] == whole["news"].summary["digest"]


def test_what_cannot_be_compared_is_refused(prepare, tmp_path, files, sources):
    labelled = prepare([{"text": "a", "kind": "x"}, {"text": "b", "kind": "y"}], silo.Text(label="kind"))
    cases = {
        "different tokenizers": [sources[0], prepare(files[0], tokenizer=GPT2)],
        "other parts": [sources[0], prepare([{"a": "x", "b": "y"}], silo.Pairs(fields=["a", "b"]))],
        "only one of .* has labels": [sources[0], labelled],
        "given twice": {"a": sources[0], "b": sources[0].path},
        "Name each": [sources[0], prepare(files[1], out=tmp_path / "other/web")],
    }
    for message, data in cases.items():
        with pytest.raises(silo.OptionError, match=message):
            silo.dedup(data, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_seen_takes_a_glob_or_the_folder_of_several_outputs(tmp_path, sources):
    old = silo.dedup(sources[:2], tmp_path / "old")
    expected = silo.dedup(sources, tmp_path / "all")["news"].summary["digest"]
    for at, seen in enumerate([[data.path for data in old.values()], [tmp_path / "old"]]):
        assert (
            commands.summary("dedup", sources[2].path, "--seen", *seen, "-o", tmp_path / f"new{at}")["digest"]
            == expected
        )
    assert silo.dedup(sources[2], tmp_path / "new2", seen=old).summary["digest"] == expected


def test_a_source_that_is_put_first_is_named_as_the_difference(tmp_path, sources):
    silo.dedup(sources[1:], tmp_path / "out")
    with pytest.raises(silo.OutputError, match=r"books holds .* compared with nothing else, and now with .*web"):
        silo.dedup(sources, tmp_path / "out")


def test_a_little_new_data_is_done_without_workers(prepare, tmp_path, monkeypatch):
    old = write(tmp_path / "a.jsonl", made_up(3000))
    new = write(tmp_path / "b.jsonl", [made_up(3000)[0], prose(1, 40)])
    silo.dedup(prepare(old, out=tmp_path / "ids"), tmp_path / "grown", workers=2)
    data = prepare([old, new], out=tmp_path / "ids")
    fresh = silo.dedup(data, tmp_path / "fresh", workers=2)
    for module in (scan, subset):
        monkeypatch.setattr(module, "LITTLE_BYTES", 20_000)
    monkeypatch.setattr(workers, "Pool", None)
    grown = silo.dedup(data, tmp_path / "grown", workers=2)
    assert grown.summary["digest"] == fresh.summary["digest"] and removals(grown) == removals(fresh)

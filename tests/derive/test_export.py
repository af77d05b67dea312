import re
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import silo
from silo.dataset import interleaving
from silo.derive.export import base, run
from silo.output.exported_files import ExportedFiles
from support import commands, needs
from support.commands import Running, wait_for
from support.reference import GPT2, XLMR
from support.texts import column, sentences, write
from support.warned import warned


@pytest.mark.parametrize(("tokenizer", "dtype"), [(GPT2, "uint16"), (XLMR, "uint32")])
def test_a_flat_file_ends_each_document_once(prepare, tmp_path, tokenizer, dtype):
    data = prepare([*sentences(50), "ended already<|endoftext|>"], tokenizer=tokenizer)
    eos, rows = data.special_ids["eos"], column(data)
    summary = silo.export(data, tmp_path / "ended.bin", to="bin")
    expected = [token for ids in rows for token in ids + [eos] * (ids[-1] != eos)]
    assert np.fromfile(tmp_path / "ended.bin", dtype).tolist() == expected and expected.count(eos) == 51
    assert (summary["dtype"], summary["tokens"], summary["documents"]) == (dtype, len(expected), 51)
    silo.export(data[::-1], tmp_path / "bare.bin", to="bin", no_eos=True)
    assert np.fromfile(tmp_path / "bare.bin", dtype).tolist() == [token for ids in rows[::-1] for token in ids]


def test_a_text_that_was_cut_gets_no_end(prepare, tmp_path):
    data = prepare(["The heron waits by the mill", "It went"], silo.Text(max_length=3), GPT2)
    silo.export(data, tmp_path / "cut.bin", to="bin")
    silo.export(data, tmp_path / "cut.parquet", to="parquet")
    expected = [column(data)[0], [*column(data)[1], 50256]]
    assert np.fromfile(tmp_path / "cut.bin", np.uint16).tolist() == expected[0] + expected[1]
    assert pq.read_table(tmp_path / "cut.parquet")["input_ids"].to_pylist() == expected
    needs.module("datasets")
    assert list(data.to_datasets(cache_dir=tmp_path)["input_ids"]) == expected
    assert list(data.to_datasets(cache_dir=tmp_path, eos=False)["input_ids"]) == column(data)


@pytest.mark.parametrize("tokenizer", [GPT2, XLMR])
@pytest.mark.parametrize(
    "options",
    [
        {"overflow": "window"},
        {"overflow": "window", "overlap": 3, "prefix": "note: "},
        {"overflow": "sentences", "overlap": 6},
    ],
    ids=str,
)
def test_windows_are_exported_as_their_text_would_be(prepare, divide, tmp_path, tokenizer, options):
    texts = [" ".join(f"Day {day}." for day in range(count)) for count in (*range(1, 30), 400)]
    source = write(tmp_path / "in.jsonl", texts)
    silo.export(
        prepare(source, silo.Text(prefix=options.get("prefix", "")), tokenizer), tmp_path / "whole", to="megatron"
    )
    divide(500, 200)
    windows = prepare(source, silo.Text(max_length=14, **options), tokenizer)
    assert silo.export(windows, tmp_path / "windows", to="megatron")["documents"] == 30 < len(windows)
    for suffix in ("bin", "idx"):
        assert (tmp_path / f"windows.{suffix}").read_bytes() == (tmp_path / f"whole.{suffix}").read_bytes()


@pytest.mark.parametrize("to", ["bin", "parquet"])
def test_a_mix_is_interleaved_by_its_seed(prepare, divide, tmp_path, monkeypatch, to):
    monkeypatch.setattr(interleaving, "_SLAB_TURNS", 50)
    divide(900, 300)
    texts = {"a": [f"a {number} and so on" for number in range(300)], "b": [f"b {number}" for number in range(50)]}
    task = silo.Text(max_length=3, overflow="window")
    parts = {name: prepare(write(tmp_path / f"{name}.jsonl", own), task, GPT2) for name, own in texts.items()}

    def exported(seed):
        mix = silo.mix(parts, weights={"a": 600, "b": 100}, rows=700)
        (file,) = silo.export(mix, tmp_path / f"{seed}.{to}", to=to, seed=seed)["files"]
        ids = np.fromfile(file, np.uint16) if to == "bin" else np.concatenate(pq.read_table(file)[0].to_pylist())
        return parts["a"].decode(ids).split("<|endoftext|>")[:-1]

    first = exported(0)
    assert sorted(first) == sorted(texts["a"] + texts["b"] * 2)
    assert all(8 <= sum(text[0] == "b" for text in first[start : start + 40]) <= 12 for start in range(360))
    assert exported(1) != first


def test_windows_are_joined_only_to_their_neighbours(prepare, tmp_path):
    task = silo.Text(max_length=4, overflow="window", overlap=1)
    data = prepare(["one two three four five six seven eight nine ten"], task, GPT2)
    for number, (rows, text) in enumerate(
        [
            ([0, 1], "one two three four five six seven"),
            ([2, 0], " seven eight nine ten<|endoftext|>one two three four"),
        ]
    ):
        silo.export(data.select(rows), tmp_path / str(number), to="bin")
        assert data.decode(np.fromfile(tmp_path / str(number), np.uint16)) == text
    with pytest.raises(silo.OptionError, match="windows of 'a' overlap"):
        silo.export(silo.mix({"a": data}, tokens=24), tmp_path / "mix", to="bin")


def test_a_mix_is_exported_with_its_weights(prepare, tmp_path):
    parts = {"a": prepare(["a a a"] * 10, tokenizer=GPT2), "b": prepare(["b"] * 100, tokenizer=GPT2)}
    silo.export(silo.mix(parts, weights={"a": 0.25, "b": 0.75}, rows=100), tmp_path / "mix.bin", to="bin")
    counts = np.bincount(np.fromfile(tmp_path / "mix.bin", np.uint16))
    assert [counts[part[0]["input_ids"][0]] for part in parts.values()] == [25, 75]


def test_a_mix_of_so_many_tokens_and_one_that_loses_or_repeats_much(prepare, tmp_path):
    parts = {"long": prepare(["a" + " a" * 99] * 50, tokenizer=GPT2), "short": prepare(["b"] * 4, tokenizer=GPT2)}
    options = {"weights": {"long": 0.99, "short": 0.01}, "by": "tokens"}
    with pytest.raises(silo.OptionError, match="only 54% of 'long'") as refusal:
        silo.export(silo.mix(parts, **options), tmp_path / "default", to="bin")
    assert (
        min(silo.mix(parts, rows=int(re.search(r"rows=(\d+)", str(refusal.value))[1]), **options).passes.values()) >= 1
    )
    mix = silo.mix(parts, tokens=10_000, **options)
    summary, warnings = warned(silo.export, mix, tmp_path / "sized", to="bin", no_eos=True)
    assert summary["tokens"] == 10_000 and mix.passes == {"long": 1.98, "short": 25} and "'short' 25 times" in warnings
    assert warned(silo.export, silo.mix(parts, tokens=2000, **options), tmp_path / "small", to="bin")[1] == ""


def test_what_a_format_would_lose_is_told(datasets, prepare, tmp_path):
    assert "loses the labels" in warned(silo.export, datasets["text"], tmp_path / "a", to="bin", no_eos=True)[1]
    chats = prepare([{"prompt": "a", "completion": " b"}], silo.Chat(), GPT2)
    with pytest.raises(silo.OptionError, match=r"loses the mask.*no_masks=True"):
        silo.export(chats, tmp_path / "b", to="megatron")
    assert silo.export(chats, tmp_path / "b", to="megatron", no_masks=True)["documents"] == 1
    with pytest.raises(silo.OptionError, match=r"one sequence for each row.*parquet"):
        silo.export(datasets["retrieval"], tmp_path / "c", to="bin")


def test_datasets_loads_the_parquet_files(prepare, tmp_path, monkeypatch):
    records = [
        {"text": text, "label": "ab"[at % 2], "id": at, "meta": {"by": "x"}} for at, text in enumerate(sentences(9))
    ]
    data = prepare(records, silo.Text(label="label", keep=["id", "meta"]))
    monkeypatch.setattr(base, "_MOST_TOKENS", data.summary["tokens"])
    monkeypatch.setattr(interleaving, "_SLAB_TURNS", 9)
    files = silo.export(silo.mix({"twice": data}, rows=18), tmp_path / "train", to="parquet")["files"]
    assert files == [f"{tmp_path}/train/train-0000{number}-of-00002.parquet" for number in range(2)]
    loaded = needs.module("datasets").Dataset.from_parquet(files, cache_dir=str(tmp_path / "cache"))
    assert loaded.features["label"].names == ["a", "b"] and list(loaded["input_ids"]) == column(data) * 2
    assert loaded[10] == {"input_ids": column(data)[1], "label": 1, "id": 1, "meta": {"by": "x"}}


@pytest.mark.parametrize("name", ["windows", "pairs", "parallel", "words", "retrieval"])
def test_parquet_has_every_column(datasets, tmp_path, name):
    data = datasets[name]
    silo.export(data, tmp_path / "all.parquet", to="parquet")
    table = pq.read_table(tmp_path / "all.parquet")
    assert table.column_names == data.column_names and table[0].to_pylist() == column(data, data.column_names[0])


def test_a_rerun_keeps_the_export_and_other_files_are_not_replaced(prepare, tmp_path):
    data, out = prepare(sentences(5), tokenizer=GPT2), tmp_path / "corpus"
    job = "export", data.path, "-o", out, "--to", "megatron"
    assert not commands.summary(*job)["reused"] and silo.export(data, out, to="megatron")["reused"]
    out.with_suffix(".bin").write_bytes(bytes(len(whole := out.with_suffix(".bin").read_bytes())))
    assert not silo.export(data, out, to="megatron")["reused"] and out.with_suffix(".bin").read_bytes() == whole
    assert "--overwrite" in commands.run(*job, "--no-eos", status=1).stderr
    with pytest.raises(silo.OutputError, match="is there already"):
        silo.export(data, write(tmp_path / "theirs.bin", "theirs"), to="bin")
    assert (tmp_path / "theirs.bin").read_text() == "theirs"


@pytest.mark.slow
def test_a_killed_export_leaves_nothing_that_looks_whole(prepare, tmp_path):
    data, folder = prepare(sentences(200, most=400) * 300, tokenizer=GPT2), tmp_path / "exports"
    job = "export", data.path, "-o", folder / "corpus", "--to", "parquet"
    with Running(*job) as running:
        wait_for(lambda: list(folder.glob(".corpus.silo/.silo/*.tmp")))
        running.process.kill()
        assert running.finish() == -9 and [path.name for path in folder.iterdir()] == [".corpus.silo"]
    assert commands.summary(*job)["rows"] == pq.read_table(folder / "corpus").num_rows == len(data)
    assert not list(folder.glob("**/*.tmp"))


@pytest.mark.parametrize("to", ["megatron", "bin", "parquet"])
def test_pieces_join_to_the_same_export_and_outlast_a_failure(prepare, tmp_path, monkeypatch, to):
    task = silo.Text(max_length=12, overflow="window", overlap=2)
    parts = {name: prepare(sentences(90, seed), task, GPT2) for seed, name in enumerate("ab")}
    mixed = silo.mix(
        parts | {"b": parts["b"][::-1].select(np.arange(len(parts["b"]))[::-1])}, weights={"a": 1, "b": 3}, rows=900
    )
    monkeypatch.setattr(interleaving, "_SLAB_TURNS", 16)

    def content(name):
        files = silo.export(mixed, tmp_path / name, to=to)["files"]
        return pq.read_table(files).to_pylist() if to == "parquet" else [Path(file).read_bytes() for file in files]

    whole = content("whole")
    monkeypatch.setattr(base, "_MOST_TOKENS", 1000)
    with monkeypatch.context() as failing, pytest.raises(ZeroDivisionError):
        failing.setattr(ExportedFiles, "publish", lambda *_: 1 / 0)
        content("pieces")
    assert len(list(tmp_path.glob(".pieces.silo/.silo/interim-*"))) > 5
    monkeypatch.setattr(run.PieceWriter, "__call__", None)
    assert content("pieces") == whole
    assert not list(tmp_path.glob(".pieces.silo/.silo/interim-*"))

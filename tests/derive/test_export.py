import numpy as np
import pyarrow.parquet as pq
import pytest

import silo
from silo.derive.export import parquet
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


def test_windows_are_one_document(prepare, divide, tmp_path):
    source = write(tmp_path / "in.jsonl", sentences(60))
    silo.export(prepare(source, tokenizer=GPT2), tmp_path / "whole.bin", to="bin")
    divide(500, 200)
    windows = prepare(source, silo.Text(max_length=5, overflow="window", overlap=0), GPT2)
    assert silo.export(windows, tmp_path / "windows.bin", to="bin")["documents"] == 60
    assert (tmp_path / "windows.bin").read_bytes() == (tmp_path / "whole.bin").read_bytes()


def test_a_mix_is_exported_with_its_weights(prepare, tmp_path):
    parts = {"a": prepare(["a a a"] * 10, tokenizer=GPT2), "b": prepare(["b"] * 100, tokenizer=GPT2)}
    silo.export(silo.mix(parts, weights={"a": 0.25, "b": 0.75}, rows=100), tmp_path / "mix.bin", to="bin")
    counts = np.bincount(np.fromfile(tmp_path / "mix.bin", np.uint16))
    assert [counts[part[0]["input_ids"][0]] for part in parts.values()] == [25, 75]


def test_a_mix_of_so_many_tokens_and_one_that_loses_or_repeats_much(prepare, tmp_path):
    parts = {"long": prepare(["a" + " a" * 99] * 50, tokenizer=GPT2), "short": prepare(["b"] * 4, tokenizer=GPT2)}
    options = {"weights": {"long": 0.99, "short": 0.01}, "by": "tokens"}
    _, warnings = warned(silo.export, silo.mix(parts, **options), tmp_path / "default", to="bin")
    assert "only 54% of 'long'. Set" in warnings
    mix = silo.mix(parts, tokens=10_000, **options)
    summary, warnings = warned(silo.export, mix, tmp_path / "sized", to="bin", no_eos=True)
    assert summary["tokens"] == 10_000 and mix.passes == {"long": 1.98, "short": 25} and "'short' 25 times" in warnings
    assert warned(silo.export, silo.mix(parts, tokens=2000, **options), tmp_path / "small", to="bin")[1] == ""


def test_what_a_format_would_lose_is_told(datasets, prepare, tmp_path):
    assert "loses the labels" in warned(silo.export, datasets["text"], tmp_path / "a", to="bin", no_eos=True)[1]
    chats = prepare([{"prompt": "a", "completion": " b"}], silo.Chat(), GPT2)
    assert "loses the mask" in warned(silo.export, chats, tmp_path / "b", to="megatron")[1]
    with pytest.raises(silo.OptionError, match=r"one sequence for each row.*parquet"):
        silo.export(datasets["retrieval"], tmp_path / "c", to="bin")


def test_datasets_loads_the_parquet_files(prepare, tmp_path, monkeypatch):
    records = [
        {"text": text, "label": "ab"[at % 2], "id": at, "meta": {"by": "x"}} for at, text in enumerate(sentences(9))
    ]
    data = prepare(records, silo.Text(label="label", keep=["id", "meta"]))
    monkeypatch.setattr(parquet, "FILE_BYTES", 1)
    monkeypatch.setattr(parquet, "_GROUP_BYTES", 1)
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
    out.with_suffix(".bin").write_bytes(b"cut")
    assert not silo.export(data, out, to="megatron")["reused"]
    assert "--overwrite" in commands.run(*job, "--no-eos", status=1).stderr
    with pytest.raises(silo.OutputError, match="is there already"):
        silo.export(data, write(tmp_path / "theirs.bin", "theirs"), to="bin")
    assert (tmp_path / "theirs.bin").read_text() == "theirs"


@pytest.mark.slow
def test_a_killed_export_leaves_nothing_that_looks_whole(prepare, tmp_path):
    data, folder = prepare(sentences(200, most=400) * 300, tokenizer=GPT2), tmp_path / "exports"
    job = "export", data.path, "-o", folder / "corpus", "--to", "parquet"
    with Running(*job) as running:
        wait_for(lambda: list(folder.glob(".corpus.silo/*.tmp")))
        running.process.kill()
        assert running.finish() == -9 and [path.name for path in folder.iterdir()] == [".corpus.silo"]
    assert commands.summary(*job)["rows"] == pq.read_table(folder / "corpus").num_rows == len(data)
    assert not list(folder.glob("**/*.tmp"))

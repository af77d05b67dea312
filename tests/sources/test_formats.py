"""Random records, written by the standard library and Arrow, come back as they went in."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import random
import sys
import threading
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.sources.compression import decompress
from support import commands, needs
from support.reference import BERT, reference
from support.texts import awkward_texts, column, jsonl, sentences, without_specials, write

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress, "zst": zstd.compress}


def random_records(seed):
    texts = [
        text.replace("\r", "").replace("\0", "")
        for text in awkward_texts(seed, 60, ['""', "],", "}{", ";", "NaN", "007"])
    ]
    return [{"id": str(at), "text": text, "note": texts[-at]} for at, text in enumerate(texts)]


def as_table(records, **dialect):
    file = io.StringIO(newline="")
    writer = csv.DictWriter(file, list(records[0]), **dialect)
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue().encode()


def as_arrow(records, open_writer):
    table, sink = pa.Table.from_pylist(records), io.BytesIO()
    with open_writer(sink, table.schema) as writer:
        for batch in table.to_batches(25):
            writer.write_batch(batch)
    return sink.getvalue()


WRITERS = {
    "a.jsonl": jsonl,
    "a.json": lambda records: json.dumps(records).encode(),
    "indented.json": lambda records: json.dumps(records, indent=2, ensure_ascii=False).encode(),
    "keyed.json": lambda records: json.dumps(
        {"about": {"a": [1, "]"]}, "rows": records, "count": 1}, indent=1
    ).encode(),
    "a.csv": as_table,
    "semicolons.csv": lambda records: as_table(records, delimiter=";", quoting=csv.QUOTE_ALL),
    "a.tsv": lambda records: as_table(records, delimiter="\t", lineterminator="\n"),
    "a.parquet": lambda records: as_arrow(records, pq.ParquetWriter),
    "a.arrow": lambda records: as_arrow(records, pa.ipc.new_file),
    "stream.arrow": lambda records: as_arrow(records, pa.ipc.new_stream),
}


@pytest.mark.parametrize("name", WRITERS)
def test_round_trips_by_suffix_and_by_content(tmp_path, name):
    for seed in range(25):
        records = random_records(seed)
        content = WRITERS[name](records)
        if seed % 5 and not name.endswith(("parquet", "arrow")):
            content = list(COMPRESSORS.values())[seed % 4](content)
        assert list(silo.read(write(tmp_path / (name if seed % 2 else "no-suffix"), content))) == records, seed


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_prepares_to_the_same_rows(prepare, divide, tmp_path, name):
    records = [record | {"text": without_specials(record["text"])} for record in random_records(0)]
    divide(1500, 300)
    data = prepare(write(tmp_path / name, WRITERS[name](records)), silo.Text(keep=["id"]), allow_unknown=True)
    kept = [record for record in records if record["text"].strip()]
    assert column(data) == [reference(BERT).ids(record["text"]) for record in kept] and data.summary["shards"] > 3
    assert [data.origin(row)[1] for row in range(len(data))] == list(map(int, column(data, "id")))


@pytest.mark.parametrize("record", ["line", "paragraph", "file"])
def test_plain_text(tmp_path, record):
    for seed in range(30):
        rng = random.Random(seed)
        texts = (text.lstrip("\ufeff") for text in awkward_texts(seed, 40))
        lines = [text for text in texts if text.strip() and not {"\n", "\r", "\0"} & set(text)]
        paragraphs = [["First", *lines[start : start + 3]] for start in range(0, len(lines), 3)]
        text = "".join("\n".join(lines) + rng.choice(["\n\n", "\n \t\n\n"]) for lines in paragraphs)
        expected = {
            "line": [line for lines in paragraphs for line in lines],
            "paragraph": list(map("\n".join, paragraphs)),
            "file": [text],
        }
        path = write(tmp_path / "a.txt", text.replace("\n", rng.choice(["\n", "\r\n"])))
        assert [found["text"] for found in silo.read(path, record=record)] == expected[record]


def test_conll(tmp_path):
    for seed in range(30):
        rng = random.Random(seed)
        words = [
            word for text in awkward_texts(seed, 30) for word in text.replace("\0", "").replace("\ufeff", "").split()
        ]
        expected = [
            {"words": words[at : at + 5], "tag": rng.choices("AB#", k=len(words[at : at + 5]))}
            for at in range(0, len(words), 5)
        ]
        gap = rng.choice(["\t", " "])
        text = "\n".join(
            "".join(f"{word}{gap}{tag}\n" for word, tag in zip(*found.values(), strict=True)) for found in expected
        )
        assert list(silo.read(write(tmp_path / "a.conll", "\n" + text))) == expected


def test_csv_spectrum():
    files = sorted(needs.shared("data/formats/csv-spectrum/csvs").iterdir())
    assert len(files) == 11
    for file in files:
        expected = json.loads((file.parents[1] / "json" / f"{file.stem}.json").read_text())
        if b"\r" not in file.read_bytes():  # A checkout may have normalized the files that are named crlf.
            expected = json.loads(json.dumps(expected).replace("\\r\\n", "\\n"))
        assert list(silo.read(file)) == expected, file.name


def test_a_line_break_in_a_cell_stays_as_it_is(tmp_path):
    assert list(silo.read(write(tmp_path / "a.csv", 'a,b\r\n"x\r\ny","x\ny"\r\n'))) == [{"a": "x\r\ny", "b": "x\ny"}]


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_several_members_padding_and_damage(tmp_path, suffix):
    texts, path = sentences(6000), tmp_path / f"a.jsonl.{suffix}"
    content = jsonl(texts)
    first, second = (COMPRESSORS[suffix](part) for part in (content[:1001], content[1001:]))
    assert [record["text"] for record in silo.read(write(path, first + second + bytes(8)))] == texts
    for broken, message in [
        (first + second[:-3], "cut off"),
        (first + second[:50], "cut off"),
        (first + b"junk" + second, "damaged"),
    ]:
        with pytest.raises(silo.InputError, match=message):
            list(silo.read(write(path, broken)))


@pytest.mark.parametrize("name", ["a.json", "keyed.json", "a.parquet", "a.arrow", "stream.arrow"])
def test_cut_off_files(tmp_path, name):
    content = WRITERS[name](random_records(0))
    for end in (len(content) // 2, len(content) - 1, len(content) - 8):
        with pytest.raises(silo.InputError):
            list(silo.read(write(tmp_path / name, content[:end])))


def test_a_long_zstd_window_is_charged_to_the_budget(prepare, tmp_path):
    def packed(content):
        stream = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
        return stream.compress(content) + stream.flush()

    assert len(prepare(write(tmp_path / "small.zst", packed(b"a\nb\nc\n")), memory="256M")) == 3
    with pytest.raises(silo.ResourceError, match=r"2\.0 GiB to decode the input"):
        prepare(write(tmp_path / "large.zst", packed(b"a line\n" * 10**6)), memory="256M")


def test_workers_decompress_many_files_themselves(prepare, tmp_path):
    texts = sentences(400)
    for at, (suffix, compress) in enumerate([*COMPRESSORS.items()] * 2):
        write(tmp_path / "in" / f"{at}.jsonl.{suffix}", compress(jsonl(texts[at * 50 : at * 50 + 50])))
    summary = prepare(tmp_path / "in", workers=2).summary
    assert (summary["plan"]["staging"], summary["digest"]) == ("none", prepare(texts).summary["digest"])


def test_folders_and_globs_have_a_stable_order(tmp_path):
    for name in ("b.txt", "a/2.txt", "a/10.txt", "[x].txt", ".hidden", "_SUCCESS", "README.md"):
        write(tmp_path / name, name)

    def names(inputs):
        return [record["text"] for record in silo.read(inputs)]

    assert names(tmp_path) == ["[x].txt", "a/10.txt", "a/2.txt", "b.txt"]
    assert names([str(tmp_path / "b.txt"), f"{tmp_path}/**/*0.txt", tmp_path / "[x].txt"]) == [
        "b.txt",
        "a/10.txt",
        "[x].txt",
    ]
    assert names((tmp_path / "a").glob("*")) == ["a/10.txt", "a/2.txt"]
    for missing, message in [
        (f"{tmp_path}/*.csv", "no file matches"),
        (["absent.jsonl"], "no such file"),
        ([str(tmp_path / "b.txt"), "typo"], "as dicts"),
    ]:
        with pytest.raises(silo.InputError, match=message):
            names(missing)


def test_paths_are_never_taken_for_texts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.en", "one\n")
    with write(tmp_path / "b.csv", "text\none\n").open() as file:
        for inputs in ({"a.en"}, iter(["a.en"]), ["*.en"], file):
            assert list(silo.read(inputs)) == [{"text": "one"}]
    for inputs, message in [(["a.en", "aa.en"], "'aa.en' is not"), (".", r"a\.en beside data such as")]:
        with pytest.raises(silo.InputError, match=message):
            list(silo.read(inputs))


def test_a_named_pipe_and_compressed_standard_input(tmp_path, prepare, bert):
    texts = sentences(50)
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_bytes, args=[jsonl(texts)], daemon=True).start()
    piped = commands.summary("text", "-", "-o", tmp_path / "piped", "-t", bert, input=gzip.compress(jsonl(texts)))
    assert prepare(tmp_path / "pipe").summary["digest"] == piped["digest"] == prepare(texts).summary["digest"]


@pytest.mark.parametrize("library", ["pyarrow", "polars", "pandas", "datasets"])
def test_tables_in_memory(prepare, library):
    columns = {"text": sentences(300), "label": [at % 3 for at in range(300)], "blob": [b"\xff"] * 300}
    records = [{"text": text, "label": label} for text, label in zip(columns["text"], columns["label"], strict=True)]
    module, task = needs.module(library), silo.Text(label="label")
    if library == "datasets":
        tables = [
            module.Dataset.from_dict(columns).select(range(299, -1, -1)),
            module.Dataset.from_list(records[::-1]).to_iterable_dataset(),
        ]
        records.reverse()
    else:
        tables = [module.table(columns) if library == "pyarrow" else module.DataFrame(columns)]
    assert {prepare(table, task).summary["digest"] for table in tables} == {prepare(records, task).summary["digest"]}
    assert prepare(tables[0]["text"]).summary["digest"] == prepare(records).summary["digest"]
    with pytest.raises(silo.InputError, match="found 'text', 'label', 'blob"):
        prepare(tables[0], silo.Text(label="stars"))


@pytest.mark.parametrize("library", ["polars", "datasets"])
def test_other_libraries_open_the_shards(prepare, divide, tmp_path, library):
    divide(3000, 1000)
    data, module = (
        prepare([{"text": text, "label": text[0]} for text in sentences(100)], silo.Text(label="label")),
        needs.module(library),
    )
    files = sorted(map(str, data.path.glob("*.arrow")))
    if library == "polars":
        table = module.scan_ipc(files).collect().to_dict(as_series=False)
    else:
        table = module.Dataset.from_dict(
            module.load_dataset("arrow", data_files=files, cache_dir=tmp_path, split="train")[:]
        )[:]
    assert table["input_ids"] == column(data) and table["label"] == [
        data.labels["label"][at] for at in column(data, "label")
    ]


@pytest.mark.parametrize("step", [1, 2, 7, 100, 10**6])
def test_gzip_members_with_every_header_field_in_blocks_of_any_size(step):
    texts = [b"", b"first line\n" * 40, random.Random(0).randbytes(300), b"last\n"]
    members = []
    for text in texts:
        header = b"\x1f\x8b\x08\x1e" + bytes(6) + b"\x03\x00abc" + b"name.txt\0" + b"a comment\0"
        members.append(header + (zlib.crc32(header) & 0xFFFF).to_bytes(2, "little") + gzip.compress(text)[10:])
    data = b"".join(members)
    assert gzip.decompress(data) == b"".join(texts)
    blocks = [data[at : at + step] for at in range(0, len(data), step)]
    assert b"".join(decompress(iter(blocks), "gzip", "x.gz", 0)) == b"".join(texts)
    for damaged in (data[:-1], data[:-6] + b"?" + data[-5:], data + b"trailing bytes"):
        with pytest.raises(silo.InputError, match="Fetch it again"):
            list(decompress((damaged[at : at + step] for at in range(0, len(damaged), step)), "gzip", "x.gz", 0))

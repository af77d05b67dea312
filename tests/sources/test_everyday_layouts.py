"""Folders, tables and files as other tools leave them."""

import datetime
import io
import json
import os
import random
import tarfile

import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest

import silo
from silo.resources.limits import MemoryGauge
from support.needs import module
from support.reference import GPT2, tokenizer_file
from support.texts import column, sentences, write

KEPT = silo.Text(keep=["text"])


def texts(*arguments, **options):
    return [record["text"] for record in silo.read(*arguments, **options)]


def test_a_saved_dataset_is_its_listed_files(tmp_path):
    datasets = module("datasets")
    datasets.Dataset.from_dict({"text": ["x", "y", "z"]}).save_to_disk(tmp_path, num_shards=3)
    datasets.Dataset.from_dict({"text": ["a", "b"]}).save_to_disk(tmp_path)
    datasets.load_from_disk(tmp_path).map(lambda row: {"text": row["text"].upper()})
    assert len(files := sorted(tmp_path.glob("*.arrow"))) == 5
    assert texts(tmp_path) == texts(f"{tmp_path}/*.arrow") == ["a", "b"]
    assert "A" not in texts(files)
    next(tmp_path.glob("*-of-00001.arrow")).unlink()
    with pytest.raises(silo.InputError, match="lists this file, but it is missing"):
        texts(tmp_path)


def test_saved_splits_are_listed_to_choose_from(tmp_path):
    datasets = module("datasets")
    splits = {name: datasets.Dataset.from_dict({"text": [name]}) for name in ("train", "test")}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "both")
    with pytest.raises(silo.InputError, match=f"Choose among {tmp_path}/both/train, {tmp_path}/both/test"):
        texts(tmp_path / "both")
    datasets.DatasetDict(train=splits["train"]).save_to_disk(tmp_path / "one")
    assert texts(tmp_path / "both/train") == texts(tmp_path / "one") == ["train"]


@pytest.mark.parametrize("name", ["data/{}-00000-of-00001.jsonl", "{}/part.jsonl", "en_ewt-ud-{}.jsonl"])
def test_splits_are_merged_only_when_asked(tmp_path, name):
    files = [
        write(tmp_path / "in" / name.format(split), [{"text": split}]) for split in ("test", "train", "validation")
    ]
    for inputs in (tmp_path / "in", files):
        assert texts(offered_glob(inputs)) == ["train"]
        assert texts(inputs, merge_splits=True) == ["test", "train", "validation"]


def test_the_glob_for_a_split_covers_all_its_folders(tmp_path):
    for name in ("de/train", "de/testa", "en/train", "en/testa"):
        write(tmp_path / "in" / f"{name}.jsonl", [{"text": name}])
    assert texts(offered_glob(tmp_path / "in")) == ["de/train", "en/train"]


def test_a_shells_pipe_is_no_dev_set(tmp_path):
    reader, writer = os.pipe()
    with open(writer, "w") as file:
        file.write("piped\n")
    with open(reader):
        assert texts([str(write(tmp_path / "train.txt", "stored\n")), f"/dev/fd/{reader}"]) == ["stored", "piped"]


def offered_glob(inputs):
    with pytest.raises(silo.InputError, match="merge_splits=True") as refusal:
        texts(inputs)
    return str(refusal.value).rsplit("'", 2)[1]


def test_a_name_that_starts_with_an_underscore_is_data(tmp_path):
    write(tmp_path / "in/_other/a.jsonl", [{"text": "a"}])
    write(tmp_path / "in/_b.jsonl", [{"text": "b"}])
    write(tmp_path / "in/c.jsonl", [{"text": "c"}])
    write(tmp_path / "in/_SUCCESS", "")
    assert sorted(texts(tmp_path / "in")) == ["a", "b", "c"]


def test_a_folder_above_is_no_partition_of_a_field_that_records_have(tmp_path):
    records = [{"text": "a", "label": "x"}, {"text": "b"}]
    assert list(silo.read(write(tmp_path / "label=old" / "in.jsonl", records))) == records


def test_partition_columns(prepare, tmp_path):
    table = pa.table({"text": ["a", "b", "c"], "lang": ["de/CH", "en", None], "year": [2020, 2021, 2021]})
    pyarrow.dataset.write_dataset(
        table, tmp_path / "in", format="parquet", partitioning=["year", "lang"], partitioning_flavor="hive"
    )
    data = prepare(tmp_path / "in", silo.Text(label="year", keep=["text", "lang"]))
    assert sorted(zip(*(column(data, name) for name in ("text", "lang", "label")), strict=True)) == [
        ("a", "de/CH", 0),
        ("b", "en", 1),
        ("c", None, 1),
    ]
    assert next(silo.read(tmp_path / "in")) == {"text": "a", "year": "2020", "lang": "de/CH"}


@pytest.mark.parametrize("record", ["file", "line"])
def test_a_folder_for_each_class_also_after_one_is_renamed(prepare, tmp_path, record):
    for name in ("neg/1.txt", "pos/1.txt", "pos/2.txt"):
        write(tmp_path / "in" / name, f"about {name}\n")
    task = silo.Text(record=record, label="folder", keep=["path"])
    data = prepare(tmp_path / "in", task)
    assert (data.labels, column(data, "label")) == ({"label": ["neg", "pos"]}, [0, 1, 1])
    assert data[0]["path"] == f"{tmp_path}/in/neg/1.txt"
    (tmp_path / "in/neg").rename(tmp_path / "in/bad")
    assert prepare(tmp_path / "in", task, out=data.path).labels == {"label": ["bad", "pos"]}


@pytest.mark.parametrize(
    ("name", "first", "second"),
    [
        ("in.csv", "label,text\npos,a\n", "neg,b\n"),
        ("in.csv", "label,text\npos,a\n", '"neg",b\n'),
        ("in.jsonl", '{"label": "pos", "text": "a"}\n', '{"label": "neg", "text": "b"}\n'),
        ("in.fasttext", "__label__pos a\n", "__label__neg b\n"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_in_joined_files(prepare, tmp_path, name, first, second, encoding):
    source = write(tmp_path / name, first.encode(encoding) + second.encode(encoding))
    data = prepare(source, silo.Text(label="label", keep=["text"]), format="fasttext" if "fast" in name else None)
    assert (data.labels, column(data, "text")) == ({"label": ["neg", "pos"]}, ["a", "b"])


def test_a_byte_order_mark_in_joined_text(prepare, tmp_path):
    joined, clean = write(tmp_path / "a.txt", "\ufeffa\n\ufeffb\n"), write(tmp_path / "b.txt", "a\nb\n")
    assert texts(joined) == ["a", "b"]
    data = prepare([joined, clean], silo.Parallel(), GPT2)
    assert column(data, "source_ids") == column(data, "target_ids")


def test_a_label_may_be_its_columns_name(tmp_path):
    assert texts(write(tmp_path / "in.csv", "text,label\na sticker,label\n")) == ["a sticker"]
    with pytest.raises(silo.InputError, match="line 3: expected a record, got the header again"):
        texts(write(tmp_path / "in.csv", "text,label\na,b\n\ufefftext,label\n"))


@pytest.mark.parametrize("wide", [1, 5])
def test_cells_after_the_last_text_may_be_the_rest_of_it(prepare, tmp_path, wide):
    source = write(tmp_path / "in.tsv", "g\t2.5\tA cat.\tA pet.\n" * 2 + "g\t1.0\tHe ran.\tShe sang.\tx\ty\n" * wide)
    task = silo.Pairs(fields=[3, 4], label=2)
    with pytest.raises(silo.InputError, match=r'line 3: expected 4 cells.*extra_cells="text".*extra_cells="ignore"'):
        prepare(source, task, no_header=True)
    for choice, end in (("ignore", "she sang."), ("text", "she sang. x y")):
        data = prepare(source, task, no_header=True, extra_cells=choice)
        assert column(data, "label") == [2.5, 2.5] + [1.0] * wide and data.decode(2).endswith(f"{end} [SEP]")
    assert len(prepare(source, silo.Text(field=3), no_header=True)) == 2 + wide
    with pytest.raises(silo.InputError, match="line 3: expected 2 cells"):
        prepare(write(tmp_path / "in.csv", "a,b\nc,d\ne,f,g\n"), silo.Text(field=2), no_header=True)


@pytest.mark.parametrize("mode", ["r", "rb"])
@pytest.mark.parametrize("skip", [next, lambda file: file.readline()], ids=["next", "readline"])
def test_an_open_file_is_read_from_where_it_stands(tmp_path, mode, skip):
    with write(tmp_path / "in.csv", "licence\ntext,label\nzé,x\n").open(mode) as file:
        skip(file)
        assert list(silo.read(file)) == [{"text": "zé", "label": "x"}]


def test_an_arrow_stream_without_its_end_marker(prepare, tmp_path):
    table, sink = pa.table({"text": ["a", "b"]}), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write(table)
    with pytest.raises(silo.InputError, match="no end marker"):
        texts(write(tmp_path / "in.arrow", sink.getvalue()[:-8]))
    assert column(prepare(tmp_path / "in.arrow", KEPT, format="arrow"), "text") == ["a", "b"]
    with pytest.raises(silo.InputError, match="expected a whole Arrow file"):
        texts(write(tmp_path / "cut.arrow", sink.getvalue()[:-12]), format="arrow")


def test_a_long_zstd_window_after_a_small_one(tmp_path, monkeypatch):
    try:
        from compression import zstd
    except ImportError:
        from backports import zstd
    long = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 30})
    line = "a heron " * 1000
    source = write(
        tmp_path / "in.txt.zst", zstd.compress(b"first\n") + long.compress(f"{line}\n".encode() * 2000) + long.flush()
    )
    assert texts(source) == ["first"] + [line] * 2000
    monkeypatch.setattr(MemoryGauge, "available", lambda _: (2**20, ""))
    with pytest.raises(silo.ResourceError, match=r"a later zstd window of 1\.0 GiB"):
        texts(source)


def test_only_a_real_archive_is_taken_for_tar(tmp_path):
    line = "Hola " * 51 + " gustar mucho"
    assert line[257:263] == "ustar " and texts(write(tmp_path / "in.txt", line)) == [line]
    for layout in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open(tmp_path / "in.tar", "w", format=layout) as archive:
            archive.add(tmp_path / "in.txt", "in.txt")
        assert texts((tmp_path / "in.tar").rename(tmp_path / "unnamed")) == [line]


@pytest.mark.parametrize("value", [b"\xff", datetime.timedelta(1), [b"\xff"]], ids=repr)
def test_a_value_that_cannot_be_kept_names_its_column(prepare, tmp_path, value):
    pq.write_table(pa.table({"text": ["a"], "odd": [value]}), tmp_path / "in.parquet")
    with pytest.raises(silo.InputError, match="row 1: field 'odd': expected values that JSON can hold"):
        prepare(tmp_path / "in.parquet", silo.Text(keep=["odd"]), on_bad="skip")


def test_fasttext(prepare, tmp_path):
    source = write(tmp_path / "in.txt", "__label__pos warm tea\n__label__neg\tcold tea\nlate __label__neg\n")
    assert column(prepare(source, KEPT, format="text"), "text")[0] == "__label__pos warm tea"
    data = prepare(source, KEPT)
    assert (column(data, "text"), column(data, "label")) == (["warm tea", "cold tea", "late"], [1, 0, 0])
    several = prepare(write(tmp_path / "more.txt", "__label__a __label__b x\n__label__b y\n"))
    assert column(several, "label") == [[0, 1], [1]]
    with pytest.raises(silo.InputError, match=r'format="fasttext".*format="text"'):
        prepare(write(tmp_path / "mixed.txt", "__label__a x\n__label__b y\nz\n"))


@pytest.mark.parametrize(("name", "indent"), [("in.json", 2), ("in.jsonl", 0), ("in", "\t")])
def test_indented_objects_one_after_another(prepare, divide, tmp_path, name, indent):
    records = [
        {"text": text + '}\n{"', "more": {"list": [{"a": 1}]}}
        for text in sentences(300, most=random.Random(0).randint(50, 90))
    ]
    source = write(tmp_path / name, "\n".join(json.dumps(record, indent=indent) for record in records))
    assert list(silo.read(source)) == records
    divide(5000, 1024)
    assert column(prepare(source, KEPT), "text") == [record["text"] for record in records]
    with pytest.raises(silo.InputError, match="line 5: expected valid JSON"):
        texts(write(tmp_path / "cut.json", '{\n"text": "a"\n}\n{\n"text": "b'))


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_pandas_other_layouts_name_the_right_one(prepare, tmp_path, orient):
    frame = module("pandas").DataFrame({"text": ["good tea", "stale tea"], "label": ["pos", "neg"]})
    with pytest.raises(silo.InputError, match='orient="records"'):
        prepare(write(tmp_path / "in.json", frame.to_json(orient=orient)))
    assert len(prepare(write(tmp_path / "in.json", frame.to_json(orient="records", lines=True)))) == 2


def workbook(path, **sheets):
    book = module("openpyxl").Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook(prepare, tmp_path):
    rows = [
        ["Survey, 2024"],
        [],
        ["Text", "label", "when"],
        ['two\nlines, "quoted"', 1, datetime.date(2024, 2, 1)],
        [],
        [42, 0.0, "#N/A"],
    ]
    source = workbook(tmp_path / "in.xlsx", answers=rows)
    assert list(silo.read(source)) == [
        {"text": 'two\nlines, "quoted"', "label": "1", "when": "2024-02-01"},
        {"text": "42", "label": "0", "when": ""},
    ]
    assert column(prepare(source, silo.Text(label="label"), workers=2), "label") == [1, 0]
    with pytest.raises(silo.InputError, match=r"in\.xlsx, row 6: field 'label'"):
        prepare(source, silo.Text(label="label", labels=["1"]))
    with pytest.raises(silo.InputError, match=r"expected a whole \.xlsx workbook"):
        texts(write(tmp_path / "cut.xlsx", source.read_bytes()[:-100]))


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    source = workbook(tmp_path / "in.xlsx", train=[["text"], ["a"]], test=[["text"], ["b"]])
    with pytest.raises(silo.InputError, match=r"found 'train', 'test'. Choose with sheet="):
        texts(source)
    assert texts(source, sheet="test") == ["b"]


def test_a_file_of_a_hub_repository(prepare):
    tokenizer_file(GPT2)
    address = f"hf://{GPT2}/merges.txt"
    data = prepare(address, KEPT, format="text")
    assert (len(data), data[1]["text"], data.origin(1)) == (50_001, "Ġ t", (address, 1))
    assert prepare(f"hf://{GPT2}@main/merge*.txt", KEPT, format="text").summary["digest"] == data.summary["digest"]
    with pytest.raises(silo.OptionError, match="expected an address such as"):
        texts("hf://gpt2")

"""Crawls give their pages' text, and an archive gives what its folder would."""

import gzip
import io
import random
import shutil
import tarfile
import zipfile
from operator import itemgetter

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.sources.formats import web_pages
from support import needs
from support.texts import column, jsonl, write

TEXT = "Der Reiher wartet geduldig über dem Fluß."
PAGE = f"<html><head><title>T</title></head><body><nav><a href=/>Home</a></nav><main><p>{TEXT}</p></main></body></html>"


def warc(kind, content, media="application/http; msgtype=response"):
    headers = f"WARC/1.1\r\nWARC-Type: {kind}\r\nWARC-Target-URI: <https://example.org/>\r\nContent-Type: {media}"
    return f"{headers}\r\nContent-Length: {len(content)}\r\n\r\n".encode() + content + b"\r\n\r\n"


def response(body, headers="Content-Type: text/html; charset=utf-8", status="200 OK"):
    return warc("response", f"HTTP/1.1 {status}\r\n{headers}\r\n\r\n".encode() + body)


@pytest.fixture
def libraries():
    needs.module("resiliparse")


def test_every_response_is_a_page_or_is_counted(libraries, tmp_path):
    packed = gzip.compress(PAGE.encode())
    chunked = "Content-Type: text/html;charset=UTF-8\r\nContent-Encoding: gzip\r\nTransfer-Encoding: chunked"
    pages = [
        response(PAGE.encode()),
        response(PAGE.encode("cp1252"), "content-type: TEXT/HTML; charset=iso-8859-1"),
        response(
            PAGE.replace("<head>", '<head><meta charset="windows-1252">').encode("cp1252"), "Content-Type: text/html"
        ),
        response(b"%x\r\n%s\r\n0\r\n\r\n" % (len(packed), packed), chunked),
        response(TEXT.encode(), "Content-Type: text/plain; charset=utf-8"),
    ]
    others = [
        warc("request", b"GET / HTTP/1.1\r\n\r\n"),
        warc("resource", b"the crawler's log", "text/plain"),
        response(PAGE.encode(), status="404 Not Found"),
        response(b"\x89PNG", "Content-Type: image/png"),
        response(b"<div>a " * 100_000),
        response(gzip.compress(bytes(2 * web_pages.MOST_BYTES)), "Content-Type: text/html\r\nContent-Encoding: gzip"),
    ]
    source = write(tmp_path / "a.warc.gz", b"".join(map(gzip.compress, others + pages)))
    summary = silo.clean(source, tmp_path / "out", workers=2)
    assert summary["dropped"] == {"http_error": 1, "not_html": 1, "unreadable_page": 2}
    expected = [{"url": "https://example.org/", "text": TEXT}] * len(pages)
    assert list(silo.read(tmp_path / "out")) == list(silo.read(source)) == expected


def test_real_crawls(libraries):
    counts = {file.name: len(list(silo.read(file))) for file in needs.shared("data/web/warc").iterdir()}
    assert counts == {"cc-2016.wet.gz": 25, "dolma-0000.warc.gz": 22, "resiliparse.warc.gz": 16}
    text = "".join(record["text"] for record in silo.read(needs.shared("data/web/warc/resiliparse.warc.gz")))
    assert "的" in text and "и" in text
    assert "\ufffd" not in text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_file_of_html_is_one_record(libraries, tmp_path, encoding):
    declared = "utf-8" if encoding == "utf-8" else "windows-1252"
    source = write(tmp_path / "a.html", PAGE.replace("<head>", f'<head><meta charset="{declared}">').encode(encoding))
    assert list(silo.read(source)) == [{"text": TEXT, "path": str(source), "folder": tmp_path.name}]


def test_pages_name_the_extra_that_they_need(tmp_path, monkeypatch):
    monkeypatch.setattr(web_pages, "_are_installed", lambda: False)
    for source in (write(tmp_path / "a.warc", response(b"<p>a")), write(tmp_path / "a.html", "<p>a")):
        with pytest.raises(silo.InputError, match="Install silo's extra web"):
            list(silo.read(source))


def archived(folder, kind):
    return shutil.make_archive(folder.with_name("packed"), kind, folder)


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_gives_its_folders_records(prepare, tmp_path, kind):
    folder = tmp_path / "in"
    write(folder / "a.jsonl.gz", gzip.compress(jsonl(["one", "two"])))
    write(folder / "b/c.csv", 'text,n\r\n"three, 3",3\r\n'.encode("utf-16"))
    pq.write_table(pa.table({"text": ["four"]}), write(folder / "lang=de/d.parquet", b""))
    write(folder / "é.txt", "five\n\nsix")
    for name in ("README.md", ".DS_Store", "__MACOSX/._a.jsonl"):
        write(folder / name, "no data")
    records = list(silo.read(archive := archived(folder, kind)))
    assert sorted(records, key=itemgetter("text")) == sorted(silo.read(folder), key=itemgetter("text"))
    assert len(records) == 6
    assert sorted(column(prepare(archive, workers=2))) == sorted(column(prepare(folder)))


@pytest.mark.parametrize("name", ["first.parquet", "second.parquet"])
def test_an_error_names_the_member_and_not_its_copy(name, tmp_path):
    pq.write_table(pa.table({"text": ["one"]}), whole := write(tmp_path / "in/middle.parquet", b""))
    write(tmp_path / "in" / name, whole.read_bytes()[:-20])
    with pytest.raises(silo.InputError, match=rf"\.zip/{name}: expected a whole Parquet file"):
        list(silo.read(archived(tmp_path / "in", "zip")))


def test_an_error_in_the_middle_of_a_member_names_it_too(tmp_path):
    table = pa.table({"text": [f"line {at:06}" for at in range(200_000)]})
    options = {"compression": "none", "write_page_checksum": True, "row_group_size": 10_000, "write_statistics": False}
    pq.write_table(table, member := write(tmp_path / "in/a.parquet", b""), **options)
    write(member, member.read_bytes().replace(b"line 199999", b"line 199990"))
    with pytest.raises(silo.InputError, match=r"\.zip/a\.parquet: expected a whole Parquet file"):
        list(silo.read(archived(tmp_path / "in", "zip")))


def test_a_table_that_was_compressed_afterwards_is_not_called_damaged(tmp_path):
    pq.write_table(pa.table({"text": ["one"]}), inside := tmp_path / "a.parquet.gz", compression="gzip")
    assert list(silo.read(inside)) == [{"text": "one"}]
    with pytest.raises(silo.InputError, match=r"b\.parquet\.gz: .* compressed with gzip\. Decompress it first"):
        list(silo.read(write(tmp_path / "b.parquet.gz", gzip.compress(inside.read_bytes()))))


def test_a_folder_for_each_class_inside_an_archive(prepare, tmp_path):
    for name in ("good/1.txt", "bad/2.txt"):
        write(tmp_path / "in" / name, "a\nreview")
    data = prepare(archived(tmp_path / "in", "zip"), silo.Text(record="file", label="folder", keep=["path"]))
    assert (data.labels["label"], column(data, "path")) == (["bad", "good"], ["bad/2.txt", "good/1.txt"])


def test_pages_inside_an_archive(libraries, tmp_path):
    write(tmp_path / "in/site/a.html", PAGE)
    assert list(silo.read(archived(tmp_path / "in", "gztar"))) == [
        {"text": TEXT, "path": "site/a.html", "folder": "site"}
    ]


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize(
    ("other", "message", "members"),
    [
        ("test.jsonl", r'named for the splits .* members="\*train\*"', "*train*"),
        ("logo.png", "logo.png beside data", "*.jsonl"),
    ],
)
def test_files_that_do_not_belong_together_are_chosen_among(tmp_path, kind, other, message, members):
    write(tmp_path / "in/set/train.jsonl", ["one"])
    write(tmp_path / "in/set" / other, ["two"])
    with pytest.raises(silo.InputError, match=message):
        list(silo.read(archive := archived(tmp_path / "in", kind)))
    assert list(silo.read(archive, members=members)) == [{"text": "one"}]


def test_a_bad_record_is_named_by_its_file_and_line(prepare, tmp_path):
    write(tmp_path / "in/a.jsonl", '{"text": "one"}\n\n{oops\n')
    with pytest.raises(silo.InputError, match=r"packed.zip, record 2: a.jsonl, line 3: expected valid JSON"):
        prepare(archive := archived(tmp_path / "in", "zip"))
    assert prepare(archive, on_bad="skip").summary["rejected"] == 1


@pytest.mark.parametrize("name", ["a.zip", "a.tar", "a.tgz"])
def test_damage_is_never_taken_for_the_end(tmp_path, name):
    files, content = {f"{number}.jsonl": jsonl([f"text {number}"] * 40) for number in range(4)}, io.BytesIO()
    with (
        zipfile.ZipFile(content, "w")
        if name == "a.zip"
        else tarfile.open(fileobj=content, mode="w" + ":gz" * (name == "a.tgz")) as archive
    ):
        for member, data in files.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            archive.writestr(member, data) if name == "a.zip" else archive.addfile(entry, io.BytesIO(data))
    whole, rng = content.getvalue(), random.Random(0)
    end = len(whole.rstrip(b"\0"))
    damaged = [whole[:size] for size in (*rng.sample(range(1, end), 40), *range(512, end, 512))]
    damaged += [whole[:at] + b"?" + whole[at + 1 :] for at in ([1536, 3072] if name == "a.tar" else [end // 2])]
    for content in damaged:
        with pytest.raises(silo.InputError):
            list(silo.read(write(tmp_path / name, content)))

"""Inputs in a bucket give the rows that they give on a disk."""

import gzip

import pyarrow as pa
import pytest

import silo
from support import commands, servers
from support.texts import write


@pytest.mark.parametrize("name", ["all.jsonl", "all.jsonl.gz", "all.json", "packed", "packed/0*.gz", "parquet/"])
def test_each_kind_of_input(uploaded, corpus, bert, tmp_path, name):
    job = ("text", f"{uploaded}/{name}", "-o", tmp_path, "-t", bert, "--workers", 2)
    first = commands.summary(*job)
    assert first["digest"] == corpus.digest and first["shards"] > 1
    assert commands.summary(*job)["shards_reused"] == first["shards"]


def test_prefixes_and_globs_choose_the_files_that_a_disk_would(s3, prefix, tmp_path):
    names = [
        "a.txt",
        "a/b.txt",
        "a/b/c d.txt",
        "a-b.txt",
        "ab/é.txt",
        "a/_SUCCESS",
        "a/.hidden/x.txt",
        "README.md",
        "b1.txt",
        "c[1]/x.txt",
        "c1/y.txt",
        "a/q?b=1.txt",
        "a/b_$folder$",
    ]
    for name in names:
        write(tmp_path / "tree" / name, name + "\n")
    s3.upload(tmp_path / "tree", prefix)
    for pattern in (
        "",
        "a",
        "a/",
        "*.txt",
        "**/*.txt",
        "a/**/*.txt",
        "a*",
        "*/b.txt",
        "b?.txt",
        "[ab]*.txt",
        "a/b/c d.txt",
        "c[1]",
        "*/*/*.txt",
    ):
        expected = list(silo.read(f"{tmp_path}/tree/{pattern}"))
        assert expected and list(silo.read(f"{prefix}/{pattern}")) == expected, pattern
    for pattern, problem in (("d*", "no file matches"), ("a.tx", "no such file or folder")):
        with pytest.raises(silo.InputError, match=problem):
            silo.read(f"{prefix}/{pattern}")


def test_aligned_files_arrow_and_a_tokenizer(s3, prefix, prepare, bert, tmp_path):
    write(tmp_path / "in" / "a.de", "ein Reiher\nzwei Mühlen\n")
    write(tmp_path / "in" / "a.en.gz", gzip.compress(b"a heron\ntwo mills\n"))
    table = pa.table({"text": ["a heron", "two mills"]})
    for name, new in (("file.arrow", pa.ipc.new_file), ("stream.arrow", pa.ipc.new_stream)):
        with new(tmp_path / "in" / name, table.schema) as writer:
            writer.write_table(table)
    s3.upload(tmp_path / "in", prefix)
    local = prepare([tmp_path / "in" / "a.de", tmp_path / "in" / "a.en.gz"], silo.Parallel())
    s3.write(f"{prefix}/model/tokenizer.json", (local.path / "tokenizer.json").read_bytes())
    remote = silo.prepare(
        [f"{prefix}/a.de", f"{prefix}/a.en.gz"], tmp_path / "b", silo.Parallel(), tokenizer=f"{prefix}/model"
    )
    assert remote.summary["digest"] == local.summary["digest"]
    assert list(silo.read(f"{prefix}/*.arrow")) == table.to_pylist() * 2


def test_an_object_that_is_replaced_within_a_second_is_read_again(s3, prefix, prepare, tmp_path):
    for word in ("heron", "crane"):
        s3.write(f"{prefix}/a.txt", f"a {word}\n".encode())
        data = prepare(f"{prefix}/a.txt", out=tmp_path / "out")
        assert data.summary["digest"] == prepare([f"a {word}"]).summary["digest"]


@pytest.mark.parametrize(
    ("place", "settings", "status", "message"),
    [
        ("s3://nowhere/x", {}, 1, "s3://nowhere: there is no such bucket"),
        ("s3://data/x", {"AWS_SECRET_ACCESS_KEY": "not-" + servers.SECRET}, 1, "Check AWS_ACCESS_KEY_ID"),
        ("s3://data/x", {"AWS_ACCESS_KEY_ID": "nobody-at-all"}, 1, "access was refused"),
        (f"s3://{servers.KEY}:{servers.SECRET}@data/x", {}, 2, "without credentials"),
        (f"s3://data/x?secret_key={servers.SECRET}", {}, 2, "without credentials"),
        ("s3://data/x", {"AWS_ENDPOINT_URL": "closed", "SILO_RETRY_SECONDS": "0.5"}, 1, "still fails after 0.5 s"),
    ],
)
@pytest.mark.parametrize("role", ["input", "output", "inspect"])
def test_faults_are_named_and_secrets_are_not(s3, corpus, bert, tmp_path, role, place, settings, status, message):
    if "AWS_ENDPOINT_URL" in settings:
        settings = settings | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{servers.free_ports(1)[0]}"}
    arguments = {
        "input": ("text", place, "-o", tmp_path / "out", "-t", bert),
        "output": ("text", corpus.folder / "all.jsonl", "-o", place, "-t", bert),
        "inspect": ("inspect", place),
    }
    done = commands.run(*arguments[role], status=status, env=settings)
    assert message in done.stderr and servers.SECRET not in done.stderr + done.stdout
    assert not (tmp_path / "out").exists()


def test_an_address_of_another_kind_is_not_taken_for_a_folder(prepare):
    with pytest.raises(silo.OptionError, match="got one with s3a://"):
        prepare(["a heron"], out="s3a://data/out")

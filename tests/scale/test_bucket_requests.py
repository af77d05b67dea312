"""What silo asks of a bucket, and how often, as a proxy before the server sees it."""

import json
import random
import subprocess
import sys
import time
from itertools import pairwise

import pytest
from pyarrow import fs

import silo
from silo.files.bucket import client
from silo.files.bucket.lease import Lease
from silo.files.bucket.path import RemotePath
from silo.preparing import splitter
from support.servers import Proxy
from support.texts import column, write


@pytest.fixture
def proxy(s3, monkeypatch):
    with Proxy(s3) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.address)
        yield proxy


@pytest.mark.parametrize("part", [2, 3], ids=["while writing", "while closing"])
def test_a_failed_upload_leaves_the_earlier_object(s3, proxy, prefix, monkeypatch, part):
    s3.write(f"{prefix}/object", b"earlier")
    proxy.fails = lambda method, path: f"partNumber={part}" in path
    monkeypatch.setenv("SILO_RETRY_SECONDS", "0")
    script = f"""
from silo.files.bucket.path import RemotePath
RemotePath.parse("{prefix}/object").write(lambda: [bytes(2**20)] * 25)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1 and "still fails" in done.stderr
    assert (
        any(f"partNumber={part}" in path for *_, path in proxy.requests) and s3.read(f"{prefix}/object") == b"earlier"
    )


def test_the_lease_is_written_at_most_once_a_second(proxy, prefix):
    lease = Lease(RemotePath.parse(f"{prefix}/lock"), pytest.fail)
    for _ in range(25):
        lease.renew()
        time.sleep(0.1)
    written = [moment for moment, method, path in proxy.requests if method == "PUT" and "/lock" in path]
    assert len(written) > 1 and all(later - earlier > 1 for earlier, later in pairwise(written))


def test_the_buckets_own_region_outranks_the_machines(monkeypatch):
    def resolve(bucket):
        if bucket == "private":
            raise OSError("no route")
        return "eu-west-1"

    monkeypatch.setattr(fs, "resolve_s3_region", resolve)
    monkeypatch.setenv("AWS_REGION", "us-west-2")
    regions = [client._region(*asked) for asked in [("data", ""), ("private", ""), ("data", "http://127.0.0.1:1")]]
    assert regions == ["eu-west-1", "us-west-2", "us-west-2"]


@pytest.mark.parametrize("ending", ["\n", ""])
@pytest.mark.parametrize("span_bytes", [64, 301])
def test_workers_find_the_ends_of_their_lines(s3, prefix, prepare, divide, tmp_path, monkeypatch, ending, span_bytes):
    rng = random.Random(0)
    # Some lines end just where a span does, and some cover several spans.
    lines = [json.dumps({"text": ("a " * 350)[: rng.choice([3, 19, 51, 700])]}) for _ in range(24)]
    content = "\n".join([*lines[:20], "{", *lines[20:], json.dumps({"text": "b " * 400})]) + ending
    s3.write(url := f"{prefix}/in.jsonl", content.encode())
    expected = prepare(write(tmp_path / "in.jsonl", content), on_bad="skip")
    divide(span_bytes, 64)
    monkeypatch.setattr(splitter, "Cursor", None)  # The parent seeks nothing.
    with pytest.raises(silo.InputError, match="line 21:"):
        prepare(url, out=tmp_path / "far")
    data = prepare(url, out=tmp_path / "far", on_bad="skip")
    assert column(data) == column(expected) and data.summary["shards"] > data.summary["shards_reused"] > 2
    assert [data.origin(row)[1] for row in range(25)] == [*range(20), *range(21, 26)]
    assert json.loads((data.path / "rejected.jsonl").read_text())["line"] == 21


def test_long_lists_in_a_bucket(s3, prefix, prepare, tmp_path):
    for number in range(100):
        write(tmp_path / "in" / f"{number:03}.txt", f"heron {number}")
    prepare(tmp_path / "in", out=prefix)
    assert prepare(tmp_path / "in", out=prefix).summary["shards_reused"] == 1
    write(tmp_path / "in" / "100.txt", "pike")
    data = prepare(tmp_path / "in", out=prefix)
    assert data.origin(100) == (str(tmp_path / "in" / "100.txt"), 0) and data.summary["shards_reused"] == 1
    assert sum(name.startswith("lists-") for name in s3.names(prefix)) == 1

"""The same job on two Ray nodes."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

import silo
from support import commands, needs, servers
from support.commands import Running, wait_for
from support.copies import made_up
from support.filtering import article, menu
from support.pages import as_it_runs
from support.texts import jsonl, write

GATED = ("--transform", "support.hooks:as_the_gate_says")


@pytest.fixture
def job(cluster, corpus, bert, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Ray's workers import from the driver's directory, and so would from the checkout.
    cluster.fill()
    for path in cluster.gate.iterdir():
        path.unlink()

    def job(source="all.jsonl", *more, out=tmp_path / "out", executor="ray"):
        source = source if str(source).startswith(("s3:", "-")) else corpus.folder / source
        return ("text", source, "-o", out, "-t", bert, "--json", "--executor", executor, *more)

    return job


def summary(*arguments, **options):
    return json.loads(commands.run(*arguments, **options).stdout)


@pytest.mark.parametrize(
    ("source", "staging"), [("all.json", "none"), ("packed", "none"), ("parquet", "none"), ("-", "shm")]
)
def test_two_nodes_give_the_local_digest(cluster, job, corpus, source, staging):
    with (corpus.folder / "all.jsonl.gz").open("rb") as stdin:
        found = summary(*job(source, *GATED), stdin=stdin)
    assert (found["digest"], found["plan"]["workers"], found["plan"]["staging"]) == (corpus.digest, 2, staging)
    assert found["retries"] == 0 and found["encoder"] == "kernel"
    # Each node keeps one process, and so one tokenizer and one word cache, for all of its spans.
    assert found["shards"] == 2 if source == "-" else len(list(cluster.gate.glob("*.seen"))) == 2 < found["shards"]


def test_workers_on_nodes_never_import_tokenizers(job, tmp_path):
    commands.run(*job("all.jsonl", "--transform", "support.hooks:look_around", "--keep", "seen"))
    assert not any(row["seen"][1] for row in silo.open(tmp_path / "out"))


def test_nodes_without_the_kernel_make_the_job_take_tokenizers(job, corpus, tmp_path):
    script = f"""
import ray, silo
ray.init(runtime_env={{"env_vars": {{"SILO_KERNEL": "0"}}}})
data = silo.prepare({str(corpus.folder / "all.jsonl")!r}, "out", tokenizer={job()[5]!r}, executor="ray")
print(data.summary["digest"], data.summary["encoder_reason"])
"""
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert f"{corpus.digest} on the node " in printed and "SILO_KERNEL=0 is set" in printed


def test_from_a_bucket_to_a_bucket(job, corpus, uploaded, prefix, s3):
    assert summary(*job(f"{uploaded}/packed", out=prefix))["digest"] == corpus.digest
    assert s3.names(f"{prefix}/.silo") == ["statistics.jsonl"]
    ours, local = (next(iter(silo.Loader(silo.open(place), max_tokens=4096))) for place in (prefix, corpus.local))
    assert ours["input_ids"].tolist() == local["input_ids"].tolist()


def test_a_node_is_killed_mid_run(cluster, job, corpus, tmp_path):
    (cluster.gate / "hold-2500").touch()
    with Running(*job("all.jsonl", *GATED)) as running:
        wait_for((cluster.gate / "reached").exists)
        cluster.kill(cluster.node_of(int((cluster.gate / "reached").read_text())))
        time.sleep(6)  # Until Ray has noticed, and has had its say, which must not get into the JSON.
        (cluster.gate / "hold-2500").unlink()
        found = running.summary()
    assert found["digest"] == corpus.digest and found["retries"] >= 1
    assert set(os.listdir(tmp_path / "out" / ".silo")) == {"lock", "statistics.jsonl"}
    commands.run("verify", tmp_path / "out")


@pytest.mark.parametrize(("first", "second"), [("ray", "local"), ("local", "ray")])
def test_a_killed_run_goes_on_under_the_other_executor(cluster, job, corpus, tmp_path, first, second):
    (cluster.gate / "hold-3900").touch()
    with Running(*job("all.jsonl", *GATED, executor=first), env={"GATE": str(cluster.gate)}) as running:
        wait_for(lambda: (cluster.gate / "reached").exists() and list(tmp_path.glob("out/*.arrow")))
        running.process.kill()
    (cluster.gate / "hold-3900").unlink()
    found = summary(*job("all.jsonl", *GATED, executor=second))
    assert found["digest"] == corpus.digest and 0 < found["shards_reused"] < found["shards"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_driver(cluster, job, number):
    (cluster.gate / "hold-100").touch()
    with Running(*job("all.jsonl", *GATED)) as running:
        wait_for((cluster.gate / "reached").exists)
        running.process.send_signal(number)
        assert running.finish(10) == 128 + number and "Traceback" not in running.stderr, running.stderr


def test_a_bad_record_is_named_by_its_line_in_the_file(job, corpus, tmp_path):
    source = write(tmp_path / "bad.jsonl", jsonl([*corpus.records[:3500], {"text": 5}, *corpus.records[3500:]]))
    assert f"{source}, line 3501: field 'text'" in commands.run(*job(source), status=1).stderr
    found = summary(*job(source, "--on-bad", "skip"))
    assert (found["digest"], found["rejected"]) == (corpus.digest, 1) and found["shards_reused"] > 0


def test_a_span_that_always_stalls_ends_the_run(cluster, job):
    (cluster.gate / "fail-0").write_text("deadlock")
    done = commands.run(*job("packed/00000.jsonl.gz", *GATED, "--stall-timeout", 0.5), status=1)
    assert "00000.jsonl.gz, line 1: each of 5 workers" in done.stderr and "--executor local" in done.stderr


def test_nodes_plan_from_their_own_memory(job):
    assert (
        "node " in (errors := commands.run(*job("all.jsonl", "--memory", "120M"), status=1).stderr)
        and "needs" in errors
    )
    plan = summary(*job("all.jsonl", "--memory", "190M", "--dry-run"))["plan"]
    assert plan["chunk_bytes"] < 2**20 and plan["bound_by"] == "Ray's 2 nodes"


def test_files_that_a_node_cannot_reach_are_an_error_before_any_work(cluster, job, corpus, tmp_path):
    needs.need(os.geteuid() == 0, "a mount namespace needs root")
    (private := tmp_path / "private" / "same-name" / ".silo").mkdir(parents=True)
    folder = private.parents[1]
    hide = f'mount -t tmpfs none {folder} && cp {corpus.folder}/all.jsonl {folder} && exec "$@"'
    on_a_disk_of_its_own = ("unshare", "--mount", "sh", "-c", hide, "-")
    for source, out, message in (
        ("all.jsonl", folder / "out", "cannot write there (No such file"),
        ("all.jsonl", folder / "same-name", "cannot write there (it sees another folder"),
        (folder / "all.jsonl", tmp_path / "out", "cannot read it"),
    ):
        errors = commands.run(*job(source, *GATED, out=out), status=1, prefix=on_a_disk_of_its_own).stderr
        assert message in errors and "all nodes mount" in errors
    assert not list(cluster.gate.glob("*.seen"))


def test_from_python_on_the_callers_connection(job, corpus, bert, tmp_path):
    program = f"""
import ray, silo
ray.init()
texts = ({{"body": record["text"]}} for record in silo.read({str(corpus.folder / "all.jsonl")!r}))
rename = lambda record: {{"text": record["body"]}}
data = silo.prepare(texts, {str(tmp_path / "out")!r}, tokenizer={bert!r}, executor="ray", transform=rename)
print(data.summary["digest"], ray.is_initialized())
"""
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert printed.stdout.split()[-2:] == [corpus.digest, "True"], printed.stderr


def test_through_a_client_port_when_no_other_is_open(cluster, job, corpus, monkeypatch):
    script = f"""
import socket, time, silo
connect = socket.create_connection

def only_to_the_client_port(address, *arguments, **options):
    if address[1] != {cluster.client_port}:
        raise ConnectionRefusedError
    return connect(address, *arguments, **options)

def slowly():
    for number in range(8):
        time.sleep(1)
        yield "A heron waits. " * 400_000

socket.create_connection = only_to_the_client_port
print(len(silo.prepare(slowly(), "out", tokenizer={job()[5]!r}, executor="ray", stall_timeout=4)))
"""
    monkeypatch.setenv("RAY_ADDRESS", f"ray://127.0.0.1:{cluster.client_port}")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout.split()[-1:] == ["8"], done.stderr


def test_a_split_on_two_nodes_and_in_a_bucket(bert, divide, prefix, s3, tmp_path):
    divide(30_000, 30_000)
    data = silo.prepare(made_up(400), tmp_path / "data", tokenizer=bert)
    job = ("split", data.path, "-o", f"{prefix}/parts", "--executor", "ray", "--parts")
    commands.run(*job, "train=0.8,test=0.2")
    found = commands.summary(*job, "train=0.7,dev=0.3", "--overwrite")["parts"]
    for name, part in silo.split(data, tmp_path / "parts", parts="train=0.7,dev=0.3").items():
        assert (found[name]["digest"], found[name]["dropped"]) == (part.summary["digest"], part.summary["dropped"])
    with pytest.raises(silo.DatasetError, match="has no manifest"):
        silo.open(f"{prefix}/parts/test")


def test_dedup_on_two_nodes_and_in_a_bucket(job, bert, divide, prefix, s3, tmp_path):
    divide(30_000, 30_000)
    data = silo.prepare(write(tmp_path / "in.jsonl", made_up(300)), tmp_path / "data", tokenizer=bert)
    test = silo.save(data[:20], f"{prefix}/test")
    local = silo.dedup(data, tmp_path / "local")
    found = commands.summary("dedup", data.path, "-o", f"{prefix}/distinct", "--executor", "ray")
    assert (found["digest"], found["plan"]["workers"]) == (local.summary["digest"], 2) and len(local) < len(data)
    assert s3.read(f"{prefix}/distinct/duplicates.jsonl") == (local.path / "duplicates.jsonl").read_bytes()
    found = commands.summary(
        "dedup", f"{prefix}/distinct", "-o", f"{prefix}/clean", "--against", test.path, "--executor", "ray"
    )
    clean = silo.dedup(local, tmp_path / "clean", against=data[:20])
    assert found["digest"] == clean.summary["digest"]
    silo.export(f"{prefix}/clean", f"{prefix}/corpus", to="megatron", no_eos=True)
    silo.export(clean, tmp_path / "corpus", to="megatron", no_eos=True)
    assert all(s3.read(f"{prefix}/{name}") == (tmp_path / name).read_bytes() for name in ("corpus.bin", "corpus.idx"))
    assert not [name for name in s3.names(prefix) if "searched" in name]


def test_a_corpus_is_cleaned_deduplicated_and_exported_on_ray_in_a_bucket(job, prefix, s3, bert, tmp_path):
    notice = "Subscribe to our newsletter for the latest news and offers."
    texts = [f"{article(at % 250)}\n{notice}\nWrite to ann{at}@mill.org." if at % 5 else menu(at) for at in range(300)]
    write(
        tmp_path / "in/pages.jsonl",
        [{"url": f"https://site{at % 9}.org/", "text": text} for at, text in enumerate(texts)],
    )
    s3.upload(tmp_path / "in", f"{prefix}/in")
    filters = [
        f"urls:block={write(tmp_path / 'block.txt', 'site3.org')}",
        "fineweb",
        "pii",
        "repeated-lines:min_chars=50",
    ]

    def run(folder, **how):
        cleaned = silo.clean(f"{folder}/in/pages.jsonl", f"{folder}/cleaned", filter=filters, **how)
        ids = silo.prepare(f"{folder}/cleaned", f"{folder}/ids", tokenizer=bert, **how)
        halves = silo.dedup({"a": ids.select(range(99)), "b": ids}, f"{folder}/distinct", **how)
        exported = [silo.export(halves["b"], f"{folder}/{to}.{to}", to=to, **how)["bytes"] for to in ("bin", "jsonl")]
        return (
            cleaned["dropped"],
            cleaned["digest"],
            len(halves["b"]),
            exported,
            list(silo.read(f"{folder}/jsonl.jsonl")),
        )

    on_ray = run(prefix, executor="ray")
    assert on_ray == run(tmp_path) and {"blocked_url", "top_2_gram"} & on_ray[0].keys() and on_ray[2] > 50


def test_the_page_on_buckets_and_clusters(job, s3, prefix, corpus, tmp_path, monkeypatch):
    s3.upload(corpus.folder / "packed", f"{prefix}/crawl")
    monkeypatch.setenv("BUCKET", prefix)
    as_it_runs(needs.ROOT / "docs" / "scaling.md", tmp_path, has_cluster=True)
    assert len(silo.open(f"{prefix}/prepared")) == len(corpus.records)


def test_a_cluster_without_nodes_or_a_wrong_address_is_no_hang(cluster, job):
    for node in list(cluster.nodes):
        cluster.kill(node)
    assert "has had no node" in commands.run(*job("all.jsonl", "--stall-timeout", 1), status=1).stderr
    address = f"127.0.0.1:{servers.free_ports(1)[0]}"
    assert f"cannot connect to Ray at {address}" in commands.run(*job(), status=1, env={"RAY_ADDRESS": address}).stderr


def test_a_head_that_dies_is_no_hang(cluster, job):
    """It comes last, since it ends the cluster."""
    (cluster.gate / "hold-100").touch()
    with Running(*job("all.jsonl", *GATED, "--stall-timeout", 4)) as running:
        wait_for((cluster.gate / "reached").exists)
        cluster.kill_head()
        assert running.finish(50) == 1 and "no longer answers" in running.stderr
    forgotten = {"RAY_ADDRESS": "", "RAY_TMPDIR": cluster.folder}
    assert "last started here" in commands.run(*job("all.jsonl", *GATED), status=1, env=forgotten).stderr

"""What each span costs the driver, and what many shards cost whoever opens them.

    python bench/many_shards.py real.jsonl                    in a folder, with made-up receipts for 100,000 shards
    python bench/many_shards.py real.jsonl --ray              also real, tiny spans on the cluster at RAY_ADDRESS
    python bench/many_shards.py real.jsonl --bucket s3://B/P  also in a bucket, which is left holding the output

Made-up receipts are copies of one from a real span of the file, each for a small shard of its own.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from measure import hardware, measure, print_header, print_row

import silo
from silo.files.paged import Paged
from silo.files.paths import folder_at
from silo.format import lists
from silo.format.layout import STATISTICS
from silo.format.manifest import Part
from silo.format.opening import read_manifest
from silo.format.shard_statistics import gather
from silo.output.bucket import claim_prefix
from silo.output.folder import claim_folder

BERT = "google-bert/bert-base-uncased"
OPEN = (
    "import sys, time, silo; silo.open; start = time.perf_counter(); silo.open(sys.argv[1]); "
    "print(time.perf_counter() - start)"
)


def timed(name, count, action):
    start, cpu = time.perf_counter(), time.process_time()
    result = action()
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    print_row(name, f"{count:,}", f"{seconds:.2f}", f"{1000 * seconds / count:.3f}", f"{1000 * cpu / count:.3f}")
    return result


def receipts(real, count):
    shard = read_manifest(real).shards[0]
    statistics = msgspec.json.decode((real / STATISTICS).read_bytes().splitlines()[0], type=tuple[str, msgspec.Raw])[1]
    for number in range(count):
        part = msgspec.structs.replace(shard.parts[0], start=number << 26, end=(number + 1) << 26)
        receipt = msgspec.structs.replace(shard, parts=Paged([part], Part), size=0, statistics=statistics.copy())
        yield msgspec.structs.replace(receipt, file=receipt.final_name)


def opening(name, place, count):
    run, sampled = (measure([sys.executable, "-c", OPEN, place], samples_memory=samples) for samples in (False, True))
    print_row(f"{name} (peak {sampled.peak_mib:,.0f} MiB)", f"{count:,}", f"{float(run.printed):.2f}", "", "")


def in_a_folder(real, out, count):
    manifest, shards = read_manifest(real), list(receipts(real, count))
    print_row(f"a receipt has {len(lists.encode(shards[0])[0]):,} bytes", "", "", "", "")
    with claim_folder(out, print) as folder:
        folder.begin(manifest.provenance, [], [])
        fresh = [
            msgspec.structs.replace(shard, file=f".silo/{number}.tmp") for number, shard in enumerate(shards[:2000])
        ]
        for shard in fresh:
            (out / shard.file).touch()
        timed("commit to a folder", len(fresh), lambda: list(map(folder.commit, fresh)))
        for shard in shards:
            (out / shard.file).touch()
        statistics, lines = timed("add up the statistics", count, lambda: gather(out, shards))
        whole = msgspec.structs.replace(manifest, shards=shards, statistics=statistics)
        timed("publish", count, lambda: folder.publish(whole, {STATISTICS: lines}))
    opening(f"open a manifest of {(out / 'manifest.json').stat().st_size / 1e6:.0f} MB", out, count)


def in_a_bucket(real, many, source, prefix, count):
    with claim_prefix(prefix / "receipts", print) as output:
        output.begin(read_manifest(real).provenance, [], [])
        shards = list(receipts(real, 2000))
        timed("commit to a bucket", len(shards), lambda: (list(map(output.commit, shards)), output._flush()))
    (prefix / "many/manifest.json").write_bytes((many / "manifest.json").read_bytes())
    opening("open it in the bucket", prefix / "many", count)
    (prefix / "input.jsonl").write_bytes(source.read_bytes())
    dividing("find a span's end in the bucket", str(prefix / "input.jsonl"))


def dividing(name, source):
    from silo.files.paths import file_blocks
    from silo.sources.base import Expectation
    from silo.sources.cursor import Cursor, discard
    from silo.sources.inputs import TextFile
    from silo.sources.options import ReadOptions

    found = TextFile(source, ReadOptions(), Expectation())
    cursors = [Cursor(file_blocks(source, at), found.format, at) for at in range(1, found.size, found.size // 200)]
    timed(name, len(cursors), lambda: [cursors.pop().advance_to_boundary(discard, 2**30) for _ in range(len(cursors))])


def on_ray(source, out, count=1000):
    import ray

    from silo.engine.ray import cluster

    ray.init(log_to_driver=False)
    cluster.span_bytes_for = lambda size, workers: size // count
    timed(
        "whole spans on Ray, commit included", count, lambda: silo.prepare(source, out, tokenizer=BERT, executor="ray")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="JSONL with a text field")
    parser.add_argument("--shards", type=int, default=100_000)
    parser.add_argument("--ray", action="store_true")
    parser.add_argument("--bucket", type=folder_at)
    options = parser.parse_args()
    print(hardware(), end="\n\n")
    print_header("step", "spans", "seconds", "ms a span", "the driver's CPU ms a span")
    with tempfile.TemporaryDirectory(dir=options.source.parent) as folder:
        work = Path(folder).absolute()
        silo.prepare(options.source, work / "real", silo.Text(max_length=512), tokenizer=BERT)
        dividing("find a span's end in a file", str(options.source))
        in_a_folder(work / "real", work / "many", options.shards)
        if options.bucket:
            in_a_bucket(work / "real", work / "many", options.source, options.bucket, options.shards)
        if options.ray:
            on_ray(options.source, work / "ray")

"""silo against its peers on the same input and cores: whole processes, in turn, with the ids compared.

    python bench/speed.py real.jsonl --models bert gpt2 xlmr
    python bench/speed.py nq.json --task retrieval --tenth

The first run installs silo and the peers in bench/.peers, once for each version of tokenizers.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash
from huggingface_hub import hf_hub_download
from measure import hardware, measure, median, print_header, print_row, warm

import silo

BENCH = Path(__file__).resolve().parent
MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "xlmr": "FacebookAI/xlm-roberta-base",
    "mbert": "google-bert/bert-base-multilingual-cased",
}
BARE = {"bert": "nanotoken", "mbert": "nanotoken", "gpt2": "gigatoken"}
PACKAGES = {
    "0.23": ["tokenizers<0.24", "datatrove", "orjson", "regex"],
    "1.0": ["tokenizers>=1", "nanotoken", "gigatoken", "awkward"],
}
COLUMNS = {"text": ["input_ids"], "retrieval": ["query_ids", "positive_ids", "hard_negative_ids"]}


def install(version):
    folder = BENCH / ".peers" / version
    pip = [folder / "bin" / "pip", "install", "-q"]
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([*pip, BENCH.parent, "datasets", *PACKAGES[version]], check=True)
        (folder / "installed").touch()
    subprocess.run([*pip, BENCH.parent], check=True)  # pip installs a folder anew each time.
    return folder / "bin"


def ids_hash(out, task, dtype):
    """Of all ids in order, column by column, in whichever form a tool has left them."""
    if flat := [*out.glob("*.ds"), *out.glob("*.u32")]:
        return [
            xxhash.xxh3_64_hexdigest(np.fromfile(flat[0], dtype if flat[0].suffix == ".ds" else "<u4").astype("<u4"))
        ]
    hashes = {column: xxhash.xxh3_64() for column in COLUMNS[task]}
    for path in sorted(out.glob("*.arrow")):
        file = pa.memory_map(str(path))
        table = (pa.ipc.open_file if file.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream)(file).read_all()
        for column, hasher in hashes.items():
            for ids in table[column].chunks:
                while pa.types.is_list(ids.type) or pa.types.is_large_list(ids.type):
                    ids = ids.flatten()
                hasher.update(ids.to_numpy().astype("<u4"))
    return [hasher.hexdigest() for hasher in hashes.values()]


def head(source, task, share, path):
    """The first records of `source`, in the same layout."""
    count = max(2, int(sum(1 for _ in silo.read(source)) * share)) if share else 2
    records = islice(silo.read(source), count)
    if task == "retrieval":
        path.write_text(json.dumps(list(records), indent=4))
    else:
        with source.open("rb") as lines:
            path.write_bytes(b"".join(islice(lines, count)))
    return path


class Job:
    def __init__(self, task, model, programs, work):
        self.task, self.model, self.programs, self.out = task, model, programs, work / "out"
        self.tokenizer = hf_hub_download(MODELS[model], "tokenizer.json")
        self._expected = {}

    def run(self, tool, source, **env):
        shutil.rmtree(self.out, ignore_errors=True)
        self.out.mkdir()
        if tool == "silo":
            options = ["--max-negatives", "0"] if self.task == "retrieval" else []
            command = [self.programs / "silo-prep", self.task, source, "-o", self.out, "-t", self.tokenizer, *options]
        else:
            script, first = ("bare.py", tool) if tool in BARE.values() else (f"with_{tool}.py", self.task)
            command = [self.programs / "python", BENCH / "peers" / script, first, source, self.tokenizer, self.out]
        warm(source)
        os.sync()
        return measure(command, os.environ | {"HF_HUB_OFFLINE": "1"} | env)

    def check(self, tool, source):
        """Compares what `tool` has just written with silo's ids."""
        if tool in BARE.values():
            self.run(tool, source, WRITE_IDS="1")
        found = ids_hash(self.out, self.task, "<u4" if self.model in ("xlmr", "mbert") else "<u2")
        if source not in self._expected:
            if tool != "silo":
                self.run("silo", source)
            self._expected[source] = ids_hash(self.out, self.task, None)
        if found != self._expected[source]:
            raise SystemExit(f"{tool} and silo give different ids for {source} with {self.model}")


def compare(job, version, source, samples, options):
    tools = ["silo", "datasets"]
    if job.task == "text" and "datatrove" in options.peers and version == "0.23":
        tools.append("datatrove")
    if job.task == "text" and "bare" in options.peers and version == "1.0" and job.model in BARE:
        tools.append(BARE[job.model])
    is_slow = version == "0.23" or job.model == "xlmr" or job.task == "retrieval"
    sampled = {"datasets", "datatrove"} if samples and is_slow else set()
    runs = {tool: [] for tool in tools}
    for turn in range(options.runs):
        for tool in tools:
            if tool != "silo" and tool not in BARE.values() and turn >= options.peer_runs:
                continue
            if tool in sampled:
                tenth, tiny = samples
                start_up, run = job.run(tool, tiny).seconds, job.run(tool, tenth)
                run = run._replace(
                    seconds=start_up + (run.seconds - start_up) * source.stat().st_size / tenth.stat().st_size
                )
            else:
                run = job.run(tool, source)
            runs[tool].append(run)
            if not turn:
                job.check(tool, samples[0] if tool in sampled else source)
    ours = median(runs["silo"]).seconds
    for tool in tools:
        run, name = median(runs[tool]), tool + (" (from a tenth)" if tool in sampled else "")
        print_row(
            job.model,
            version,
            name,
            f"{run.seconds:.2f}",
            f"{run.seconds / ours:.2f}",
            f"{run.peak_mib:,.0f}",
            len(runs[tool]),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=lambda name: Path(name).resolve(), help="JSONL with a text field, or DPR's JSON")
    parser.add_argument("--task", choices=COLUMNS, default="text")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["bert"])
    parser.add_argument("--versions", nargs="+", choices=PACKAGES, default=list(PACKAGES))
    parser.add_argument(
        "--peers", nargs="*", choices=["datatrove", "bare"], default=["datatrove", "bare"], help="besides datasets"
    )
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--peer-runs", type=int, default=3, help="of datasets and datatrove")
    parser.add_argument("--tenth", action="store_true", help="time the slowest peers on a tenth, their start-up once")
    options = parser.parse_args()
    programs = {version: install(version) for version in options.versions}
    print(f"{options.source.name}, {options.source.stat().st_size / 1e6:,.0f} MB; {hardware()}\n")
    print_header("model", "tokenizers", "tool", "median s", "times silo's", "peak MiB", "runs")
    with tempfile.TemporaryDirectory(dir=BENCH / ".peers") as folder:
        work, samples = Path(folder), None
        if options.tenth:
            samples = [
                head(options.source, options.task, share, work / f"{share}{options.source.suffix}")
                for share in (0.1, 0)
            ]
        for model in options.models:
            for version in options.versions:
                compare(Job(options.task, model, programs[version], work), version, options.source, samples, options)


if __name__ == "__main__":
    main()

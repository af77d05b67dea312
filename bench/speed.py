"""silo against its peers on the same input and cores: whole processes, in turn, with the ids compared.

    python bench/speed.py real.jsonl world.jsonl --models bert gpt2 tokenizers/llama3
    python bench/speed.py real.jsonl real.parquet --models gpt2 --peers
    python bench/speed.py nq.json --task retrieval --peers datasets-0.23 datasets-1.0 --tenth

A model is a short name below, a hub name, or a folder with a tokenizer.json. The first run installs silo and the peers
in bench/.peers, once for each version of tokenizers.
"""

import argparse
import json
import os
import shutil
import statistics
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
from silo.encode.config import read_config

BENCH = Path(__file__).resolve().parent
MODELS = {
    "bert": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "xlmr": "FacebookAI/xlm-roberta-base",
    "mbert": "google-bert/bert-base-multilingual-cased",
    "t5": "google-t5/t5-small",
}
BARE = {"WordPiece": "nanotoken", "BPE": "gigatoken"}
SILO = ["silo-0.23", "silo-1.0"]
PEERS = ["bare-1.0", "datasets-1.0", "datasets-0.23", "datatrove-0.23"]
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
    """A tool is named with the version of tokenizers that stands beside it."""

    def __init__(self, task, model, programs, work):
        self.task, self.programs, self.out = task, programs, work / "out"
        self.tokenizer = Path(model, "tokenizer.json").resolve()
        if not self.tokenizer.exists():
            self.tokenizer = Path(hf_hub_download(MODELS.get(model, model), "tokenizer.json"))
        config = read_config(model, self.tokenizer.read_bytes())
        self.bare = BARE.get(config.model.kind)
        self._dtype = "<u2" if len(config.vocabulary()) <= 2**16 else "<u4"
        self._expected = {}

    def run(self, tool, source, samples_memory=False, **env):
        name, version = tool.split("-")
        shutil.rmtree(self.out, ignore_errors=True)
        if name == "silo":
            options = ["--allow-unknown"]  # The peers do not refuse a tokenizer that lacks a text's characters.
            options += ["--max-negatives", "0"] if self.task == "retrieval" else []
            command = ["silo-prep", self.task, source, "-o", self.out, "-t", self.tokenizer, *options]
        else:
            self.out.mkdir()
            script, first = ("bare.py", self.bare) if name == "bare" else (f"with_{name}.py", self.task)
            command = ["python", BENCH / "peers" / script, first, source, self.tokenizer, self.out]
        warm(source)
        os.sync()
        command[0] = self.programs[version] / command[0]
        return measure(command, os.environ | {"HF_HUB_OFFLINE": "1"} | env, samples_memory)

    def examine(self, tool, source):
        """An untimed run: its peak memory, and whether its ids are silo's."""
        if source not in self._expected:
            self.run(SILO[0], source)
            self._expected[source] = ids_hash(self.out, self.task, None)
        peak = self.run(tool, source, samples_memory=True).peak_mib
        if tool.startswith("bare"):
            self.run(tool, source, WRITE_IDS="1")
        agrees = ids_hash(self.out, self.task, self._dtype) == self._expected[source]
        if tool in SILO and not agrees:
            raise SystemExit(f"silo's ids for {source} with {self.tokenizer} depend on the version of tokenizers")
        return peak, agrees


def compare(job, model, sources, samples, options):
    """Prints a row for each source and tool. Returns silo's times over the bare tokenizer's."""
    peers = [tool for tool in options.peers if tool != "bare-1.0" or (job.bare and job.task == "text")]
    cases = [(source, tool) for source in sources for tool in SILO + peers * (source.suffix != ".parquet")]
    sampled = {case for case in cases if case[1].startswith("data") and samples}
    seconds = {case: [] for case in cases}
    for turn in range(options.runs):
        for source, tool in (case for case in cases if turn < options.peer_runs or not case[1].startswith("data")):
            if (source, tool) in sampled:
                tenth, tiny = samples[source]
                start_up, whole = job.run(tool, tiny).seconds, job.run(tool, tenth).seconds
                seconds[source, tool].append(
                    start_up + (whole - start_up) * source.stat().st_size / tenth.stat().st_size
                )
            else:
                seconds[source, tool].append(job.run(tool, source).seconds)
    medians = {case: median(times) for case, times in seconds.items()}
    for (source, tool), time in medians.items():
        peak, agrees = job.examine(tool, samples[source][0] if (source, tool) in sampled else source)
        name = tool + " (from a tenth)" * ((source, tool) in sampled) + " (other ids)" * (not agrees)
        ratios = " / ".join(f"{medians[source, ours] / time:.2f}" for ours in SILO) if tool in peers else ""
        print_row(
            source.name, Path(model).name, name, f"{time:.2f}", ratios, f"{peak:,.0f}", len(seconds[source, tool])
        )
    return [
        [medians[source, ours] / time for ours in SILO] for (source, tool), time in medians.items() if "bare" in tool
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "sources", nargs="+", type=lambda name: Path(name).resolve(), help="with a text field, or DPR's"
    )
    parser.add_argument("--task", choices=COLUMNS, default="text")
    parser.add_argument("--models", nargs="+", default=["bert"])
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS[:2])
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--peer-runs", type=int, default=3, help="of datasets and datatrove")
    parser.add_argument("--tenth", action="store_true", help="time those two on a tenth, their start-up once")
    options = parser.parse_args()
    programs = {version: install(version) for version in PACKAGES}
    print(*(f"{source.name}, {source.stat().st_size / 1e6:,.0f} MB;" for source in options.sources), f"{hardware()}\n")
    print_header("input", "model", "tool", "median s", "silo's time over it (0.23 / 1.0)", "peak MiB", "runs")
    with tempfile.TemporaryDirectory(dir=BENCH / ".peers") as folder:
        work, ratios = Path(folder), []
        samples = {
            source: [head(source, options.task, share, work / f"{share}-{source.name}") for share in (0.1, 0)]
            for source in options.sources * options.tenth
        }
        for model in options.models:
            ratios += compare(Job(options.task, model, programs, work), model, options.sources, samples, options)
    for tool, own in zip(SILO, zip(*ratios, strict=True), strict=False):
        mean = statistics.geometric_mean(own)
        print(f"\n{tool} over the bare tokenizer: geometric mean {mean:.2f}, from {min(own):.2f} to {max(own):.2f}")


if __name__ == "__main__":
    main()

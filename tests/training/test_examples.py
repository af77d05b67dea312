import json
import re
import runpy
import sys

import pytest

from support import needs
from support.collections import beir_folder, collection

pytestmark = pytest.mark.torch
EXAMPLES = needs.ROOT / "docs" / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs an example in this process, which has imported torch already. Returns what it printed."""

    def run(name, *arguments):
        needs.module("transformers").set_seed(0)
        monkeypatch.chdir(tmp_path)
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        return capsys.readouterr().out

    return run


def learns(printed, share=0.7):
    losses = list(map(float, re.findall(r"\bloss'?:? '?([-+e\d.]+)", printed)))
    return len(losses) > 1 and losses[-1] < losses[0] * share


@pytest.mark.parametrize("name", ["dual_encoder", "without_torch", "chat_packed", "dpo", "sentence_embeddings"])
def test_an_example_learns(run, name):
    assert learns(run(name), 0.99 if name == "dpo" else 0.7)


@pytest.mark.parametrize("name", ["classifier_ddp", "language_model_accelerate"])
def test_an_example_learns_on_two_ranks(launch, name):
    needs.module("accelerate")
    assert learns(launch(2, EXAMPLES / f"{name}.py"))


def test_the_tagger_on_wnut17(run, tmp_path):
    sentences = re.split(r"\n\s*\n", needs.shared("data/ner/wnut17train.conll").read_text())[:60]
    (tmp_path / "wnut.conll").write_text("\n\n".join(sentences))
    printed = run("tagger", "wnut.conll")
    assert learns(printed) and re.search(r"entity F1 0\.\d", printed)
    written = (tmp_path / "predicted.conll").read_text().strip().split("\n\n")
    assert len(written) == 12 and all(re.sub(r"(?m)\t\S+$", "", sentence) in sentences for sentence in written)


def test_qa(run, tmp_path):
    assert float(re.search(r"'f1': ([\d.]+)", run("qa"))[1]) > 70
    assert (tmp_path / "answers.csv").read_text("utf-8-sig").startswith("file,record,id,question,answers,prediction")


def test_the_summariser(run, tmp_path):
    assert learns(run("summariser"))
    (written,) = map(json.loads, (tmp_path / "summaries.jsonl").read_text().splitlines())
    assert written["prediction"] and written["target"] in (EXAMPLES / "articles.jsonl").read_text()


def test_mining_in_rounds_ranks_better_in_the_end(run, tmp_path):
    needs.module("pytrec_eval")
    made = collection(passages=60, queries=18, ranked=10)
    made.grades = {query: {f"d{at % 2}": 1} for at, query in enumerate(made.queries)}  # Something to learn quickly.
    printed = run("mined_negatives", str(beir_folder(made, tmp_path / "beir")), "run.txt")
    before, _, after = map(float, re.findall(r"nDCG@10 ([\d.]+)", printed))
    assert after > before


def test_a_spike_leads_to_its_document_which_is_then_skipped(run):
    printed = run("loss_spike")
    with_it, without = map(float, re.findall(r"has the loss ([\d.]+\d)", printed))
    assert "record 150:" in printed and without < with_it / 2
    assert re.findall(r"lost the rows (.*), and gained \[\]", printed) == ["[]", "[150]", "[]"]

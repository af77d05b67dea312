from pathlib import Path

import pytest

import silo
from support import needs
from support.reference import BERT, edited
from support.texts import sentences

pytestmark = pytest.mark.torch


def small_vocabulary(config):
    config["model"]["vocab"] = {token: number for token, number in config["model"]["vocab"].items() if number < 2200}


def test_every_division_of_a_step_gives_the_same_gradient(prepare, launch, tmp_path):
    torch, _ = needs.module("torch"), needs.module("transformers")
    tokenizer = edited(BERT, tmp_path / "tokenizer", small_vocabulary)
    # 28 rows leave the last step one full batch, one short one and two fillers.
    records = [{"text": text, "label": [0, 1, 2, None][at % 4]} for at, text in enumerate(sentences(28, most=12))]
    text = prepare(records, silo.Text(label="label", keep_unlabelled=True), tokenizer, allow_unknown=True)
    questions = prepare(needs.ROOT / "docs/examples/questions.jsonl", silo.Retrieval(), tokenizer, allow_unknown=True)
    launch(2, Path(__file__).with_name("gradients.py"), text.path, questions.path, tmp_path / "gradients.pt")
    results = torch.load(tmp_path / "gradients.pt")
    assert len(results) == 5
    for name, divisions in results.items():
        expected = divisions.pop("one batch")
        assert len(divisions) == 2 and expected.norm(dim=-1).min() > 0.01
        for division, gradient in divisions.items():
            # Some of transformers' losses are computed in float32 whatever the model's type.
            assert ((gradient - expected).norm(dim=-1) / expected.norm(dim=-1)).max() < 1e-5, (name, division)

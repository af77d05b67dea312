"""Files that `tokenizers` reads in another way than they suggest. Its reading counts."""

import json

import pytest

import silo
from support.encoders import assert_exact, both_encoders, new_encoder
from support.pipelines import SPLITTERS, added_token, tokenizer_json, wordpiece
from support.reference import GPT2, ROBERTA, T5, Reference, edited, reference, tokenizer_file
from support.texts import column, write

pytestmark = pytest.mark.reference


@pytest.mark.parametrize(
    ("model", "fields"),
    [(T5, {"merges": []}), (GPT2, {"fuse_unk": None, "byte_fallback": None, "ignore_merges": None})],
)
def test_fields_that_mean_nothing(tmp_path, model, fields):
    path = edited(model, tmp_path, lambda config: config["model"].update(fields))
    encoder = new_encoder(path)
    assert encoder.slow_because is None
    assert_exact(encoder, Reference(path), ["The international community waited."])


@pytest.mark.parametrize(
    ("kind", "dropped"),
    [("RobertaProcessing", ["trim_offsets"]), ("RobertaProcessing", ["add_prefix_space"]), ("BertProcessing", [])],
)
def test_a_post_processor_is_known_by_its_fields(tmp_path, prepare, kind, dropped):
    def change(config):
        kept = {key: value for key, value in config["post_processor"].items() if key not in dropped}
        config["post_processor"] = kept | {"type": kind}

    path = edited(ROBERTA, tmp_path, change)
    data, expected = prepare([("Hi there", "Good day")], silo.Pairs(), path), Reference(path)
    assert column(data) == [expected.ids("Hi there", "Good day")]
    assert_exact(new_encoder(path), expected, ["Hi there"])


@pytest.mark.parametrize("kernel", ["1", "0"])
def test_an_added_token_gets_the_next_id_whatever_is_listed(tmp_path, prepare, monkeypatch, kernel):
    monkeypatch.setenv("SILO_KERNEL", kernel)
    config = tokenizer_json(wordpiece("a"), splitters=SPLITTERS["BERT"])
    pieces = config["model"]["vocab"]
    pieces |= {f"w{number}": number for number in range(len(pieces), 2**16)}
    config["added_tokens"] = [added_token(60_000, "<pad>", special=True)]
    path = write(tmp_path / "odd.json", json.dumps(config))
    data = prepare(["a <pad>"], silo.Text(specials_as_tokens=True), tokenizer=path)
    assert column(data) == [Reference(path).ids("a <pad>")] == [[pieces["a"], 2**16]]
    assert data.special_ids["pad"] == 2**16


def test_offsets_leave_out_any_number_of_spaces():
    assert_exact(new_encoder(tokenizer_file(ROBERTA)), reference(ROBERTA), ["a" + " " * 70_000 + "<mask>"])


@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_long_runs_that_a_normal_form_rewrites(form):
    runs = ["각", "\u1100\u1161\u11a8", "ｶﾞ", "é\u0323", "\u0344\u0316", "\u0b47\u0b3e", "ｅ\u0301", "\u0f73"]
    config = tokenizer_json(wordpiece("a"), splitters=SPLITTERS["BERT"])
    config["model"] = {"type": "BPE", "vocab": {f"<0x{n:02X}>": n for n in range(256)}, "merges": []}
    config["model"]["byte_fallback"] = True
    encoder, expected = both_encoders(config | {"normalizer": {"type": form}, "added_tokens": []})
    assert encoder.slow_because is None
    assert_exact(encoder, expected, [lead + run * 300 for run in runs for lead in ("", "é", "각é")])

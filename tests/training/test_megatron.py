from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest

import silo
from support import needs
from support.reference import GPT2, XLMR
from support.texts import column, sentences, write

pytestmark = pytest.mark.torch


@pytest.mark.parametrize(("tokenizer", "dtype"), [(GPT2, np.uint16), (XLMR, np.int32)])
def test_megatron_reads_the_export_and_would_write_the_same(prepare, divide, tmp_path, tokenizer, dtype):
    needs.module("megatron")
    megatron = needs.module("megatron.core.datasets.indexed_dataset")
    divide(2000, 500)
    data = prepare(write(tmp_path / "in.jsonl", [*sentences(200), "Цапля ждёт. 鹭"]), tokenizer=tokenizer)
    silo.export(data, tmp_path / "ours", to="megatron")
    expected = [ids + [data.special_ids["eos"]] * (tokenizer == GPT2) for ids in column(data)]
    read = megatron.IndexedDataset(str(tmp_path / "ours"))
    assert [read[row].tolist() for row in range(len(read))] == expected and read[0].dtype == dtype
    builder = megatron.IndexedDatasetBuilder(
        str(tmp_path / "theirs.bin"), megatron.DType.optimal_dtype(data.vocab_size)
    )
    for ids in expected:
        builder.add_document(ids, [len(ids)])
    builder.finalize(str(tmp_path / "theirs.idx"))
    for suffix in ("bin", "idx"):
        assert (tmp_path / f"ours.{suffix}").read_bytes() == (tmp_path / f"theirs.{suffix}").read_bytes()


def test_gpt_dataset_reads_a_renewed_export_whole(prepare, tmp_path):
    needs.module("megatron")
    gpt, builder = (
        needs.module(f"megatron.core.datasets.{name}") for name in ("gpt_dataset", "blended_megatron_dataset_builder")
    )
    tokenizer = SimpleNamespace(eod=50256, pad=-1, vocab_size=50257, unique_identifiers={"class": "gpt2"})
    masks = dict.fromkeys(("reset_position_ids", "reset_attention_mask", "eod_mask_loss"), False)

    def read(count):
        data = prepare(write(tmp_path / "in.jsonl", sentences(count)), tokenizer=GPT2, out=tmp_path / "data")
        summary = silo.export(data, tmp_path / "ours", to="megatron")
        blend = [str(tmp_path / "ours")], None
        config = gpt.GPTDatasetConfig(0, 8, blend, split="100,0,0", tokenizer=tokenizer, **masks)
        train, *_ = builder.BlendedMegatronDatasetBuilder(gpt.GPTDataset, [None] * 3, lambda: True, config).build()
        assert any((tmp_path / "ours" / "cache").rglob("*.npy"))
        tokens = Counter(
            token for sample in map(train.__getitem__, range(len(train))) for token in sample["tokens"].tolist()
        )
        assert not tokens - Counter(np.fromfile(tmp_path / "ours.bin", np.uint16).tolist())
        return summary["tokens"] - tokens.total()

    assert all(0 < read(count) <= 8 for count in (50, 500))

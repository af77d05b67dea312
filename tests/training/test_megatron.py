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

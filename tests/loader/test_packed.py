"""Whole rows, packed by best fit."""

import numpy as np
import pytest

import silo
from silo.loader import epochs
from support import needs
from support.batches import plain, steps_of
from support.reference import GPT2, SMOLLM
from support.warned import warned


@pytest.fixture(autouse=True)
def _small_pools(monkeypatch, request):
    if "shared" not in request.node.name:
        monkeypatch.setattr(epochs, "POOL_UNITS", 25)


def test_each_row_comes_once_and_whole(datasets):
    data = datasets["gpt2"]
    length = max(len(row["input_ids"]) for row in data)
    loader = silo.Loader(data, batch_size=2, collate=silo.Packed(length))
    first, second = list(loader), list(loader)
    assert sorted(np.concatenate([batch.rows for batch in first])) == list(range(len(data)))
    assert not {frozenset(batch.rows) for batch in first} & {frozenset(batch.rows) for batch in second}
    for batch in first:
        assert "attention_mask" not in batch and batch["use_cache"] is False
        is_start = batch["position_ids"][0] == 0
        bounds = [*np.flatnonzero(is_start), len(is_start)]
        assert batch["cu_seq_lens_q"].tolist() == batch["cu_seq_lens_k"].tolist() == bounds
        assert batch["max_length_q"] == batch["max_length_k"] == max(np.diff(bounds))
        assert batch["seq_idx"].tolist() == [(is_start.cumsum() - 1).tolist()]
        assert batch["seq_idx"].dtype == batch["cu_seq_lens_q"].dtype == np.int32
        assert batch["input_ids"].shape in ((1, length), (1, 2 * length))
        for number, row in enumerate(batch.rows):
            ids, own = [*data[row]["input_ids"].tolist(), 50256][:length], batch.documents == number
            assert batch["input_ids"][own].tolist() == ids and batch["labels"][own].tolist() == [-100, *ids[1:]]
            assert batch["position_ids"][own].tolist() == list(range(len(ids)))
        padding = batch.documents < 0
        assert (batch["labels"][padding] == -100).all() and not batch["position_ids"][padding][:1].any()


def test_ranks_weights_mixes_and_resuming(datasets):
    data = datasets["gpt2"]
    mix, options = (
        silo.mix({"a": data, "b": data.split(0.5)[1]}, alpha=0.5),
        {"max_tokens": 300, "collate": silo.Packed(128)},
    )
    by_ranks, alone = steps_of(mix, 2, 2, **options), steps_of(mix, 1, 4, **options)
    assert [[batch.rows.tolist() for batch in step] for step in by_ranks] == [
        [batch.rows.tolist() for batch in step] for step in alone
    ]
    for step in alone:
        targets = np.array([(batch["labels"] != -100).sum() * bool(len(batch.rows)) for batch in step])
        assert [batch.weight for batch in step] == pytest.approx(targets / targets.sum())
    whole = plain(loader := silo.Loader(mix, **options))
    loader.set_epoch(0)
    for taken, _ in enumerate(loader, 1):
        (resumed := silo.Loader(mix, **options)).load_state_dict(loader.state_dict())
        assert plain(resumed) == whole[taken:]
    with pytest.raises(silo.DatasetError, match="was saved with collate"):
        silo.Loader(mix, max_tokens=300, collate=silo.Packed(129)).load_state_dict(loader.state_dict())


def test_a_longer_row_is_refused_with_a_remedy_that_works(prepare):
    texts = ["a b", "c " * 40]
    with pytest.raises(silo.DatasetError, match=r"too short for 1 row. The longest is row 1 .* max_length=16"):
        silo.Loader(prepare(texts, tokenizer=GPT2), batch_size=1, collate=silo.Packed(16))
    data, _ = warned(prepare, texts, silo.Text(max_length=16), GPT2)
    assert len(silo.Loader(data, batch_size=1, collate=silo.Packed(16))) == 2


def only_its_text(record):
    """A chat without what SmolLM2's template cannot write. A turn that only calls a tool gets a word to say."""
    turns = record.get("messages") or record.get("conversations") or []
    for turn in turns:
        if turn.get("from") == "function_call":
            turn.update({"from": "gpt", "value": "Wait."})
        elif isinstance(turn.get("content"), list):
            turn["content"] = [part for part in turn["content"] if part["type"] == "text"] or "Wait."
    return {"messages": turns} if turns else record


@pytest.mark.parametrize("name", ["alpaca_en.json", "kto_en.json", "glaive_toolcall_en.json", "reason_tool_use.jsonl"])
def test_the_shared_chats_fill_their_sequences(prepare, name):
    records = map(only_its_text, silo.read(needs.shared(f"data/chat/{name}")))
    data, _ = warned(prepare, records, silo.Chat(max_length=4096), SMOLLM)
    for seed in range(5):
        *batches, _ = silo.Loader(data, batch_size=1, collate=silo.Packed(4096), seed=seed)
        assert np.mean([batch.documents >= 0 for batch in batches]) >= 0.99

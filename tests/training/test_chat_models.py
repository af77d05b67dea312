"""Chats against transformers and trl, and packed rows in a model."""

import pytest

import silo
from support import chat_reference, needs
from support.reference import SMOLLM
from support.warned import warned

pytestmark = pytest.mark.torch
FILES = ["alpaca_en.json", "glaive_toolcall_en.json", "kto_en.json", "reason_tool_use.jsonl"]


def records_of(name, count=None):
    return list(silo.read(needs.shared(f"data/chat/{name}")))[:count]


def test_every_template_of_trl():
    needs.module("trl")
    records = [record for name in FILES for record in records_of(name, 8 if "tool" in name else 2)]
    found = {path.stem: chat_reference.compare(path, records) for path in chat_reference.trl_templates()}
    fine = {"texts equal", "masks equal", "both refuse the chat"}
    assert len(found) > 100 and {name: tally for name, tally in found.items() if tally.keys() - fine} == {}
    assert sum(tally["masks equal"] > 0 for tally in found.values()) > 80


@pytest.mark.parametrize("name", ["qwen2_5", "llama3_1", "smollm2"])
def test_ids_and_masks_are_those_of_apply_chat_template(prepare, name):
    needs.module("trl")
    path = next(path for path in chat_reference.trl_templates() if path.stem == name)
    marked, records = path.with_stem(f"{name}_training").read_text(), records_of("kto_en.json", 60)
    tokenizer = needs.module("transformers").AutoTokenizer.from_pretrained(SMOLLM)
    data = prepare(records, silo.Chat(template=marked), tokenizer)
    for record, row in zip(records, data, strict=True):
        expected = tokenizer.apply_chat_template(
            record["messages"], chat_template=marked, return_assistant_tokens_mask=True
        )
        assert (row["input_ids"].tolist(), row["target_mask"].tolist()) == (
            expected["input_ids"],
            expected["assistant_masks"],
        )


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
def test_packed_rows_have_their_own_logits_and_gradient(prepare, attention):
    torch, transformers = needs.module("torch"), needs.module("transformers")
    data, _ = warned(prepare, records_of("alpaca_en.json", 12), silo.Chat(max_length=96), SMOLLM)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=data.vocab_size, initializer_range=0.3, **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()

    def gradient(batches):
        model.zero_grad()
        for batch in batches:
            (model(**batch.to("cpu")).loss * batch.weight).backward()
        return torch.cat([weight.grad.flatten() for weight in model.parameters()])

    packed = list(silo.Loader(data, batch_size=2, accumulate=4, collate=silo.Packed(200)))
    assert len(packed) == 4 and len(packed[0].rows) > 2
    logits = model(**packed[0].to("cpu")).logits
    for number, row in enumerate(packed[0].rows):
        alone = model(torch.tensor([data[row]["input_ids"].tolist()])).logits[0]
        torch.testing.assert_close(logits[packed[0].documents == number], alone, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(gradient(packed), gradient(silo.Loader(data, batch_size=12)), atol=1e-5, rtol=1e-3)

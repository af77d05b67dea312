"""Chats against transformers and trl, and packed rows in a model."""

import json
import re
from collections import Counter

import pytest

import silo
from silo.chat.guard import WRITABLE
from silo.chat.layouts import Layouts
from silo.encode.spellings import any_of
from silo.sources.base import BadRecord
from support import chat_reference, needs
from support.chats import said
from support.reference import SMOLLM
from support.warned import warned

pytestmark = pytest.mark.torch
FILES = ["alpaca_en.json", "glaive_toolcall_en.json", "kto_en.json", "reason_tool_use.jsonl"]


def records_of(name, count=None):
    return [record | {"label": None} for record in silo.read(needs.shared(f"data/chat/{name}"))][:count]


def test_every_template_of_trl():
    needs.module("trl")
    records = [record for name in FILES for record in records_of(name, 8 if "tool" in name else 2)]
    found = {path.stem: chat_reference.compare(path, records) for path in chat_reference.trl_templates()}
    faulty = {name: tally for name, tally in found.items() if tally.keys() - chat_reference.FINE}
    assert len(found) > 100 and faulty == {}
    assert sum(found.values(), Counter()).keys() == chat_reference.FINE
    assert sum(tally["masks equal"] > 0 for tally in found.values()) > 80


def with_tools(text):
    properties = {text: {"type": "string", "description": text}}
    tool = {"name": "f", "description": text, "parameters": {"type": "object", "properties": properties}}
    call = {"role": "assistant", "function_call": {"name": "f", "arguments": json.dumps({text: text})}}
    return {"tools": [tool], "messages": [*said(text), call, {"role": "tool", "content": text}, said("", text)[1]]}


def test_no_template_of_trl_lets_a_record_write_a_control_token():
    needs.module("trl")
    checked = 0
    for path in chat_reference.trl_templates():
        markers = chat_reference.markers_of(source := path.read_text())
        renderer, read = chat_reference.renderer_of(source), Layouts(source).chat
        forged = "a " + " ".join(marker for marker in markers if not WRITABLE.search(marker)) + " z"
        for make in (with_tools, lambda text: {"system": text, "messages": said(text, text)}):
            try:
                ours, harmless = (renderer.samples(*read(make(text)).sides)[-1] for text in (forged, "a z"))
            except BadRecord:
                continue
            assert [token for _, token in ours.own_tokens] == re.findall(any_of(markers), harmless.text), path.stem
            checked += 1
    assert checked > 140


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_instruct_2507", "smollm2"])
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

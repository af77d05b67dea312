"""Small conversations, a template that writes all of one, and rows as text again."""

import functools
from itertools import groupby

import tokenizers

END = "<|im_end|>"
CHATML = """{% for m in messages %}<|im_start|>{{ m.role }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}
{%- for call in m.tool_calls %}[{{ call.function.name }} {{ call.function.arguments | tojson }}]{% endfor %}<|im_end|>
{% endfor %}{% if tools %}{{ tools | tojson }}{% endif %}{% if add_generation_prompt %}<|im_start|>assistant
{% endif %}"""
FORGETFUL = CHATML.replace("{% if m.reasoning_content %}", "{% if m.reasoning_content and loop.last %}")
"""It drops the reasoning of earlier turns."""


def said(*texts):
    return [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]


def called(name="tide", **arguments):
    return {"role": "assistant", "tool_calls": [{"name": name, "arguments": arguments}]}


@functools.lru_cache(4)
def _decoder(content):
    return tokenizers.Tokenizer.from_str(content).decode


def decoded(data, row=0, ids="input_ids", mask="target_mask"):
    """The text, and its trained runs."""
    decode, values = _decoder((data.path / "tokenizer.json").read_text()), data[row]
    runs = groupby(zip(values[mask].tolist(), values[ids].tolist(), strict=True), lambda pair: pair[0])
    trained = [decode([number for _, number in run], skip_special_tokens=False) for marked, run in runs if marked]
    return decode(values[ids].tolist(), skip_special_tokens=False), trained


def all_trained(data):
    return [decoded(data, row)[1] for row in range(len(data))]

"""What transformers and trl's marked templates make of a conversation, beside what silo does."""

import importlib.util
import json
import re
from collections import Counter
from pathlib import Path
from unittest import mock

from silo.chat import sandbox
from silo.chat.conversation import texts_in
from silo.chat.layouts import Layouts
from silo.chat.renderer import Renderer, Vocabulary
from silo.errors import OptionError
from silo.schema import ChatSettings
from silo.sources.base import BadRecord

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
FINE = {"texts equal", "masks equal", "both refuse the chat", "a loss is named", "several rows", "all content is there"}
_MARKER = r"<[^<>\s]{2,40}>|\[/?[A-Z_]{3,}\]"
_COMPOSED = ["<|system|>", "<|user|>", "<|assistant|>"]


def markers_of(source):
    """The special tokens that a tokenizer for this template would have."""
    return sorted({*re.findall(_MARKER, source), *TOKENS.values(), *_COMPOSED})


def renderer_of(source):
    vocabulary = Vocabulary(markers_of(source), markers_of(source))
    return Renderer(ChatSettings({"default": source}, TOKENS), {}, "assistant", vocabulary, guards=True)


def trl_templates():
    folder = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
    return sorted(path for path in folder.glob("*.jinja") if not path.stem.endswith("_training"))


def by_transformers(source, messages, tools, **variables):
    """The text and the marked spans, or None if it raises."""
    from transformers.utils import chat_template_utils

    with mock.patch.object(chat_template_utils, "datetime", mock.Mock(now=lambda: sandbox.TODAY)):
        try:
            variables |= TOKENS | {"chat_template": source, "return_assistant_tokens_mask": has_marks(source)}
            texts, spans = chat_template_utils.render_jinja_template([messages], tools, **variables)
        except Exception:
            return None
    return texts[0], spans[0] if spans else []


def has_marks(source):
    return bool(re.search(r"\{%-?\s*generation\s*-?%\}", source))


def solid(text, spans):
    """Where each run of trained characters starts and ends, with white space left out."""
    runs = []
    for start, end in ((len("".join(text[:at].split())) for at in span) for span in spans):
        if start < end:
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, end))
    return runs


def _letters(text):
    return re.sub(r"\\+u[0-9a-f]{4}|\\+[nrt]|[^A-Za-z0-9]", "", text)


def _said(chat):
    """All that a conversation says, each text with whether the assistant writes it."""
    for tool in chat.tools or ():
        yield from ((tool["function"].get(key) or "", False) for key in ("name", "description"))
    for message in chat.messages:
        texts = [message.get("content", ""), message.get("reasoning_content", "")]
        for call in message.get("tool_calls", ()):
            arguments = call["function"]["arguments"]
            arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
            texts += [call["function"]["name"], *(arguments or ()), *texts_in(arguments)]
        yield from ((text, message["role"] == "assistant") for text in texts)


def _lacks_something(chat, text):
    """Whether some text stands in a rendering less often than in the conversation."""
    said, written = [_letters(own) for own, _ in _said(chat)], _letters(text)
    return any(written.count(own) < "|".join(said).count(own) for own in filter(None, said))


def _judge_rows(chat, samples, markers, trains_reasoning):
    everything = _letters(" ".join(sample.text for sample in samples))
    trained = _letters(" ".join(sample.text[start:end] for sample in samples for start, end in sample.spans))
    said = [(_letters(text), is_answer) for text, is_answer in _said(chat)]
    yield "all content is there" if all(text in everything for text, _ in said) else "content is lost"
    answers = "|".join(text for text, is_answer in said if is_answer)
    for message in chat.messages:
        for key in ("content", "reasoning_content")[: 1 + trains_reasoning] if message["role"] == "assistant" else ():
            if len(own := _letters(message.get(key, ""))) > 40 and trained.count(own) != answers.count(own):
                yield f"{key} is not trained once"
    for sample in samples:
        starts = {start for start, _ in sample.spans}
        ends = [end for _, end in sample.spans if not starts & {*range(end, end + 3)}]
        if not all(sample.text[:end].rstrip().endswith(tuple(markers)) for end in ends):
            yield "an answer does not stop"


def _trains_reasoning(source):
    """False if the generation prompt closes the reasoning, so that the model is never asked for any."""
    question = [{"role": "user", "content": "Why?"}]
    prompt = by_transformers(source, question, None, add_generation_prompt=True)
    return not (prompt and "</think>" in prompt[0].rpartition("Why?")[2])


def compare(path, records):
    """Tallies what silo makes of some records under a template. Its own marks outrank its twin's."""
    source, twin, tally = path.read_text(), path.with_stem(f"{path.stem}_training"), Counter()
    marked = source if has_marks(source) else twin.read_text() if twin.exists() else None
    markers, trains_reasoning = markers_of(source), _trains_reasoning(source)
    try:
        renderer = renderer_of(source)
    except OptionError:
        return Counter(["template refused"])
    for record in records:
        (chat,) = Layouts(source).chat(record | {"label": None}).sides
        messages = renderer.in_form(chat)
        theirs = by_transformers(source, messages, chat.tools)
        try:
            samples = renderer.samples(chat)
        except BadRecord as bad:
            if theirs and "leaves out" in bad.problem:
                tally["a loss is named" if _lacks_something(chat, theirs[0]) else "a loss is made up"] += 1
            else:
                tally["only silo refuses the chat" if theirs else "both refuse the chat"] += 1
            continue
        tally.update({*_judge_rows(chat, samples, markers, trains_reasoning)})
        tally["several rows"] += len(samples) > 1
        ours = samples[-1]
        added = theirs and ours.text.startswith(theirs[0]) and ours.text[len(theirs[0]) :]
        tally["texts equal" if added == "" or added in markers else "texts differ"] += 1
        expected = theirs if marked is source else marked and by_transformers(marked, messages, chat.tools)
        if expected and expected[0] == ours.text and len(samples) == 1:
            tally["masks equal" if solid(ours.text, ours.spans) == solid(*expected) else "masks differ"] += 1
    return +tally

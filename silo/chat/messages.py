"""The forms in which people store messages, all read as OpenAI's."""

import json
import re
from itertools import groupby
from typing import Any

from silo.chat.calls import read_calls, unpacked, without_tags
from silo.chat.conversation import REASONING, Message, with_reasoning
from silo.chat.flags import refuse_unknown_flags, take_flags
from silo.phrases import excerpt, flag, listing
from silo.sources.base import BadRecord

_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("gpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
    "human": "user",
}
_USUAL_ROLES = ("user", "assistant", "system", "tool")
_USUAL_SPEAKERS = ("human", "gpt", "system", "observation")
_SIDES_OF_AN_EXCHANGE = {
    "system": "system",
    **dict.fromkeys(("human", "user", "input"), "user"),
    **dict.fromkeys(("assistant", "gpt", "bot", "output"), "assistant"),
}
"""The keys of an object that has a question and its answer, in the order in which they are said."""
REASONING_KEYS = (REASONING, "thinking", "reasoning")
_SAID = ("role", "content", "weight", "tool_calls", *REASONING_KEYS)
_SPEAKER = re.compile(r"(?:\A\s*|\n\n)(Human|Assistant):")


def first_of(values: dict[str, Any], *names: str) -> Any:
    return next((values[name] for name in names if values.get(name) is not None), None)


def as_text(value: Any) -> str:
    if not isinstance(value, str):
        raise BadRecord(f"expected text in a message, got {excerpt(value)}")
    return value


def read_transcript(text: str) -> list[Message] | None:
    """Reads Anthropic's "Human:" and "Assistant:" turns. Any other text gives None."""
    if not text.lstrip().startswith("Human:") or "\n\nAssistant:" not in text:
        return None
    _, *parts = _SPEAKER.split(text)
    turns = zip(parts[::2], map(str.strip, parts[1::2]), strict=True)
    return [{"role": _ROLES[speaker.lower()], "content": content} for speaker, content in turns]


def read_messages(value: Any, role: str | None = None, template: str = "") -> list[Message]:
    """Reads a list of messages. A bare text is a message of `role`; without one, it is the JSON of the list."""
    if isinstance(value, str):
        value = [{"role": role, "content": value}] if role else read_transcript(value) or unpacked(value, "messages")
    elif role and isinstance(value, dict):
        value = [value]
    if not isinstance(value, list):
        raise BadRecord(f"expected a list of messages, got {excerpt(value)}")
    messages: list[Message] = []
    has_results = False
    for given in value:
        is_pair = type(given) is dict and len(given) == 2
        if is_pair and type(given.get("content")) is str and given.get("role") in _USUAL_ROLES:
            messages.append(given)
        elif is_pair and type(given.get("value")) is str and given.get("from") in _USUAL_SPEAKERS:
            messages.append({"role": _ROLES[given["from"]], "content": given["value"]})
        else:
            messages += _messages_of(given, template)
            has_results = has_results or any("tool_call_id" in each for each in messages[-2:])
    return _with_results_in_order(messages) if has_results else messages


def _messages_of(given: Any, template: str) -> list[Message]:
    """Reads one item of a list, which may stand for several messages."""
    if not isinstance(given, dict):
        raise BadRecord(f"expected a message with a role and content, got {excerpt(given)}. {_remedy()}")
    message = {key: value for key, value in given.items() if value is not None}
    if "role" not in message and "from" not in message and (sides := message.keys() & _SIDES_OF_AN_EXCHANGE):
        rest = {key: value for key, value in message.items() if key not in sides}
        said = ((role, message[key]) for key, role in _SIDES_OF_AN_EXCHANGE.items() if key in sides)
        turns = [{"role": role, "content": content} | (rest if role == "assistant" else {}) for role, content in said]
        return read_messages([turn for turn in turns if turn["content"] or turn["role"] == "assistant"], None, template)
    is_trained = take_flags(message)
    _take_role(message, template)
    results = _take_content(message, template)
    if "tool_calls" in message and (calls := read_calls(message.pop("tool_calls") or [])):
        message["tool_calls"] = calls
    if isinstance(details := message.get("reasoning_details"), list) and not any(map(message.get, REASONING_KEYS)):
        texts = (first_of(each, "text", "summary") for each in details if isinstance(each, dict))  # OpenRouter's form.
        message[REASONING] = "".join(map(as_text, filter(None, texts)))
    if message.keys() & REASONING_KEYS:
        message = with_reasoning(message, _reasoning_of(message))
    elif not message.keys() & {"content", "tool_calls"} and not given.keys() & {"content", "value"}:
        raise BadRecord(f"expected content in a message, found the keys {listing(given)}. {_remedy()}")
    if message["role"] == "assistant":
        refuse_unknown_flags({key: value for key, value in message.items() if key not in _SAID}, template)
    if not is_trained:
        message["weight"] = 0
    return results if results and not message.get("content") else [*results, message]


def _remedy() -> str:
    return f"Make it one of role and content in a {flag('transform')}"


def _reasoning_of(message: Message) -> str:
    texts = {as_text(message[key]) for key in REASONING_KEYS if message.get(key)}
    if len({text.strip() for text in texts}) > 1:
        raise BadRecord(f"expected one reasoning in a message, got several. Choose one in a {flag('transform')}")
    return max(texts, default="")


def _with_results_in_order(messages: list[Message]) -> list[Message]:
    """Puts the results of parallel calls in the order of the calls, since most templates write no ids."""
    ordered: list[Message] = []
    for are_results, run in groupby(messages, lambda message: message["role"] in ("tool", "ipython")):
        own, calls = list(run), ordered[-1].get("tool_calls", ()) if ordered and are_results else ()
        places = {str(call["id"]): at for at, call in enumerate(calls) if "id" in call}
        if len(places) == len(calls) > 1 and all(str(each.get("tool_call_id")) in places for each in own):
            own.sort(key=lambda result: places[str(result["tool_call_id"])])
        ordered += own
    return ordered


def _take_role(message: Message, template: str) -> None:
    said_by = message["role"] if "role" in message else message.pop("from", None)
    if not isinstance(said_by, str) or (role := _ROLES.get(said_by.lower())) is None:
        raise BadRecord(f"expected one of the roles {listing(_ROLES)}, got {excerpt(said_by)}")
    message["role"] = "system" if role == "developer" and role not in template else role
    if "content" not in message and "value" in message:
        message["content"] = message.pop("value")
    if said_by == "function_call":
        reasoning, message["tool_calls"] = without_tags(message.pop("content", None))
        message |= {REASONING: reasoning} if reasoning else {}
    elif "function_call" in message:
        calls, old_calls = read_calls(message.get("tool_calls") or []), read_calls(message.pop("function_call") or [])
        known = [call["function"] for call in calls]
        message["tool_calls"] = calls + [call for call in old_calls if call["function"] not in known]


def _take_content(message: Message, template: str) -> list[Message]:
    """Makes the content text. Gives the results of tools that stood among its parts."""
    content, results = message.get("content"), []
    if message["role"] in ("tool", "ipython") and content is not None:
        message["content"] = _as_result(content)
    elif isinstance(content, list):
        results = _take_parts(message, content, template)
    elif content is not None:
        as_text(content)
    if refusal := message.pop("refusal", None):
        message["content"] = "\n\n".join(filter(None, [message.get("content"), as_text(refusal)]))
    return results


def _as_result(content: Any) -> str:
    """Gives a tool's result as text: that of its parts if it has parts, and otherwise its JSON."""
    if isinstance(content, str):
        return content
    if isinstance(content, list) and content and all(map(_is_part, content)):
        _take_parts(holder := {"role": "tool"}, content, "")
        return holder["content"]
    return json.dumps(content, ensure_ascii=False)


def _is_part(item: Any) -> bool:
    return isinstance(item, str) or (isinstance(item, dict) and bool(re.search("text|image", str(item.get("type")))))


def _take_parts(message: Message, parts: list[Any], template: str) -> list[Message]:
    message["content"], results, verdicts = "", [], set()
    for given in parts:
        part = {key: item for key, item in given.items() if item is not None} if isinstance(given, dict) else {}
        kind = part.pop("type", None) if isinstance(given, dict) else "text"
        value = first_of(part, "text", "value", "content", str(kind)) if isinstance(given, dict) else given
        verdicts.add(take_flags(part))
        if message["role"] == "assistant":
            refuse_unknown_flags(part, template)
        if kind in ("text", "input_text", "output_text", "refusal"):
            message["content"] += as_text(value)
        elif kind in REASONING_KEYS:
            message[REASONING] = as_text(message.get(REASONING, "")) + as_text(value)
        elif kind in ("tool_call", "tool_use"):
            message["tool_calls"] = [*read_calls(message.get("tool_calls", [])), part if value is None else value]
        elif kind == "tool_result":
            answered = {"tool_call_id": part["tool_use_id"]} if "tool_use_id" in part else {}
            results.append({"role": "tool", **answered, "content": _as_result("" if value is None else value)})
        else:
            raise BadRecord(f"expected only text in a message, got a part of the type {excerpt(kind)}")
    if verdicts == {True, False} and message["role"] == "assistant":
        problem = "a flag such as 'train' or 'weight' keeps only some parts of a turn out of the loss"
        raise BadRecord(f"{problem}, but a turn is trained whole or not at all. Settle it in a {flag('transform')}")
    if verdicts == {False}:
        message["weight"] = 0
    if "tool_calls" in message and not message["content"]:
        del message["content"]
    return results

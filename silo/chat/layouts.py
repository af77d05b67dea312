"""The layouts in which people store conversations, all read as OpenAI's messages."""

import contextlib
import json
import os
import re
from itertools import takewhile
from typing import Any, NamedTuple

from silo.phrases import excerpt, flag, listing
from silo.sources.base import BadRecord, Record

Message = dict[str, Any]

CHAT_FIELDS = (
    ("messages",),
    ("conversations",),
    ("conversation",),
    ("instruction", "output"),
    ("instruction", "response"),
    ("prompt", "completion"),
)
"""A record has one of these sets."""
OTHER_FIELDS = (
    *("system", "system_prompt", "tools", "functions", "documents"),
    *("input", "context", "history", "prompt", "question", "query", "response"),
)
_LISTS = ("messages", "conversations", "conversation")
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "ipython")},
    **dict.fromkeys(("gpt", "model", "function_call"), "assistant"),
    **dict.fromkeys(("observation", "function", "function_response"), "tool"),
    "human": "user",
}
_ASKING = ("instruction", "question", "query", "input", "context")
_MESSAGES_AS_TEXT = re.compile(r'\s*\[?\s*\{\s*"(role|content|from|value)"')
_REASONING = ("reasoning_content", "thinking", "reasoning")


class Conversation(NamedTuple):
    messages: list[Message]
    given: int
    """How many of the first messages are only a prompt."""
    tools: list[Any] | None
    documents: list[Any] | None


class Completion(NamedTuple):
    """Plain text, to which no template is applied."""

    prompt: str
    completion: str


def read_chat(record: Record, own: Any = None) -> Conversation | Completion:
    """`own` is the list of messages, if the user has named its field."""
    if own is not None or (own := _first(record, *_LISTS)) is not None:
        return _conversation(record, [], _messages(own))
    if record.get("instruction") is not None and (answer := _first(record, "output", "response")) is not None:
        history, asked = _alpaca(record)
        return _conversation(record, [], [*history, asked, *_messages(answer, "assistant")])
    if (prompt := record.get("prompt")) is None or (answer := record.get("completion")) is None:
        layouts = "messages, conversations, instruction and output, or prompt and completion"
        found = _present(record)
        raise BadRecord(f"expected {layouts}, found the fields {found}. Name a list of messages with {flag('field')}")
    prompt, answer = _if_messages(prompt), _if_messages(answer)
    if isinstance(prompt, str) and isinstance(answer, str) and not _system(record):
        return Completion(prompt, answer)
    return _conversation(record, _messages(prompt, "user"), _messages(answer, "assistant"))


def read_pair(record: Record, own: Any = None) -> list[Conversation] | list[Completion]:
    """The chosen side and the rejected one. `own` is the prompt, if the user has named its field."""
    sides: list[Any] = [_if_messages(record.get(side)) for side in ("chosen", "rejected")]
    if None in sides:
        found = _present(record)
        raise BadRecord(
            f"expected the fields 'chosen' and 'rejected', found {found}. Rename them in a {flag('transform')}"
        )
    prompt = _prompt_of_pair(record) if own is None else _if_messages(own)
    if all(isinstance(side, str) for side in sides) and isinstance(prompt, str | None) and not _system(record):
        if prompt is not None:
            return [Completion(prompt, side) for side in sides]
        if shared := _shared_start(sides):
            return [Completion(shared, side[len(shared) :]) for side in sides]
    chosen, rejected = (_messages(side, "assistant") for side in sides)
    asked = [] if prompt is None else _messages(prompt, "user")
    are_whole = [any(message["role"] == "user" for message in side) for side in (chosen, rejected)]
    count = sum(takewhile(bool, (first == second for first, second in zip(chosen[:-1], rejected[:-1], strict=False))))
    if any(are_whole) and (count or not asked or (chosen[:1] != [] and chosen[0]["role"] != "assistant")):
        if not count:
            raise BadRecord("expected 'chosen' and 'rejected' to be both answers, or conversations that start alike")
        system = [message for message in asked[:1] if message["role"] == "system" != chosen[0]["role"]]
        return [_conversation(record, system + side[:count], side[count:]) for side in (chosen, rejected)]
    if not asked:
        raise BadRecord(f"expected a prompt beside the two answers, found none. Name its field with {flag('field')}")
    if asked[-1:] in (chosen, rejected):  # The field holds the conversation with its answer.
        asked = asked[:-1]
    return [_conversation(record, asked, side) for side in (chosen, rejected)]


def _prompt_of_pair(record: Record) -> Any:
    """Only a field named prompt can be plain text."""
    if (given := record.get("prompt")) is not None:
        return _if_messages(given)
    if (given := _first(record, *_LISTS)) is not None:
        return _messages(given)
    if _first(record, *_ASKING) is None:
        return None
    history, asked = _alpaca(record)
    return [*history, asked]


def _if_messages(value: Any) -> Any:
    """Unpacks messages that a table holds as JSON text. Any other JSON is an answer like any other."""
    if isinstance(value, str) and _MESSAGES_AS_TEXT.match(value):
        with contextlib.suppress(BadRecord):
            return _messages(_unpacked(value, "messages"), "assistant")
    return value


def _present(record: Record) -> str:
    return listing(name for name, value in record.items() if value is not None)


def _system(record: Record) -> Any:
    return record.get("system") or record.get("system_prompt")


def _shared_start(texts: list[str]) -> str:
    """A space belongs to the word after it, as it does in a token."""
    return os.path.commonprefix(texts).removesuffix(" ")  # noqa: RUF071


def _first(record: Record, *fields: str) -> Any:
    return next((record[field] for field in fields if record.get(field) is not None), None)


def _alpaca(record: Record) -> tuple[list[Message], Message]:
    history = _unpacked(record.get("history") or [], "history")
    if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
        raise BadRecord(f"field 'history': expected pairs of a question and an answer, got {excerpt(history)}")
    earlier = [
        {"role": role, "content": _text(text)}
        for pair in history
        for role, text in zip(("user", "assistant"), pair, strict=True)
    ]
    asked = "\n".join(filter(None, (_text(record.get(field) or "") for field in _ASKING)))
    return earlier, {"role": "user", "content": asked}


def _conversation(record: Record, prompt: list[Message], rest: list[Message]) -> Conversation:
    messages = [*prompt, *rest]
    has_system = _system(record) and messages and messages[0]["role"] != "system"
    system = [{"role": "system", "content": _text(_system(record))}] if has_system else []
    tools = [_tool(tool) for tool in _objects(record, "tools") or _objects(record, "functions")]
    # An empty list of tools would add Llama's preamble about them.
    return Conversation(system + messages, len(system + prompt), tools or None, _objects(record, "documents") or None)


def _objects(record: Record, field: str) -> list[dict[str, Any]]:
    listed = _unpacked(record.get(field) or [], field)
    found = [_unpacked(item, field) for item in listed] if isinstance(listed, list) else [listed]
    if not all(isinstance(item, dict) for item in found):
        raise BadRecord(f"field {field!r}: expected a list of objects, got {excerpt(listed)}")
    return found


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": tool} if "name" in tool and "type" not in tool else tool


def _messages(value: Any, role: str | None = None) -> list[Message]:
    """A bare text is a message of `role`. Without one, it is the JSON of the list."""
    if isinstance(value, str):
        value = [{"role": role, "content": value}] if role else _unpacked(value, "messages")
    if not isinstance(value := [value] if role and isinstance(value, dict) else value, list):
        raise BadRecord(f"expected a list of messages, got {excerpt(value)}")
    return list(map(_message, value))


def _message(given: Any) -> Message:
    if not isinstance(given, dict):
        raise BadRecord(f"expected a message with a role and content, got {excerpt(given)}")
    message = {key: value for key, value in given.items() if value is not None}
    said_by = message.pop("from", None) if "role" not in message else message["role"]
    if not isinstance(said_by, str) or (role := _ROLES.get(said_by.lower())) is None:
        raise BadRecord(f"expected one of the roles {listing(_ROLES)}, got {excerpt(said_by)}")
    if "content" not in message and "value" in message:
        message["content"] = message.pop("value")
    message["role"] = role
    if said_by == "function_call":
        message["tool_calls"] = message.pop("content", None)
    elif "function_call" in message:
        message["tool_calls"] = message.pop("function_call")
    if isinstance(content := message.get("content"), list):
        _take_parts(message, message.pop("content"))
    elif isinstance(content, dict) and role == "tool":
        message["content"] = json.dumps(content, ensure_ascii=False)
    elif content is not None:
        _text(content)
    if "tool_calls" in message and (calls := _calls(message.pop("tool_calls"))):
        message["tool_calls"] = calls
    if (reasoning := _first(message, *_REASONING)) is not None:
        message = {"thinking": reasoning, **message, "reasoning_content": _text(reasoning)}
    elif "content" not in message and "tool_calls" not in message and "content" not in given:
        raise BadRecord(f"expected content in a message, found the keys {listing(given)}")
    return message


def _take_parts(message: Message, parts: list[Any]) -> None:
    message.setdefault("content", "")
    for part in parts:
        kind = part.get("type") if isinstance(part, dict) else "text"
        value = _first(part, "text", "value", "content", str(kind)) if isinstance(part, dict) else part
        if kind in ("text", "input_text", "output_text"):
            message["content"] += _text(value)
        elif kind in _REASONING:
            message["reasoning_content"] = _text(message.get("reasoning_content", "")) + _text(value)
        elif kind == "tool_call":
            message["tool_calls"] = [*message.get("tool_calls", ()), value]
        else:
            raise BadRecord(f"expected only text in a message, got a part of the type {excerpt(kind)}")
    if "tool_calls" in message and not message["content"]:
        del message["content"]


def _calls(value: Any) -> list[dict[str, Any]]:
    calls, value = [], _unpacked(value, "tool_calls")
    for call in (_unpacked(call, "tool_calls") for call in (value if isinstance(value, list) else [value])):
        if isinstance(call, dict) and call.get("function") is None:
            call = {"type": "function", "function": call} | ({"id": call["id"]} if call.get("id") else {})
        if not (isinstance(call, dict) and isinstance(call["function"], dict) and call["function"].get("name")):
            raise BadRecord(f"expected a tool call with a name and arguments, got {excerpt(call)}")
        calls.append({key: item for key, item in call.items() if item is not None})
    return calls


def _unpacked(value: Any, field: str) -> Any:
    """Tables often hold what is nested as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadRecord(f"{field}: expected JSON, got {excerpt(value)}") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise BadRecord(f"expected text in a message, got {excerpt(value)}")
    return value

"""Tools and their calls, read into OpenAI's layout."""

import json
import re
from typing import Any

from silo.phrases import excerpt, flag, listing
from silo.sources.base import BadRecord

_ARGUMENTS = ("arguments", "parameters", "args", "input")
_OF_THE_CALL = ("id", "call_id", "type", "index")
_TAGGED_CALL = re.compile(r"(?s)<tool_call>(.*?)</tool_call>\s*(?=<tool_call>|\Z)")
_TAGGED_REASONING = re.compile(r"(?s)\s*<think>(.*?)</think>")


def unpacked(value: Any, field: str) -> Any:
    """Parses what a table holds as JSON text."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        raise BadRecord(f"{field}: expected JSON, got {excerpt(value)}") from None


def read_objects(value: Any, field: str) -> list[dict[str, Any]]:
    listed = unpacked(value or [], field)
    found = [unpacked(item, field) for item in listed] if isinstance(listed, list) else [listed]
    if not all(isinstance(item, dict) for item in found):
        raise BadRecord(f"field {field!r}: expected a list of objects, got {excerpt(listed)}")
    return found


def read_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """Wraps a bare schema, and gives Anthropic's name for its parameters the usual one."""
    if "name" not in tool or "function" in tool or tool.get("type", "function") not in ("function", "custom"):
        return tool
    renamed = {"parameters" if key == "input_schema" else key: value for key, value in tool.items() if key != "type"}
    return {"type": "function", "function": renamed}


def read_calls(value: Any) -> list[dict[str, Any]]:
    value = unpacked(value, "tool_calls")
    return [_call(unpacked(call, "tool_calls")) for call in (value if isinstance(value, list) else [value])]


def without_tags(value: Any) -> tuple[str | None, Any]:
    """Takes the reasoning and the calls out of the tags that LLaMA-Factory allows around their JSON."""
    if not isinstance(value, str):
        return None, value
    reasoning = _TAGGED_REASONING.match(value)
    rest = value[reasoning.end() if reasoning else 0 :].strip()
    is_tagged = rest.startswith("<tool_call>") and rest.endswith("</tool_call>")
    return reasoning[1].strip() if reasoning else None, _TAGGED_CALL.findall(rest) if is_tagged else rest


def parsed_arguments(call: dict[str, Any]) -> Any:
    """Gives a call's arguments as a value. Some files have them quoted twice."""
    arguments = given = call["function"].get("arguments") or {}
    try:
        while isinstance(arguments, str):
            arguments = json.loads(arguments)
    except (ValueError, RecursionError):
        raise BadRecord(f"expected a tool call's arguments as JSON, got {excerpt(given)}") from None
    return arguments


def _call(given: Any) -> dict[str, Any]:
    call = {key: item for key, item in given.items() if item is not None} if isinstance(given, dict) else {}
    if "function" not in call:
        number = call.get("id") or call.get("call_id")
        function = {key: item for key, item in call.items() if key not in _OF_THE_CALL}
        call = {"type": "function", "function": function} | ({"id": number} if number else {})
    if not (isinstance(call["function"], dict) and call["function"].get("name")):
        raise BadRecord(f"expected a tool call with a name and arguments, got {excerpt(given)}")
    beside = {key: call.pop(key) for key in _ARGUMENTS if key in call}
    return call | {"function": _function(beside | call["function"])}


def _function(function: dict[str, Any]) -> dict[str, Any]:
    names = [name for name in _ARGUMENTS if function.get(name)]
    others = {key: item for key, item in function.items() if key not in _ARGUMENTS and item is not None}
    has_none = all(function.get(name) is None for name in _ARGUMENTS)
    if len(names) > 1 or (has_none and others.keys() - {"name", *_OF_THE_CALL}):
        problem = f"expected a tool call's arguments under one of {listing(_ARGUMENTS)}, found {listing(function)}"
        raise BadRecord(f"{problem}. Rename them in a {flag('transform')}")
    return others | {"arguments": function[names[0]] if names else {}}

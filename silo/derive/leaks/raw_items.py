"""Which texts of a raw record are a test item, when no task has said what its fields mean."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from silo.schema import Use
from silo.sources.base import Record
from silo.tasks.fields import lookup

USUAL_FIELDS: dict[str, Use] = {
    **dict.fromkeys(("text", "sentence", "words", "tokens", "context", "passage", "positive"), "text"),
    **dict.fromkeys(("premise", "sentence1", "question1", "text_a", "text1", "query", "anchor", "source"), "text"),
    **dict.fromkeys(("question", "prompt", "problem", "instruction", "input", "target"), "prompt"),
    **dict.fromkeys(("messages", "conversations", "conversation"), "prompt"),
    **dict.fromkeys(("hypothesis", "sentence2", "question2", "text_b", "text2"), "answer"),
    **dict.fromkeys(("answer", "solution", "output", "response", "completion", "chosen", "rejected"), "answer"),
}
"""The usual names of fields, with the use that a task would give them."""
_IS_LEFT_OUT = re.compile(
    r"(?i)system(_?prompt)?|tools|functions|tool_calls|function_call|role|from|type"
    r"|(.*[_ ])?(id|url)s?|.*parse|neg|.*negative.*"
).fullmatch
_OF_USERS, _OF_MODELS = ("user", "human"), ("assistant", "gpt", "model")


class ItemText(NamedTuple):
    text: str
    use: Use
    field: str
    starts_part: bool
    """Whether it is no later turn of a conversation."""
    is_main: bool
    """Whether a record must have it to equal the item."""


def texts_of(record: Record, named: Sequence[str]) -> list[ItemText]:
    """Takes the `named` fields, or else all but ids and settings.

    Beside fields of the usual names, another may be a title or a category, and so leaks only if it is quoted at length.
    """
    values = {name: lookup(record, name) for name in named}
    values = values or {name: value for name, value in record.items() if not _IS_LEFT_OUT(name)}
    if not named and all(isinstance(values.get(name), str) for name in ("instruction", "input")):
        values["instruction"] += "\n" + values.pop("input")  # In Alpaca's layout the two are one question.
    uses: dict[str, Use] = dict.fromkeys(named, "prompt") if named else _main_fields(list(values))
    found = []
    for field, value in values.items():
        has_asked = False
        if field in ("words", "tokens") and isinstance(value, list):
            value = " ".join(map(str, value))
        for text, role in _strings(value, None):
            use: Use = "answer" if role in _OF_MODELS else "prompt" if role else uses.get(field, "answer")
            clean = text.encode(errors="replace").decode()  # JSON may hold half an emoji.
            found.append(ItemText(clean, use, field, not (role and has_asked), field in uses))
            has_asked |= role in _OF_USERS
    return found


def _main_fields(names: list[str]) -> dict[str, Use]:
    """Gives the fields of the usual names with their uses. If none of those is a question, any other may be."""
    usual = {name: USUAL_FIELDS[name.lower()] for name in names if name.lower() in USUAL_FIELDS}
    if "target" not in usual:
        usual.pop("source", None)  # Then it says where the item is from.
    if all(use == "answer" for use in usual.values()):
        return {name: usual.get(name, "prompt") for name in names}
    return usual


def _strings(value: Any, role: str | None) -> Iterator[tuple[str, str | None]]:
    """Yields all the text inside a value, each with the role that says it if it is in a message."""
    if isinstance(value, str) and value.strip():
        yield value, role
    elif isinstance(value, list):
        for each in value:
            yield from _strings(each, role)
    elif isinstance(value, dict):
        if isinstance(said_by := value.get("role") or ("value" in value and value.get("from")), str):
            role = said_by.lower()
        for name, each in value.items() if role in (None, *_OF_USERS, *_OF_MODELS) else ():
            if not _IS_LEFT_OUT(name):
                yield from _strings(each, role)

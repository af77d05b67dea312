"""Tells the control tokens that a template wrote from those that a record spells.

A record that spells none, or no part of one, is rendered once. Any other is rendered again with those spellings spoilt,
and only the tokens that are still there are the template's.
"""

import re
from collections.abc import Collection
from itertools import groupby
from typing import Any

from silo.chat.conversation import REASONING, Conversation, Message
from silo.encode.spellings import any_of
from silo.phrases import flag
from silo.sources.base import BadRecord

WRITABLE = re.compile(r"(?i)think|thought|reasoning|tool.?call|function.?call|python_tag|\[ARGS\]|arg_key|arg_value")
"""Finds the tags of reasoning and of calls, which a model is meant to write."""
_BARS = ("<|", "<｜")
_READ_BY_TEMPLATES = {"type", "function", "name", "description", "parameters", "arguments", "required", "enum"}
_BROKEN_OFF = r"(?=\s*(?:<|\Z))"
"""Where a template may go on with what a text has begun: at its end, or at a tag that it removes."""


class Guard:
    def __init__(self, tokens: Collection[str]) -> None:
        self.tokens = re.compile(any_of(tokens))
        suspects = _starts_of(sorted({*_BARS, *(token for token in tokens if not token.startswith(_BARS))}))
        writable = any_of(filter(WRITABLE.search, tokens))
        self._suspect = re.compile(suspects)
        self._suspect_in_answer = re.compile(f"(?!{writable})(?:{suspects})")
        self._first_characters = {token[0] for token in (*tokens, *_BARS)}
        self._cores = {token[1:-1] for token in tokens if token[1:-1]} - _READ_BY_TEMPLATES
        """A template may put a key between brackets."""

    def spoilt(self, chat: Conversation) -> Conversation | None:
        """Gives a copy of the same length that spells no control token, or None if it spells none anyway."""
        messages = [self._message(message) if self._may_spell(message) else message for message in chat.messages]
        settings: list[Any] = [chat.tools, chat.documents, chat.variables]
        rest = [self._value(value) if value and self._may_spell(value) else value for value in settings]
        return None if messages == chat.messages and rest == settings else Conversation(messages, chat.given, *rest)

    def spoilt_answer(self, text: str) -> str:
        return self._text(text, self._suspect_in_answer)

    def own_tokens(self, text: str, spoilt: str) -> list[tuple[int, str]]:
        """Gives each control token that the template wrote, with its start. Raises BadRecord."""
        own = [(found.start(), found[0]) for found in self.tokens.finditer(spoilt)]
        if len(text) != len(spoilt) or not all(text.startswith(token, start) for start, token in own):
            raise BadRecord(
                "the chat template acts on a special token that the record spells, so that cannot stay text. Remove it "
                f"in a {flag('transform')}, or if the token is meant, pass {flag('specials_as_tokens', True)}"
            )
        return own

    def _may_spell(self, value: Any) -> bool:
        """Rules out most values without a look at their parts."""
        is_a_text = isinstance(value, dict) and len(value) == 2 and "role" in value and "content" in value
        text = value["content"] if is_a_text and isinstance(value["content"], str) else repr(value)
        if any(map(text.__contains__, self._first_characters)):
            return True
        return not is_a_text and not self._cores.isdisjoint(text.split("'"))

    def _message(self, message: Message) -> Message:
        written = ("content", REASONING, "thinking", "reasoning") if message["role"] == "assistant" else ()
        spoilt = {}
        for key, value in message.items():
            is_written = key in written and isinstance(value, str)
            spoilt[key] = value if key == "role" else self.spoilt_answer(value) if is_written else self._value(value)
        return spoilt

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._text(value, self._suspect)
        if isinstance(value, dict):
            return {self._key(key): self._value(inner) for key, inner in value.items()}
        return list(map(self._value, value)) if isinstance(value, list) else value

    def _key(self, key: str) -> str:
        return _spoil(key) if key in self._cores else self._value(key)

    @staticmethod
    def _text(text: str, suspect: re.Pattern[str]) -> str:
        return suspect.sub(lambda found: _spoil(found[0]), text)


def _spoil(spelling: str) -> str:
    """Changes the first character to its neighbour, which JSON writes as long and sorts alike."""
    return chr(ord(spelling[0]) - 1) + spelling[1:]


def _starts_of(tokens: list[str]) -> str:
    """Gives a pattern for any of some sorted texts, and for any start of one that is broken off."""
    branches = []
    for first, alike in groupby(tokens, lambda token: token[0]):
        rests = [token[1:] for token in alike]
        branches.append(re.escape(first) + (f"(?:{_starts_of(rests)}|{_BROKEN_OFF})" if all(rests) else ""))
    return "|".join(branches)

"""Tells the control tokens that a template wrote from those that a record spells.

A record that spells none, or no part of one, is rendered once. Any other is rendered again with those spellings spoilt,
and only the tokens that are still there are the template's.
"""

import re
from collections.abc import Collection
from itertools import groupby
from typing import Any

from silo.chat.conversation import REASONING, Completion, Conversation, Message
from silo.encode.spellings import any_of
from silo.phrases import flag
from silo.sources.base import BadRecord

WRITABLE = re.compile(r"(?i)think|thought|reasoning|tool.?call|function.?call|python_tag|\[ARGS\]|arg_key|arg_value")
"""Finds the tags of reasoning and of calls, which a model is meant to write."""
_WORDS = ("content", REASONING, "thinking", "reasoning")
_BARS = ("<|", "<｜")
_READ_BY_TEMPLATES = {
    *("type", "function", "name", "description", "parameters", "arguments", "required", "enum"),
    *("object", "array", "string", "number"),
}
_BROKEN_OFF = r"(?=\s*(?:<|\Z))"
"""Matches where a template may complete a token that a text has begun: at the text's end, or at a tag it removes."""


class Guard:
    def __init__(self, control: Collection[str], tags: Collection[str]) -> None:
        """Compiles the patterns that find spellings of the `control` tokens in a record.

        `tags` are the template's other tokens. They stay text in tools, calls and results, which they enclose.
        """
        tokens = {*control, *tags}
        self.tokens = re.compile(any_of(tokens))
        self._suspect = _suspects(tokens, ())
        self._suspect_in_message = _suspects(control, tags)
        self._suspect_in_answer = _suspects(control, [*tags, *filter(WRITABLE.search, control)])
        self._first_characters = {token[0] for token in (*tokens, *_BARS)}
        self._cores = {token[1:-1] for token in tokens if token[1:-1]} - _READ_BY_TEMPLATES
        """The tokens without their brackets. A template may put a key between brackets, and so make a token of it."""

    def spoilt(self, chat: Conversation) -> Conversation | None:
        """Gives a copy in which each spelling of a control token is altered, or None if the conversation has none.

        Every text keeps its length.
        """
        is_only_text = not (chat.tools or chat.documents or chat.variables) and max(map(len, chat.messages)) == 2
        if is_only_text:
            said = "".join([message.get("content", "<") for message in chat.messages])
            if not any(map(said.__contains__, self._first_characters)):
                return None
        messages = [self._message(message) if self._may_spell(message) else message for message in chat.messages]
        settings: list[Any] = [chat.tools, chat.documents, chat.variables]
        rest = [self._value(value) if value and self._may_spell(value) else value for value in settings]
        return None if messages == chat.messages and rest == settings else Conversation(messages, chat.given, *rest)

    def spoilt_text(self, chat: Completion) -> str:
        return self._text(chat.prompt, self._suspect_in_message) + self._text(chat.completion, self._suspect_in_answer)

    def own_tokens(self, text: str, spoilt: str) -> list[tuple[int, str]]:
        """Gives each control token that the template wrote, with its start. Raises BadRecord."""
        own, found = ([(token.start(), token[0]) for token in self.tokens.finditer(each)] for each in (spoilt, text))
        if [token for _, token in own] == [token for _, token in found]:  # The template has made them harmless.
            return found
        if len(text) != len(spoilt) or not all(text.startswith(token, start) for start, token in own):
            raise BadRecord(
                "the chat template acts on a special token that the record spells, so that cannot stay text. Remove it "
                f"in a {flag('transform')}, or if the token is meant, pass {flag('specials_as_tokens', True)}"
            )
        return own

    def _may_spell(self, value: Any) -> bool:
        """Tells quickly whether a value may spell a control token.

        This rules out most without a look at their parts.
        """
        is_a_text = isinstance(value, dict) and len(value) == 2 and "role" in value and "content" in value
        text = value["content"] if is_a_text and isinstance(value["content"], str) else repr(value)
        if any(map(text.__contains__, self._first_characters)):
            return True
        return not is_a_text and not self._cores.isdisjoint(text.split("'"))

    def _message(self, message: Message) -> Message:
        role, spoilt = message["role"], {}
        in_words = self._suspect_in_answer if role == "assistant" else self._suspect_in_message
        for key, value in message.items():
            if key in _WORDS and isinstance(value, str) and role not in ("tool", "ipython"):
                spoilt[key] = self._text(value, in_words)
            else:
                spoilt[key] = value if key == "role" else self._value(value)
        return spoilt

    def _value(self, value: Any) -> Any:
        if isinstance(value, str):
            return value.swapcase() if value in self._cores else self._text(value, self._suspect)
        if isinstance(value, dict):
            return {self._value(key): self._value(inner) for key, inner in value.items()}
        return list(map(self._value, value)) if isinstance(value, list) else value

    @staticmethod
    def _text(text: str, suspect: re.Pattern[str]) -> str:
        return suspect.sub(lambda found: _spoil(found[0]), text)


def _suspects(tokens: Collection[str], allowed: Collection[str]) -> re.Pattern[str]:
    starts = _starts_of(sorted({*_BARS, *(token for token in tokens if not token.startswith(_BARS))}))
    first = re.escape("".join(sorted({token[0] for token in (*tokens, *_BARS)})))
    return re.compile(f"(?=[{first}])(?!{any_of(allowed)})(?:{starts})")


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

"""The fields of a record that say something about its conversation, and which of them have been read."""

import contextlib
import re
from typing import Any

from silo.chat.calls import unpacked
from silo.chat.conversation import Message, texts_in
from silo.chat.flags import FLAGS
from silo.chat.messages import REASONING_KEYS, read_messages
from silo.phrases import excerpt, flag, listing
from silo.sources.base import BadRecord, Record

LISTS = ("messages", "conversations", "conversation")
ASKING = ("instruction", "problem", "question", "query", "input", "context")
"""The fields that together make one prompt, in the order in which they are joined."""
ANSWERS = ("completion", "output", "response", "solution", "answer")
CHOSEN, REJECTED = ("chosen", "preferred_output"), ("rejected", "non_preferred_output")
VERDICTS = ("label", "kto_tag")
SETTINGS = ("system", "system_prompt", "system_message", "tools", "functions", "documents", "chat_template_kwargs")
_NEVER_READ = ("image", "images", "choices", "options", "passage", "instructions", "thinking_trajectories")
_MUST_BE_READ = {*LISTS, *ASKING, *ANSWERS[:3], *SETTINGS, *REASONING_KEYS, *_NEVER_READ, "prompt", "history"}
"""The fields that get a record refused if its layout has no place for them.

`solution` and `answer` are not among them, since beside another answer they are only a reference.
"""
KNOWN = (*sorted(_MUST_BE_READ), *ANSWERS[3:], *CHOSEN, *REJECTED, *VERDICTS, *FLAGS)
ANSWERED_LAYOUTS = (
    *((name,) for name in LISTS),
    *((asked, answer) for asked in ("prompt", *ASKING[:-1]) for answer in ANSWERS),
    ("human", "assistant"),
    ("user", "assistant"),
)
"""The sets of fields that make a conversation with an answer."""

_MESSAGES_AS_TEXT = re.compile(r'\s*\[?\s*\{\s*"(role|content|from|value)"')


def if_messages(value: Any) -> Any:
    """Unpacks messages that a table holds as JSON text. Any other JSON is an answer like any other."""
    if isinstance(value, str) and _MESSAGES_AS_TEXT.match(value):
        with contextlib.suppress(BadRecord):
            found = unpacked(value, "messages")
            first = found[0] if isinstance(found, list) else found
            if first.keys() & {"role", "from"} and first.keys() & {"content", "value", "tool_calls"}:
                return found
    return value


def is_a_switch(reasoning: Any) -> bool:
    """Tells whether a record's `reasoning` is only a setting, such as "on" or "high"."""
    return not isinstance(reasoning, str) or bool(re.fullmatch(r"\s*[A-Za-z]{0,8}\s*", reasoning))


class Fields:
    def __init__(self, record: Record) -> None:
        self._record = record
        self.unread = {name: value for name, value in record.items() if value is not None}

    def has(self, *names: str) -> bool:
        return not self.unread.keys().isdisjoint(names)

    def take(self, *names: str) -> Any:
        """Gives the first of these fields that is there, or None. An empty one gives way to a later one."""
        if not self.has(*names):
            return None
        present = [name for name in names if name in self.unread]
        return self.unread.pop(next((name for name in present if self.unread[name] not in ("", [])), present[0]))

    def take_bare_list(self) -> list[Any] | None:
        """Takes the items of a record that was a bare list, or gives None.

        Readers name such items "1", "2" and so on.
        """
        if not isinstance(self.unread.get("1"), dict):
            return None
        return [self.unread.pop(name) for name in list(self.unread) if name.isdecimal()]

    def lacks(self, expected: str, remedy: str) -> BadRecord:
        found = listing(name for name, value in self._record.items() if value is not None)
        return BadRecord(f"expected {expected}, found the fields {found}. {remedy}")

    def refuse_unread(self, messages: list[Message], excused: tuple[str, ...]) -> None:
        """Refuses a known field that was not read, unless it only repeats what the messages say."""
        for name in (name for name in self.unread if name in _MUST_BE_READ and name not in excused):
            said = [text.strip() for message in messages for text in texts_in(message)]
            for text in map(str.strip, _texts_of(name, self.unread[name])):
                is_formatted = name == "prompt" and "### Instruction" in text and "instruction" in self._record
                is_harmless = not text or is_formatted or (name in REASONING_KEYS and is_a_switch(text))
                if not is_harmless and not any(text in other for other in said):
                    raise BadRecord(
                        f"the field {excerpt(name)} would not reach the model, as this layout has no place for it. "
                        f"Put it into a message in a {flag('transform')}. If the model does not need it, give the task "
                        f"{flag('keep', name)}"
                    )


def _texts_of(name: str, value: Any) -> list[str]:
    with contextlib.suppress(BadRecord):
        if name in LISTS or not isinstance(value := if_messages(value), str):
            return [message.get("content", "") for message in read_messages(value)]
    return [] if value in ("[]", "{}") else list(texts_in(value))

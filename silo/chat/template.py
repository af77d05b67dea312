"""A chat template, and the form of messages that it takes. That is found by trying it on made-up ones."""

import json
from itertools import product
from typing import Any, NamedTuple

from silo.chat.bounds import PastBounds
from silo.chat.calls import parsed_arguments
from silo.chat.conversation import Conversation, Message
from silo.chat.traced import Rendered, TracedTemplate
from silo.phrases import flag
from silo.sources.base import BadRecord

QUESTION, ANSWER, RESULT, _NAME, _VALUE = "Qxq1", "Axa2", "Rxr3", "fxf4", "Vxv5"
ASKED: Message = {"role": "user", "content": QUESTION}
ANSWERED: Message = {"role": "assistant", "content": ANSWER}
CALLED: list[Message] = [
    {
        "role": "assistant",
        "tool_calls": [{"type": "function", "function": {"name": _NAME, "arguments": {"a": _VALUE}}}],
    },
    {"role": "tool", "content": RESULT},
]
_MISSPELLED = "{'a':", "{'type':", '\\"a\\"'
"""Signs that a template got a call in the wrong form: Python's spelling in place of JSON, and JSON quoted twice."""


class _Form(NamedTuple):
    content_in_parts: bool = False
    needs_call_ids: bool = False
    needs_content: bool = False
    """Whether the template needs `content` even in a message that only calls a tool."""
    arguments_as_text: bool = False


class ChatTemplate:
    def __init__(self, traced: TracedTemplate, variables: dict[str, Any]) -> None:
        """Finds the form of messages that the template takes.

        Raises BadRecord if it does not stay within its bounds.
        """
        self.traced, self._variables = traced, {"tools": None, "documents": None} | variables
        self.eos = variables.get("eos_token")
        self._form = self._first_showing([_Form(), _Form(True)], [ASKED, ANSWERED], QUESTION, ANSWER) or _Form()
        forms = [_Form(self._form.content_in_parts, *choices) for choices in product((False, True), repeat=3)]
        with_calls = self._first_showing(forms, [ASKED, *CALLED, ANSWERED], _NAME, _VALUE)
        self._form = with_calls or self._first_showing(forms, [ASKED, *CALLED, ANSWERED]) or forms[2]

    def render(self, chat: Conversation, *, as_prompt: bool = False) -> Rendered:
        """Writes a conversation with the template. Raises BadRecord."""
        variables = self._variables | chat.variables if chat.variables else dict(self._variables)
        variables["messages"], variables["add_generation_prompt"] = self.in_form(chat.messages), as_prompt
        if chat.tools:
            variables["tools"] = chat.tools
        if chat.documents:
            variables["documents"] = chat.documents
        try:
            return self.traced.render(variables)
        except PastBounds as past:
            problem = f"the chat template {past} for one conversation"
            remedy = f"Shorten a very long one in a {flag('transform')}, or pass another {flag('template')}"
            raise BadRecord(f"{problem}. {remedy}", fatal=True) from None
        except MemoryError:
            raise
        except Exception as error:  # A template is a program, and may fail in any way.
            raise BadRecord(f"the chat template refused it: {str(error)[:200]!r}") from None

    def attempt(self, messages: list[Message], *, as_prompt: bool = False) -> Rendered | None:
        try:
            return self.render(Conversation(messages), as_prompt=as_prompt)
        except BadRecord as bad:
            if bad.fatal:
                raise
            return None

    def _first_showing(self, forms: list[_Form], messages: list[Message], *words: str) -> _Form | None:
        for self._form in forms:
            text = found.text if (found := self.attempt(messages)) else ""
            if text and all(word in text for word in words) and not any(sign in text for sign in _MISSPELLED):
                return self._form
        return None

    def with_arguments(self, chat: Conversation) -> Conversation:
        """Gives the arguments of all calls as objects or as JSON text, whichever this template takes."""
        if not any("tool_calls" in message for message in chat.messages):
            return chat
        return chat._replace(messages=list(map(self._with_arguments, chat.messages)))

    def in_form(self, messages: list[Message]) -> list[Message]:
        """Gives the messages as this template takes them."""
        form, formed = self._form, []
        is_as_given = not (form.content_in_parts or form.needs_call_ids)
        unanswered: list[str] = []
        for number, message in enumerate(messages):
            if is_as_given and len(message) == 2 and "content" in message:
                formed.append(message)
                continue
            if has_calls := "tool_calls" in message:
                message = self._with_arguments(message)
                message = _with_call_ids(message, number) if form.needs_call_ids else message
                unanswered = [call.get("id", "") for call in message["tool_calls"]]
            elif form.needs_call_ids and message["role"] == "tool" and unanswered:
                message = {"tool_call_id": unanswered.pop(0)} | message
            if "content" not in message and (form.needs_content or not has_calls):
                message = message | {"content": ""}
            if form.content_in_parts and "content" in message:
                message = message | {"content": [{"type": "text", "text": message["content"]}]}
            formed.append(message)
        return formed

    def _with_arguments(self, message: Message) -> Message:
        calls = []
        for call in message.get("tool_calls", ()):
            arguments = call["function"]["arguments"]
            if not self._form.arguments_as_text:
                arguments = parsed_arguments(call)
            elif not isinstance(arguments, str):
                arguments = json.dumps(arguments, ensure_ascii=False)
            calls.append(call | {"function": call["function"] | {"arguments": arguments}})
        return message | {"tool_calls": calls} if calls else message


def _with_call_ids(message: Message, number: int) -> Message:
    calls = enumerate(message["tool_calls"])
    return message | {"tool_calls": [{"id": f"c{number % 10**5:05}{at % 1000:03}"} | call for at, call in calls]}

"""The layouts in which people store conversations, all read as OpenAI's messages."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, NamedTuple

from silo.chat.calls import read_objects, read_tool, unpacked
from silo.chat.conversation import REASONING, Completion, Conversation, Message, with_reasoning
from silo.chat.fields import (
    ANSWERS,
    ASKING,
    CHOSEN,
    KNOWN,
    LISTS,
    REJECTED,
    SETTINGS,
    VERDICTS,
    Fields,
    if_messages,
    is_a_switch,
)
from silo.chat.flags import FLAGS, refuse_flagged_record, truth_of
from silo.chat.leave_out import leave_out
from silo.chat.messages import REASONING_KEYS, as_text, read_messages, read_transcript
from silo.phrases import excerpt, flag
from silo.sources.base import BadRecord, Record

_RESERVED_VARIABLES = ("messages", "add_generation_prompt", "bos_token", "eos_token")
_UNDESIRABLE, _MAYBE_A_CLASS = ("false", "undesirable"), ("0", "0.0", "-1")
_BESIDE_MESSAGES = {*KNOWN} - {"messages"}
"""The known fields other than `messages`. A record with none of them is read the short way."""
_CALLS = ("tool_calls", "function_calls")
_FIELDS_OF_KINDS = {"tools": ("tools", "functions"), "reasoning": REASONING_KEYS, "documents": ("documents",)}


class Read(NamedTuple):
    """A record after reading: its conversation, or the two of a preference, and its other fields."""

    sides: Sequence[Conversation | Completion]
    others: Record
    """The record's fields that are no part of its conversations."""
    is_desirable: bool | None = None
    is_reduced: bool = False
    """Whether `leave_out` has removed something from the conversation."""


@dataclass(frozen=True)
class Layouts:
    """Reads a record of any known layout as a conversation, a prompt or a preference.

    In its methods, `named` holds the values of the fields that the user has named, which outrank any others.
    """

    template: str = ""
    """The text of the templates, if there are any."""
    plain: bool | None = False
    """Whether a prompt and its answer are joined as plain text, without a template.

    It is None for data of version 2, which joined the texts of just those records that had nothing else.
    """
    leave_out: Sequence[str] = ()
    keep: Sequence[str] = ()
    refuses: bool = True
    """Whether a record is refused for a flag or an unread field.

    It is False for records that have been prepared already, perhaps by a release that let more pass.
    """

    def chat(self, record: Record, named: Sequence[Any] = ()) -> Read:
        is_usual = type(record.get("messages")) is list and _BESIDE_MESSAGES.isdisjoint(record)
        if is_usual and not (named or self.plain or self.leave_out):
            chat = Conversation(read_messages(record["messages"], None, self.template))
            others = {name: value for name, value in record.items() if name != "messages" and value is not None}
            return Read([_without_empty_answers(chat)], others)
        fields = Fields(record)
        if self.refuses and fields.has(*VERDICTS, *FLAGS):
            refuse_flagged_record(fields.unread, self.keep)
            for name in (name for name in VERDICTS if name in fields.unread):
                verdict = str(fields.unread[name]).strip().lower()
                if verdict in _UNDESIRABLE or (verdict in _MAYBE_A_CLASS and name not in self.keep):
                    raise _undesirable(name, fields.unread[name])
        side = self._answered(fields, named)
        is_open = isinstance(side, Conversation) and all(turn["role"] != "assistant" for turn in side.messages[-1:])
        if self.refuses and is_open and not named and fields.has(*CHOSEN) and fields.has(*REJECTED):
            raise fields.lacks("messages that end with an answer", _remedy_for_other_fields(fields))
        return self._finished(fields, [side], named)

    def unpaired(self, record: Record, named: Sequence[Any] = ()) -> Read:
        fields = Fields(record)
        if (is_desirable := truth_of(verdict := fields.take(*VERDICTS))) is None:
            got = "none" if verdict is None else excerpt(verdict)
            raise BadRecord(
                f"expected true or false in 'label' or 'kto_tag', got {got}. Set it in a {flag('transform')}"
            )
        chat = self._answered(fields, named)
        if isinstance(chat, Conversation) and not chat.given:  # The verdict is on the last answer.
            asking = (at for at, turn in enumerate(chat.messages, 1) if turn["role"] == "user")
            chat = chat._replace(given=max(asking, default=0))
        return self._finished(fields, [chat], named)._replace(is_desirable=is_desirable)

    def prompt(self, record: Record, named: Sequence[Any] = ()) -> Read:
        """Reads a prompt alone. An answer that the record has stays among its other fields."""
        fields = Fields(record)
        has_own_field = not named and fields.has("prompt") and not fields.has(*LISTS)
        may_be_plain = bool(named) or fields.has("prompt")
        if (prompt := if_messages(named[0]) if named else self._whole(fields) or self._asked(fields)) is None:
            raise fields.lacks("a prompt, a question or messages", f"Name the prompt's field with {flag('field')}")
        if self._is_joined(fields, may_be_plain, prompt):
            return self._finished(fields, [Completion(prompt, "")], named, ANSWERS)
        messages = self._prompt_messages(fields, prompt)
        if has_own_field and messages and messages[-1]["role"] == "assistant":
            problem = "expected a prompt that ends before the assistant's turn, got one with the start of an answer"
            raise BadRecord(f"{problem}. Remove that in a {flag('transform')}")
        while messages and messages[-1]["role"] == "assistant":
            fields.unread.setdefault("answer", messages.pop().get("content"))
        return self._finished(fields, [Conversation(messages, len(messages))], named, (*ANSWERS, *REASONING_KEYS))

    def pair(self, record: Record, named: Sequence[Any] = ()) -> Read:
        """Reads a preference as two conversations: the chosen one and the rejected one."""
        fields = Fields(record)
        sides = [if_messages(side) for side in named[1:] or (fields.take(*CHOSEN), fields.take(*REJECTED))]
        if None in sides:
            names = flag("fields", ["PROMPT", "CHOSEN", "REJECTED"])
            raise fields.lacks("the fields 'chosen' and 'rejected'", f"Name the right ones with {names}")
        may_be_plain = bool(named) or fields.has("prompt") or not fields.has(*ASKING, *LISTS)
        prompt = if_messages(named[0]) if named else fields.take("prompt") if fields.has("prompt") else None
        prompt = self._whole(fields) or self._asked(fields) if prompt is None else if_messages(prompt)
        if self._is_joined(fields, may_be_plain, "" if prompt is None else prompt, *sides):
            return self._finished(fields, _plain_pair(prompt, sides), named)
        asked = [] if prompt is None else self._prompt_messages(fields, prompt)
        if isinstance(prompt, str) and read_transcript(prompt):  # The space after "Assistant:" is no part of an answer.
            sides = [side.strip() if isinstance(side, str) else side for side in sides]
        chosen, rejected = (self._messages(_if_transcript(side), "assistant") for side in sides)
        return self._finished(fields, _pair_of_chats(fields, asked, chosen, rejected), named)

    def _answered(self, fields: Fields, named: Sequence[Any]) -> Conversation | Completion:
        """Reads a whole conversation, or a prompt and its answer."""
        if (whole := named[0] if len(named) == 1 else None if named else self._whole(fields)) is not None:
            messages = self._messages(whole)
            if messages and messages[-1]["role"] != "assistant" and fields.has(*ANSWERS):
                return Conversation(messages + self._answer(fields, fields.take(*ANSWERS)), len(messages))
            return Conversation(messages)
        is_prompt = bool(named) or (fields.has("prompt") and not fields.has("instruction"))
        prompt, answer = map(if_messages, named or (self._asked(fields), fields.take(*ANSWERS)))
        if prompt is None or answer is None:
            raise fields.lacks("messages, or a prompt and its answer", _remedy_for_other_fields(fields))
        if self._is_joined(fields, is_prompt, prompt, answer):
            return Completion(prompt, answer)
        asked = self._prompt_messages(fields, prompt)
        return Conversation(asked + self._answer(fields, answer), len(asked) if is_prompt else 0)

    def _whole(self, fields: Fields) -> Any:
        """Takes the field that has a list of messages, if there is one."""
        if fields.has(*LISTS):
            return _if_text(fields.take(*LISTS))
        if isinstance(request := fields.unread.get("input"), dict) and "messages" in request:  # OpenAI's preferences.
            fields.unread |= {name: value for name, value in fields.take("input").items() if value is not None}
            return self._whole(fields)
        if fields.has("assistant") and fields.has("human", "user"):
            return [{"human": fields.take("human", "user"), "assistant": fields.take("assistant")}]
        for name in () if fields.has("prompt", *ASKING) else ("text", "transcript"):
            if isinstance(text := fields.unread.get(name), str) and read_transcript(text):
                return read_transcript(fields.take(name))
        return fields.take_bare_list()

    def _asked(self, fields: Fields) -> Any:
        """Takes the prompt from its own field, or else joins all the fields that ask something, a line each."""
        if fields.has("prompt") and not fields.has("instruction"):
            return if_messages(fields.take("prompt"))
        if not fields.has(*ASKING):
            return None
        values = list(filter(None, map(fields.take, ASKING)))
        if len(values) == 1:
            return if_messages(values[0])
        return "\n".join(map(as_text, values))

    def _prompt_messages(self, fields: Fields, prompt: Any) -> list[Message]:
        history = unpacked(fields.take("history") or [], "history") if isinstance(prompt, str) else []
        if not isinstance(history, list) or not all(isinstance(item, dict) or _is_exchange(item) for item in history):
            raise BadRecord(f"field 'history': expected pairs of a question and an answer, got {excerpt(history)}")
        earlier = [item if isinstance(item, dict) else {"user": item[0], "assistant": item[1]} for item in history]
        messages = self._messages(earlier) + self._messages(transcript := _if_transcript(prompt), "user")
        is_open = transcript is not prompt and messages[-1] == {"role": "assistant", "content": ""}
        return messages[:-1] if is_open else messages

    def _answer(self, fields: Fields, answer: Any) -> list[Message]:
        messages = self._messages(str(answer) if type(answer) in (int, float) else answer, "assistant")
        if isinstance(answer, str) and "</think>" not in answer:
            names = (name for name in REASONING_KEYS if name not in self.keep)
            if reasoning := fields.take(*(name for name in names if not is_a_switch(fields.unread.get(name)))):
                return [with_reasoning(messages[0], reasoning)]
        return messages

    def _messages(self, value: Any, role: str | None = None) -> list[Message]:
        return read_messages(value, role, self.template)

    def _is_joined(self, fields: Fields, may_be_plain: bool, *values: Any) -> bool:
        """Tells whether these values are joined as plain text.

        Without `plain`, that happens only where there is no template.
        """
        if not all(isinstance(value, str) for value in values):
            return False
        if self.plain:
            return True
        has_more = any(fields.unread.get(name) for name in (*SETTINGS, "history"))
        return may_be_plain and not has_more and (self.plain is None or not self.template)

    def _finished(
        self, fields: Fields, sides: Sequence[Any], named: Sequence[Any], excused: tuple[str, ...] = ()
    ) -> Read:
        """Adds what a record says beside its messages, and makes sure that nothing is left over."""
        is_reduced = False
        if isinstance(sides[0], Conversation):
            if self.plain:
                raise BadRecord(f"expected a prompt as plain text, got messages. Leave out {flag('plain', True)}")
            whole = _with_settings(fields, sides) if fields.has(*SETTINGS) else sides
            sides = [leave_out(side, self.leave_out) for side in whole] if self.leave_out else whole
            is_reduced = sides != whole
            sides = list(map(_without_empty_answers, sides))
        if fields.unread and self.refuses:
            left_out = (name for kind in self.leave_out for name in _FIELDS_OF_KINDS[kind])
            chosen_among = (*LISTS, *ASKING[:-2], *ANSWERS, "prompt") if named else ()
            messages = [message for side in sides for message in _as_messages(side)]
            fields.refuse_unread(messages, (*excused, *self.keep, *left_out, *chosen_among))
        return Read(sides, fields.unread, None, is_reduced)


def _undesirable(name: str, value: Any) -> BadRecord:
    problem = f"its {name!r} is {excerpt(value)}, which marks an answer as undesirable, and chat would train it"
    remedy = f"Prepare such data for KTO with the task 'unpaired', or drop those records in a {flag('transform')}"
    otherwise = (
        f". If it is a class, give the task {flag('keep', name)}" if str(value).strip() in _MAYBE_A_CLASS else ""
    )
    return BadRecord(f"{problem}. {remedy}{otherwise}")


def _remedy_for_other_fields(fields: Fields) -> str:
    if fields.has(*CHOSEN) and fields.has(*REJECTED):
        return "Prepare such data with the task 'preference'"
    if fields.has("role", "from"):
        return "This is one message. Write each conversation's list on a line of a .jsonl file"
    two = flag("fields", ["PROMPT", "ANSWER"])
    return (
        f"Name two fields with {two}, or a list of messages with {flag('field')}. Prompts alone are the task 'prompts'"
    )


def _is_exchange(item: Any) -> bool:
    return isinstance(item, list) and len(item) == 2


def _if_text(messages: Any) -> Any:
    """Unpacks a list of messages that is stored as text."""
    return read_transcript(messages) or unpacked(messages, "messages") if isinstance(messages, str) else messages


def _if_transcript(value: Any) -> Any:
    return read_transcript(value) or value if isinstance(value, str) else value


def _as_messages(side: Conversation | Completion) -> list[Message]:
    if isinstance(side, Conversation):
        return side.messages
    return [{"role": "user", "content": side.prompt}, {"role": "assistant", "content": side.completion}]


def _plain_pair(prompt: str | None, sides: list[str]) -> list[Completion]:
    if prompt is not None:
        return [Completion(prompt, side) for side in sides]
    # A space belongs to the word after it, as it does in a token.
    if not (shared := os.path.commonprefix(sides).removesuffix(" ")):  # noqa: RUF071
        raise _lacks_prompt()
    return [Completion(shared, side[len(shared) :]) for side in sides]


def _lacks_prompt() -> BadRecord:
    problem = f"expected a prompt beside the two answers, found none. Name its field with {flag('field')}"
    return BadRecord(f"{problem}. If both texts start with it and need no template, pass {flag('plain', True)}")


def _pair_of_chats(
    fields: Fields, asked: list[Message], chosen: list[Message], rejected: list[Message]
) -> list[Conversation]:
    """Builds the two conversations of a preference.

    Each side is an answer to what was `asked`, or else both are whole conversations that start alike.
    """
    are_whole = any(message["role"] == "user" for message in chosen + rejected)
    alike = (first == second for first, second in zip(chosen[:-1], rejected[:-1], strict=False))
    count = sum(takewhile(bool, alike))
    if are_whole and (count or not asked or (chosen and chosen[0]["role"] != "assistant")):
        if not count:
            raise BadRecord("expected 'chosen' and 'rejected' to be both answers, or conversations that start alike")
        system = [message for message in asked[:1] if message["role"] == "system" != chosen[0]["role"]]
        if repeated := [message for message in asked if message["role"] != "assistant"]:
            fields.unread["prompt"] = repeated  # It must say nothing that the conversations lack.
        return [Conversation(system + side, len(system) + count) for side in (chosen, rejected)]
    if not asked:
        raise _lacks_prompt()
    if asked[-1:] in (chosen, rejected):  # The field holds the conversation with its answer.
        asked = asked[:-1]
    return [Conversation(asked + side, len(asked)) for side in (chosen, rejected)]


def _with_settings(fields: Fields, sides: Sequence[Conversation]) -> list[Conversation]:
    """Gives each side the record's system prompt, tools, documents and variables."""
    variables = _variables(fields.take("chat_template_kwargs"))
    tools = read_objects(variables.pop("tools", None) or fields.take("tools"), "tools")
    tools = tools or read_objects(fields.take("functions"), "functions")
    documents = read_objects(variables.pop("documents", None) or fields.take("documents"), "documents")
    system: list[Message] = []
    if sides[0].messages and sides[0].messages[0]["role"] != "system" and (text := fields.take(*SETTINGS[:3])):
        system = read_messages([{"role": "system", "content": text}])
    return [
        Conversation(
            messages=system + side.messages,
            given=side.given and side.given + len(system),
            tools=list(map(read_tool, tools)) or None,  # An empty list would add Llama's preamble about them.
            documents=documents or None,
            variables=variables or None,
        )
        for side in sides
    ]


def _variables(given: Any) -> dict[str, Any]:
    found = unpacked(given or {}, "chat_template_kwargs")
    if not isinstance(found, dict) or found.keys() & _RESERVED_VARIABLES:
        expected = "an object with variables that silo does not set itself"
        raise BadRecord(f"field 'chat_template_kwargs': expected {expected}, got {excerpt(found)}")
    return dict(found)


def _without_empty_answers(chat: Conversation) -> Conversation:
    """Keeps the turns that say nothing out of the loss, since they would teach the model to stay silent."""
    messages = list(chat.messages)
    for number, turn in enumerate(chat.messages):
        content = turn.get("content")
        if (not content or content.isspace()) and turn["role"] == "assistant" and turn.keys().isdisjoint(_CALLS):
            following = messages[number + 1 : number + 2]
            if not (REASONING in turn and following and following[0]["role"] == "assistant"):
                messages[number] = turn | {"weight": 0}
    return chat if messages == chat.messages else chat._replace(messages=messages)

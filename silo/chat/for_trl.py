"""Conversations in the layouts that TRL's trainers take."""

from collections.abc import Callable
from typing import Any

from silo.chat.conversation import REASONING, Completion, Conversation, Message
from silo.chat.layouts import Read
from silo.sources.base import Record

TRL_NAMES = ("prompt", "completion", "chosen", "rejected", "label", "tools", "documents", "chat_template_kwargs")
_OF_ANOTHER_LAYOUT = ("messages", "conversations", "prompt")
"""The fields that are left out of a record for TRL. It would go by them, though they only repeat the conversation."""

InForm = Callable[[Conversation], list[Message]]


def in_trl_layout(read: Read, answer_names: tuple[str, ...], in_form: InForm) -> Record:
    """Builds a record in TRL's layout: its conversation first, and then its other fields.

    `answer_names` has the field for each side's answer, such as "chosen" and "rejected".
    """
    prompts, answers = zip(*(_divided(side, in_form) for side in read.sides), strict=True)
    record: Record = {"prompt": prompts[0], **dict(zip(answer_names, answers, strict=False))}
    if prompts == ([],) and read.is_desirable is None:
        record = {"messages": answers[0]}
    if read.is_desirable is not None:
        record["label"] = read.is_desirable
    if isinstance(chat := read.sides[0], Conversation):
        settings = {"tools": chat.tools, "documents": chat.documents, "chat_template_kwargs": chat.variables}
        record |= {name: value for name, value in settings.items() if value}
    others = {name: value for name, value in read.others.items() if name not in (*record, *_OF_ANOTHER_LAYOUT)}
    return record | others


def _divided(side: Conversation | Completion, in_form: InForm) -> tuple[Any, Any]:
    if isinstance(side, Completion):
        return side
    messages = list(map(_with_one_reasoning, in_form(side)))
    return messages[: side.given], messages[side.given :]


def _with_one_reasoning(message: Message) -> Message:
    """Leaves out the second name of the reasoning, which transformers adds itself."""
    return {key: value for key, value in message.items() if key != "thinking"} if REASONING in message else message

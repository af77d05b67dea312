"""Takes tools, reasoning or documents out of a conversation, for a template that cannot write them."""

import re
from collections.abc import Sequence

from silo.chat.conversation import OTHER_CONTENT, REASONING, Conversation, Message, with_reasoning
from silo.chat.messages import REASONING_KEYS

KINDS = ("tools", "reasoning", "documents")
_INLINE_REASONING = re.compile(
    r"(?sm)^[ \t]*<think>.*?(?:</think>\s*|\Z)|\A(?:(?!<think>).)*?(?:^</think>|</think>$)\s*"
)
"""Finds reasoning inside an answer: a block that starts a line, or one whose opening tag was the prompt's.

A tag inside a sentence is only a word.
"""
_INLINE_CALL = re.compile(r"(?sm)\s*^<tool_call>.*?</tool_call>")


def leave_out(chat: Conversation, kinds: Sequence[str]) -> Conversation:
    keys = {key for key, kind in OTHER_CONTENT.items() if kind in kinds} - {"function_calls"}
    chat = chat._replace(messages=[{key: turn[key] for key in turn if key not in keys} for turn in chat.messages])
    if "documents" in kinds:
        chat = chat._replace(documents=None)
    if "reasoning" in kinds:
        chat = chat._replace(messages=list(map(_without_reasoning, chat.messages)))
    if "tools" in kinds:
        prompt, rest = _without_tools(chat.messages[: chat.given]), _without_tools(chat.messages[chat.given :])
        chat = chat._replace(messages=prompt + rest, given=len(prompt), tools=None)
    return chat


def _without_reasoning(message: Message) -> Message:
    if message["role"] != "assistant":
        return message
    message = {key: value for key, value in message.items() if key not in REASONING_KEYS}
    return message | {"content": _INLINE_REASONING.sub("", message["content"])} if "content" in message else message


def _without_tools(messages: list[Message]) -> list[Message]:
    """Removes calls and results. What the assistant says before and after a call becomes one turn."""
    kept: list[Message] = []
    has_called = False
    for message in (message for message in messages if message["role"] not in ("tool", "ipython")):
        said = {key: value for key, value in message.items() if key not in ("tool_calls", "function_calls")}
        if message["role"] == "assistant" and "content" in said:
            said["content"] = _INLINE_CALL.sub("", said["content"])
        calls, follows = said != message, has_called and message["role"] == "assistant"
        if follows and (kept[-1].get("weight") == said.get("weight") or not kept[-1].get("content")):
            said = _joined(kept.pop(), said)
        elif has_called and not kept[-1].get("content", "").strip():
            kept.pop()
        kept.append(said)
        has_called = calls
    return kept[:-1] if has_called and not kept[-1].get("content", "").strip() else kept


def _joined(first: Message, second: Message) -> Message:
    content, reasoning = (
        "\n\n".join(filter(None, (first.get(key), second.get(key)))) for key in ("content", REASONING)
    )
    joined = (first if first.get("content") else {}) | second | {"content": content}
    return with_reasoning(joined, reasoning) if reasoning else joined

"""A conversation as silo holds it, whichever layout it came in."""

from collections.abc import Iterator
from typing import Any, NamedTuple

Message = dict[str, Any]
"""A message in OpenAI's layout. Its content is text, and its `weight` is 0 if it is not to be trained."""

REASONING = "reasoning_content"
OTHER_CONTENT = {
    **dict.fromkeys(("tools", "functions", "function_calls"), "tools"),
    **dict.fromkeys(("context", "instruction")),
    "documents": "documents",
}
"""The keys of a message that only some templates write, each with its name for `leave_out`."""


class Conversation(NamedTuple):
    messages: list[Message]
    given: int = 0
    """How many of the first messages are only a prompt."""
    tools: list[Any] | None = None
    documents: list[Any] | None = None
    variables: dict[str, Any] | None = None
    """The variables that the record itself passes to the template."""

    def trained_turns(self) -> list[int]:
        """Gives the numbers of the messages that the model must learn to write."""
        turns = enumerate(self.messages[self.given :], self.given)
        return [number for number, turn in turns if turn["role"] == "assistant" and turn.get("weight") != 0]


class Completion(NamedTuple):
    """A prompt and its completion as plain text, to which no template is applied."""

    prompt: str
    completion: str


def with_reasoning(message: Message, reasoning: str) -> Message:
    """Sets a message's reasoning under both of the names by which templates know it."""
    return message | {REASONING: reasoning, "thinking": reasoning}


def texts_in(value: Any) -> Iterator[str]:
    """Yields every text inside a JSON value, but no keys."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)

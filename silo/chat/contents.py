"""Finds all that a conversation says in its rendered text, and so tells what the template has lost.

A message is looked for in what the template wrote while it was at that message. Only what a template writes elsewhere,
such as a system prompt inside a user's turn, is looked for in the whole text.
"""

import json
import re
from bisect import bisect_left, insort
from collections.abc import Iterator
from typing import Any, NamedTuple

from silo.chat.calls import parsed_arguments
from silo.chat.conversation import OTHER_CONTENT, REASONING, Conversation, Message, texts_in
from silo.chat.traced import Rendered, Span, Visit
from silo.schema import Turn
from silo.sources.base import BadRecord

Located = tuple[int, int, Turn]
"""A stretch of the rendered text: its start, its end, and the kind of turn that it belongs to."""

_DISTINCTIVE = 32
"""The least length of a text that is unlikely to occur by chance in a template's own words."""
_LEAST_INSIDE_A_WORD = 4
_MOST_TRIES = 100
_SWITCHES = re.compile(r"(</?think>|\[/?THINK\]|</?tool_response>|/(?:no_?)?think\b|/system_override\b)")
"""Finds the tags and switches that templates read in a message, and then rewrite or remove."""
_RESULTS = ("tool", "ipython")


class Loss(NamedTuple):
    message: int | None
    """The number of the message that the lost text is from, or None if it is from no message."""
    what: str
    text: str
    kind: str | None
    """The value of `leave_out` that removes such content, or None if none does."""


class Contents(NamedTuple):
    turns: list[Located]
    """Where each kind of turn stands in the text.

    Where two overlap, the later in the list counts. Text that none covers is the system's.
    """
    extents: dict[int, Span]
    """The span of the text that is known to have been written for each message, by the message's number."""
    losses: list[Loss]


def find_contents(chat: Conversation, rendered: Rendered, specials: re.Pattern[str]) -> Contents:
    search = _Search(chat, rendered, specials)
    numbers = range(len(chat.messages) - 1, -1, -1)
    # Messages with a place of their own come first, so that their words are not taken for another's.
    elsewhere = [number for number in numbers if not search.finds_in_place(number)]
    for number in elsewhere:
        search.find_anywhere(number)
    if chat.tools or chat.documents or chat.variables:
        search.find_settings()
    return Contents(search.calls + search.said, search.extents, search.losses)


class _Search:
    def __init__(self, chat: Conversation, rendered: Rendered, specials: re.Pattern[str]) -> None:
        self._chat, self._text, self._specials = chat, rendered.text, specials
        self.extents = _extents(rendered)
        self.said: list[Located] = []
        self.calls: list[Located] = []
        self.losses: list[Loss] = []
        self._taken: list[Span] = []
        """The spans at which a text has been found already, sorted. No other text may be found there."""
        self._before = len(self._text)

    def finds_in_place(self, number: int) -> bool:
        """Looks for a message in what the template wrote at it, and tells whether the search for it is over.

        An answer that is not whole there counts as lost. Any other message may still be found elsewhere.
        """
        if (extent := self.extents.get(number)) is None:
            return False
        message = self._chat.messages[number]
        if len(message) == 2 and self._finds_at_once(number, message, extent):
            return True
        losses = list(self._find(number, extent))
        if message["role"] == "assistant":
            self.losses += losses
        elif losses:
            return False
        if message["role"] in _RESULTS or "tool_calls" in message:
            self.calls.append((*extent, Turn.CALLS))
        return True

    def _finds_at_once(self, number: int, message: Message, extent: Span) -> bool:
        """Settles the usual case: a message that is only a text, which stands there once and as it is."""
        content = message.get("content", "").strip()
        start = self._text.find(content, *extent) if len(content) >= _LEAST_INSIDE_A_WORD else -1
        if start < 0 or (len(content) < _DISTINCTIVE and self._text.rfind(content, *extent) != start):
            return False
        self._note((start, start + len(content)), turn := self._turn_of(number))
        if turn is Turn.CALLS:
            self.calls.append((*extent, turn))
        return True

    def find_anywhere(self, number: int) -> None:
        """Looks for a message that was not in its own stretch, and notes its extent or its losses.

        It looks first before the message that follows, as most templates keep the order, and then in the whole text.
        """
        before, said = (0, self._before), len(self.said)
        if list(self._find(number, before)):
            self._forget(said)
            self.losses += self._find(number, (0, len(self._text)))
        if found := self.said[said:]:
            self.extents[number] = min(start for start, *_ in found), max(end for _, end, _ in found)
            if self._chat.messages[number]["role"] in ("user", "assistant"):
                self._before = self.extents[number][0]

    def find_settings(self) -> None:
        chat = self._chat
        for tool in chat.tools or ():
            function = tool["function"] if isinstance(tool.get("function"), dict) else tool
            name = function.get("name") or function.get("type")
            if not self._has_all([name, function.get("description")]):
                self.losses.append(Loss(None, "the tool", str(name), "tools"))
        for document in chat.documents or ():
            if not self._has_all(longest := max(texts_in(document), key=len, default="")):
                self.losses.append(Loss(None, "the document", longest, "documents"))
        for name, value in (chat.variables or {}).items():
            if not self._has_all([text for text in texts_in(value) if " " in text.strip()]):
                self.losses.append(Loss(None, "the text of the variable", name, None))

    def _find(self, number: int, within: Span) -> Iterator[Loss]:
        message, turn = self._chat.messages[number], self._turn_of(number)
        role, content = message["role"], message.get("content", "").strip()
        # Each text takes its last free place, and so what is written last is looked for first.
        if content and not self._takes(content, within, turn):
            pieces = _SWITCHES.split(content)
            for piece, following in reversed(list(zip(map(str.strip, pieces[::2]), [*pieces[1::2], ""], strict=True))):
                if piece and not self._takes(piece, within, turn):
                    yield _loss_of_content(number, message, piece, following)
        reasoning = message.get(REASONING, "").strip() if role == "assistant" else ""
        if reasoning and not self._takes(reasoning, within, turn):
            yield Loss(number, "the reasoning", reasoning, "reasoning")
        for key in sorted(message.keys() & OTHER_CONTENT):
            if not self._has_all(max(texts_in(message[key]), key=len, default="")):
                yield Loss(number, "the field", key, OTHER_CONTENT[key])
        for call in message.get("tool_calls", ()):
            name = str(call["function"]["name"])
            is_called = self._takes(name, within, Turn.CALLS)
            if not (is_called and all(self._stands_in(text, within) for text in _texts_of_arguments(call))):
                yield Loss(number, "the tool call", name, "tools")

    def _turn_of(self, number: int) -> Turn:
        role = self._chat.messages[number]["role"]
        if role == "assistant":
            return Turn.PROMPT if number < self._chat.given else Turn.ANSWER
        return Turn.PROMPT if role == "user" else Turn.CALLS if role in _RESULTS else Turn.SYSTEM

    def _has_all(self, value: Any) -> bool:
        """Tells whether the texts in a value stand anywhere but in a message's own words."""
        pieces = (piece.strip() for text in texts_in(value) for piece in _SWITCHES.split(text)[::2])
        return all(self._place(piece, (0, len(self._text))) for piece in pieces if piece)

    def _stands_in(self, text: str, within: Span) -> bool:
        if self._text.find(text, *within) >= 0:
            return True
        return any(self._text.find(form, *within) >= 0 for form in _forms(text)) or bool(self._place(text, within))

    def _takes(self, text: str, within: Span, turn: Turn) -> bool:
        if found := self._place(text, within):
            self._note(found, turn)
        return bool(found)

    def _note(self, found: Span, turn: Turn) -> None:
        self.said.append((*found, turn))
        insort(self._taken, found)

    def _forget(self, count: int) -> None:
        for start, end, _ in self.said[count:]:
            del self._taken[bisect_left(self._taken, (start, end))]
        del self.said[count:]

    def _place(self, text: str, within: Span) -> Span | None:
        """Finds where a text stands unclaimed: as it is, or quoted, or with other white space."""
        for form in _forms(text):
            if found := self._last_free(form, within):
                return found
        first, *others = text.split()
        start = self._text.find(first, *within) if others else -1
        if start >= 0 and "".join(text.split()) in "".join(self._text[start : within[1]].split()):
            found = start, self._text.rfind(others[-1], *within) + len(others[-1])
            return found if self._is_free(*found) else None
        return None

    def _last_free(self, form: str, within: Span) -> Span | None:
        """Finds the last place of `form` that no other text has taken.

        It passes over chance matches, such as the "d" in a special token or the "a" in a role's name.
        """
        inside_a_word, end = None, within[1]
        for _ in range(_MOST_TRIES + len(self._taken)):
            if (start := self._text.rfind(form, within[0], end)) < 0:
                break
            end = start + len(form)
            if self._is_free(start, end):
                if len(form) >= _DISTINCTIVE or self._stands_alone(start, end):
                    return start, end
                if len(form) >= _LEAST_INSIDE_A_WORD:
                    inside_a_word = inside_a_word or (start, end)
            end -= 1
        return inside_a_word

    def _is_free(self, start: int, end: int) -> bool:
        before = bisect_left(self._taken, (end, 0))
        return not before or self._taken[before - 1][1] <= start

    def _stands_alone(self, start: int, end: int) -> bool:
        text = self._text
        if _is_inside_word(text, start) or _is_inside_word(text, end):
            return False
        near = self._specials.finditer(text, max(0, start - _DISTINCTIVE), end + _DISTINCTIVE)
        return not any(token.start() <= start and end <= token.end() and len(token[0]) > end - start for token in near)


def _extents(rendered: Rendered) -> dict[int, Span]:
    """Gives the span of the text that was written for each message, by the message's number.

    If several loops write something at a message, the longest span counts.
    """
    of_visits: dict[Visit, Span] = {}
    for stretch in rendered.stretches:
        if (visit := stretch.visit) is not None:
            of_visits[visit] = of_visits[visit][0] if visit in of_visits else stretch.start, stretch.end
    numbers = {id(message): number for number, message in enumerate(rendered.messages)}
    extents: dict[int, Span] = {}
    for visit, extent in of_visits.items():
        if (number := numbers.get(id(visit.message))) is not None:
            extents[number] = max(extents[number], extent, key=_length) if number in extents else extent
    return extents


def _length(span: Span) -> int:
    return span[1] - span[0]


def _forms(text: str) -> Iterator[str]:
    yield text
    quoted = json.dumps(text, ensure_ascii=False), json.dumps(text), repr(text)
    yield text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n").replace("\r", "\\r")
    yield from dict.fromkeys(form[1:-1] for form in quoted if form[1:-1] != text)


def _texts_of_arguments(call: dict[str, Any]) -> list[str]:
    try:
        arguments = parsed_arguments(call)
    except BadRecord:  # The template takes them as text.
        arguments = call["function"]["arguments"]
    texts = [*arguments, *texts_in(arguments)] if isinstance(arguments, dict) else list(texts_in(arguments))
    return list(filter(None, map(str.strip, texts)))


def _loss_of_content(number: int, message: Message, text: str, following: str) -> Loss:
    if message["role"] == "assistant" and following in ("</think>", "[/THINK]"):
        return Loss(number, "the reasoning", text, "reasoning")
    if message["role"] in _RESULTS:
        return Loss(number, "the tool's result", text, "tools")
    if "tool_calls" in message:
        return Loss(number, "the text beside a tool call", text, "tools")
    return Loss(number, f"the {message['role']} message", text, None)


def _is_inside_word(text: str, place: int) -> bool:
    around = text[max(0, place - 1) : place + 1]
    return len(around) == 2 and around.isascii() and around.isalnum()

"""Where a conversation's messages stand in its rendered text, so that its parts can be told apart again later.

It goes by the messages' own text and not by a template's markers, since some templates put the system prompt or the
tools inside a user's turn.
"""

import re

from silo.arrays import Ragged
from silo.chat.layouts import Completion, Conversation, Message
from silo.lazy import np
from silo.schema import Turn

Located = tuple[int, int, Turn]
"""The start and the end of some characters, and what they are."""

_DISTINCTIVE = 32
"""A text of fewer characters may also stand in a template's own words."""
_MOST_TRIES = 100


def find_turns(chat: Conversation | Completion, text: str, specials: re.Pattern[str]) -> list[Located]:
    """Locates all but the system's stretches. It searches from the end, as templates put most of their own first."""
    if isinstance(chat, Completion):
        turns = [(0, len(chat.prompt), Turn.PROMPT), (len(chat.prompt), len(text), Turn.ANSWER)]
        return [turn for turn in turns if turn[0] < turn[1]]
    found: list[Located] = []
    search = _Backwards(text, specials)
    unplaced: Turn | None = None  # What lies between the last text that was found and the next.
    for number, message in reversed(list(enumerate(chat.messages))):
        if message["role"] in ("tool", "ipython") or message.get("tool_calls"):
            unplaced = unplaced or Turn.CALLS
        turn = Turn.PROMPT if message["role"] == "user" or number < chat.given else Turn.ANSWER
        for content, is_required in _texts_of(message):
            following = search.end
            if search.finds(content):
                stop = search.end + len(content)
                found += [(stop, following, unplaced)] if unplaced and stop < following else []
                found.append((search.end, stop, turn))
                unplaced = None
            elif is_required:  # The template has rewritten it.
                unplaced = turn
    if unplaced and search.end:
        found.append((0, search.end, unplaced))
    return found


def runs_of_turns(turns: Ragged) -> Ragged:
    """Shortens a turn for each id to a turn and a length for each stretch, as they are stored."""
    is_start = np.ones(len(turns.values), bool)
    is_start[1:] = turns.values[1:] != turns.values[:-1]
    is_start[turns.offsets[:-1][turns.lengths > 0]] = True
    starts = np.flatnonzero(is_start)
    runs = np.stack([turns.values[starts], np.diff(starts, append=len(is_start))], axis=1)
    return Ragged(runs.astype(np.int32).ravel(), 2 * starts.searchsorted(turns.offsets))


def _texts_of(message: Message) -> list[tuple[str, bool]]:
    """Gives what a user or the assistant says, the last first, and whether every template writes it."""
    if message["role"] not in ("user", "assistant"):
        return []
    content = message.get("content", "").strip()
    reasoning = message.get("reasoning_content", "").strip()
    return [(content, True)] * bool(content) + [(reasoning, False)] * (len(reasoning) >= _DISTINCTIVE)


class _Backwards:
    def __init__(self, text: str, specials: re.Pattern[str]) -> None:
        self._text, self._specials = text, specials
        self._without_specials = ""
        self.end = len(text)

    def finds(self, content: str) -> bool:
        """Moves `end` to the start of the last `content` before it, if there is one."""
        start = self._text.rfind(content, 0, self.end)
        if start >= 0:
            self.end = start if len(content) >= _DISTINCTIVE else self._standing_alone(content, start)
        return start >= 0

    def _standing_alone(self, content: str, otherwise: int) -> int:
        """Passes over the "d" in a special token, and the "a" in the name of a role."""
        if not self._without_specials:
            self._without_specials = self._specials.sub(lambda token: "\0" * len(token[0]), self._text)
        text, end = self._without_specials, self.end
        for _ in range(_MOST_TRIES):
            if (start := text.rfind(content, 0, end)) < 0:
                break
            end = start + len(content)
            if not (_is_inside_word(text, start) or _is_inside_word(text, end)):
                return start
            end -= 1
        return otherwise


def _is_inside_word(text: str, place: int) -> bool:
    around = text[max(0, place - 1) : place + 1]
    return len(around) == 2 and around.isascii() and around.isalnum()

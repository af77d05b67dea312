"""Which characters of a rendered conversation the model must write."""

import os
import re
from bisect import bisect_right
from functools import cached_property
from itertools import compress, groupby
from typing import NamedTuple

from silo.chat.conversation import Conversation, Message
from silo.chat.template import ANSWER, ANSWERED, ASKED, CALLED, QUESTION, RESULT, ChatTemplate
from silo.chat.traced import Rendered, Span, TracedText
from silo.phrases import flag
from silo.sources.base import BadRecord

_OPEN, _CLOSE = "<think>", "</think>"
_PAST_THE_HEADER = re.compile(r"(?s)</?think>.*|<[^<>]*$")
_TAG, _SPACE = re.compile(r"\s*(<[^<>\s]+>)"), re.compile(r"\s*")
_EARLIER = "Exe0"
TWO_ANSWERS = Conversation([ASKED, ANSWERED | {"content": _EARLIER}, ASKED, ANSWERED])
_BEFORE_A_TURN: dict[object, tuple[list[Message], str]] = {
    "user": ([ASKED], QUESTION),
    "tool": ([ASKED, *CALLED], RESULT),
    "assistant": ([ASKED, ANSWERED | {"content": _EARLIER}], _EARLIER),
}
"""A made-up conversation for each role that may precede the assistant, with the words of its last message."""


def how_to_mark() -> str:
    return (
        "Put {% generation %} and {% endgeneration %} around what the assistant writes, from after its header through "
        f"its end-of-turn token, and pass that copy with {flag('template')}"
    )


class _Opening(NamedTuple):
    """What the template writes in an assistant's turn before the model takes over."""

    header: str
    prefilled: str
    """What a generation prompt has after the header, such as the start of reasoning. A finished turn may lack it."""


class Targets:
    def __init__(self, template: ChatTemplate) -> None:
        self._template, self._has_marks = template, template.traced.has_marks
        self._openings = {role: found for role, probe in _BEFORE_A_TURN.items() if (found := self._opening(*probe))}
        self._ends_its_turn, self.refusal = True, ""
        """Why the template would not render the simplest conversation, or "" if it did."""
        self.are_known = self._has_marks or self._passes_a_trial()

    def spans(self, chat: Conversation, rendered: Rendered) -> list[Span]:
        """Gives the characters that are trained, in order. Raises BadRecord."""
        answers = [(at, turn) for at, turn in enumerate(chat.messages) if turn["role"] == "assistant"]
        are_trained = [at >= chat.given and turn.get("weight") != 0 for at, turn in answers]
        if self._has_marks and all(are_trained):
            return rendered.marked
        turns = _turns(rendered)
        if len(turns) != len(answers):
            are_trained = _of_joined_turns(chat, are_trained, len(turns))
        if not self._has_marks:
            return [span for turn in compress(turns, are_trained) for span in self._of_turn(rendered, turn)]
        starts = [rendered.stretches[turn[0]].start for turn in turns]
        return [span for span in rendered.marked if are_trained[max(0, bisect_right(starts, span[0]) - 1)]]

    def _of_turn(self, rendered: Rendered, turn: list[int]) -> list[Span]:
        text, stretches, spans = rendered.text, rendered.stretches, []
        for number in turn:
            start, end = stretches[number].start, stretches[number].end
            if number == turn[0]:
                start = self._after_opening(text, stretches[number], stretches[number - 1].role if number else None)
            after = stretches[number + 1] if number + 1 < len(stretches) else None
            # Some models end their turn with the next one's first token, which for a tool may be written inside it.
            is_interrupted = bool(after and after.visit and after.visit.loop != stretches[number].visit.loop)  # type: ignore[union-attr]
            tag = _TAG.match(text, end) if is_interrupted or not self._ends_its_turn else None
            if tag and (tag[1] == self._template.eos or tag[1] in self._template.traced.source):
                end = tag.end()
            elif after and after.end == len(text) and text[end:].strip() == self._template.eos:
                spans.append((start, _without_space(text, start, end)))
                start, end = text.index(str(self._template.eos), end), len(text)
            spans.append((start, _without_space(text, start, end)))
        return [(start, end) for start, end in spans if start < end]

    def _after_opening(self, text: str, turn: TracedText, previous_role: object) -> int:
        usual = self._openings["user"]
        header, prefilled = self._openings.get(previous_role, usual)
        if not header and usual.header and text.startswith(usual.header, turn.start):
            header, prefilled = usual
        if not text.startswith(header, turn.start):
            if (tag := _TAG.match(text, turn.start)) and tag[1] in self._call_tags and tag[1] not in header:
                return turn.start  # DeepSeek V3 begins a second call with no header at all.
            raise BadRecord(f"the template began a turn of the assistant without its usual header. {how_to_mark()}")
        at = turn.start + len(header)
        if _OPEN in prefilled and _CLOSE in prefilled and text.startswith(_OPEN, at):
            if (closing := text.find(_CLOSE, at, turn.end)) < 0:  # The model is never asked for what is in the block.
                return at
            at = closing + len(_CLOSE)
        elif prefilled and text.startswith(prefilled, at):
            at += len(prefilled)
        else:
            # Reasoning that is closed without having been opened is the template's way to switch it off.
            is_switched_off = text.startswith(_CLOSE, at) and not (_OPEN in prefilled or text.endswith(_OPEN, 0, at))
            return at + len(_CLOSE) if is_switched_off else at
        return _SPACE.match(text, at).end() if prefilled[-1].isspace() else at  # type: ignore[union-attr]

    @cached_property
    def _call_tags(self) -> list[str]:
        """The tags that the template writes in a turn that calls a tool."""
        if not ((found := self._template.attempt([ASKED, *CALLED])) and (turns := _turns(found))):
            return []
        call = found.stretches[turns[0][0]]
        return _TAG.findall(found.text, call.start, call.end)

    def _opening(self, before: list[Message], last_words: str) -> _Opening | None:
        """Finds what the template writes to open an answer after the messages `before`, or None if that is unclear.

        It compares the generation prompt with a finished conversation, from `last_words` on.
        """
        attempt = self._template.attempt
        prompt, whole = attempt(before, as_prompt=True), attempt([*before, ANSWERED])
        if not (prompt and whole and last_words in prompt.text and (turns := _turns(whole))):
            return None
        start, answer = whole.stretches[turns[-1][0]].start, whole.text.rfind(ANSWER)
        if not 0 <= (anchor := whole.text.rfind(last_words)) < start <= answer:
            return None
        asked, between, written = (
            prompt.text[prompt.text.rfind(last_words) :],
            whole.text[anchor:start],
            whole.text[start:answer],
        )
        if not (asked.startswith(between) or between.startswith(asked)):
            return None
        asked = asked[len(between) :]
        header = _PAST_THE_HEADER.sub("", os.path.commonprefix([asked, written]), 1)  # noqa: RUF071
        if before == [ASKED] and not header and written.strip() and not written.startswith((_OPEN, _CLOSE)):
            return None  # What stands before the answer may be a header, and the prompt does not tell.
        return _Opening(header, asked[len(header) :])

    def _passes_a_trial(self) -> bool:
        chat = TWO_ANSWERS
        try:
            rendered = self._template.render(chat)
            if "user" not in self._openings or len(turns := _turns(rendered)) != 2:
                return False
            first = rendered.stretches[turns[0][-1]]
            self._ends_its_turn = not rendered.text[first.start : first.end].rstrip().endswith(_EARLIER)
            written = [rendered.text[start:end] for start, end in self.spans(chat, rendered)]
        except BadRecord as bad:
            if bad.fatal:
                raise
            self.refusal = "" if self._template.attempt(chat.messages) else f"on a plain conversation, {bad.problem}"
            return False
        trained = "".join(written)
        if not trained.count(_EARLIER) == trained.count(ANSWER) == 1 or QUESTION in trained:
            return False
        return all(self._only_ends(text.partition(words)[2]) for text in written for words in (_EARLIER, ANSWER))

    def _only_ends(self, ending: str) -> bool:
        """Tells whether the text after an answer does nothing but end the turn.

        Words there, or anything after its eos, belong to the next turn.
        """
        eos = self._template.eos
        goes_on = eos and eos in ending and not ending.endswith(eos)
        return not goes_on and not re.search(r"\w", re.sub(r"<[^<>]*>|\[[^][]*\]", "", ending.replace(eos or "", "")))


def _of_joined_turns(chat: Conversation, are_trained: list[bool], count: int) -> list[bool]:
    """Tells which turns are trained under a template that joins neighbouring messages of the assistant."""
    verdicts = iter(are_trained)
    runs = groupby(message["role"] for message in chat.messages)
    joined = [{next(verdicts) for _ in run} for role, run in runs if role == "assistant"]
    if len(joined) != count or any(len(own) > 1 for own in joined):
        raise BadRecord(f"the template wrote {count} turns for {len(are_trained)} of the assistant. {how_to_mark()}")
    return [own.pop() for own in joined]


def _turns(rendered: Rendered) -> list[list[int]]:
    """Lists the numbers of the stretches of text that the template wrote at each visit to an assistant's message."""
    found: dict[object, list[int]] = {}
    for number, stretch in enumerate(rendered.stretches):
        if stretch.visit and stretch.visit.role == "assistant":
            found.setdefault(stretch.visit, []).append(number)
    return list(found.values())


def _without_space(text: str, start: int, end: int) -> int:
    while end > start and text[end - 1].isspace():
        end -= 1
    return end

"""Makes every trained answer end with the token at which the model is to stop."""

import re

from silo.chat.conversation import Conversation
from silo.chat.targets import TWO_ANSWERS, Targets
from silo.chat.template import ANSWER, ANSWERED, ASKED, CALLED, QUESTION, ChatTemplate
from silo.chat.traced import Span
from silo.phrases import flag
from silo.sources.base import BadRecord

_TAG = r"<[^<>\s]+>|\[/?[A-Z_]+\]"


class Stops:
    """Finds out on made-up conversations how a template ends an answer."""

    def __init__(self, template: ChatTemplate, targets: Targets) -> None:
        self._template, self._targets = template, targets
        token = "|".join(filter(None, [template.eos and re.escape(template.eos), _TAG]))
        self._at_end, self._next = re.compile(rf"({token})\s*\Z"), re.compile(rf"\s*({token})")
        self.in_the_middle, self._is_outside = self._after(TWO_ANSWERS, TWO_ANSWERS.messages[1]["content"])
        """The token that ends an answer which is not the last, and whether the template's marks leave it out."""
        at_the_end, is_outside = self._after(Conversation([ASKED, ANSWERED]), ANSWER)
        self._is_outside |= is_outside
        self._to_add: tuple[str, str] | None = None
        """The stop tokens to add after a last answer and after a last call, or None if the template writes its own."""
        if not at_the_end and (stop := self.in_the_middle or template.eos):
            self._to_add = stop, self._after(Conversation([ASKED, *CALLED]), "")[0] or stop
        self.tokens = {*filter(None, [self.in_the_middle, at_the_end]), *(self._to_add or ())}

    def ended(self, chat: Conversation, text: str, spans: list[Span]) -> tuple[str, list[Span]]:
        """Gives the text and its trained spans so that each span ends with a stop token. Raises BadRecord.

        The text grows only if the template has not ended its last answer.
        """
        if not spans:
            return text, spans
        if not self.in_the_middle and (not self.tokens or chat.trained_turns() != [len(chat.messages) - 1]):
            problem = "the chat template ends an answer with no token at which the model could stop"
            remedy = f"Write {{{{ eos_token }}}} after each, and pass that copy with {flag('template')}"
            raise BadRecord(f"{problem}. {remedy}", fatal=True)
        if self._is_outside:
            spans = [(start, self._with_stop(text, end)) for start, end in spans]
        if self._to_add and chat.trained_turns()[-1] == len(chat.messages) - 1:
            text = self.completed(chat, text)
            spans = [*spans[:-1], (spans[-1][0], len(text))]
        return text, spans

    def completed(self, chat: Conversation, text: str) -> str:
        """Adds the stop token after a last answer, if the template writes it only as the start of a next turn."""
        last = chat.messages[-1]
        return text + self._to_add["tool_calls" in last] if self._to_add and last["role"] == "assistant" else text

    def without_own(self, chat: Conversation) -> Conversation:
        """Takes from each answer a stop token that it ends with itself, since the template writes one."""
        messages = []
        for turn in chat.messages:
            content = turn.get("content", "").rstrip() if turn["role"] == "assistant" else ""
            own = next(filter(content.endswith, sorted(self.tokens)), None)
            messages.append(turn | {"content": content.removesuffix(own)} if own else turn)
        return chat._replace(messages=messages)

    def _with_stop(self, text: str, end: int) -> int:
        following = self._next.match(text, end)
        return following.end() if following and following[1] in self.tokens else end

    def _after(self, chat: Conversation, words: str) -> tuple[str | None, bool]:
        """Gives the token that ends the turn with these words, and whether it stands outside the trained text."""
        if not (rendered := self._template.attempt(chat.messages)):
            return None, False
        try:
            spans = self._targets.spans(chat, rendered)
        except BadRecord:
            return None, False
        text, said = rendered.text, rendered.text.find(words)
        following = text.find(QUESTION, said) if words else -1
        if not (ends := [end for start, end in spans if said < end and (following < 0 or start < following)]):
            return None, False
        if inside := self._at_end.search(text, said + len(words), ends[-1]):
            return inside[1], False
        outside = self._next.match(text, ends[-1])
        return (outside[1], True) if outside else (None, False)

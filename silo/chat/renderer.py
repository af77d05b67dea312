"""From a conversation to the texts of its rows, and the spans of them that are trained."""

import json
from collections.abc import Callable, Collection, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import jinja2

from silo.chat.bounds import PastBounds
from silo.chat.contents import Contents, Located, Loss, find_contents
from silo.chat.conversation import Completion, Conversation
from silo.chat.guard import Guard
from silo.chat.markers import Markers
from silo.chat.stops import Stops
from silo.chat.targets import Targets, how_to_mark
from silo.chat.template import ChatTemplate
from silo.chat.traced import Rendered, Span, TracedTemplate
from silo.errors import OptionError
from silo.phrases import excerpt, flag, listing
from silo.schema import ChatSettings, Turn
from silo.sources.base import BadRecord

_USED = frozenset(("default", "tool_use"))
MOST_CHARACTERS = 2**24
"""The most characters that the rows of one conversation may have together, if it becomes several."""
_LONGEST_SETTING = 20
"""The most characters in a variable's value that counts as a setting of the template.

A longer value is a text for the model, and does not change how a template frames an answer.
"""


class Sample(NamedTuple):
    """The text of one row."""

    text: str
    spans: list[Span]
    turns: Sequence[Located]
    own_tokens: list[tuple[int, str]] | None = None
    """The start and spelling of each control token that the template wrote, or None if the record spells none."""
    is_plain: bool = False
    """Whether the text was made without a template, so that none has put special tokens in it."""


class Vocabulary(NamedTuple):
    """What a renderer must know of the tokenizer."""

    added: Collection[str] = ()
    special: Collection[str] = ()
    owns_template: bool = True
    """Whether the template is the tokenizer's own."""


class _Frame(NamedTuple):
    """A template under some variables, with all that was found out by trying it."""

    template: ChatTemplate
    targets: Targets
    stops: Stops | None


class Renderer:
    def __init__(
        self, settings: ChatSettings, variables: dict[str, Any], train_on: str, vocabulary: Vocabulary, guards: bool
    ) -> None:
        """Compiles the templates and tries them on made-up conversations. Raises OptionError.

        `train_on` is "nothing" for prompts.
        With `guards`, a control token that a record spells is encoded as plain text.
        """
        self._train_on, self._variables = train_on, settings.tokens | variables
        self._traced = {name: traced(settings.templates[name]) for name in settings.templates.keys() & _USED}
        self._others = settings.templates.keys() - _USED
        self._frame: Callable[[str, str], _Frame] = lru_cache(64)(self._new_frame)
        try:
            frames = [self._frame(name, "{}") for name in sorted(self._traced)]
        except BadRecord as bad:
            raise OptionError(f"{bad.problem}.") from None
        self._markers = Markers([(frame.template, frame.stops) for frame in frames], *vocabulary)
        self.control_tokens = self._markers.control | self._markers.tags
        self._guard, self._guards = Guard(self._markers.control, self._markers.tags), guards

    def samples(self, chat: Conversation | Completion, most_rows: int | None = None) -> list[Sample]:
        """Gives the rows in which each turn is trained once, and whole. Raises BadRecord.

        A template may drop a turn's reasoning once later turns follow. The turn then ends a row of its own.
        """
        if isinstance(chat, Completion):
            return [self._plain(chat)]
        frame = self._frame_of(chat)
        chat = frame.template.with_arguments(chat)  # An escape in their JSON may spell a control token.
        if not self._guards and frame.stops:
            chat = frame.stops.without_own(chat)
        if self._train_on == "last":
            answers = (at for at, turn in enumerate(chat.messages) if turn["role"] == "assistant")
            chat = chat._replace(given=max(chat.given, max(answers, default=0)))
        rendered = frame.template.render(chat, as_prompt=self._train_on == "nothing")
        contents = self._contents(chat, rendered)
        if not contents.losses:
            return [self._sample(frame, chat, rendered, contents, 0)]
        samples, repeated = [], 0
        for start, first, text, found in reversed(self._starts(frame, chat, rendered, contents)):
            own = start._replace(given=max(start.given, first))
            if own.trained_turns() or start is chat:
                samples.append(self._sample(frame, own, text, found, repeated))
                repeated = len(start.messages)
        samples = [sample for sample in samples if sample.spans] or samples
        if most_rows and len(samples) > most_rows:
            raise _lost(contents.losses)
        return samples

    def _contents(self, chat: Conversation, rendered: Rendered) -> Contents:
        """Finds a conversation's messages in its rendered text, and what the template has lost.

        Reasoning that is not trained is no loss, since it also goes when the model is used.
        """
        contents = find_contents(chat, rendered, self._guard.tokens)
        if not contents.losses:
            return contents
        trained = {*(chat._replace(given=0) if self._train_on == "all" else chat).trained_turns()}
        losses = [loss for loss in contents.losses if loss.kind != "reasoning" or loss.message in trained]
        return contents._replace(losses=losses)

    def _starts(
        self, frame: _Frame, chat: Conversation, rendered: Rendered, contents: Contents
    ) -> list[tuple[Conversation, int, Rendered, Contents]]:
        """Cuts a conversation ever shorter, until the template loses nothing of it. Raises BadRecord.

        Each version comes with the first message from which on nothing is lost, its text and its contents.
        """
        starts, characters = [], 0
        while losses := contents.losses:
            answers = {at for at, turn in enumerate(chat.messages[:-1]) if turn["role"] == "assistant"}
            if any(loss.message not in answers for loss in losses):
                raise _lost([loss for loss in losses if loss.message not in answers or loss.kind != "reasoning"])
            end = 1 + max(loss.message or 0 for loss in losses)
            starts.append((chat, end, rendered, contents))
            if (characters := characters + len(rendered.text)) > MOST_CHARACTERS and len(starts) > 1:
                raise _too_many_rows()
            chat = chat._replace(messages=chat.messages[:end])
            try:
                rendered = frame.template.render(chat)
            except BadRecord as bad:
                raise bad if bad.fatal else _lost(losses) from None
            contents = self._contents(chat, rendered)
        return [*starts, (chat, 0, rendered, contents)]

    def _sample(
        self, frame: _Frame, chat: Conversation, rendered: Rendered, contents: Contents, repeated: int
    ) -> Sample:
        """Makes the text of one row, with its trained spans.

        Its first `repeated` messages are in an earlier row too.
        """
        text, turns, new = rendered.text, contents.turns, 0
        if repeated:
            new = min((start for at, (start, _) in contents.extents.items() if at >= repeated), default=len(text))
            turns = [*turns, (0, new, Turn.REPEATED)]
        spans: list[Span] = []
        if self._train_on == "all":
            text = frame.stops.completed(chat, text) if frame.stops else text
            spans = _all_but_flagged(chat, contents, new, len(text))
        elif self._train_on != "nothing" and frame.stops:
            text, spans = frame.stops.ended(chat, text, frame.targets.spans(chat, rendered))
        if self._guards and (spoilt := self._guard.spoilt(chat)):
            written = frame.template.render(spoilt, as_prompt=self._train_on == "nothing").text
            written += text[len(rendered.text) :]
            self._markers.refuse_lacking(written)
            return Sample(text, spans, turns, self._guard.own_tokens(text, written))
        self._markers.refuse_lacking(text)
        return Sample(text, spans, turns)

    def _plain(self, chat: Completion) -> Sample:
        text, start = chat.prompt + chat.completion, len(chat.prompt)
        spans = [] if self._train_on == "nothing" else [(0 if self._train_on == "all" else start, len(text))]
        turns = [(0, start, Turn.PROMPT), (start, len(text), Turn.ANSWER)]
        own = None
        if self._guards and self._guard.tokens.search(text):
            own = self._guard.own_tokens(text, self._guard.spoilt_text(chat))
        return Sample(text, spans, [turn for turn in turns if turn[0] < turn[1]], own, is_plain=True)

    def in_form(self, chat: Conversation) -> list[Any]:
        """Gives the messages as the template takes them."""
        return self._frame_of(chat).template.in_form(chat.messages)

    def _frame_of(self, chat: Conversation) -> _Frame:
        name = "tool_use" if chat.tools and "tool_use" in self._traced else "default"
        if name not in self._traced:
            has = f"only ones named {listing(sorted(self._others))}" if self._others else "none"
            problem = f"messages need a chat template, and the tokenizer has {has}"
            remedy = f"Use an instruct model's tokenizer, or pass {flag('template')}"
            raise BadRecord(f"{problem}. {remedy}. To join two texts, pass {flag('plain', True)}", fatal=True)
        if not chat.variables:
            return self._frame(name, "{}")
        settings = {key: value for key, value in chat.variables.items() if len(repr(value)) <= _LONGEST_SETTING}
        return self._frame(name, json.dumps(settings, sort_keys=True))

    def _new_frame(self, name: str, own_variables: str) -> _Frame:
        template = ChatTemplate(self._traced[name], self._variables | json.loads(own_variables))
        targets = Targets(template)
        if not targets.are_known and self._train_on not in ("all", "nothing"):
            problem = targets.refusal or "silo cannot tell which text the assistant writes under this chat template"
            raise BadRecord(f"{problem}. {how_to_mark()}")
        return _Frame(template, targets, Stops(template, targets) if targets.are_known else None)


def traced(source: str) -> TracedTemplate:
    """Compiles a template. Raises OptionError."""
    try:
        return TracedTemplate(source)
    except (jinja2.TemplateError, SyntaxError, RecursionError) as error:
        problem = f"the chat template, line {getattr(error, 'lineno', 1)}: {error}"
    except PastBounds as past:
        problem = f"the chat template {past}."
    raise OptionError(f"{problem} Mend it, and pass it with {flag('template')}.")


def _all_but_flagged(chat: Conversation, contents: Contents, start: int, end: int) -> list[Span]:
    flagged = (at for at, turn in enumerate(chat.messages) if turn.get("weight") == 0)
    spans = []
    for low, high in sorted(filter(None, map(contents.extents.get, flagged))):
        spans.append((start, low))
        start = max(start, high)
    return [(low, high) for low, high in (*spans, (start, end)) if low < high]


def _lost(losses: list[Loss]) -> BadRecord:
    """Makes the error for what a template has left out. It names the first loss of each sort."""
    firsts = {loss.what: loss for loss in sorted(losses, key=lambda loss: -(loss.message or 0))}
    named = [
        f"{loss.what} {excerpt(loss.text)}" + ("" if loss.message is None else f" in message {loss.message + 1}")
        for loss in firsts.values()
    ]
    kinds = sorted({loss.kind or "" for loss in losses})
    if all(kinds):
        otherwise = f"do without: {flag('leave_out', ','.join(kinds))}"
    else:
        otherwise = f"move it in a {flag('transform')}, as {flag('leave_out')} cannot remove it"
    problem = f"the chat template leaves out {', and '.join(named)}"
    return BadRecord(f"{problem}. Pass a template that writes all with {flag('template')}, or {otherwise}")


def _too_many_rows() -> BadRecord:
    problem = "the chat template drops earlier reasoning, so each answer needs a row with all that is before it"
    remedy = f"Shorten it in a {flag('transform')}, or pass {flag('leave_out', 'reasoning')}"
    return BadRecord(f"{problem}, and these would have over {MOST_CHARACTERS:,} characters. {remedy}")

"""From a conversation to its text and the spans of it that are trained."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from silo.chat.layouts import Completion, Conversation
from silo.chat.targets import Targets, how_to_mark
from silo.chat.template import ChatTemplate
from silo.chat.traced import Span
from silo.chat.turns import Located
from silo.errors import OptionError
from silo.phrases import flag, listing
from silo.schema import ChatSettings
from silo.sources.base import BadRecord


class Sample(NamedTuple):
    text: str
    spans: list[Span]
    is_plain: bool = False
    """No template has put special tokens in it."""
    lacks_parts: bool = False
    """The template has left out something that it never writes."""
    turns: Sequence[Located] = ()


class Renderer:
    def __init__(self, settings: ChatSettings, variables: dict[str, Any], train_on: str) -> None:
        """Raises OptionError for a template that cannot be used."""
        self._train_on, self._templates = train_on, dict[str, tuple[ChatTemplate, Targets]]()
        for name in sorted(settings.templates.keys() & {"default", "tool_use"}):
            try:
                template = ChatTemplate(settings.templates[name], settings.tokens | variables)
            except (jinja2.TemplateError, SyntaxError, RecursionError) as error:
                problem = f"the chat template, line {getattr(error, 'lineno', 1)}: {error}"
                raise OptionError(f"{problem} Mend it, and pass it with {flag('template')}.") from None
            targets = Targets(template)
            if train_on != "all" and not targets.are_known:
                problem = targets.refusal or "silo cannot tell which text the assistant writes under this chat template"
                raise OptionError(f"{problem}. {how_to_mark()}.")
            self._templates[name] = template, targets
        self._others = settings.templates.keys() - self._templates.keys()

    def sample(self, chat: Conversation | Completion) -> Sample:
        """Raises BadRecord."""
        if isinstance(chat, Completion):
            text = chat.prompt + chat.completion
            return Sample(text, [(0 if self._train_on == "all" else len(chat.prompt), len(text))], is_plain=True)
        if not (chosen := (chat.tools and self._templates.get("tool_use")) or self._templates.get("default")):
            has = f"only ones named {listing(sorted(self._others))}" if self._others else "none"
            problem = f"messages need a chat template, and the tokenizer has {has}"
            raise BadRecord(f"{problem}. Use an instruct model's tokenizer, or pass {flag('template')}", fatal=True)
        template, targets = chosen
        rendered = template.render(chat)
        is_all = self._train_on == "all"
        spans = [(0, len(rendered.text))] if is_all else targets.spans(chat, rendered, self._train_on == "last")
        return Sample(rendered.text, spans, lacks_parts=template.leaves_out(chat))

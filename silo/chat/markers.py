"""The markers with which a template frames turns, and whether the tokenizer has them."""

import re
from collections.abc import Collection

from silo.chat.guard import WRITABLE
from silo.chat.stops import Stops
from silo.chat.template import ANSWERED, ASKED, CALLED, ChatTemplate
from silo.encode.spellings import any_of
from silo.phrases import flag, listing
from silo.sources.base import BadRecord

_WITH_A_BAR = re.compile(r"<[|｜][^<>\s]*>|<[^<>\s]*[|｜]>")
_TAG = re.compile(r"<.+>|\[.+\]")
_SYSTEM = {"role": "system", "content": "Sxs6"}


class Markers:
    def __init__(
        self,
        templates: list[tuple[ChatTemplate, Stops | None]],
        added: Collection[str],
        special: Collection[str],
        are_the_tokenizers: bool,
    ) -> None:
        """Finds the templates' markers by rendering made-up conversations, and notes those that the tokenizer lacks.

        A model's makers may have left its roles as text, so in the tokenizer's own template only the stop must be a
        token.
        """
        self.control = {*special}
        """The special tokens, and any others with which a text could open or close a turn."""
        sources = " ".join(template.traced.source for template, _ in templates)
        self.tags = {token for token in added if _TAG.fullmatch(token) and token in sources}
        """The tokens that the templates write and that are not control tokens, such as those around a call."""
        markers: set[str] = set()
        for template, stops in templates:
            trials = [template.attempt(messages) for messages in ([_SYSTEM, ASKED, ANSWERED], [ASKED, ANSWERED, ASKED])]
            plain = " ".join(found.text for found in trials if found)
            framing = (token for token in added if _TAG.fullmatch(token) and token in plain)
            self.control |= {token for token in framing if not WRITABLE.search(token)}
            markers |= stops.tokens if stops else set()
            if not are_the_tokenizers:
                calls = found.text if (found := template.attempt([ASKED, *CALLED])) else ""
                markers |= {*_WITH_A_BAR.findall(f"{plain} {calls} {template.traced.source}")}
        self.tags -= self.control
        lacking = [marker for marker in markers if not any(len(token) > 2 and token in marker for token in added)]
        self._lacking = re.compile(any_of(lacking)) if lacking else None

    def refuse_lacking(self, text: str) -> None:
        """Checks a rendered text for markers that the tokenizer lacks, and raises BadRecord if it has one."""
        if self._lacking and (found := self._lacking.findall(text)):
            problem = f"the chat template does not suit the tokenizer, which lacks {listing(sorted({*found}))}"
            remedy = f"Pass the tokenizer that it was written for, add those tokens, or pass another {flag('template')}"
            raise BadRecord(f"{problem}. {remedy}", fatal=True)

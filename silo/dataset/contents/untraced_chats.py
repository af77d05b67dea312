"""The turns of conversations that were stored without a trace of them, as in format 2."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from silo.arrays import Array, Ragged
from silo.chat.turns import runs_of_turns
from silo.dataset.decoder import own_ids
from silo.dataset.shards.reader import ragged_of
from silo.dataset.view import View
from silo.schema import Turn


@dataclass(frozen=True)
class UntracedChats:
    """Works out the turns of stored conversations from their ids and their mask.

    A user's turn runs from the template's header for it to the next special token. What is trained is an answer.
    """

    mask: str
    header: Array
    control_ids: list[int]

    @classmethod
    def of(cls, view: View, column: str) -> Self:
        opening, control_ids = chat_opening(view), view.tokenizer(column).control_ids
        last_control = np.flatnonzero(np.isin(opening, control_ids)).max(initial=0)
        return cls(view.schema.mask_of(column) or "", opening[last_control:], control_ids)

    def turns(self, ids: Ragged, table: Any) -> Ragged:
        """Gives each row's turns as pairs of a turn and a length, as a stored trace would hold them."""
        mask, found = ragged_of(table[self.mask]), []
        for row in range(len(ids)):
            own = ids[row]
            turns = np.where(mask[row], Turn.ANSWER, Turn.SYSTEM)
            headers = self._headers_in(own)
            if len(headers):
                turns[: headers[0]] = Turn.SYSTEM
            else:
                turns[mask[row] == 0] = Turn.PROMPT
            controls = np.append(np.flatnonzero(np.isin(own, self.control_ids)), len(own))
            for start in (headers + len(self.header)).tolist():
                turns[start : controls[controls.searchsorted(start)]] = Turn.PROMPT
            found.append(turns)
        return runs_of_turns(Ragged(np.concatenate(found), ids.offsets - ids.offsets[0]))

    def _headers_in(self, ids: Array) -> Array:
        starts = np.arange(len(ids) - len(self.header) + 1 if len(self.header) else 0)
        for place, token in enumerate(self.header.tolist()):
            starts = starts[ids[starts + place] == token]
        return starts


def chat_opening(view: View) -> Array:
    """Gives the ids that the chat template writes before a user's first message, or none if there is no template."""
    if (settings := view.manifest.provenance.recipe.chat) is None or "default" not in settings.templates:
        return np.empty(0, np.uint32)
    from silo.chat.template import ChatTemplate
    from silo.chat.traced import TracedTemplate

    variables = settings.tokens | (view.options["template_var"] or {})
    template = ChatTemplate(TracedTemplate(settings.templates["default"]), variables)
    chats = ([{"role": role, "content": text} for role in ("user", "assistant")] for text in ("a", "?"))
    if len(texts := [found.text for found in map(template.attempt, chats) if found]) < 2:
        return np.empty(0, np.uint32)
    ids = own_ids(view, view.columns[0], texts)
    return ids[0][: ids.segments().shared_starts(ids[0])[1]]

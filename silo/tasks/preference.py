"""The preference task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from silo.chat.fields import CHOSEN, REJECTED
from silo.chat.layouts import Layouts, Read
from silo.options import TwoOrThreeNames, option
from silo.schema import TextPart, Turn
from silo.sources.base import Expectation, Record
from silo.tasks.base import SettledTask
from silo.tasks.conversations import Conversations, part


@dataclass(frozen=True, kw_only=True)
class Preference(Conversations):
    """A chosen and a rejected answer to one prompt, each with a mask of its own tokens."""

    name = "preference"
    example = "pairs.jsonl --max-length 2048"
    sides: ClassVar[dict[str, str | None]] = {"chosen_ids": "chosen_mask", "rejected_ids": "rejected_mask"}
    answer_names = ("chosen", "rejected")
    layouts = tuple(zip(CHOSEN, REJECTED, strict=True))

    fields: TwoOrThreeNames | None = option(
        None,
        "The fields of the prompt, the chosen answer and the rejected one, which may be left out if it is 'rejected'.",
        unset="by the layout",
        group="Reading",
        metavar="PROMPT CHOSEN [REJECTED]",
        multiple=True,
        most_values=3,
    )

    @property
    def collator(self) -> str:
        return "Preferred"

    @property
    def named_fields(self) -> tuple[str, ...]:
        return (*self.fields, "rejected")[:3] if self.fields else super().named_fields

    def expectation(self) -> Expectation:
        wanted = super().expectation()
        return replace(wanted, required=((*self.layouts[0], self.field),)) if self.field else wanted

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [
            part("prompt", "chosen_ids", "prompt", Turn.PROMPT),
            part("chosen", "chosen_ids", "answer", Turn.ANSWER),
            part("rejected", "rejected_ids", "answer", Turn.ANSWER),
            part("calls", "chosen_ids", "setting", Turn.CALLS),
            part("calls", "rejected_ids", "setting", Turn.CALLS),
            part("system", "chosen_ids", "setting", Turn.SYSTEM),
        ]

    def read_layout(self, layouts: Layouts, record: Record, named: Sequence[Any]) -> Read:
        return layouts.pair(record, named)

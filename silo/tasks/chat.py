"""The chat task."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from silo.chat.fields import ANSWERED_LAYOUTS
from silo.chat.layouts import Layouts, Read
from silo.options import TwoNames, option
from silo.schema import TextPart
from silo.sources.base import Record
from silo.tasks.base import SettledTask
from silo.tasks.conversations import TWO_FIELDS, Conversations, parts_of_one_side


@dataclass(frozen=True, kw_only=True)
class Chat(Conversations):
    """Conversations under a chat template, with a mask of the tokens that the assistant writes."""

    name = "chat"
    example = "chats.jsonl --max-length 4096"
    sides: ClassVar[dict[str, str | None]] = {"input_ids": "target_mask"}
    layouts = ANSWERED_LAYOUTS
    may_take_rows = True

    fields: TwoNames | None = TWO_FIELDS
    train_on: Literal["assistant", "last", "all"] = option(
        "assistant", "Every turn of the assistant, only the last one, or all of the text."
    )

    @property
    def collator(self) -> str:
        return "Causal"

    @property
    def trained(self) -> str:
        return self.train_on

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return parts_of_one_side("input_ids")

    def read_layout(self, layouts: Layouts, record: Record, named: Sequence[Any]) -> Read:
        return layouts.chat(record, named)

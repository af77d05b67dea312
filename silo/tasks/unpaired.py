"""The task for unpaired preferences."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from silo.chat.fields import ANSWERED_LAYOUTS
from silo.chat.layouts import Layouts, Read
from silo.options import TwoNames
from silo.schema import Column, TextPart
from silo.sources.base import Record
from silo.tasks.base import FirstRecords, SettledTask
from silo.tasks.conversations import TWO_FIELDS, VERDICT_NAMES, Conversations, parts_of_one_side


@dataclass(frozen=True, kw_only=True)
class Unpaired(Conversations):
    """Answers that are each labelled as desirable or not, as KTO takes them."""

    name = "unpaired"
    example = "rated.jsonl --max-length 2048"
    # These are not named input_ids, so that no collator for language models trains the undesirable answers.
    sides: ClassVar[dict[str, str | None]] = {"rated_ids": "rated_mask"}
    layouts = tuple((*fields, "label") for fields in ANSWERED_LAYOUTS)

    fields: TwoNames | None = TWO_FIELDS

    @property
    def collator(self) -> str:
        return "Preferred"

    def settle(self, first: FirstRecords) -> SettledTask:
        return replace(super().settle(first), known_labels={"label": list(VERDICT_NAMES)})

    def columns(self, settled: SettledTask) -> list[Column]:
        return [*super().columns(settled), Column("label", "label", kind="class")]

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return parts_of_one_side("rated_ids")

    def read_layout(self, layouts: Layouts, record: Record, named: Sequence[Any]) -> Read:
        return layouts.unpaired(record, named)

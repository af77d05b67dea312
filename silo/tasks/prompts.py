"""The task for prompts without answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

from silo.chat.fields import ASKING, LISTS
from silo.chat.for_trl import TRL_NAMES
from silo.chat.layouts import Layouts, Read
from silo.options import Name, option
from silo.schema import TextPart
from silo.sources.base import Expectation, Record
from silo.tasks.base import SettledTask
from silo.tasks.conversations import Conversations, parts_of_one_side


@dataclass(frozen=True, kw_only=True)
class Prompts(Conversations):
    """Prompts for a model to answer, as GRPO takes them. Each ends with the header of the assistant's turn."""

    name = "prompts"
    example = "problems.jsonl --max-length 512"
    sides: ClassVar[dict[str, str | None]] = {"input_ids": None}
    answer_names = ()
    layouts = tuple((name,) for name in ("prompt", *LISTS, *ASKING[:-1]))

    field: Name | None = option(
        None, "The field with the prompt's text or messages.", unset="by the layout", group="Reading", metavar="FIELD"
    )
    overflow: Literal["drop"] = option("drop", "A longer prompt is dropped, and never cut.", hidden=True)

    @property
    def trained(self) -> str:
        return "nothing"

    @classmethod
    def passed_on(cls, earlier: dict[str, Any], given: dict[str, Any], word_fields: dict[str, str]) -> dict[str, Any]:
        return super().passed_on(earlier, given, word_fields) | {"max_length": None}

    def expectation(self) -> Expectation:
        return replace(super().expectation(), all_columns=True)

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [part for part in parts_of_one_side("input_ids") if part.use != "answer"]

    def fields_for_trainer(self, record: Record) -> Record:
        """Picks all the other fields, since a reward function may need any of them."""
        return {name: value for name, value in record.items() if name == "label" or name not in TRL_NAMES}

    def read_layout(self, layouts: Layouts, record: Record, named: Sequence[Any]) -> Read:
        return layouts.prompt(record, named)

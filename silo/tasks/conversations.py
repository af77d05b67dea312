"""What the tasks that render conversations have in common."""

import contextlib
import json
import os
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from silo.chat.conversation import Completion, Conversation, texts_in
from silo.chat.fields import KNOWN
from silo.chat.for_trl import TRL_NAMES, in_trl_layout
from silo.chat.guard import WRITABLE
from silo.chat.layouts import Layouts, Read
from silo.chat.leave_out import KINDS
from silo.chat.variables import refuse_mistaken
from silo.encode.spellings import Spellings
from silo.errors import DatasetError, OptionError
from silo.format.counts import Summary
from silo.format.manifest import Settings
from silo.options import Count, Length, Name, Names, option
from silo.phrases import bad_option, counted, excerpt, flag, listing
from silo.schema import ChatSettings, Column, TextPart, TokenizerFacts, Turn, Use
from silo.sources.base import BadRecord, Expectation, Record
from silo.tasks import task_class
from silo.tasks.base import MAX_LENGTH, UNFIT_FLAG, UNFIT_NUMBER, Builder, FirstRecords, SettledTask, Task
from silo.tasks.fields import MISSING, lookup, missing_field

if TYPE_CHECKING:
    from silo.chat.renderer import Renderer, Vocabulary

VERDICT_NAMES = ("undesirable", "desirable")


def _template_text(given: Any) -> str | None:
    if given is None or (isinstance(given, str) and ("{{" in given or "{%" in given)):
        return given
    try:
        text = Path(os.path.expanduser(given)).read_text("utf-8-sig")
    except (OSError, TypeError, ValueError) as error:
        raise bad_option("template", f"a file of Jinja ({getattr(error, 'strerror', None) or error})", given) from None
    try:
        wrapped = json.loads(text)
    except ValueError:
        return text
    if not (isinstance(wrapped, dict) and isinstance(wrapped.get("chat_template"), str)):
        raise bad_option("template", "a file of Jinja, or of JSON with that under 'chat_template'", given)
    return str(wrapped["chat_template"])


def _variables(given: Any) -> dict[str, Any] | None:
    """Reads a dict, or a shell's NAME=JSON."""
    try:
        if not isinstance(given, Mapping | None):
            given = {name: json.loads(value) for name, _, value in (each.partition("=") for each in given)}
        found = json.loads(json.dumps(dict(given or {})))
    except (AttributeError, TypeError, ValueError):
        example = "names with JSON values, as in enable_thinking=false or 'name=\"Ada\"'"
        raise bad_option("template_var", example, given) from None
    if taken := found.keys() & {"messages", "add_generation_prompt"}:
        raise bad_option("template_var", "names that silo does not set itself", min(taken))
    return found or None


def _kinds(given: Any) -> list[str]:
    values = given if isinstance(given, list | tuple | set) else [given or ""]
    names = {name.strip() for value in values for name in str(value).split(",")} - {""}
    if not names <= {*KINDS}:
        raise bad_option("leave_out", f"some of {listing(KINDS)}", given)
    return sorted(names)


def turns_of(column: str) -> str:
    return f"trace_{column.removesuffix('_ids')}_turns"


def part(name: str, column: str, use: Use, turn: Turn) -> TextPart:
    return TextPart(name, column, use, turn=turn, trace=turns_of(column))


def parts_of_one_side(column: str) -> list[TextPart]:
    return [
        part("prompt", column, "prompt", Turn.PROMPT),
        part("answer", column, "answer", Turn.ANSWER),
        part("calls", column, "setting", Turn.CALLS),
        part("system", column, "setting", Turn.SYSTEM),
    ]


TWO_FIELDS = option(
    None,
    "The fields of the prompt and the answer.",
    unset="by the layout",
    group="Reading",
    metavar="PROMPT ANSWER",
    nargs=2,
)


@dataclass(frozen=True, kw_only=True)
class Conversations(Task):
    formats = ("csv", "tsv")
    example_tokenizer = "HuggingFaceTB/SmolLM2-135M-Instruct"
    writable_tokens = WRITABLE
    sides: ClassVar[dict[str, str | None]]
    """Maps each column of ids to the column of its mask, or to None if it has none."""
    layouts: ClassVar[tuple[tuple[str, ...], ...]]
    """The sets of fields that each make a record for this task."""
    answer_names: ClassVar[tuple[str, ...]] = ("completion",)
    """What TRL calls the answer of each side."""
    may_take_rows: ClassVar[bool] = False
    """Whether one conversation may become several rows."""

    field: Name | None = option(
        None, "The field with the list of messages.", unset="by the layout", group="Reading", metavar="FIELD"
    )
    template: object = option(
        None, "A chat template in Jinja.", unset="the tokenizer's", read=_template_text, metavar="FILE"
    )
    template_var: object = option(
        None,
        "A variable for the template. May be repeated.",
        read=_variables,
        metavar="NAME=JSON",
        multiple=True,
        whole_variable=True,
    )
    plain: bool | None = option(False, "Take prompts and answers as plain text, and apply no template.")
    leave_out: Names = option(
        (),
        "Remove tools, reasoning or documents, for a template that cannot write them.",
        read=_kinds,
        metavar="KIND,...",
        multiple=True,
    )
    max_length: Length | None = MAX_LENGTH
    overflow: Literal["truncate", "drop", "turns"] = option(
        "truncate", "What becomes of longer records: turns drops their last turns."
    )
    # A template writes special tokens into the text, and a cap would move the masks.
    max_word_pieces: Count = UNFIT_NUMBER
    no_special_tokens: bool = UNFIT_FLAG

    def __post_init__(self, *_: Any) -> None:
        super().__post_init__()
        for first, second in (("field", "fields"), ("plain", "template")):
            if getattr(self, first) and getattr(self, second, None):
                raise OptionError(f"expected {flag(first).rstrip('=')} or {flag(second).rstrip('=')}, got both")

    @property
    def renders_specials(self) -> bool:
        return True

    @property
    def trained(self) -> str:
        """Which turns are trained, as a renderer is told."""
        return "assistant"

    @property
    def named_fields(self) -> tuple[str, ...]:
        return (self.field,) if self.field else tuple(getattr(self, "fields", None) or ())

    def expectation(self) -> Expectation:
        required = (self.named_fields,) if self.named_fields else self.layouts
        optional = (*KNOWN, "human", "user", "assistant", "text", "transcript")
        return Expectation(shape="table", required=required, optional=optional, null_is_absent=True, takes_lists=True)

    def settle(self, first: FirstRecords) -> SettledTask:
        from silo.chat.renderer import Vocabulary

        chat = first.chat(self.template)  # type: ignore[arg-type]
        self.renderer(chat, Vocabulary())
        refuse_mistaken(self.template_var or {}, chat.templates.values())  # type: ignore[arg-type]
        return SettledTask(self, chat=chat)

    def form_of(self, request: Record) -> str:
        """Names the task that reads a request. One that ends before the assistant's turn is a prompt."""
        names = [self.name] if self.trained == "nothing" else [self.name, "chat"]
        for name, task in ((name, self._as_task(name)) for name in dict.fromkeys(names)):
            with contextlib.suppress(BadRecord):
                chat = task.read(Layouts("", task.plain, task.leave_out, task.keep, refuses=False), request).sides[0]
                last = chat.messages[-1:] if isinstance(chat, Conversation) else []
                if any(turn["role"] == "assistant" for turn in last) or (
                    isinstance(chat, Completion) and chat.completion
                ):
                    return name
        return "prompts"

    def for_requests(self, form: str, first: FirstRecords, recipe: Settings) -> SettledTask:
        return SettledTask(self._as_task(form), chat=recipe.chat)

    def as_request(self, text: str) -> Record:
        return {self.named_fields[0] if self.named_fields else "prompt": text}

    def _as_task(self, name: str) -> "Conversations":
        """Gives another of the tasks for conversations, with the same template."""
        if name == self.name:
            return self
        kind: Any = task_class(name)
        options = {each: getattr(self, each) for each in ("template", "template_var", "plain", "leave_out", "keep")}
        options["specials_as_tokens"] = self.specials_as_tokens
        if name == "prompts":
            return kind(**options, field=next(iter(self.named_fields), None))
        fields = self.named_fields if len(self.named_fields) == 2 else None
        return kind(**options, max_length=self.max_length, field=self.field, fields=fields)

    def renderer(self, chat: ChatSettings, vocabulary: "Vocabulary") -> "Renderer":
        from silo.chat.renderer import Renderer

        variables: Any = self.template_var or {}
        chat = ChatSettings({}, chat.tokens) if self.plain else chat
        return Renderer(chat, variables, self.trained, vocabulary, guards=not self.reads_specials)

    def reader(self, chat: ChatSettings) -> Layouts:
        return Layouts("".join(chat.templates.values()), self.plain, self.leave_out, self.keep)

    def read(self, layouts: Layouts, record: Record) -> Read:
        """Reads a record's conversation from the named fields, or else by its layout. Raises BadRecord."""
        named = [lookup(record, name) for name in self.named_fields]
        for name, value in zip(self.named_fields, named, strict=True):
            if value is MISSING or (value is None and self.field):
                remedy = f"Name the right one with {flag('field' if self.field else 'fields')}"
                raise missing_field(record, f"the field {excerpt(name)}", remedy)
        if not named:
            return self.read_layout(layouts, record, ())
        others = {name: value for name, value in record.items() if name not in self.named_fields}
        return self.read_layout(layouts, others, ["" if value is None else value for value in named])

    def read_layout(self, layouts: Layouts, record: Record, named: Sequence[Any]) -> Read:
        """Reads one side for each column of ids. `named` holds the values of the fields that the user has named."""
        raise NotImplementedError

    def columns(self, settled: SettledTask) -> list[Column]:
        columns = []
        for ids, mask in self.sides.items():
            columns += [Column(ids, "ids"), Column(mask, "mask", kind="targets")] if mask else [Column(ids, "ids")]
        return columns + [Column(turns_of(ids), "trace", kind="turns") for ids in self.sides]

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        return {"max_length": 2}

    def builder(self) -> type[Builder[Any]]:
        """Imports the builder only now, since the main process needs neither it nor NumPy."""
        return pkgutil.resolve_name("silo.tasks.conversation_rows:ConversationBuilder")

    def presenter(self, chat: ChatSettings | None) -> Callable[[Record], Record]:
        from silo.chat.renderer import Vocabulary

        assert chat is not None
        layouts, renderer = replace(self.reader(chat), refuses=False), self.renderer(chat, Vocabulary())
        return lambda record: in_trl_layout(self.read(layouts, record), self.answer_names, renderer.in_form)

    def for_trainer(self, record: Record, spellings: Spellings | None) -> Record:
        """Gives a record as TRL's trainers take it, with the template and its variables.

        If it spells a special token, it asks transformers to keep that as text, or else raises DatasetError.
        """
        said = {name: record[name] for name in ("prompt", *self.answer_names, "label") if name in record}
        own: Any = self.template_var or {}
        variables = own | record.get("chat_template_kwargs", {})
        variables |= {"documents": record["documents"]} if "documents" in record else {}
        texts = texts_in([said, record.get("tools"), variables])
        if spellings and (spelling := next(filter(spellings.in_text, texts), None)):
            if isinstance(record["prompt"], str) or not self.answer_names:
                raise DatasetError(
                    f"to_datasets: TRL would take text in {excerpt(spelling)} for a special token. Drop or change such "
                    f"records in a {flag('transform')}, or if the token is meant, prepare with "
                    f"{flag('specials_as_tokens', True)}."
                )
            variables["sanitize_control_tokens"] = True
        variables |= {"chat_template": self.template} if self.template else {}
        tools = {"tools": json.dumps(record["tools"])} if "tools" in record else {}
        return said | tools | {"chat_template_kwargs": variables} | self.fields_for_trainer(record)

    def fields_for_trainer(self, record: Record) -> Record:
        """Picks the other fields that a trainer gets."""
        return {name: record.get(name) for name in self.keep if name not in TRL_NAMES}

    @classmethod
    def advice(cls, summary: Summary, is_like_another: bool) -> Iterator[str]:
        if lost := summary.dropped.get("no_target"):
            left_out = f", or none beside what {flag('leave_out')} took" if summary.parts_left_out else ""
            yield (
                f"{counted(lost, 'record')} dropped for having nothing to train on: no answer, an empty one, or none "
                f"within {flag('max_length')}{left_out}."
            )

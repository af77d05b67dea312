"""The chat and preference tasks."""

import json
import os
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

from silo.arrays import Array, Ragged, Segments, Values, join, trained_counts
from silo.chat.layouts import CHAT_FIELDS, OTHER_FIELDS, Completion, Conversation, read_chat, read_pair
from silo.chat.turns import find_turns, runs_of_turns
from silo.encode.encoder import Encoder
from silo.lazy import np
from silo.options import Count, Length, Name, option
from silo.phrases import NO_LIMIT, bad_option, counted, excerpt, flag
from silo.schema import Column, TextPart, TokenizerFacts, Turn, Use
from silo.sources.base import BadRecord, Expectation, Record
from silo.store.counts import Summary
from silo.tasks.base import MAX_LENGTH, UNFIT_FLAG, UNFIT_NUMBER, Builder, FirstRecords, SettledTask, Task
from silo.tasks.fields import MISSING, check_is_text, lookup, missing_field
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows

if TYPE_CHECKING:
    from silo.chat.renderer import Renderer, Sample

_TURNS_TRIED_PAST = 3
"""A template may write the last turn longer than it writes an earlier one, so fewer turns are not always shorter."""


def _template_text(given: Any) -> str | None:
    if given is None or (isinstance(given, str) and ("{{" in given or "{%" in given)):
        return given
    try:
        return Path(os.path.expanduser(given)).read_text("utf-8-sig")
    except (OSError, TypeError, ValueError) as error:
        raise bad_option("template", f"a file of Jinja ({getattr(error, 'strerror', None) or error})", given) from None


def _variables(given: Any) -> dict[str, Any] | None:
    """From a dict, or from a shell's NAME=JSON."""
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


def _turns_of(column: str) -> str:
    return f"trace_{column.removesuffix('_ids')}_turns"


def _part(name: str, column: str, use: Use, turn: Turn) -> TextPart:
    return TextPart(name, column, use, turn=turn, trace=_turns_of(column))


@dataclass(frozen=True, kw_only=True)
class _Conversations(Task):
    formats = ("csv", "tsv")
    example_tokenizer = "HuggingFaceTB/SmolLM2-135M-Instruct"
    sides: ClassVar[dict[str, str]]
    """Each column of ids, with that of its mask."""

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
    max_length: Length | None = MAX_LENGTH
    overflow: Literal["truncate", "drop", "turns"] = option(
        "truncate", "What becomes of longer records: turns drops their last turns."
    )
    # A template writes special tokens into the text, and a cap would move the masks.
    max_word_pieces: Count = UNFIT_NUMBER
    specials_as_text: bool = UNFIT_FLAG
    no_special_tokens: bool = UNFIT_FLAG

    def settle(self, first: FirstRecords) -> SettledTask:
        settled = SettledTask(self, chat=first.chat(self.template))  # type: ignore[arg-type]
        self.renderer(settled)
        return settled

    def renderer(self, settled: SettledTask) -> "Renderer":
        from silo.chat.renderer import Renderer

        assert settled.chat is not None
        return Renderer(settled.chat, self.template_var or {}, getattr(self, "train_on", "assistant"))  # type: ignore[arg-type]

    def read(self, record: Record, own: Any) -> Sequence[Conversation | Completion]:
        """One for each side. `own` is the value of `field`."""
        raise NotImplementedError

    def columns(self, settled: SettledTask) -> list[Column]:
        pairs = ((Column(ids, "ids"), Column(mask, "mask", kind="targets")) for ids, mask in self.sides.items())
        turns = [Column(_turns_of(ids), "trace", kind="turns") for ids in self.sides]
        return [column for pair in pairs for column in pair] + turns

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        return {"max_length": 2}

    def builder(self) -> type[Builder[Any]]:
        return ChatBuilder

    @classmethod
    def advice(cls, summary: Summary, is_like_another: bool) -> Iterator[str]:
        if lost := summary.dropped.get("no_target"):
            yield (
                f"{counted(lost, 'record')} dropped for having nothing to train on: either no answer, or none within "
                f"{flag('max_length')}."
            )
        if summary.special_in_messages:
            yield (
                f"in {counted(summary.special_in_messages, 'record')} a message spells a special token, and it is "
                f"stored as that token. If that is not meant, remove it in a {flag('transform')}."
            )
        if summary.parts_left_out:
            yield (
                f"the chat template leaves out a role, tools, tool calls or reasoning in "
                f"{counted(summary.parts_left_out, 'record')}. A turn that only calls a tool is then trained as an "
                f"empty answer. Pass a template that writes them with {flag('template')}, or drop those records in a "
                f"{flag('transform')}."
            )


@dataclass(frozen=True, kw_only=True)
class Chat(_Conversations):
    """Conversations under a chat template, with a mask of the tokens that the assistant writes."""

    name = "chat"
    example = "chats.jsonl --max-length 4096"
    sides: ClassVar[dict[str, str]] = {"input_ids": "target_mask"}

    train_on: Literal["assistant", "last", "all"] = option(
        "assistant", "Every turn of the assistant, only the last one, or all of the text."
    )

    @property
    def collator(self) -> str:
        return "Causal"

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [
            _part("prompt", "input_ids", "prompt", Turn.PROMPT),
            _part("answer", "input_ids", "answer", Turn.ANSWER),
            _part("calls", "input_ids", "setting", Turn.CALLS),
            _part("system", "input_ids", "setting", Turn.SYSTEM),
        ]

    def expectation(self) -> Expectation:
        required = ((self.field,),) if self.field else CHAT_FIELDS
        return Expectation(shape="table", required=required, optional=OTHER_FIELDS, null_is_absent=True)

    def read(self, record: Record, own: Any) -> Sequence[Conversation | Completion]:
        return [read_chat(record, own)]


@dataclass(frozen=True, kw_only=True)
class Preference(_Conversations):
    """A chosen and a rejected answer to one prompt, each with a mask of its own tokens."""

    name = "preference"
    example = "pairs.jsonl --max-length 2048"
    sides: ClassVar[dict[str, str]] = {"chosen_ids": "chosen_mask", "rejected_ids": "rejected_mask"}

    @property
    def collator(self) -> str:
        return "Preferred"

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [
            _part("prompt", "chosen_ids", "prompt", Turn.PROMPT),
            _part("chosen", "chosen_ids", "answer", Turn.ANSWER),
            _part("rejected", "rejected_ids", "answer", Turn.ANSWER),
            _part("calls", "chosen_ids", "setting", Turn.CALLS),
            _part("calls", "rejected_ids", "setting", Turn.CALLS),
            _part("system", "chosen_ids", "setting", Turn.SYSTEM),
        ]

    def expectation(self) -> Expectation:
        required = ("chosen", "rejected", *filter(None, [self.field]))
        prompts = (name for fields in CHAT_FIELDS for name in fields)
        return Expectation(shape="table", required=(required,), optional=(*prompts, *OTHER_FIELDS), null_is_absent=True)

    def read(self, record: Record, own: Any) -> Sequence[Conversation | Completion]:
        return read_pair(record, own)


class _Side(NamedTuple):
    chat: Conversation | Completion | None
    """Kept only where it may be rendered again with fewer turns."""
    sample: "Sample"
    spells_special: bool


class ChatBuilder(Builder[_Conversations]):
    bytes_a_byte = 48  # The rendered text, and for each id its offsets and its mask.

    def __init__(self, task: _Conversations, settled: SettledTask, encoders: Sequence[Encoder]) -> None:
        super().__init__(task, settled, encoders)
        self._renderer, self._facts = task.renderer(settled), encoders[0].facts
        spellings = filter(None, map(encoders[0].added_tokens.get, self._facts.control_ids))
        self._specials = re.compile("|".join(map(re.escape, spellings)) or "(?!)")
        self._most = task.max_length or NO_LIMIT

    def extract(self, record: Record) -> list[_Side] | Dropped:
        own = lookup(record, self.task.field) if self.task.field else None
        if self.task.field and own in (None, MISSING):
            raise missing_field(
                record, f"the field {excerpt(self.task.field)}", f"Name the right one with {flag('field')}"
            )
        chats = self.task.read(record, own)
        if not all(any(chat) if isinstance(chat, Completion) else chat.messages for chat in chats):
            return EMPTY
        if self._facts.special_ids["eos"] is None and isinstance(chats[0], Completion):
            remedy = f"Name it with {flag('special', {'eos': 'TOKEN'})}"
            raise BadRecord(
                f"a plain completion ends with the eos token, and the tokenizer has none. {remedy}", fatal=True
            )
        return list(map(self._side, chats))

    def _sample(self, chat: Conversation | Completion) -> "Sample":
        sample = self._renderer.sample(chat)
        return sample._replace(turns=find_turns(chat, sample.text, self._specials))

    def _side(self, chat: Conversation | Completion) -> _Side:
        messages = chat.messages if isinstance(chat, Conversation) else []
        spells_special = any(self._specials.search(message.get("content", "")) for message in messages)
        check_is_text((sample := self._sample(chat)).text)  # JSON inside a text may have had half an emoji.
        return _Side(chat if self.task.overflow == "turns" else None, sample, spells_special)

    def build(self, items: Sequence[list[_Side]], ledger: Ledger) -> Iterator[Rows]:
        kept, lost = np.ones(len(items), bool), np.zeros(len(items), np.int64)
        sides = []
        for number, name in enumerate(self.task.sides):
            ids, marks = self._encoded([item[number].sample for item in items])
            ledger.uncut(name, whole := ids.lengths)
            if self.task.overflow == "turns" and (whole > self._most).any():
                own = zip((item[number] for item in items), (whole > self._most).tolist(), strict=True)
                ids, marks = self._encoded(
                    [self._fewer_turns(side) if is_long else side.sample for side, is_long in own]
                )
            if self.task.overflow != "truncate":
                ledger.drop(kept, ids.lengths > self._most, "too_long")
            sides.append(
                [
                    join([each.segments().cut(self._most, self._facts.keeps_end)], each.values.dtype)
                    for each in (ids, marks)
                ]
            )
            lost += whole - sides[-1][0].lengths
        for _, marks in sides:
            ledger.drop(kept, trained_counts(_trained(marks)) == 0, "no_target")
        if len(sides) == 2:
            (chosen, _), (rejected, _) = sides
            ledger.drop(
                kept,
                np.array([np.array_equal(chosen[at], rejected[at]) for at in range(len(items))], bool),
                "identical",
            )
        ledger.cut(lost[owners := np.flatnonzero(kept)])
        for item in (items[at] for at in owners.tolist()):
            ledger.counts.parts_left_out += any(side.sample.lacks_parts for side in item)
            ledger.counts.special_in_messages += any(side.spells_special for side in item)
        columns: dict[str, Values] = {}
        for (name, mask_name), side in zip(self.task.sides.items(), sides, strict=True):
            ids, marks = (join([each.segments().take(owners)], each.values.dtype) for each in side)
            mask = _trained(marks)
            columns[_turns_of(name)] = runs_of_turns(Ragged(marks.values >> 1, marks.offsets))
            columns[name], columns[mask_name] = ledger.stored(name, ids, self._facts), mask
            ledger.counts.trained_tokens += int(np.count_nonzero(mask.values))
        yield Rows(owners, columns)

    def _encoded(self, samples: list["Sample"]) -> tuple[Ragged, Ragged]:
        """Gives the ids, and a mark for each: its lowest bit says whether it is trained, and the others its turn."""
        ids, offsets = self.encoders[0].encode_with_offsets([sample.text for sample in samples])
        self.encoders[0].checkpoint(4 * offsets.nbytes)
        starts, ends = np.ascontiguousarray(offsets.T)
        marks = Ragged(np.zeros(len(starts), np.uint8), ids.offsets)
        for sample, first, last in zip(samples, ids.offsets.tolist(), ids.offsets[1:].tolist(), strict=False):
            if stretches := [*sample.turns, *((low, high, None) for low, high in sample.spans)]:
                lows, highs, turns = zip(*stretches, strict=True)
                firsts = ends[first:last].searchsorted(np.array(lows, np.uint32), "right").tolist()
                lasts = starts[first:last].searchsorted(np.array(highs, np.uint32)).tolist()
                own = marks.values[first:last]
                for low, high, turn in zip(firsts, lasts, turns, strict=True):
                    if turn is None:
                        own[low:high] |= 1
                    else:
                        own[low:high] = turn << 1
        is_plain = np.array([sample.is_plain for sample in samples], bool)
        return self._framed(ids, marks, is_plain) if is_plain.any() else (ids, marks)

    def _framed(self, ids: Ragged, marks: Ragged, is_plain: Array) -> tuple[Ragged, Ragged]:
        """Plain text gets the tokenizer's opening tokens, and one eos, unless it has them."""
        opening, eos = list(self._facts.single.prefix), self._facts.special_ids["eos"]
        rows = [ids[at] for at in range(len(ids))]
        opens = is_plain & [row[: len(opening)].tolist() != opening for row in rows]
        closes = is_plain & [row[-1:].tolist() != [eos] for row in rows]
        nowhere = np.zeros(len(ids), np.int64)

        def around(inner: Ragged, before: list[int], after: int | None) -> Ragged:
            first = Segments(np.array(before), nowhere, opens * len(before))
            return join([first, inner.segments(), Segments(np.array([after]), nowhere, closes * 1)], inner.values.dtype)

        return around(ids, opening, eos), around(marks, [0] * len(opening), 1)

    def _fewer_turns(self, side: _Side) -> "Sample":
        """The longest start of it that ends with an answer and fits; or else all of it."""
        if not isinstance(chat := side.chat, Conversation):
            return side.sample
        roles = enumerate((message["role"] for message in chat.messages), 1)
        ends = [end for end, role in roles if role == "assistant" and chat.given < end < len(chat.messages)]

        def fitting(end: int) -> "Sample | None":
            try:
                sample = self._sample(chat._replace(messages=chat.messages[:end]))
            except BadRecord:
                return None
            return sample if self.encoders[0].encode([sample.text]).ids.lengths[0] <= self._most else None

        about = bisect_left(ends, True, key=lambda end: fitting(end) is None)
        return next(filter(None, map(fitting, reversed(ends[: about + _TURNS_TRIED_PAST]))), side.sample)


def _trained(marks: Ragged) -> Ragged:
    return Ragged(marks.values & 1, marks.offsets)

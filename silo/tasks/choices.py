"""The choices task."""

import contextlib
import re
import string
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, cast

from silo.arrays import Lists, Ragged, Values, longest_first, offsets_of, sum_groups
from silo.errors import InputError
from silo.format.manifest import Settings
from silo.lazy import np
from silo.options import Length, TwoOrThreeNames, option
from silo.phrases import counted, excerpt, flag, listing
from silo.schema import NO_LABEL, Column, TextPart, TokenizerFacts
from silo.sources.base import BadRecord, Expectation, Record
from silo.tasks.base import Builder, FirstRecords, SettledTask, Task
from silo.tasks.fields import MISSING, first_present, is_blank, lookup, missing_field, text_field, wrong_type
from silo.tasks.labelling.labels import written_list
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, room_for_text
from silo.tasks.slots import Slot, prose_of

AnswerKind = Literal["index", "letter", "text"]
_CONTEXTS = ("article", "context", "passage")
_QUESTIONS = ("sent1", "ctx", "question_stem", "question", "goal", "1")
_LISTS = ("choices", "options", "endings")
_SERIES = (
    *([f"{stem}{number}" for number in range(first, 10)] for stem, first in (("ending", 0), ("sol", 1), ("option", 1))),
    list("ABCDEFGHIJ"),
)
"""Fields that each have one choice."""
_ANSWERS = ("answerKey", "answer_index", "answer", "label")
_LIKE_AN_ANSWER = re.compile(r"(?i)answer|correct|gold|label|solution|target")
_NO_ANSWER = (MISSING, None, "", -1, "-1")


class Question(NamedTuple):
    text: str
    choices: list[str]
    answer: Any
    keys: list[str]
    """What the record calls its choices, if it has names for them."""


@dataclass(frozen=True, kw_only=True)
class Choices(Task):
    """Questions with several answers to choose from, as in SWAG, HellaSwag, MMLU, ARC and RACE."""

    name = "choices"
    example = "swag-train.csv --max-length 128"
    formats = ("csv", "tsv")

    fields: TwoOrThreeNames | None = option(
        None,
        "The fields.",
        unset="the usual names",
        group="Reading",
        metavar="QUESTION CHOICES [ANSWER]",
        multiple=True,
        most_values=3,
    )
    answer_kind: AnswerKind | None = option(
        None, "An answer is a place from 0, a letter, or a choice's text.", unset="decided from the first records"
    )
    max_length: Length | None = option(None, "The most ids in a question with one of its choices.", unset="no limit")

    @property
    def collator(self) -> str:
        return "EachChoice"

    def expectation(self) -> Expectation:
        usual = (*_CONTEXTS, "sent2", *_LISTS, *(name for names in _SERIES for name in names), *_ANSWERS)
        if self.fields:
            required = (tuple(self.fields[:2]),)
            return Expectation(shape="table", required=required, optional=tuple(self.fields[2:]), named_by="fields")
        required = tuple((name,) for name in _QUESTIONS if not name.isdecimal())  # type: ignore[assignment]
        return Expectation(shape="table", required=required, optional=usual, named_by="fields")

    def prose(self, record: Record, settled: SettledTask) -> list[Slot]:
        answers = (*_ANSWERS, *(self.fields or ())[2:]) if self.answer_kind != "text" else ()
        return prose_of(record, tuple(name for name in settled.read_fields if name not in answers))

    def settle(self, first: FirstRecords) -> SettledTask:
        if self.answer_kind:
            return SettledTask(self)
        questions = []
        for record in first.read():
            with contextlib.suppress(BadRecord):  # A worker meets it again, and knows its line.
                questions.append(self.question_of(record))
        answered = [each for each in questions if each.answer not in _NO_ANSWER and not each.keys]
        if questions and all(each.answer in (MISSING, None) for each in questions):
            return self._without_answers(first)
        readings = {kind: [_place(each, kind) for each in answered] for kind in ("letter", "index", "text")}
        fitting = {kind: places for kind, places in readings.items() if places.count(None) <= len(places) // 10}
        if len({*map(tuple, fitting.values())}) != 1:
            kinds = " or ".join(flag("answer_kind", kind) for kind in fitting)
            remedy = f"Pass {kinds}" if fitting else f"Convert them in a {flag('transform')}"
            raise InputError(
                f"{first.source}: expected answers that are plainly places from 0, letters or the texts of choices, "
                f"got {listing([each.answer for each in answered], 5)}. {remedy}."
            )
        return SettledTask(replace(self, answer_kind=next(iter(fitting))))  # type: ignore[arg-type]

    def _without_answers(self, first: FirstRecords) -> SettledTask:
        """Settles a test file, unless a field that is not read seems to have the answers."""
        names = dict.fromkeys([*first.columns(), *first.read()[0]])
        likely = [name for name in names if _LIKE_AN_ANSWER.search(name) and name not in (*_ANSWERS, *self.keep)]
        if (self.fields[2:] and not first.earlier.records) if self.fields else likely:
            raise InputError(
                f"{first.source}: expected the answers in {listing((self.fields or ())[2:] or _ANSWERS)}, found "
                f"{listing(names)}. Name the field with {flag('fields', ['QUESTION', 'CHOICES', 'ANSWER'])}, or name "
                "only the first two if there are none."
            )
        return SettledTask(
            replace(self, answer_kind="letter"), notes=("the questions have no answers, as in a test file",)
        )

    @classmethod
    def passed_on(cls, earlier: dict[str, Any], given: dict[str, Any], word_fields: dict[str, str]) -> dict[str, Any]:
        """Leaves out how answers are spelled, which belongs to each file."""
        return {name: value for name, value in earlier.items() if name != "answer_kind"}

    def form_of(self, request: Record) -> str:
        """Names the kinds of answer that a request's may be, if it has one."""
        question = self.question_of(request)
        kinds = (kind for kind in ("letter", "index", "text") if _place(question, kind) is not None)
        return "" if question.answer in _NO_ANSWER else " ".join(kinds) or "index"

    def for_requests(self, form: str, first: FirstRecords, recipe: Settings) -> SettledTask:
        kinds, trained = form.split() or ["index"], recipe.options["answer_kind"]
        task = replace(self, answer_kind=cast(AnswerKind, trained if trained in kinds else kinds[0]))
        return SettledTask(task, unused_roles=() if form else ("label",))

    def question_of(self, record: Record) -> Question:
        """Reads a record in any of the layouts. Raises BadRecord."""
        if self.fields:
            answer = lookup(record, self.fields[2]) if self.fields[2:] else MISSING
            choices, keys = _listed(record, self.fields[1])
            return Question(text_field(record, self.fields[0], "fields"), choices, answer, keys)
        if (field := first_present(record, _QUESTIONS)) is None:
            raise missing_field(record, "a field such as 'question'", f"Name the right ones with {flag('fields')}")
        if field == "1":  # MMLU's tables have no header.
            text, *choices, answer = (text_field(record, name, "fields") for name in record if name.isdecimal())
            return Question(text, choices, answer, [])
        texts = [text_field(record, name, "fields") for name in (first_present(record, _CONTEXTS), field) if name]
        choices, keys = _usual_choices(record)
        if "sent2" in record:  # In SWAG, each ending finishes this beginning.
            choices = [f"{text_field(record, 'sent2', 'fields')} {choice}" for choice in choices]
        return Question(" ".join(texts), choices, record.get(first_present(record, _ANSWERS) or ""), keys)

    def label_of(self, question: Question) -> int | None:
        """Gives the place of the right choice, or None if the record does not tell. Raises BadRecord."""
        if question.answer in _NO_ANSWER:
            return None
        if (place := _place(question, self.answer_kind)) is None:
            kind = "name" if question.keys else {"index": "place from 0"}.get(self.answer_kind or "", self.answer_kind)
            expected = f"the {kind} of one of {counted(len(question.choices), 'choice')}"
            problem = f"expected an answer that is {expected}, got {excerpt(question.answer)}"
            # Answers that count from 1 would otherwise all be one off, with only the last ones skipped.
            raise BadRecord(problem, fatal=str(question.answer) == str(len(question.choices)))
        return place

    def columns(self, settled: SettledTask) -> list[Column]:
        return [
            Column("question_ids", "ids"),
            Column("choice_ids", "id_lists"),
            Column("label", "label", kind="choice"),
        ]

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [TextPart("question", "question_ids"), TextPart("choices", "choice_ids", "answer")]

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        return {"max_length": tokenizers[0].pair.added + 2}

    def gold_reader(self, settled: SettledTask) -> Callable[[Record], Record | None]:
        return lambda record: {"label": self.label_of(self.question_of(record))}

    def builder(self) -> type[Builder[Any]]:
        return ChoicesBuilder


def _usual_choices(record: Record) -> tuple[list[str], list[str]]:
    if field := first_present(record, _LISTS):
        return _listed(record, field)
    for names in (names for names in _SERIES if names[0] in record):
        given = [name for name in names if record.get(name) is not None]
        while len(given) > 2 and record[given[-1]] == "":  # A table is as wide as its question with the most.
            given.pop()
        return [_as_text(name, record[name]) for name in given], []
    raise missing_field(record, "a field such as 'choices'", f"Name the right ones with {flag('fields')}")


def _listed(record: Record, field: str) -> tuple[list[str], list[str]]:
    """Reads a field's choices, and their names if it has any."""
    value = lookup(record, field)
    value, keys = written_list(value) or value, list[Any]()
    if isinstance(value, dict):
        value, keys = (value["text"], value.get("label") or []) if "text" in value else ([*value.values()], [*value])
    elif isinstance(value, list) and all(isinstance(each, dict) and "text" in each for each in value):
        value, keys = [each["text"] for each in value], [each["label"] for each in value if "label" in each]
    if not isinstance(value, list) or len(value) < 2:
        raise wrong_type(field, "a list of 2 choices or more", None if value is MISSING else value)
    return [_as_text(field, each) for each in value], list(map(str, keys)) if len(keys) == len(value) else []


def _as_text(field: str, choice: Any) -> str:
    if not isinstance(choice, str | int | float):
        raise wrong_type(field, "the text of a choice", choice)
    return str(choice)


def _place(question: Question, kind: str | None) -> int | None:
    """Reads an answer as being of one kind, and gives None if it names no choice then."""
    count, answer = len(question.choices), str(question.answer).strip()
    names = question.keys or {
        "letter": list(string.ascii_uppercase[:count]),
        "index": list(map(str, range(count))),
        "text": [choice.strip() for choice in question.choices] if isinstance(question.answer, str) else [],
    }.get(kind or "", [])
    spelled = answer if question.keys or kind == "text" else answer.upper().removesuffix(".0")
    return names.index(spelled) if spelled in names else None


class ChoicesBuilder(Builder[Choices]):
    def extract(self, record: Record) -> tuple[str, list[str], int] | Dropped:
        question = self.task.question_of(record)
        label = self.task.label_of(question)
        if len(question.choices) < 2:
            raise BadRecord(f"expected 2 choices or more, got {listing(question.choices)}")
        is_empty = (is_blank(question.text) or all(map(is_blank, question.choices))) and not self.settled.keeps_all
        return EMPTY if is_empty else (question.text, question.choices, NO_LABEL if label is None else label)

    def build(self, items: Sequence[tuple[str, list[str], int]], ledger: Ledger) -> Iterator[Rows]:
        encoder, offsets = self.encoders[0], offsets_of([len(choices) for _, choices, _ in items])
        facts, owners = encoder.facts, np.arange(len(items)).repeat(np.diff(offsets))
        questions = ledger.encode(encoder, [text for text, _, _ in items])
        choices = ledger.encode(encoder, [choice for _, own, _ in items for choice in own], owners)
        ledger.capped(*(np.append(*both) for both in zip(questions[1:], choices[1:], strict=True)))
        longest = Ragged(choices.ids.lengths, offsets).maxima()
        ledger.uncut("question_ids", questions.ids.lengths + facts.single.added)
        # All choices of a question see the same part of it, or its length would tell them apart.
        room = room_for_text(self.task.max_length, facts.pair.added)
        of_question, of_choices = longest_first(questions.ids.lengths, longest, room)
        asked = questions.ids.segments().cut(of_question, facts.keeps_end)
        offered = choices.ids.segments().cut(of_choices[owners], facts.keeps_end)
        ledger.cut(questions.ids.lengths - asked.lengths + sum_groups(choices.ids.lengths - offered.lengths, offsets))
        over_before = ledger.counts.over_model_limit
        columns: dict[str, Values] = {
            "question_ids": ledger.framed("question_ids", asked, facts),
            "choice_ids": Lists(ledger.framed("choice_ids", offered, facts), offsets),
            "label": np.array([label for _, _, label in items], np.int32),
        }
        pair_lengths = of_question + of_choices + facts.pair.added
        ledger.counts.over_model_limit = over_before + int((pair_lengths > (facts.model_max_length or np.inf)).sum())
        ledger.counts.untagged += int((np.asarray(columns["label"]) == NO_LABEL).sum())
        yield Rows(np.arange(len(items)), columns)

"""The qa task."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, NamedTuple

from silo.arrays import Array, Lists, Ragged, Segments, Values, apply_template, offsets_of, rank_in_group, type_ids
from silo.errors import InputError
from silo.format.counts import Summary
from silo.format.manifest import Settings
from silo.lazy import np
from silo.options import Count, Length, TwoOrThreeNames, option
from silo.phrases import counted, excerpt, flag, listing
from silo.schema import SIDES, Column, TextPart, TokenizerFacts
from silo.sources.base import BadRecord, Expectation, Record
from silo.tasks.base import UNFIT_NUMBER, Builder, FirstRecords, RawText, SettledTask
from silo.tasks.fields import (
    MISSING,
    character_number,
    first_present,
    is_blank,
    lookup,
    nearest,
    text_field,
    wrong_type,
)
from silo.tasks.labelling.labels import written_list
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, blocks
from silo.tasks.moved_answers import follow_answers
from silo.tasks.slots import Slot, slots_of
from silo.tasks.windows import fixed_windows, kept_beside_windows

_ANSWER_FIELDS = ("answers", "answer", "answer_text")
_ID_FIELDS = ("id", "qid", "question_id")
_OTHER_FIELDS = (*_ANSWER_FIELDS, *_ID_FIELDS, "answer_start", "is_impossible", "detected_answers")
_LIKE_ANSWERS = re.compile(r"(?i)answer|label|^(spans?|targets?|gold|ans|output|response)$")
_NOT_FOUND = "answer_not_found"


@dataclass(frozen=True, kw_only=True)
class QA(RawText):
    """Questions whose answer is a span of a context, as in SQuAD."""

    name = "qa"
    example = "train-v2.0.json"
    formats = ("csv", "tsv")
    usually_cuts = True
    truncated_by = "max_question_length"
    overflow: ClassVar[str] = "window"

    fields: TwoOrThreeNames = option(
        ("question", "context"),
        "The fields.",
        unset="question context answers",
        group="Reading",
        metavar="QUESTION CONTEXT [ANSWERS]",
        multiple=True,
        most_values=3,
    )
    max_length: Length = option(384, "The most ids in a row: the question, and a window of the context.")
    overlap: Count = option(128, "The ids that consecutive windows share.")
    max_question_length: Length = option(64, "The most pieces of a question.")
    unanswered: Literal["drop", "no-answer"] | None = option(
        None,
        "What becomes of questions that lack the field of answers.",
        unset="kept if all lack it, as in a test file",
    )
    may_lack_answers: bool = option(False, "The training data had unanswerable questions.", hidden=True)
    max_word_pieces: Count = UNFIT_NUMBER  # A cap would move the positions.

    def expectation(self) -> Expectation:
        return Expectation(
            shape="table",
            required=(tuple(self.fields[:2]),),
            optional=(*self.fields[2:], *_OTHER_FIELDS),
            named_by="fields",
            nests_questions=True,
        )

    def settle(self, first: FirstRecords) -> SettledTask:
        keep = tuple(name for name in self.keep if name != "id")
        task = replace(self, keep=keep, may_lack_answers=self.may_lack_answers or first.earlier.has_unanswerable)
        records = [] if first.has_transform else first.read()
        named = self.fields[2:] or _ANSWER_FIELDS
        if not records or any(lookup(record, name) is not MISSING for record in records for name in named):
            return SettledTask(task)
        others = [name for name in dict.fromkeys([*first.columns(), *records[0]]) if name not in self.fields]
        if not self.fields[2:] and ("fields" in self.given() or not any(map(_LIKE_ANSWERS.search, others))):
            return SettledTask(task, notes=("the questions have no answers, as in a test file",))
        raise InputError(
            f"{first.source}: expected the answers in {listing(named)}, found {listing(others)}. Name the field with "
            f"{flag('fields', ['QUESTION', 'CONTEXT', 'ANSWERS'])}, or name only the first two if there are none."
        )

    def form_of(self, request: Record) -> str:
        names = *(self.fields[2:] or _ANSWER_FIELDS), "is_impossible"
        return "answered" if any(lookup(request, name) not in (MISSING, None) for name in names) else ""

    def for_requests(self, form: str, first: FirstRecords, recipe: Settings) -> SettledTask:
        return SettledTask(replace(self, unanswered=None), unused_roles=() if form else ("position",))

    def check_all(self, summary: Summary) -> None:
        if 0 < summary.untagged < summary.kept:
            raise InputError(
                f"{counted(summary.untagged, 'question')} of {summary.kept:,} without the answers that others have. "
                f"If they were not labelled, pass {flag('unanswered', 'drop')}. If their contexts hold no answer, pass "
                f"{flag('unanswered', 'no-answer')}. The other shards are kept."
            )

    def columns(self, settled: SettledTask) -> list[Column]:
        return [
            Column("input_ids", "ids"),
            Column("token_type_ids", "type_ids"),
            *(Column(name, "position", batch_name=f"{name}s") for name in ("start_position", "end_position")),
            Column("id", "kept"),
            Column("trace_context", "trace"),
            Column("trace_window", "trace"),
            Column("trace_answers", "trace", kind="answers"),
            *([SIDES] if self.no_special_tokens else []),
        ]

    def parts(self, settled: SettledTask) -> list[TextPart]:
        return [
            TextPart("context", "input_ids", "text", self.fields[1], side=1, trace="trace_context"),
            TextPart("question", "input_ids", "prompt", self.fields[0], self.prefix, side=0),
        ]

    def documents(self, record: Record, settled: SettledTask) -> list[list[Slot]]:
        return [slots_of(record, self.fields[1])]

    def prose(self, record: Record, settled: SettledTask) -> list[Slot]:
        return [slot for field in self.fields[:2] for slot in slots_of(record, field)]

    def rewrite(self, record: Record, slot: Slot, text: str) -> None:
        """Puts a filter's text in place. The answers follow their context."""
        is_context = any(map(slot.is_at, slots_of(record, self.fields[1])))
        answers = is_context and (_detected(record, slot.text) or self.answers_of(record))
        if answers and not _is_impossible(record):
            followed = follow_answers(answers, slot.text, text)
            field = self.fields[2] if self.fields[2:] else first_present(record, _ANSWER_FIELDS) or "answers"
            record[field] = {"text": [text for text, _ in followed], "answer_start": [start for _, start in followed]}
            for outdated in ("detected_answers", "answer_start"):
                record.pop(outdated, None)
        super().rewrite(record, slot, text)

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        return {"max_length": tokenizers[0].pair.added + 2}

    def builder(self) -> type[Builder[Any]]:
        return QABuilder

    def gold_reader(self, settled: SettledTask) -> Callable[[Record], Record | None]:
        def read(record: Record) -> Record | None:
            answers = self.answers_of(record)
            key, context = record.get(first_present(record, _ID_FIELDS) or ""), lookup(record, self.fields[1])
            return {"id": key, "context": context or "", "answers": answers and [text for text, _ in answers]}

        return read

    def answers_of(self, record: Record) -> list[tuple[str, int]] | None:
        field = self.fields[2] if self.fields[2:] else first_present(record, _ANSWER_FIELDS) or ""
        answers = [] if _is_impossible(record) else _answers(record, field)
        return [] if answers is None and self.unanswered == "no-answer" else answers

    @classmethod
    def advice(cls, summary: Summary, is_like_another: bool) -> Iterator[str]:
        if summary.spans_moved:
            yield (
                f"{counted(summary.spans_moved, 'answer')} did not stand at answer_start, and moved to the nearest "
                "place with the same text."
            )
        if lost := summary.dropped.get(_NOT_FOUND, 0) or summary.spans_dropped:
            left = f", and {counted(lost, 'question')} with them" * (_NOT_FOUND in summary.dropped)
            yield f"{counted(summary.spans_dropped, 'answer')} left out for not being in the context{left}."


class Question(NamedTuple):
    question: str
    context: str
    id: str
    """The question's id, as JSON."""
    answers: list[str] | None
    """The texts of its answers, or None if it has no field for them."""
    span: tuple[int, int] | None
    """The characters of the first answer that was found."""
    moved: int
    lost: int
    is_impossible: bool


class QABuilder(Builder[QA]):
    bytes_a_byte = 32  # Each id's offsets, and two wider copies of them to search in.

    def extract(self, record: Record) -> Question | Dropped:
        key = record[name] if (name := first_present(record, _ID_FIELDS)) else None
        try:
            if not isinstance(key, str | int | None):
                raise wrong_type(name or "", "text or a whole number", key)
            return self._question(record, json.dumps(key))
        except BadRecord as bad:
            raise bad if key is None else BadRecord(f"question {excerpt(key)}: {bad.problem}") from None

    def _question(self, record: Record, key: str) -> Question | Dropped:
        fields = self.task.fields
        question, context = text_field(record, fields[0], "fields"), text_field(record, fields[1], "fields")
        if (is_blank(question) and not self.settled.keeps_all) or is_blank(context):
            return EMPTY
        is_impossible, answers = _is_impossible(record), self.task.answers_of(record)
        if answers is None and self.task.unanswered == "drop":
            return Dropped("no_label")
        span, moved, lost = None, 0, 0
        for text, start in _detected(record, context) or answers or ():
            # White space around an answer belongs to no token.
            part, start = text.strip(), start + (len(text) - len(text.lstrip())) * (start >= 0)
            if (found := nearest(context, part, start)) is None:
                lost += 1
            else:
                span, moved = span or (found, found + len(part)), moved + (start not in (found, -1))
        texts = None if answers is None else [text for text, _ in answers]
        return Question(self.task.prefix + question.lstrip(), context, key, texts, span, moved, lost, is_impossible)

    def build(self, items: Sequence[Question], ledger: Ledger) -> Iterator[Rows]:
        task, encoder = self.task, self.encoders[0]
        template = encoder.facts.pair
        room = task.max_length - template.added
        questions = ledger.encode(encoder, [item.question for item in items]).ids.segments()
        ids, offsets, numbers = ledger.encode_shared(encoder, [item.context for item in items])
        encoder.checkpoint(3 * offsets.nbytes)
        contexts = ids.segments().take(numbers)
        first, last = _answer_tokens(items, ids, offsets, numbers)
        ledger.uncut("input_ids", whole := questions.lengths + contexts.lengths + template.added)
        kept, has_answer = np.ones(len(items), bool), np.array([bool(item.answers) for item in items], bool)
        ledger.drop(kept, contexts.lengths == 0, "empty")
        ledger.drop_short(kept, whole, task.min_length)
        self._count([items[at] for at in np.flatnonzero(kept).tolist()], (first > last)[kept], ledger)
        ledger.drop(kept, has_answer & (first > last) & (not self.settled.keeps_all), _NOT_FOUND)

        owners = np.flatnonzero(kept)
        lengths = np.minimum(questions.lengths, task.max_question_length)
        lengths = np.where(lengths + contexts.lengths > room, kept_beside_windows(lengths, room, task.overlap), lengths)
        ledger.cut((questions.lengths - lengths)[owners])
        rows, windows = fixed_windows(contexts.take(owners), room - lengths[owners], task.overlap, encoder)
        window_numbers, rows = rank_in_group(np.bincount(rows, minlength=1)), owners[rows]
        questions, skipped = questions.cut(lengths).take(rows), windows.starts - contexts.starts[rows]
        before = template.pieces[: [piece.side for piece in template.pieces].index(1)]
        places = sum(len(piece.ids) for piece in before) + questions.lengths * any(piece.side == 0 for piece in before)
        holds = (
            has_answer[rows]
            & (first <= last)[rows]
            & (first[rows] >= skipped)
            & (last[rows] < skipped + windows.lengths)
        )
        positions = [np.where(holds, token[rows] - skipped + places, 0).astype(np.int32) for token in (first, last)]
        traces = np.stack([window_numbers, places, skipped, windows.lengths], axis=1).astype(np.int32)

        text_sizes = np.array([len(item.context) // 2 for item in items], np.int64)[rows] * (window_numbers == 0)
        for block in blocks(questions, windows, windows._replace(lengths=text_sizes)):
            own = [items[at] for at in rows[block].tolist()]
            columns = self._columns(own, [questions.take(block), windows.take(block)], traces[block], ledger)
            yield Rows(
                rows[block], columns | {"start_position": positions[0][block], "end_position": positions[1][block]}
            )

    def _columns(
        self, items: list[Question], sides: list[Segments], traces: Array, ledger: Ledger
    ) -> dict[str, Values]:
        """Builds the columns of some windows.

        `traces` has each window's number, the place of its context in the row, its first id there and its length.
        """
        facts, answers = self.encoders[0].facts, [item.answers or () for item in items]
        numbers = traces[:, 0].tolist()
        return {
            "input_ids": ledger.stored("input_ids", apply_template(facts.pair, sides), facts),
            "token_type_ids": type_ids(facts.pair, sides),
            SIDES.name: sides[facts.pair.earlier_side].lengths.astype(np.int32),
            "id": [item.id for item in items],
            "trace_context": [None if number else item.context for item, number in zip(items, numbers, strict=True)],
            "trace_window": Ragged(traces.ravel(), np.arange(len(items) + 1) * traces.shape[1]),
            "trace_answers": Lists(
                [text for texts in answers for text in texts],
                offsets_of(list(map(len, answers))),
                [item.answers is not None for item in items],
            ),
        }

    @staticmethod
    def _count(items: list[Question], lacks_tokens: Array, ledger: Ledger) -> None:
        counts = ledger.counts
        for item, is_lost in zip(items, lacks_tokens.tolist(), strict=True):
            counts.spans_moved += item.moved
            counts.spans_dropped += item.lost + (is_lost and item.span is not None)
            if not item.answers:
                counts.untagged += item.answers is None
                counts.unanswerable += item.answers is not None
                counts.marked_impossible += item.is_impossible


def _detected(record: Record, context: str) -> list[tuple[str, int]]:
    """Gives the text and the start of each answer in MRQA's `detected_answers`. Their spans include their ends."""
    try:
        listed = record.get("detected_answers") or ()
        if isinstance(listed, dict):  # The hub's copy has a list for each key.
            listed = [{"char_spans": spans} for spans in listed["char_spans"]]
        spans = [span for answer in listed for span in _char_spans(answer)]
        spans = [[character_number("char_spans", number) for number in span] for span in spans]
        return [(context[start : end + 1], start) for start, end in spans if context[start : end + 1].strip()]
    except (TypeError, ValueError, KeyError):
        raise wrong_type("detected_answers", "answers that each have char_spans", record["detected_answers"]) from None


def _char_spans(answer: Any) -> Iterable[Sequence[int]]:
    spans = answer["char_spans"]
    return zip(spans["start"], spans["end"], strict=True) if isinstance(spans, dict) else spans


def _is_impossible(record: Record) -> bool:
    return record.get("is_impossible") in (True, "true", "True", "TRUE", "1")


def _answers(record: Record, field: str) -> list[tuple[str, int]] | None:
    """Reads each answer's text with its start, or with -1 where none is given. It gives None if they are missing."""
    value = lookup(record, field)
    if value is MISSING or value is None or (isinstance(value, str) and is_blank(value)):
        return None
    if isinstance(value, str) and field == "answers" and value.startswith(("{", "[")):
        if (cell := written_list(f"[{value}]")) is None:
            raise wrong_type(field, "answers", value, "Save the table as JSON Lines or Parquet")
        value = cell[0]
    pairs: list[tuple[Any, Any]] = []
    for each in value if isinstance(value, list) else [value]:
        beside = None if isinstance(value, list) else record.get("answer_start")
        texts, starts = (each.get("text", each), each.get("answer_start")) if isinstance(each, dict) else (each, beside)
        if not isinstance(texts, list):
            texts, starts = [texts], [starts]
        starts = [None] * len(texts) if starts is None else starts
        if not isinstance(starts, list) or len(starts) != len(texts):
            raise wrong_type(field, "an answer_start for each text", value)
        pairs += zip(texts, starts, strict=True)
    if not all(isinstance(text, str) for text, _ in pairs):
        raise wrong_type(field, "answers that each have a text and an answer_start", value)
    return [
        (text, start if type(start) is int else -1 if start in (None, "") else character_number("answer_start", start))
        for text, start in pairs
        if not is_blank(text)
    ]


def _answer_tokens(items: Sequence[Question], ids: Ragged, offsets: Array, numbers: Array) -> tuple[Array, Array]:
    """Gives for each answer the first and the last token of its context that overlap it.

    If none does, the first comes after the last.
    """
    apart = np.arange(len(ids)) << 32  # So that one search serves all contexts.
    starts, ends = offsets.T + np.repeat(apart, ids.lengths)
    low, high = np.array([item.span or (0, 0) for item in items], np.int64).reshape(-1, 2).T + apart[numbers]
    return ends.searchsorted(low, "right") - ids.offsets[numbers], starts.searchsorted(high) - 1 - ids.offsets[numbers]

"""The retrieval task."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import msgspec

from silo.arrays import Array, Lists, Ragged, Values, join, offsets_of, sum_groups, template_parts
from silo.errors import InputError
from silo.lazy import np
from silo.options import Count, Length, Positive, option
from silo.phrases import bad_option, excerpt, flag, listing
from silo.schema import Column, TextPart, TokenizerFacts
from silo.sources.base import BadRecord, Expectation, Record
from silo.tasks.base import Builder, FirstRecords, RawText, SettledTask
from silo.tasks.fields import MISSING, first_present, is_blank, lookup, missing_field, text_field, wrong_type
from silo.tasks.labelling.labels import written_list
from silo.tasks.ledger import EMPTY, Dropped, Ledger, Rows, room_for_text
from silo.tasks.windows import longest_first

QUERY_FIELDS = ("question", "query", "questions", "query_text", "anchor")
_DPR = ("ctxs", "ctx", "contexts", "context")
PASSAGE_FIELDS = {
    "positive_ids": (*(f"positive_{name}" for name in _DPR), "positive_passages", "pos", "positive", "positives"),
    # Tevatron's negatives are mined, and it trains on them as DPR does on its hard ones.
    "hard_negative_ids": (
        *(f"hard_negative_{name}" for name in _DPR),
        "negative_passages",
        "hard_negative",
        "hard_negatives",
    ),
    "negative_ids": (*(f"negative_{name}" for name in _DPR), "negatives"),
}
_MINED_FIELDS = ("neg", "negative", *(f"negative_{number}" for number in range(1, 201)))
"""The fields in which FlagEmbedding and sentence-transformers keep negatives.

They are the hard negatives, unless another field has those.
"""
_READ_FIELDS = ("passages", *(name for names in PASSAGE_FIELDS.values() for name in names), *_MINED_FIELDS)
_SQUAD_FIELDS = ("context", "title", "answers", "is_impossible")
_LIKE_PASSAGES = re.compile(
    r"(?i)(?!.*(id|index|indice|score|title|rank|label|url|count)s?$).*(^pos(?![a-z])|positive|^neg|negative|passage|ctx|context|paragraph|document)"
)
_SURELY_PASSAGES = re.compile(r"(?i)(?!n_|num)(.*[_ -])?(neg|negative|positive)s?([_ -](passage|text|doc|document)s?)?")
_LIKE_AN_ID = re.compile(r"(?=.*\d)[\w:/.#-]{1,200}", re.ASCII)
FieldNames = Annotated[Sequence[str], msgspec.Meta(min_length=1, max_length=3, description="2 or 3 names")]
_FARM_LABELS = ("positive", "hard_negative", "negative")


@dataclass(frozen=True, kw_only=True)
class Retrieval(RawText):
    """Questions with positive and negative passages, in the usual JSON layouts or in a table."""

    name = "retrieval"
    example = "nq-train.json --max-hard-negatives 30"
    formats = ("text", "csv", "tsv")
    usually_cuts = True

    fields: FieldNames | None = option(
        None,
        "The fields. With --only, the one that has the text.",
        unset="the usual names",
        group="Reading",
        metavar="QUERY POSITIVE [NEGATIVE]",
        multiple=True,
        most_values=3,
    )
    max_query_length: Length | None = option(64, "The most ids in a question.")
    max_passage_length: Length | None = option(256, "The most ids in a passage.")
    title: Literal["pair", "joined", "none"] = option("pair", "How a passage's title is encoded.")
    max_positives: Positive | None = option(None, "The most to store for a question.", unset="all")
    max_hard_negatives: Count | None = option(None, "The most to store for a question.", unset="all")
    max_negatives: Count | None = option(None, "The most to store for a question.", unset="all")
    only: Literal["queries", "passages"] | None = option(None, "Encode questions or a corpus for indexing.")
    passage_tokenizer: object = option(None, "A tokenizer of its own for passages.", metavar="T")
    strip_question_mark: bool = option(False, "Remove one trailing '?' from each question.")
    query_prefix: str | None = option(None, "Put this before each question, as in 'query: '.", metavar="S")
    passage_prefix: str | None = option(None, "Put this before each passage, as in 'passage: '.", metavar="S")

    def __post_init__(self, *_: Any) -> None:
        super().__post_init__()
        if self.fields and len(self.fields) == 1 and not self.only:
            raise bad_option("fields", "2 or 3 names", self.fields)

    @property
    def text_fields(self) -> tuple[str, ...]:
        """The fields in which the question, or the text of a corpus, is looked for."""
        usual = {"passages": ("text",), "queries": (*QUERY_FIELDS, "text"), None: QUERY_FIELDS}[self.only]
        if not self.fields or len(self.fields) == 1 or not self.only:
            return tuple(self.fields[:1]) if self.fields else usual
        # These are inherited from training data, whose columns' numbers say nothing of this file's.
        inherited = self.fields[self.only == "passages"]
        return usual if inherited.isdecimal() else (inherited, *usual)

    @property
    def prefix_of_queries(self) -> str:
        return self.prefix if self.query_prefix is None else self.query_prefix

    @property
    def prefix_of_passages(self) -> str:
        return self.prefix if self.passage_prefix is None else self.passage_prefix

    @property
    def collator(self) -> str:
        return "Padded" if self.only else "Passages"

    def expectation(self) -> Expectation:
        required: tuple[tuple[str, ...], ...] = tuple((name,) for name in self.text_fields)
        wanted = Expectation(required=required, named_by="fields", nests_questions=True)
        if self.only:
            return replace(wanted, optional=("title",) * (self.only == "passages"))
        if self.fields:
            return replace(wanted, shape="table", required=(tuple(self.fields),))
        return replace(wanted, shape="table", optional=(*_READ_FIELDS, *_SQUAD_FIELDS))

    def settle(self, first: FirstRecords) -> SettledTask:
        if self.only or self.fields or first.has_transform:
            return SettledTask(self)
        _refuse_ids(first)
        unread = {name: None for name in first.columns() if name not in (*_READ_FIELDS, *_SQUAD_FIELDS)}
        for record in first.read():
            read = {name for names in _fields_of(record) for name in names} or {"passages"}
            read |= {"context"} if _is_squad(record) else set()
            unread |= {
                name: None
                for name, value in record.items()
                if name not in read and value and isinstance(value, str | list | dict)
            }
        if not (names := [name for name in unread if _LIKE_PASSAGES.match(name) and name not in self.keep]):
            return SettledTask(self)
        remedy = f"Name the fields to read with {flag('fields', ['QUERY', 'POSITIVE', 'NEGATIVE'])}"
        if surely := next(filter(_SURELY_PASSAGES.fullmatch, names), None):
            raise InputError(
                f"{first.source}: {excerpt(surely)} is named like passages, but is none of the fields that silo reads. "
                f"{remedy}, or store it as it is with {flag('keep', surely)}."
            )
        return SettledTask(
            self, warnings=(f"{first.source}: {listing(names)} may hold passages, but is not read. {remedy}.",)
        )

    def columns(self, settled: SettledTask) -> list[Column]:
        if self.only == "passages":
            return [Column("passage_ids", "ids", 1, "max_passage_length", batch_name="passage_input_ids")]
        groups = [Column(name, "id_lists", 1, "max_passage_length") for name in PASSAGE_FIELDS if not self.only]
        return [Column("query_ids", "ids", 0, "max_query_length", batch_name="query_input_ids"), *groups]

    def parts(self, settled: SettledTask) -> list[TextPart]:
        query = TextPart("query", "query_ids", field="question", prefix=self.prefix_of_queries)
        if self.only:
            return [
                query if self.only == "queries" else TextPart("passage", "passage_ids", prefix=self.prefix_of_passages)
            ]
        return [
            query,
            TextPart("positive", "positive_ids", prefix=self.prefix_of_passages),
            TextPart("hard_negative", "hard_negative_ids", "setting", prefix=self.prefix_of_passages),
            TextPart("negative", "negative_ids", "setting", prefix=self.prefix_of_passages),
        ]

    def least_lengths(self, tokenizers: list[TokenizerFacts]) -> dict[str, int]:
        passage = tokenizers[-1].pair.added + 2 if self.title == "pair" else tokenizers[-1].single.added + 1
        return {"max_query_length": tokenizers[0].single.added + 1, "max_passage_length": passage}

    def builder(self) -> type[Builder[Any]]:
        return RetrievalBuilder


class _Group(NamedTuple):
    titles: list[str]
    """Each passage's title, or "" where the passage is not encoded as a pair."""
    texts: list[str]


class Query(NamedTuple):
    query: str
    groups: list[_Group]
    passages_cut: int = 0


class RetrievalBuilder(Builder[Retrieval]):
    def extract(self, record: Record) -> Query | Dropped:
        task = self.task
        field = next((name for name in self._text_fields if lookup(record, name) is not MISSING), None)
        if field is None:
            alone = f"; for questions alone pass {flag('only', 'queries')}, and for a corpus {flag('only', 'passages')}"
            remedy = f"Name the right one with {flag('fields')}" + alone * (not task.only)
            raise missing_field(record, f"the field {' or '.join(map(excerpt, self._text_fields[:2]))}", remedy)
        text = text_field(record, field, "fields")
        if task.only == "passages":
            if is_blank(text) and is_blank(_title_and_text("record", record | {"text": text}, task.title != "none")[0]):
                return EMPTY
            return Query("", [self._passages("record", [{"title": record.get("title", ""), "text": text}])])
        query = text.removesuffix("?") if task.strip_question_mark else text
        prefix = task.prefix_of_queries
        if task.only:
            return EMPTY if is_blank(query) else Query(prefix + query, [])
        groups, cut = [], 0
        limits = task.max_positives, task.max_hard_negatives, task.max_negatives
        for (field, listed), most in zip(_listed(record, task.fields), limits, strict=True):
            groups.append(self._passages(field, listed[:most]))
            cut += len(listed) - len(groups[-1].texts)
        if is_blank(query):
            return EMPTY
        return Query(prefix + query, groups, cut) if groups[0].texts else Dropped("no_positive")

    @cached_property
    def _text_fields(self) -> tuple[str, ...]:
        return self.task.text_fields

    def _passages(self, field: str, listed: list[Any]) -> _Group:
        try:
            titles, texts = [item.get("title", "") for item in listed], [item["text"] for item in listed]
            is_plain = {*map(type, titles), *map(type, texts)} <= {str}
        except (AttributeError, KeyError):
            is_plain = False
        if not is_plain:
            uses_title = self.task.title != "none"
            pairs = [_title_and_text(f"{field}.{at}", item, uses_title) for at, item in enumerate(listed)]
            titles, texts = [title for title, _ in pairs], [text for _, text in pairs]
        titles = ["" if title.isspace() else title for title in titles]
        if self.task.title == "joined":
            texts = [f"{title} {text}" if title else text for title, text in zip(titles, texts, strict=True)]
        titles = titles if self.task.title == "pair" else [""] * len(texts)
        if prefix := self.task.prefix_of_passages:
            texts = [text if title else prefix + text for title, text in zip(titles, texts, strict=True)]
            titles = [title and prefix + title for title in titles]
        return _Group(titles, texts)

    def _long_enough(self, items: Sequence[Query], ledger: Ledger) -> Array:
        """Gives the indices of the items that reach `min_length`: by the question, or in a corpus by the passage."""
        kept, is_corpus = np.ones(len(items), bool), self.task.only == "passages"
        if self.task.min_length:
            encoder = self.encoders[-1] if is_corpus else self.encoders[0]
            ids = encoder.encode([item.groups[0].texts[0] if is_corpus else item.query for item in items]).ids
            ledger.drop_short(kept, ids.lengths + encoder.facts.single.added, self.task.min_length)
        return np.flatnonzero(kept)

    def build(self, items: Sequence[Query], ledger: Ledger) -> Iterator[Rows]:
        kept = self._long_enough(items, ledger)
        items = [items[at] for at in kept.tolist()]
        columns: dict[str, Values] = {}
        lost = np.zeros(len(items), np.int64)
        if self.task.only != "passages":
            encoder = self.encoders[0]
            encoded = ledger.encode(encoder, [item.query for item in items], kept)
            ledger.uncut("query_ids", encoded.ids.lengths + encoder.facts.single.added, kept)
            room = room_for_text(self.task.max_query_length, encoder.facts.single.added)
            ids = encoded.ids.segments().cut(room, encoder.facts.keeps_end)
            lost += encoded.ids.lengths - ids.lengths
            ledger.capped(*encoded[1:])
            columns["query_ids"] = ledger.framed("query_ids", ids, encoder.facts)
        names = [name for name in self.settled.schema.names() if name != "query_ids"]
        if names:
            # All columns in one go, since each pass over arrays has a cost of its own.
            groups = [item.groups[at] for at in range(len(names)) for item in items]
            offsets = offsets_of([len(group.texts) for group in groups])
            owners = np.tile(kept, len(names)).repeat(np.diff(offsets))
            passages, lost_each = self._encode_passages(groups, owners, ledger)
            lost += sum_groups(lost_each, offsets).reshape(len(names), len(items)).sum(axis=0)
            for at, name in enumerate(names):
                own = offsets[at * len(items) : (at + 1) * len(items) + 1]
                column = passages.rows(own[0], own[-1])
                columns[name] = column if self.task.only else Lists(column, own - own[0])
        ledger.cut(lost)
        ledger.counts.passages_cut += sum(item.passages_cut for item in items)
        yield Rows(kept, columns)

    def _encode_passages(self, groups: list[_Group], owners: Array, ledger: Ledger) -> tuple[Ragged, Array]:
        """Encodes passages with their titles, and counts the ids that each lost. `owners` holds each passage's item."""
        encoder, most = self.encoders[-1], self.task.max_passage_length
        facts = encoder.facts
        title_texts = [title for group in groups for title in group.titles]
        titles = ledger.encode(encoder, title_texts, owners)
        texts = ledger.encode(encoder, [text for group in groups for text in group.texts], owners)
        ledger.capped(titles.capped_words + texts.capped_words, titles.capped_tokens + texts.capped_tokens)
        is_pair = np.fromiter(map(bool, title_texts), bool, len(title_texts))
        room = max(0, room_for_text(most, facts.pair.added))
        title_kept, text_kept = longest_first(titles.ids.lengths, texts.ids.lengths, room)
        title, text = titles.ids.segments().cut(title_kept, facts.keeps_end), texts.ids.segments()
        text = text.cut(np.where(is_pair, text_kept, room_for_text(most, facts.single.added)), facts.keeps_end)
        # Each passage is laid out in both templates, with the one that does not apply left empty.
        parts = [
            part._replace(lengths=part.lengths * applies)
            for template, sides, applies in ((facts.pair, [title, text], is_pair), (facts.single, [text], ~is_pair))
            for part in template_parts(template, sides)
        ]
        lost = titles.ids.lengths + texts.ids.lengths - title.lengths - text.lengths
        stored = ledger.stored("passage_ids", join(parts, facts.dtype), facts)
        ledger.uncut("passage_ids", stored.lengths + lost, owners)
        return stored, lost


def _fields_of(record: Record) -> list[list[str]]:
    """Names the fields that a record has for each column of passages."""
    positive, hard, other = (
        [name] if (name := first_present(record, names)) else [] for names in PASSAGE_FIELDS.values()
    )
    names = () if record.keys().isdisjoint(_MINED_FIELDS[:3]) else _MINED_FIELDS
    mined = [name for name in names if not isinstance(record.get(name, 0), int | float)]
    return [positive, hard, other + mined] if hard else [positive, mined, other]


def _is_squad(record: Record) -> bool:
    has_passages = "passages" in record or first_present(record, PASSAGE_FIELDS["positive_ids"])
    return isinstance(record.get("context"), str) and not has_passages


def _own_paragraph(record: Record) -> list[Any]:
    """Gives a SQuAD question's paragraph as its positive, unless the paragraph does not answer it."""
    answers = record.get("answers")
    texts = answers.get("text") if isinstance(answers, dict) else answers
    is_unanswerable = record.get("is_impossible") is True or texts == [] or is_blank(record["context"])
    return [] if is_unanswerable else [{"title": record.get("title") or "", "text": record["context"]}]


def _refuse_ids(first: FirstRecords) -> None:
    """Raises InputError if a field of the first records seems to hold the ids of passages, and not their text."""
    passages: dict[str, list[Any]] = {}
    for record in first.read():
        with contextlib.suppress(BadRecord):  # A worker meets it again, and knows its line.
            for field, listed in _listed(record, None):
                passages.setdefault(field, []).extend(
                    item.get("text") if isinstance(item, dict) else item for item in listed
                )
    for field, texts in passages.items():
        if texts and all(isinstance(text, str) and _LIKE_AN_ID.fullmatch(text) for text in texts):
            raise InputError(
                f"{first.source}: expected passages in {excerpt(field)}, got what look like their ids: "
                f"{listing(texts, 3)}. Fill in their text with a {flag('transform')}. If they are the text, name the "
                f"fields with {flag('fields', ['QUERY', 'POSITIVE', 'NEGATIVE'])}."
            )


def _listed(record: Record, named: Sequence[str] | None) -> Iterator[tuple[str, list[Any]]]:
    """Yields each column's passages, with a field's name for errors."""
    labelled = None if named else record.get("passages")
    for fields, label in zip([named[1:2], named[2:], []] if named else _fields_of(record), _FARM_LABELS, strict=True):
        if not fields and isinstance(labelled, list):
            for at, item in enumerate(labelled):
                if not isinstance(item, dict) or item.get("label") not in _FARM_LABELS:
                    raise wrong_type(f"passages.{at}", "a passage labelled positive, hard_negative or negative", item)
            yield "passages", [item for item in labelled if item["label"] == label]
        elif not fields and label == "positive" and _is_squad(record):
            yield "context", _own_paragraph(record)
        elif not fields and label == "positive":
            remedy = f"Name it with {flag('fields')}. For questions alone pass {flag('only', 'queries')}"
            remedy += "; fill in passages given by id with a transform"
            raise missing_field(record, "a field such as 'positive_ctxs' or 'positive'", remedy)
        else:
            yield "".join(fields[:1]), [item for field in fields for item in _passages_in(record, field)]


def _passages_in(record: Record, field: str) -> list[Any]:
    """Reads a field's passages: a list, or one. A table's cell may be empty, or spell a list."""
    value = lookup(record, field)
    if value is MISSING:
        raise missing_field(record, f"the field {excerpt(field)}", f"Name the right one with {flag('fields')}")
    if isinstance(value, str):
        written = written_list(value) if value.startswith(("['", '["', "[{", "[]")) else None
        return written if written is not None else [] if is_blank(value) else [value]
    if not isinstance(value, list | dict | None):
        raise wrong_type(field, "a passage or a list of them", value, f"Name the right fields with {flag('fields')}")
    return [value] if isinstance(value, dict) else value or []


def _title_and_text(field: str, passage: Any, uses_title: bool) -> tuple[str, str]:
    if isinstance(passage, str):
        return "", passage
    if not isinstance(passage, dict):
        raise wrong_type(field, "a passage", passage)
    if "text" not in passage:
        missing = missing_field(passage, "'text'", f"Rename it in a {flag('transform')}")
        raise BadRecord(f"field {excerpt(field)}: {missing.problem}")
    title = passage.get("title") if uses_title else None
    title = "" if title is None or title != title else title
    for name, value in (("title", title), ("text", passage["text"])):
        if not isinstance(value, str):
            raise wrong_type(f"{field}.{name}", "text", value)
    return title, passage["text"]

"""Where a record keeps its question, its passages and a teacher's scores for those."""

import contextlib
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any

from silo.errors import InputError
from silo.phrases import counted, excerpt, flag, listing
from silo.sources.base import BadRecord, Record
from silo.tasks.base import FirstRecords
from silo.tasks.fields import MISSING, first_present, is_blank, lookup, missing_field, wrong_type
from silo.tasks.labelling.labels import written_list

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
READ_FIELDS = ("passages", *(name for names in PASSAGE_FIELDS.values() for name in names), *_MINED_FIELDS)
SQUAD_FIELDS = ("context", "title", "answers", "is_impossible")
_LIKE_PASSAGES = re.compile(
    r"(?i)(?!.*(id|index|indice|score|title|rank|label|url|count)s?$).*(^pos(?![a-z])|positive|^neg|negative|passage|ctx|context|paragraph|document)"
)
_SURELY_PASSAGES = re.compile(r"(?i)(?!n_|num)(.*[_ -])?(neg|negative|positive)s?([_ -](passage|text|doc|document)s?)?")
_LIKE_AN_ID = re.compile(r"(?=.*\d)[\w:/.#-]{1,200}", re.ASCII)
_IDS = ("ids", "id", "pids", "pid", "docids", "doc_ids", "document_ids", "passage_ids")
_FARM_LABELS = ("positive", "hard_negative", "negative")
ID_FIELDS = (
    (*(f"{name}_{ids}" for name in ("positive", "pos") for ids in _IDS), *PASSAGE_FIELDS["positive_ids"]),
    (
        *(f"{name}_{ids}" for name in ("hard_negative", "negative", "neg") for ids in _IDS),
        *PASSAGE_FIELDS["hard_negative_ids"],
        *_MINED_FIELDS,
    ),
    PASSAGE_FIELDS["negative_ids"],
)
"""For each list of passages, the fields that may have their ids."""
_SCORES = (
    ("pos_scores", "positive_scores", "pos_score", "positive_score"),
    ("hard_negative_scores", "neg_scores", "negative_scores", "neg_score", "negative_score"),
    ("negative_scores", "neg_scores", "negative_score", "neg_score"),
)
"""For each list of passages."""
_SCORES_OF_ALL = ("scores", "label")
"""sentence-transformers keeps one list, with the positive's score first."""
SCORE_FIELDS = (*dict.fromkeys(name for names in _SCORES for name in names), *_SCORES_OF_ALL)


def unread_passages(first: FirstRecords, kept: Sequence[str]) -> tuple[str, ...]:
    """Words a warning for fields that may hold passages and are not read. Raises InputError if one surely does."""
    unread = {name: None for name in first.columns() if name not in (*READ_FIELDS, *SQUAD_FIELDS)}
    for record in first.read():
        read = {name for names in _fields_of(record) for name in names} or {"passages"}
        read |= {"context"} if _is_squad(record) else set()
        unread |= {
            name: None
            for name, value in record.items()
            if name not in read and value and isinstance(value, str | list | dict)
        }
    if not (names := [name for name in unread if _LIKE_PASSAGES.match(name) and name not in kept]):
        return ()
    remedy = f"Name the fields to read with {flag('fields', ['QUERY', 'POSITIVE', 'NEGATIVE'])}"
    if surely := next(filter(_SURELY_PASSAGES.fullmatch, names), None):
        raise InputError(
            f"{first.source}: {excerpt(surely)} is named like passages, but is none of the fields that silo reads. "
            f"{remedy}, or store it as it is with {flag('keep', surely)}."
        )
    return (f"{first.source}: {listing(names)} may hold passages, but is not read. {remedy}.",)


def has_scores(record: Record) -> bool:
    return any(record.get(name) not in (None, [], "") for name in _SCORES[0]) or bool(_list_of_all_scores(record))


def scores_in(record: Record, counts: list[int]) -> list[list[float]]:
    """Reads a teacher's scores for lists of so many passages. A passage that has none gets NaN."""
    if of_all := _list_of_all_scores(record):
        scores = iter(_scores(record, of_all, sum(counts)))
        return [[next(scores) for _ in range(count)] for count in counts]
    found, used = [], set[str | None]()
    for names, count in zip(_SCORES, counts, strict=True):
        used.add(name := first_present(record, (name for name in names if name not in used)) if count else None)
        found.append(_scores(record, name, count) if name else [math.nan] * count)
    return found


def _list_of_all_scores(record: Record) -> str | None:
    """Names the field that has a score for every passage. Margins, which have one fewer, are no scores."""
    for name in _SCORES_OF_ALL:
        if isinstance(scores := record.get(name), list) and all(type(score) in (int, float) for score in scores):
            with contextlib.suppress(BadRecord):
                count = sum(len(passages_in(record, field)) for fields in _fields_of(record) for field in fields)
                if len(scores) == count > 1:
                    return name
    return None


def _scores(record: Record, name: str, count: int) -> list[float]:
    if (value := record[name]) in (None, [], ""):
        return [math.nan] * count
    listed = value if isinstance(value, list) else written_list(value) or [value]
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if len(listed) == count:
            return [math.nan if score is None else float(score) for score in listed]
    raise wrong_type(name, f"a score for each of {counted(count, 'passage')}", value)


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


def refuse_ids(first: FirstRecords) -> None:
    """Raises InputError if a field of the first records seems to hold the ids of passages, and not their text."""
    passages: dict[str, list[Any]] = {}
    for record in first.read():
        with contextlib.suppress(BadRecord):  # A worker meets it again, and knows its line.
            for field, listed in listed_passages(record, None):
                passages.setdefault(field, []).extend(
                    item.get("text") if isinstance(item, dict) else item for item in listed
                )
    for field, texts in passages.items():
        if texts and all(isinstance(text, str) and _LIKE_AN_ID.fullmatch(text) for text in texts):
            raise InputError(
                f"{first.source}: expected passages in {excerpt(field)}, got what look like their ids: "
                f"{listing(texts, 3)}. Name the file of passages with {flag('corpus')}. If they are the text, name "
                f"the fields with {flag('fields', ['QUERY', 'POSITIVE', 'NEGATIVE'])}."
            )


def listed_passages(record: Record, named: Sequence[str] | None) -> Iterator[tuple[str, list[Any]]]:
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
            remedy += f", and for passages in a file of their own {flag('corpus')} and {flag('qrels')}"
            raise missing_field(record, "a field such as 'positive_ctxs' or 'positive'", remedy)
        else:
            yield "".join(fields[:1]), [item for field in fields for item in passages_in(record, field)]


def listed_ids(record: Record, named: Sequence[str] | None) -> Iterator[tuple[str, list[Any]]]:
    """Does what `listed_passages` does, for passages that are given by their ids."""
    usual = ([name for name in names if name in record] for names in ID_FIELDS)
    for fields in [named[1:2], named[2:], []] if named and named[1:] else usual:
        values = ((lookup(record, field), field) for field in fields)
        lists = ([value] if type(value) in (int, float) else passages_in(record, field) for value, field in values)
        yield "".join(fields[:1]), [item for own in lists for item in own]


def passages_in(record: Record, field: str) -> list[Any]:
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


def title_and_text(field: str, passage: Any, uses_title: bool) -> tuple[str, str]:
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

"""Finding a record's fields, and the names that public datasets give them."""

from collections.abc import Iterable
from typing import Any

from silo.phrases import excerpt, listing
from silo.sources.base import BadRecord, Record

MISSING: Any = object()

PAIR_FIELDS = (
    ("sentence1", "sentence2"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("#1 String", "#2 String"),
    ("sentence_A", "sentence_B"),
    ("text", "text_b"),
    ("text_a", "text_b"),
    ("text1", "text2"),
    ("text", "text_pair"),
)
PAIR_LABELS = ("gold_label", "label", "is_duplicate", "Quality", "score")
QUERY_FIELDS = ("question", "query", "questions", "query_text")
PASSAGE_FIELDS = {
    "positive_ids": ("positive_ctxs", "positive_ctx", "positive_contexts", "positive_context", "positive_passages"),
    # Tevatron's negatives are mined, and it trains on them as DPR does on its hard ones.
    "hard_negative_ids": (
        *("hard_negative_ctxs", "hard_negative_ctx", "hard_negative_contexts", "hard_negative_context"),
        "negative_passages",
    ),
    "negative_ids": ("negative_ctxs", "negative_ctx", "negative_contexts", "negative_context"),
}
WORD_FIELDS = ("words", "tokens")
TAG_FIELDS = ("tag", "tags", "ner_tags", "labels", "pos_tags")
TREE_FIELDS = ("upos", "head", "deprel")


def lookup(record: Record, field: str) -> Any:
    """The value of `field`, which may be a path such as `meta.body` or `turns.0`; MISSING if there is none."""
    value = record.get(field, MISSING)
    if value is not MISSING or "." not in field:
        return value
    value = record
    for key in field.split("."):
        if isinstance(value, dict) and key in value:
            value = value[key]
        elif isinstance(value, list) and key.isdecimal() and int(key) < len(value):
            value = value[int(key)]
        else:
            return MISSING
    return value


def first_present(record: Record, fields: Iterable[str]) -> str | None:
    return next((field for field in fields if field in record), None)


def field_names(record: Record) -> list[str]:
    """Down to one level of nesting."""
    return [
        name
        for key, value in record.items()
        for name in ([f"{key}.{inner}" for inner in value] if isinstance(value, dict) and value else [key])
    ]


def missing_field(record: Record, expected: str, remedy: str) -> BadRecord:
    return BadRecord(f"expected {expected}, found the fields {listing(field_names(record))}. {remedy}")


def wrong_type(field: str, expected: str, value: Any) -> BadRecord:
    got = "null" if value is None else f"{_KINDS.get(type(value), type(value).__name__)} {excerpt(value)}"
    return BadRecord(f"field {excerpt(field)}: expected {expected}, got {got}")


_KINDS = {
    int: "the number",
    float: "the number",
    bool: "the value",
    str: "the text",
    list: "the list",
    dict: "the object",
}


def text_field(record: Record, field: str, option: str) -> str:
    value = lookup(record, field)
    if isinstance(value, str):
        return value
    if value is MISSING:
        raise missing_field(record, f"the field {excerpt(field)}", f"Name the right one with {option}")
    raise wrong_type(field, "text", value)


def is_blank(text: str) -> bool:
    return not text or text.isspace()

"""Text with labelled spans of characters, as annotation tools export it, turned into words with BIO tags."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from typing import Any, NamedTuple

from silo.encode.wordcap import WRITTEN_WITHOUT_SPACES
from silo.phrases import excerpt, flag
from silo.sources.base import BadRecord, Record
from silo.tasks.fields import MISSING, character_number, is_blank, lookup, nearest, text_field, wrong_type
from silo.tasks.labels import class_name

TEXT_FIELDS = ("text", "data.text", "1")
"""The second is Label Studio's, and the third is the start of one of spaCy's pairs."""
SPAN_FIELDS = ("entities", "ents", "spans", "annotations", "label", "labels", "ner", "2.entities")
_WORD = re.compile(r"w[wm]*|[sm]m*")


class _Kinds(dict[int, str]):
    """For `str.translate`: part of a word, a mark, a sign that stands alone, or a space."""

    def __missing__(self, code: int) -> str:
        character = chr(code)
        category = unicodedata.category(character)
        if character.isspace() or category == "Cc" or character in "\u200b\ufeff":
            kind = " "
        elif category[0] == "M" or category == "Cf":
            kind = "m"
        else:
            kind = "w" if category[0] in "LN" and not re.match(WRITTEN_WITHOUT_SPACES, character) else "s"
        return self.setdefault(code, kind)


_KINDS = _Kinds()


class Tagged(NamedTuple):
    words: list[str]
    tags: list[str | None] | None
    moved: int = 0
    dropped: int = 0
    inside_words: int = 0


def span_field(records: list[Record]) -> str | None:
    """The first that has any spans, or else the first that is a list."""
    lists = [(name, value) for name in SPAN_FIELDS for each in records if isinstance(value := lookup(each, name), list)]
    with_spans = (name for name, value in lists if value and isinstance(value[0], dict | list))
    return next(with_spans, next((name for name, value in lists if not value), None))


def tagged_words(record: Record, text_in: str, spans_in: str | None) -> Tagged:
    text = text_field(record, text_in, "word_column")
    bounds = _given_bounds(record, text) or [found.span() for found in _WORD.finditer(text.translate(_KINDS))]
    words = [text[start:end] for start, end in bounds]
    if spans_in is None or (listed := _listed(record, spans_in)) is None:
        return Tagged(words, None)
    starts, ends = [start for start, _ in bounds], [end for _, end in bounds]
    tags: list[str | None] = ["O"] * len(words)
    spans, moved, dropped, inside_words = [], 0, 0, 0
    for start, end, label, spelled in (_span(spans_in, each) for each in listed):
        if spelled and spelled.split() != text[start:end].split():
            # Label Studio has counted an emoji as two characters, and CRLF as one.
            if (found := nearest(text, spelled, max(0, start))) is None:
                dropped += 1
                continue
            start, end, moved = found, found + len(spelled), moved + 1
        if not 0 <= start <= end <= len(text):
            problem = f"expected a span inside the text's {len(text):,} characters, got {start} to {end}"
            raise BadRecord(f"field {excerpt(spans_in)}: {problem}")
        spans.append((start, end, label))
    for start, end, label in sorted(dict.fromkeys(spans), key=lambda span: (span[0] - span[1], span[0])):
        first, stop = bisect_right(ends, start), bisect_left(starts, end)
        if first >= stop or start == end or any(tags[at] != "O" for at in range(first, stop)):
            dropped += 1
        else:
            tags[first:stop] = [f"B-{label}", *[f"I-{label}"] * (stop - first - 1)]
            inside_words += starts[first] < start or end < ends[stop - 1]
    return Tagged(words, tags, moved, dropped, inside_words)


def _given_bounds(record: Record, text: str) -> list[tuple[int, int]]:
    """spaCy and Prodigy export their own tokens."""
    tokens = record.get("tokens")
    if not (isinstance(tokens, list) and all(isinstance(token, dict) for token in tokens)):
        return []
    bounds = [
        (character_number("tokens", each.get("start")), character_number("tokens", each.get("end"))) for each in tokens
    ]
    edges = [0, *(edge for pair in bounds for edge in pair), len(text)]
    if edges != sorted(edges):
        raise wrong_type("tokens", "tokens in the text's order, and inside it", tokens)
    return [(start, end) for start, end in bounds if not is_blank(text[start:end])]


def _listed(record: Record, field: str) -> list[Any] | None:
    """None for a text that nobody has labelled."""
    value = lookup(record, field)
    if record.get("answer") in ("reject", "ignore"):  # Prodigy's verdicts.
        return None
    if value is MISSING or value is None:
        # Label Studio's short form, and Prodigy, leave the field out where there is no span.
        return [] if record.get("annotation_id") or record.get("answer") == "accept" else None
    if not isinstance(value, list):
        raise wrong_type(field, "a list of spans", value, f"Name the right field with {flag('tag_column')}")
    if not all(isinstance(each, dict) and "result" in each for each in value) or not (value or "data" in record):
        return value
    if not (done := [each for each in value if not each.get("was_cancelled")]):
        return None
    results = next((each for each in done if each.get("ground_truth")), done[0])["result"]
    if not (isinstance(results, list) and all(isinstance(each, dict) for each in results)):
        raise wrong_type(field, "Label Studio's results", results)
    return [each.get("value") for each in results if each.get("type", "labels") == "labels"]


def _span(field: str, span: Any) -> tuple[int, int, str, str | None]:
    """Its start, end and label, and its text if it tells that."""
    start = end = label = spelled = None
    if isinstance(span, list) and len(span) == 3:
        start, end, label = span
    elif isinstance(span, dict):
        start, end = (span.get(edge, span.get(f"{edge}_offset")) for edge in ("start", "end"))
        label = next((span[key] for key in ("label", "labels", "type", "entity") if span.get(key) is not None), None)
        label, spelled = label[0] if isinstance(label, list) and len(label) == 1 else label, span.get("text")
    if start is None or end is None or label in (None, "") or isinstance(label, list):
        raise wrong_type(field, "a span with a start, an end and one label", span)
    spelled = spelled if isinstance(spelled, str) else None
    return character_number(field, start), character_number(field, end), class_name(field, label, False), spelled

"""Text with labelled spans of characters, as annotation tools export it, turned into words with BIO tags."""

import contextlib
import re
import unicodedata
from bisect import bisect_left, bisect_right
from typing import Any, Literal, NamedTuple

from silo.encode.wordcap import WRITTEN_WITHOUT_SPACES
from silo.phrases import excerpt, flag
from silo.sources.base import BadRecord, Record
from silo.tasks.fields import MISSING, character_number, is_blank, lookup, nearest, text_field, wrong_type
from silo.tasks.labelling.labels import class_name

TEXT_FIELDS = ("text", "data.text", "1")
"""The fields that may hold the text. The second is Label Studio's, and the third is the start of a spaCy pair."""
SPAN_FIELDS = ("entities", "ents", "spans", "annotations", "label", "labels", "ner", "2.entities")
_WORD = re.compile(r"w[wm]*|[sm]m*")
_WIDE = re.compile("[\U00010000-\U0010ffff]")
BYTES_A_CHARACTER = 64
"""The most memory that it takes, for each character, to divide a text into words."""

Units = Literal["characters", "utf-16"]
_Span = tuple[int, int, str, str | None]


class _Kinds(dict[int, str]):
    """A table for `str.translate` that maps each character to its kind.

    "w" is part of a word, "m" a mark, "s" a sign that stands alone, and " " a space.
    """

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
    """Names the field of spans: the first that has any, or else the first that is a list."""
    lists = [(name, value) for name in SPAN_FIELDS for each in records if isinstance(value := lookup(each, name), list)]
    with_spans = (name for name, value in lists if value and isinstance(value[0], dict | list))
    return next(with_spans, next((name for name, value in lists if not value), None))


def tagged_words(record: Record, text_in: str, spans_in: str | None, units: Units | None, own_tokens: bool) -> Tagged:
    text = text_field(record, text_in, "word_column")
    bounds = (own_tokens and _given_bounds(record, text)) or _word_bounds(text)
    words = [text[start:end] for start, end in bounds]
    if spans_in is None or (listed := _listed(record, spans_in)) is None:
        return Tagged(words, None)
    given = [_span(spans_in, each) for each in listed]
    if units is None and len(fitting := _units_that_fit(record, text, given)) != 1:
        raise BadRecord(
            f"field {excerpt(spans_in)}: the text has an emoji or the like, and its offsets may count that as one "
            f"character or as two. Pass {flag('offsets', 'characters')}, as Python counts, or "
            f"{flag('offsets', 'utf-16')}, as JavaScript and doccano do",
            fatal=True,
        )
    starts, ends = [start for start, _ in bounds], [end for _, end in bounds]
    tags: list[str | None] = ["O"] * len(words)
    spans, moved, dropped, inside_words = [], 0, 0, 0
    for start, end, label, spelled in _from_utf16(text, given) if (units or fitting[0]) == "utf-16" else given:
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


def units_of(records: list[Record], text_in: str, spans_in: str) -> Units | None:
    """Tells what the offsets count, if some records fit only one way and none only the other."""
    found: set[Units] = set()
    for record in records:
        with contextlib.suppress(BadRecord):  # A worker meets it again, and knows its line.
            text = text_field(record, text_in, "word_column")
            given = [_span(spans_in, each) for each in _listed(record, spans_in) or ()]
            if _depends_on_units(record, text, given) and len(fitting := _units_that_fit(record, text, given)) == 1:
                found.update(fitting)
    return found.pop() if len(found) == 1 else None


def _word_bounds(text: str) -> list[tuple[int, int]]:
    return [found.span() for found in _WORD.finditer(text.translate(_KINDS))]


def _depends_on_units(record: Record, text: str, spans: list[_Span]) -> bool:
    """Tells whether it matters what the offsets count.

    A span that has its text is found by that, and spaCy's and Prodigy's tokens count characters.
    """
    wide = None if text.isascii() or isinstance(record.get("tokens"), list) else _WIDE.search(text)
    return wide is not None and any(end > wide.start() and not spelled for _, end, _, spelled in spans)


def _units_that_fit(record: Record, text: str, spans: list[_Span]) -> list[Units]:
    """Lists the ways of counting under which every span starts and ends with a word."""
    if not _depends_on_units(record, text, spans):
        return ["characters"]
    starts, ends = map(set, zip(*_word_bounds(text), strict=True))
    readings: dict[Units, list[_Span]] = {"characters": spans, "utf-16": _from_utf16(text, spans)}
    return [units for units, own in readings.items() if all(span[0] in starts and span[1] in ends for span in own)]


def _from_utf16(text: str, spans: list[_Span]) -> list[_Span]:
    # Where each wide character ends, in UTF-16 units.
    ends = [found.end() + count for count, found in enumerate(_WIDE.finditer(text), 1)]
    return [
        (start - bisect_right(ends, start), end - bisect_right(ends, end), label, spelled)
        for start, end, label, spelled in spans
    ]


def _given_bounds(record: Record, text: str) -> list[tuple[int, int]]:
    """Gives the start and the end of each token that spaCy or Prodigy has exported, or [] if the record has none."""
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
    """Gives a record's spans, or None for a text that nobody has labelled."""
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


def _span(field: str, span: Any) -> _Span:
    """Reads a span's start, end and label, and its text if it has that."""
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

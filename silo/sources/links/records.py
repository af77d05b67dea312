"""Links in records with named fields: a table with a header, JSON or Parquet."""

import math
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from silo.errors import InputError
from silo.phrases import excerpt, flag, listing
from silo.sources.base import BadRecord, Expectation, Record
from silo.sources.ids import PASSAGE_IDS, QUERY_IDS, id_hashes, id_text
from silo.sources.inputs import Input
from silo.sources.links.base import LISTED_NEGATIVE, Kind, Links
from silo.sources.options import MAX_RECORD_BYTES
from silo.sources.read import parsed_records, place

_VALUES = ("score", "relevance", "rel", "grade", "label")
_POSITIVES = ("pos", "positive", "positives", "positive_id", "positive_ids", "pos_id", "pos_ids")
_NEGATIVES = ("neg", "negative", "negatives", "negative_id", "negative_ids", "neg_id", "neg_ids")
_LINKS_AT_ONCE = 2**15
WANTED = Expectation(
    shape="table",
    required=tuple((name,) for name in QUERY_IDS),
    optional=(*PASSAGE_IDS, *_VALUES, "rank", *_POSITIVES, *_NEGATIVES),
    open_ended=True,
)

_Link = tuple[Any, Any, float]


def links_in_records(source: Input, kind: Kind) -> Iterator[Links]:
    found = _checked_links(source, kind)
    while some := list(islice(found, _LINKS_AT_ONCE)):
        lines, queries, passages, values = zip(*some, strict=True)

        def place_of(link: int, lines: Any = lines, passages: Any = passages) -> tuple[str, str]:
            return place(source.name, source.format, lines[link]), passages[link]

        yield Links(id_hashes(queries), id_hashes(passages), np.array(values, np.float32), place_of)


def _checked_links(source: Input, kind: Kind) -> Iterator[tuple[int, str, str, float]]:
    for before, line, record in parsed_records(source, MAX_RECORD_BYTES.default):
        try:
            if isinstance(record, BadRecord):
                raise record
            for query, passage, value in _links_of(record, kind):
                yield before + line, _id(query), _id(passage), value
        except BadRecord as bad:
            raise InputError(f"{place(source.name, source.format, before + line)}: {bad.problem}.") from None


def _links_of(record: Record, kind: Kind) -> Iterator[_Link]:
    query, passage, positives, negatives = (
        next((name for name in names if name in record), None)
        for names in (QUERY_IDS, PASSAGE_IDS, _POSITIVES, _NEGATIVES)
    )
    if query and passage and kind != "triples":
        yield record[query], record[passage], _value(record, kind)
    elif query and positives and kind in ("qrels", "triples"):
        yield from ((record[query], each, 1) for each in _listed(record[positives]))
        yield from ((record[query], each, LISTED_NEGATIVE) for each in _listed(record.get(negatives or "")))
    elif not query and all(isinstance(own, dict) for own in record.values()):  # As pytrec_eval takes them.
        yield from ((query, each, _number(each, value)) for query, own in record.items() for each, value in own.items())
    else:
        second = "positive_id" if kind == "triples" else "corpus-id"
        expected = f"fields such as 'query-id' and {second!r} for {flag(kind)}"
        raise BadRecord(f"expected {expected}, found {listing(record)}. Rename them")


def _value(record: Record, kind: Kind) -> float:
    if name := next((name for name in _VALUES if name in record), None):
        return _number(name, record[name])
    if kind == "run" and "rank" in record:
        return -_number("rank", record["rank"])
    # A further field may hold the grades, and then not every line names a positive.
    others = record.keys() - {*QUERY_IDS, *PASSAGE_IDS, "iteration"}
    if kind == "scores" or (kind == "qrels" and others):
        raise BadRecord(f"expected the field 'score', found {listing(record)}. Rename the one that has it")
    return 1


def _listed(value: Any) -> list[Any]:
    """Reads one id, a list of them, or a list for each system that has mined them."""
    if isinstance(value, dict):
        return [each for own in value.values() for each in _listed(own)]
    return value if isinstance(value, list) else [] if value in (None, "") else [value]


def _id(value: Any) -> str:
    if (text := id_text(value)) is None:
        raise BadRecord(f"expected an id, got {excerpt(value)}. Mend or remove the record")
    return text


def _number(name: str, value: Any) -> float:
    try:
        if math.isfinite(number := float(value)):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise BadRecord(f"field {excerpt(name)}: expected a number, got {excerpt(value)}. Mend or remove the record")

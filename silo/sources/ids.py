"""The ids of questions and passages: the fields that have them, and the hashes by which they are joined."""

from collections.abc import Sequence
from typing import Any

from silo import text_loops
from silo.arrays import Array
from silo.lazy import np
from silo.texts import Texts

QUERY_IDS = ("query-id", "query_id", "qid", "q_id", "question_id")
PASSAGE_IDS = ("corpus-id", "corpus_id", "doc_id", "docid", "document_id", "pid", "passage_id", "docno")
OWN_IDS = ("_id", "id")
"""What a record calls its own id."""


def id_text(value: Any) -> str | None:
    """Spells an id, so that JSON's 7 is a table's "7". It gives None for a value that is no id."""
    if isinstance(value, str):
        return value.strip() or None
    is_whole = type(value) is int or (type(value) is float and value.is_integer() and abs(value) < 2**53)
    return str(int(value)) if is_whole else None


def id_hashes(ids: Sequence[str]) -> Array:
    packed = Texts.of_encoded([each.encode(errors="backslashreplace") for each in ids])
    bounds = np.asarray(packed.bounds)
    return hashes_in(packed.data, bounds[:-1], bounds[1:])


def hashes_in(data: Any, starts: Array, ends: Array) -> Array:
    """Does what `id_hashes` does, for ids that are ranges of UTF-8."""
    starts, ends = np.ascontiguousarray(starts, np.int64), np.ascontiguousarray(ends, np.int64)
    return np.frombuffer(text_loops.hash_ranges(data, starts, ends), np.uint64)

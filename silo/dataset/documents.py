"""Rows as documents for a language model, each ended by the end-of-text token."""

from collections.abc import Iterator

import numpy as np

from silo.arrays import Array, Ragged, Segments, join
from silo.dataset.tables import StoredRows, tables
from silo.dataset.view import View
from silo.errors import DatasetError
from silo.phrases import flag
from silo.store.manifest import Manifest

_IDS_OF_AN_ENDING = 3
"""A chat template may write a line end after the token, and a tokenizer may put a space before that."""


def end_token(view: View, remedy: str) -> int:
    if (eos := (facts := view.manifest.tokenizers[0]).special_ids["eos"]) is None:
        named = flag("special", {"eos": "TOKEN"})
        raise DatasetError(f"the tokenizer {facts.name} has no end-of-text token. Prepare with {named}, or {remedy}.")
    return eos


def with_ends(view: View, columns: list[str]) -> Iterator[tuple[StoredRows, Array]]:
    """Also whether each row is the last of its document, which only the row after it can tell."""
    found = tables(view, columns)
    following = next(found, None)
    while rows := following:
        following = next(found, None)
        is_last = np.diff(rows.records, append=following.records[0] if following else -1) != 0
        yield rows, is_last | (not view.has_windows or is_chat(view))


def length_if_cut(manifest: Manifest) -> int:
    """Gives the length of a row that has lost its end, or -1 if none has."""
    has_cut_ends = manifest.preparation.truncated and not manifest.tokenizers[0].keeps_end
    return manifest.provenance.recipe.options["max_length"] if has_cut_ends else -1


def is_chat(view: View) -> bool:
    """Tells whether each row is a whole conversation, and not a window of a text."""
    return view.manifest.provenance.recipe.chat is not None


def ended(view: View, ids: Ragged, is_last: Array, eos: int) -> Ragged:
    """Ends each document with the token, unless it is there."""
    lacks = is_last.copy()
    for back in range(1, 1 + (_IDS_OF_AN_ENDING if is_chat(view) else 1)):
        filled = ids.lengths >= back
        lacks[filled] &= ids.values[ids.offsets[1:][filled] - back] != eos
    end = Segments(np.array([eos]), np.zeros(len(ids), np.int64), lacks.astype(np.int64))
    return join([ids.segments(), end], ids.values.dtype) if lacks.any() else ids

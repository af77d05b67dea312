"""Encodes with `tokenizers` itself, in calls small enough to stay inside the plan."""

from collections.abc import Callable, Sequence

import numpy as np

from silo.encode.backend import Backend
from silo.encode.config import AddedToken
from silo.encode.ragged import Array, Ragged, concatenate, offsets_of, runs_within
from silo.errors import TokenizerError

CALL_CHARACTERS = 32_000
_FEW_WORDS = 16
_PER_TEXT = 4  # An Encoding object weighs as much as this many characters do.


class PlainEncoder:
    def __init__(self, backend: Backend, checkpoint: Callable[[int], None], separator: AddedToken | None) -> None:
        """`checkpoint` is told before each call how much more memory than usual it takes, and may raise."""
        self._backend = backend
        self._separator = separator
        self._checkpoint = checkpoint

    def encode(self, texts: Sequence[str]) -> Ragged:
        runs = runs_within(character_counts(texts) + _PER_TEXT, CALL_CHARACTERS)
        return concatenate([self._call(texts[run]) for run in runs], np.uint32)

    def encode_words(self, words: Sequence[str]) -> Ragged:
        """The same ids as `encode`, two or three times as fast for many short texts."""
        if self._separator is None or len(words) < _FEW_WORDS:
            return self.encode(words)
        separator, parts = self._separator, []
        for run in runs_within(character_counts(words) + len(separator.content), CALL_CHARACTERS // 4):
            group = words[run]
            if len(group) > 1:
                ids = self._call([separator.content.join(group)]).values
                is_separator = ids == separator.id
                places = np.flatnonzero(is_separator)
                # Any other count means that a word holds the separator, or has spoilt one.
                if len(places) == len(group) - 1:
                    lengths = np.diff(places, prepend=-1, append=len(ids)) - 1
                    parts.append(Ragged(ids[~is_separator], offsets_of(lengths)))
                    continue
            parts.append(self._call(group))
        return concatenate(parts, np.uint32)

    def _call(self, texts: Sequence[str]) -> Ragged:
        self._checkpoint(self._backend.memory_to_encode(texts[0]) if len(texts[0]) > 2 * CALL_CHARACTERS else 0)
        try:
            return self._backend.encode(texts)
        except BaseException as error:
            # The library raises bare Exceptions, and a Rust panic is not even one of those.
            if type(error) not in (Exception, ValueError) and type(error).__name__ != "PanicException":
                raise
            raise EncodingFailed(f"the tokenizer failed on this text: {error}") from error


class EncodingFailed(TokenizerError):
    """`tokenizers` refused some text of a call."""


def character_counts(texts: Sequence[str]) -> Array:
    return np.fromiter(map(len, texts), np.int64, len(texts))

"""Encodes with `tokenizers` itself, in calls small enough to stay inside the plan."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from silo.arrays import Array, Ragged, apply_template, concatenate, join, offsets_of, runs_within, type_ids
from silo.encode.backend import COMPILES, Backend
from silo.encode.cuts import Rule, holds
from silo.encode.spec import Checkpoint, EncodingFailed, TokenizerSpec
from silo.errors import TokenizerError
from silo.texts import Texts

CALL_CHARACTERS = 32_000
_FEW_WORDS = 16
_PER_TEXT = 4  # An Encoding object weighs as much as this many characters do.


class ReferenceEncoder:
    def __init__(
        self,
        spec: TokenizerSpec,
        source: Path | bytes,
        owns_process: bool,
        specials_as_text: bool,
        checkpoint: Checkpoint,
    ) -> None:
        self._spec, self._checkpoint, self._dtype = spec, checkpoint, np.dtype(spec.facts.dtype)
        self._backend = Backend(source, spec, owns_process, specials_as_text)
        self._separator = None if specials_as_text else spec.cuts.separator
        self._check_templates()
        self._rules: list[Rule] = []
        """The rules for cutting text that have passed their trial, from the coarsest to the finest."""
        for rule in (spec.cuts.spaces, spec.cuts.fine):
            if not holds(rule, lambda texts: self._encode_short(texts).values.tolist()):
                break
            self._rules.append(rule)

    def encode(self, texts: Texts) -> Ragged:
        sizes = np.diff(texts.bounds)
        parts = [
            self._encode_long(texts[run]) if sizes[run.start] > CALL_CHARACTERS else self._encode_short([*texts[run]])
            for run in runs_within(sizes + _PER_TEXT, CALL_CHARACTERS)
        ]
        return concatenate(parts, self._dtype)

    def encode_words(self, texts: Texts) -> Ragged:
        """Encodes as `encode` does, and several times as fast for many short texts that repeat."""
        if self._separator is None or len(texts) < _FEW_WORDS or np.diff(texts.bounds).max() > CALL_CHARACTERS:
            return self.encode(texts)
        numbers: dict[str, int] = {}
        order = np.array([numbers.setdefault(word, len(numbers)) for word in texts], np.int64)
        words, sizes = list(numbers), np.fromiter(map(len, numbers), np.int64) + len(self._separator.content)
        distinct = concatenate([self._joined(words[run]) for run in runs_within(sizes, CALL_CHARACTERS // 4)], "u4")
        return join([distinct.segments().take(order)], self._dtype)

    def encode_with_offsets(self, texts: Texts) -> tuple[Ragged, Array]:
        if COMPILES:
            raise TokenizerError(
                f"{self._spec.facts.name}: this needs the offsets of tokens, which tokenizers 1.0 does not give. "
                "Run: pip install 'tokenizers<0.24'"
            )
        ids, offsets = [], [np.empty(0, np.uint32)]
        for text in texts:
            with self._calling(text):
                encoding = self._backend.encode_one(text)
            ids.append(Ragged(np.array(encoding.ids, self._dtype), offsets_of([len(encoding)])))
            offsets.append(np.fromiter(chain.from_iterable(encoding.offsets), np.uint32))
        return concatenate(ids, self._dtype), np.concatenate(offsets).reshape(-1, 2)

    def set_cache_bytes(self, budget: int) -> None:
        """Does nothing, since this encoder has no cache of its own."""

    def cache_bytes(self) -> int:
        return 0

    def memory_for(self, size: int, unspaced: int, is_ascii: bool) -> int:
        """Gives the most memory that encoding a text of `size` bytes takes, apart from its ids.

        No run of the text without a space is longer than `unspaced`.
        """
        is_cut = bool(self._rules) and not self._rules[0].guards
        longest = unspaced if is_cut else size
        return 4 * size + self._backend.memory_for(longest, longest)

    def _encode_long(self, one: Texts) -> Ragged:
        self._checkpoint(4 * one.size)
        parts, held = [], 0
        for piece in self._slices(one[0]):
            self._checkpoint(held)
            parts.append(self._encode_short([piece]).values.astype(self._dtype))
            held += parts[-1].nbytes
        return Ragged(np.concatenate(parts), offsets_of([held // self._dtype.itemsize]))

    def _slices(self, text: str) -> Iterator[str]:
        pattern, start = re.compile("(?!)"), 0
        for rule in self._rules:
            if any(guard in text for guard in rule.guards):
                break
            pattern = rule.pattern()
        while cut := pattern.search(text, start + CALL_CHARACTERS - 1000):
            yield text[start : cut.start()]
            start = cut.start()
        yield text[start:]

    def _joined(self, words: list[str]) -> Ragged:
        """Encodes many words in one call, as one text with a special token between them."""
        assert self._separator is not None
        ids = self._encode_short([self._separator.content.join(words)]).values
        is_separator = ids == self._separator.id
        places = np.flatnonzero(is_separator)
        if len(places) != len(words) - 1:  # A word holds the separator, or has spoilt one.
            return self._encode_short(words)
        return Ragged(ids[~is_separator], offsets_of(np.diff(places, prepend=-1, append=len(ids)) - 1))

    def _encode_short(self, texts: Sequence[str]) -> Ragged:
        with self._calling(texts[0]):
            return self._backend.encode(texts)

    @contextlib.contextmanager
    def _calling(self, first: str) -> Iterator[None]:
        self._checkpoint(self._backend.memory_to_encode(first) if len(first) > 2 * CALL_CHARACTERS else 0)
        try:
            yield
        except BaseException as error:
            # The library raises bare Exceptions, and a Rust panic is not even one of those.
            if type(error) not in (Exception, ValueError) and type(error).__name__ != "PanicException":
                raise
            raise EncodingFailed(f"the tokenizer failed on this text: {error}") from error

    def _check_templates(self) -> None:
        facts, texts = self._spec.facts, ["a b", "c"]
        try:
            sides = [self._encode_short([text]).segments() for text in texts]
        except TokenizerError:
            return  # A vocabulary without these letters and without an unknown token.
        for template, count in zip(self._spec.templates, (1, 2), strict=True):
            ours = apply_template(template, sides[:count]).values, type_ids(template, sides[:count]).values
            if tuple(part.tolist() for part in ours) != self._backend.encode_with_template(*texts[:count]):
                raise TokenizerError(f"{facts.name}: its post-processor is not supported. Use a TemplateProcessing.")

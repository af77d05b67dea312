"""Texts to ids, through the word cache where the tokenizer allows it."""

import importlib
import importlib.util
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from silo.encode.backend import Backend
from silo.encode.config import TokenizerConfig, read_config
from silo.encode.cuts import NOT_COMPILED, Rule
from silo.encode.plain import CALL_CHARACTERS, PlainEncoder, character_counts
from silo.encode.ragged import Ragged, apply_template, concatenate, join, offsets_of, runs_within, sum_groups, type_ids
from silo.encode.spec import TokenizerSpec
from silo.encode.speller import Speller, find_speller
from silo.encode.wordcap import Encoded, cap_words
from silo.errors import TokenizerError

if TYPE_CHECKING:
    from silo.encode._kernel import Cache

LONG_TEXT_CHARACTERS = 600_000
KERNEL_CALL_CHARACTERS = 1_500_000  # An ordinary chunk in one call.
WHOLE, SPACES, FINE = range(3)
_NO_LIMIT = 2**31 - 1

_PROBE = (
    "Rain, rain\ngo away.\n\nDon't  re-run\tit:\r\n1. x=(a+b)*22 \x0b y\x0cz \u00a0 é e\u0301 <\u0338 ΟΔΟΣ. "
    "中文，a中b かな “q” 🙂 end_ \n"
)


class Encoder:
    def __init__(
        self,
        spec: TokenizerSpec,
        source: Path | bytes,
        *,
        owns_process: bool = False,
        max_word_pieces: int = 0,
        checkpoint: Callable[[int], None] = lambda extra_bytes: None,
    ) -> None:
        self.facts = spec.facts
        self.byte_level, self.added_tokens = spec.byte_level, spec.added_tokens
        self._dtype = np.dtype(spec.facts.dtype)
        self._cap = 0  # Until the trials below are over.
        self.checkpoint = checkpoint
        kernel = None if _kernel_obstacle(spec.cuts.spaces) else importlib.import_module("silo.encode._kernel")
        # First, so that the memory it takes for a moment is free again when the tokenizer loads.
        speller = find_speller(_config_of(spec, source), kernel) if kernel else None
        backend = Backend(source, spec, owns_process)
        self._plain = PlainEncoder(backend, checkpoint, spec.cuts.separator)
        self._check_templates(backend)
        spaces = spec.cuts.spaces if self._holds(spec.cuts.spaces) else Rule()
        # A capped word must reach the cap in one piece.
        fine = spec.cuts.fine if spaces.pairs and not max_word_pieces and self._holds(spec.cuts.fine) else spaces
        self._rules = (Rule(), spaces, fine)
        self._patterns = [rule.pattern() for rule in self._rules]
        self._guards = [(SPACES, _Guards(fine.guards)), (WHOLE, _Guards(spaces.guards))]
        self.slow_because = _kernel_obstacle(spaces)
        self._cache: Cache | None = None
        if kernel and not self.slow_because:
            self._cache = kernel.Cache(b"".join(rule.tables() for rule in self._rules))
            if speller:
                self._use_speller(speller, max_word_pieces or _NO_LIMIT)
        self._cap = max_word_pieces

    def set_cache_bytes(self, budget: int) -> None:
        if self._cache:
            self._cache.set_budget(budget)

    def cache_bytes(self) -> int:
        return self._cache.held_bytes() if self._cache else 0

    def encode(self, texts: list[str]) -> Encoded:
        """Each text's ids without special tokens, in the stored dtype."""
        levels = bytearray([FINE]) * len(texts)
        for level, guards in self._guards:
            for number in guards.holders(texts):
                levels[number] = level
        sizes = character_counts(texts)
        most, together = (LONG_TEXT_CHARACTERS, KERNEL_CALL_CHARACTERS) if self._cache else (CALL_CHARACTERS,) * 2
        parts = [
            self._encode_long(texts[run.start], levels[run.start])
            if sizes[run.start] > most
            else self._encode_short(texts[run], bytes(levels[run]))
            for run in runs_within(np.where(sizes > most, together + 1, sizes), together)
        ]
        return self._concatenate(parts or [self._without_cache([], b"")])

    def _encode_short(self, texts: list[str], levels: bytes) -> Encoded:
        return self._through_cache(texts, levels) if self._cache else self._without_cache(texts, levels)

    def _encode_long(self, text: str, level: int) -> Encoded:
        parts, held = [], 0
        for piece in self._slices(text, level):
            # The kernel copies a piece several times over before `tokenizers` sees it.
            self.checkpoint(held + (16 * len(piece) if len(piece) > LONG_TEXT_CHARACTERS else 0))
            parts.append(self._encode_short([piece], bytes([level])))
            held += parts[-1].ids.values.nbytes
        return _regroup(self._concatenate(parts), np.array([0, len(parts)]))

    def _concatenate(self, parts: list[Encoded]) -> Encoded:
        if len(parts) == 1:
            return parts[0]
        return Encoded(
            concatenate([part.ids for part in parts], self._dtype),
            np.concatenate([part.capped_words for part in parts]),
            np.concatenate([part.capped_tokens for part in parts]),
        )

    def _slices(self, text: str, level: int) -> Iterator[str]:
        start = 0
        while cut := self._patterns[level].search(text, start + CALL_CHARACTERS - 1000):
            yield text[start : cut.start()]
            start = cut.start()
        yield text[start:]

    def _through_cache(self, texts: list[str], levels: bytes) -> Encoded:
        assert self._cache is not None
        self.checkpoint(0)
        answers: list[Encoded] = []

        def resolve(words: list[str]) -> tuple[bytes, bytes, bytes]:
            answers.append(unseen := self._encode_words(words))
            # A capped word is never remembered, so that each time it comes it leaves a hole and is counted.
            return unseen.ids.values.tobytes(), unseen.ids.offsets.tobytes(), (unseen.capped_words == 0).tobytes()

        ids, offsets, holes = self._cache.encode(texts, levels, resolve, self._dtype.itemsize)
        result = Encoded.uncapped(Ragged(np.frombuffer(ids, self._dtype), np.frombuffer(offsets, np.int64)))
        if answers[0].capped_words.any():
            text, word = np.frombuffer(holes, np.uint32).reshape(-1, 2).T
            np.add.at(result.capped_words, text, answers[0].capped_words[word])
            np.add.at(result.capped_tokens, text, answers[0].capped_tokens[word])
        return result

    def _without_cache(self, texts: list[str], levels: bytes) -> Encoded:
        if not self._cap:
            return Encoded.uncapped(concatenate([self._plain.encode(texts)], self._dtype))
        # The kernel's own cuts, so that the cap is given the same words on both paths.
        words = [self._patterns[level].split(text) for text, level in zip(texts, levels, strict=True)]
        numbers: dict[str, int] = {}
        order = np.array([numbers.setdefault(word, len(numbers)) for text in words for word in text], np.int64)
        distinct = self._encode_words(list(numbers))
        ids = join([distinct.ids.segments().take(order)], self._dtype)
        each = Encoded(ids, distinct.capped_words[order], distinct.capped_tokens[order])
        return _regroup(each, offsets_of([len(text) for text in words]))

    def _encode_words(self, words: list[str]) -> Encoded:
        ids = self._plain.encode_words(words)
        return cap_words(self._plain, words, ids, self._cap) if self._cap else Encoded.uncapped(ids)

    def _holds(self, rule: Rule) -> bool:
        """Tries the rule, for what the configuration does not show: a compiled normalizer's table, say."""
        words = rule.pattern().split(_PROBE)
        words = [word[1:] if rule.drops_space and word[0] == " " else word for word in words]
        try:
            return np.array_equal(self._plain.encode(words).values, self._plain.encode([_PROBE]).values)
        except TokenizerError:
            return False

    def _use_speller(self, speller: Speller, most_ids: int) -> None:
        cache = self._cache
        assert cache is not None

        def agrees(leads: bytes, words: list[str]) -> bool:
            cache.use_speller(speller.vocabulary, leads, _NO_LIMIT)
            try:
                ours, theirs = self._through_cache(words, bytes(len(words))).ids, self._plain.encode(words)
            except TokenizerError:
                return False
            return np.array_equal(ours.values, theirs.values) and np.array_equal(ours.offsets, theirs.offsets)

        cache.use_speller(speller.vocabulary, speller.lead_bytes(agrees), min(most_ids, _NO_LIMIT))

    def _check_templates(self, backend: Backend) -> None:
        texts = ["a b", "c"]
        try:
            sides = [self._plain.encode([text]).segments() for text in texts]
        except TokenizerError:
            return  # A vocabulary without these letters and without an unknown token.
        for template, count in ((self.facts.single, 1), (self.facts.pair, 2)):
            ours = apply_template(template, sides[:count]).values, type_ids(template, sides[:count]).values
            if tuple(part.tolist() for part in ours) != backend.encode_with_template(*texts[:count]):
                raise TokenizerError(
                    f"{self.facts.name}: its post-processor is not supported. Use a TemplateProcessing."
                )


class _Guards:
    """Finds the texts that hold any of some strings."""

    def __init__(self, strings: tuple[str, ...]) -> None:
        self._pattern = re.compile("|".join(map(re.escape, strings)))
        self._initials = {string[:1] for string in strings}

    def holders(self, texts: list[str]) -> set[int]:
        search = self._pattern.search
        # `in` with one character runs at memchr's speed, and rules out nearly every text.
        initials = self._initials if len(self._initials) <= 8 else {""}
        return {number for first in initials for number, text in enumerate(texts) if first in text and search(text)}


def _config_of(spec: TokenizerSpec, source: Path | bytes) -> TokenizerConfig:
    return read_config(spec.facts.name, source.read_bytes() if isinstance(source, Path) else source)


def _regroup(parts: Encoded, groups: np.ndarray) -> Encoded:
    ids = Ragged(parts.ids.values, parts.ids.offsets[groups])
    return Encoded(ids, sum_groups(parts.capped_words, groups), sum_groups(parts.capped_tokens, groups))


def _kernel_obstacle(spaces: Rule) -> str | None:
    if os.environ.get("SILO_KERNEL") == "0":
        return "SILO_KERNEL=0 is set"
    if not spaces.pairs:
        return "no place is known where this tokenizer's input can be cut safely"
    if importlib.util.find_spec("silo.encode._kernel") is None:
        return NOT_COMPILED
    return None

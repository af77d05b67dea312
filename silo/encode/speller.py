"""Which words the kernel may spell out by itself (speller.h), decided from the tokenizer's configuration."""

import re
import string
from collections.abc import Callable
from itertools import chain
from types import ModuleType
from typing import NamedTuple

import msgspec
import numpy as np

from silo.encode.config import AddedToken, TokenizerConfig, steps

_WORDPIECE, _BPE, _UNIGRAM = range(3)
LEADS = ("", " ", "\n")
"""What a plain word may start with, before its letters."""
DECLINE = "\xff"
_LONGEST = 48
_TRIAL_WORDS = "the The THE unbelievably McTavish zzzqqxj aaaaaaa Mississippi tokenization I a thereinafter".split()  # noqa: SIM905


class Speller(NamedTuple):
    vocabulary: object
    letters: str
    leads: tuple[str, str, str]
    """What the model sees in place of each of LEADS."""

    def lead_bytes(self, agrees: Callable[[bytes, list[str]], bool]) -> bytes:
        """The leads for the kernel, less those with which trial words do not get the tokenizer's ids."""
        leads = "".join(lead or "\0" for lead in self.leads).encode("latin-1")
        # A normalizer's compiled table does not show in the configuration, so each letter is tried.
        words = [*self.letters, *_TRIAL_WORDS]
        holds = [agrees(leads, [lead + word for word in words]) for lead in LEADS]
        return bytes(lead if held else 0xFF for lead, held in zip(leads, holds, strict=True))


class _Scored(msgspec.Struct, array_like=True, gc=False):
    piece: str
    score: float


def find_speller(config: TokenizerConfig, kernel: ModuleType) -> Speller | None:
    """Only for a tokenizer with safe cuts, since those vouch for its normalizers and its pattern."""
    try:
        return _find_speller(config, kernel)
    except (msgspec.DecodeError, OverflowError):
        return None  # `tokenizers` will say what is wrong with the file.


def _find_speller(config: TokenizerConfig, kernel: ModuleType) -> Speller | None:
    model, splitters = config.model, config.splitters()
    kinds = [step.get("type") for step in splitters]
    marks: dict[str, str] = {}
    merges = ""
    if model.is_unigram and kinds in (["Metaspace"], ["WhitespaceSplit", "Metaspace"]):
        scheme = splitters[-1].get(
            "prepend_scheme", "always" if splitters[-1].get("add_prefix_space", True) else "never"
        )
        if len(kinds) == 2:
            leads = (" ", " ", " ") if scheme == "always" else (DECLINE, DECLINE, DECLINE)
        else:
            leads = ("" if scheme == "never" else " ", " ", DECLINE)
        kind, letters = _UNIGRAM, string.ascii_letters + string.digits + string.punctuation
        # A real space is in no word that the model sees.
        marks = {" ": DECLINE, splitters[-1].get("replacement", "▁"): " "}
    elif len(model.merges) and kinds[-1] == "ByteLevel":
        if model.continuing_subword_prefix or model.end_of_word_suffix or set(kinds[:-1]) - {"Split", "Digits"}:
            return None
        adds_space = splitters[-1].get("add_prefix_space", True)
        leads = (" " if adds_space else "", " ", DECLINE if adds_space or model.ignore_merges else "\n")
        kind, letters, marks = _BPE, string.ascii_letters, {" ": DECLINE, "\n": DECLINE, "Ġ": " ", "Ċ": "\n"}
        merges = _merged_pieces(model.merges)
    elif model.continuing_subword_prefix == "##" and (model.max_input_chars_per_word or 0) >= _LONGEST:
        if kinds not in (["BertPreTokenizer"], ["Whitespace"], ["WhitespaceSplit"]):
            return None
        kind, letters, leads = _WORDPIECE, string.ascii_letters + string.digits, ("", "", "")
    else:
        return None

    reserved = list(config.added_tokens)
    if model.is_unigram:
        entries = msgspec.json.decode(model.vocab, type=list[_Scored])
        pieces, scores = [entry.piece for entry in entries], np.array([entry.score for entry in entries])
        ids = np.arange(len(pieces), dtype=np.uint32)
        if model.unk_id is not None:  # Where two stand side by side, they become one.
            reserved += [AddedToken(model.unk_id, piece) for piece in pieces[model.unk_id : model.unk_id + 1]]
        if not ((scores > -1e6) & (scores <= 0)).all():
            return None  # The margin that tells a tie is relative to a sum of one sign.
    else:
        vocabulary = msgspec.json.decode(model.vocab, type=dict[str, int])
        pieces, ids, scores = list(vocabulary), np.fromiter(vocabulary.values(), np.uint32), np.zeros(len(vocabulary))
    if not (letters := _outside(reserved, letters, has_normalizer=bool(steps(config.normalizer)))):
        return None
    lowers = any(step.get("type") == "Lowercase" or step.get("lowercase") for step in steps(config.normalizer))
    table = bytes(byte if chr(byte) in letters else 0 for byte in range(256))
    learned = kernel.new_speller(
        kind,
        table.lower() if lowers else table,
        _with_marks("\0".join([*pieces, ""]), marks),
        ids.tobytes(),
        scores.astype(np.float32).tobytes(),
        _with_marks(merges, marks),
        model.ignore_merges,
    )
    return learned and Speller(learned, letters, leads)


def _outside(tokens: list[AddedToken], letters: str, has_normalizer: bool) -> str:
    """As many of `letters` as can spell none of `tokens`. None at all if a token is an ordinary word."""
    for token in tokens:
        if token.normalized and has_normalizer and not re.fullmatch(r"[ -~]*", token.content):
            return ""  # It may match an ASCII spelling.
        content = token.content.strip() if token.content.strip() else token.content[1:]
        if set(content) <= set(letters):
            if not (sign := next((letter for letter in content if not letter.isalnum()), None)):
                return ""
            letters = letters.replace(sign, "")
    return letters


def _merged_pieces(merges: msgspec.Raw) -> str:
    """Left and right in turn, each ended by a zero. Files hold a merge as "left right" or as a list of two."""
    if bytes(memoryview(merges)[1:100]).lstrip().startswith(b'"'):
        return " ".join([*msgspec.json.decode(merges, type=list[str]), ""]).replace(" ", "\0")
    return "\0".join([*chain.from_iterable(msgspec.json.decode(merges, type=list[tuple[str, str]])), ""])


def _with_marks(pieces: str, marks: dict[str, str]) -> bytes:
    text = pieces.encode()
    for mark, meaning in marks.items():
        text = text.replace(mark.encode(), meaning.encode("latin-1"))
    return text

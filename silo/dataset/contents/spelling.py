"""The bytes that each id of a tokenizer stands for, so that stored rows can be read as text at the speed of C."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from silo import text_loops
from silo.arrays import Ragged, offsets_of
from silo.dataset.view import View
from silo.encode.config import TokenizerConfig, read_config
from silo.schema import TokenizerFacts
from silo.texts import Texts

_BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_BYTE_OF_CHARACTER = dict(enumerate(sorted(set(range(256)) - set(_PRINTABLE)), 256))
"""Maps the characters from U+0100 on to the bytes that do not print, which byte-level BPE spells with them."""


def pieces_of(view: View, facts: TokenizerFacts, *, as_words: bool = True) -> Ragged:
    """Gives the bytes of each id. The mark at a word's start is a space.

    `as_words` sets added tokens off with spaces, and makes a special or unknown one a space and not U+FFFD.
    """
    gap = b" " if as_words else "\ufffd".encode()
    path = view.tokenizer_file(view.manifest.tokenizers.index(facts))
    config = read_config(facts.name, path.read_bytes())
    own = config.pieces()
    config.renumber_added(own.get, len(own))
    spelling = _spelling(config, own)
    pieces = [b" "] * facts.vocab_size
    for piece, number in own.items():
        pieces[number] = spelling(piece)
    for token in config.added_tokens:
        if token.id < len(pieces):
            pieces[token.id] = gap if token.special else (f" {token.content} " if as_words else token.content).encode()
    for special in (*facts.control_ids, facts.special_ids["unk"]):
        if special is not None:
            pieces[special] = gap
    return Ragged(np.frombuffer(b"".join(pieces), np.uint8), offsets_of(list(map(len, pieces))))


def spelled(ids: Ragged, pieces: Ragged) -> Texts:
    """Joins the pieces of uint32 ids. Where ids were cut off, the result may end inside a character."""
    return Texts(*text_loops.spell(ids.values, np.ascontiguousarray(ids.offsets), pieces.values, pieces.offsets))


def unknown_id(facts: TokenizerFacts) -> int | None:
    """Gives the id that stands for unknown text, or None.

    A tokenizer that knows every byte often names its eos there.
    """
    ids = facts.special_ids
    return None if ids["unk"] in (ids["eos"], ids["bos"]) else ids["unk"]


def _spelling(config: TokenizerConfig, pieces: Iterable[str]) -> Callable[[str], bytes]:
    model = config.model
    is_byte_level = any(step.get("type") == "ByteLevel" for step in config.normalizers() + config.splitters())
    continuing = model.continuing_subword_prefix or ("##" if model.kind == "WordPiece" else "")
    ending = model.end_of_word_suffix
    marks_spaces = is_byte_level or ending or any(piece[:1] in ("▁", " ") for piece in pieces)

    def spell(piece: str) -> bytes:
        if model.byte_fallback and (byte := _BYTE_TOKEN.fullmatch(piece)):
            return bytes.fromhex(byte[1])
        if continuing and piece.startswith(continuing):
            piece = piece.removeprefix(continuing)
        elif continuing or not marks_spaces:
            piece = f" {piece}"
        if ending and piece.endswith(ending):
            piece = f"{piece.removesuffix(ending)} "
        if is_byte_level:
            return piece.translate(_BYTE_OF_CHARACTER).encode("latin-1", "replace")
        return piece.replace("▁", " ").encode()

    return spell

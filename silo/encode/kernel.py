"""Encodes with the C kernel, from a compiled tokenizer."""

import numpy as np

from silo.arrays import Array, Ragged
from silo.encode import _kernel
from silo.encode.program import Compiled
from silo.encode.spec import Checkpoint
from silo.texts import Texts

_GROWTH = 3
"""The most times that normalizing multiplies the size of a non-ASCII text, but for runs of a few rare ligatures."""


class KernelEncoder:
    def __init__(self, compiled: Compiled, dtype: str, specials_as_text: bool, checkpoint: Checkpoint) -> None:
        self._program, self._dtype, self._checkpoint = compiled.program, np.dtype(dtype), checkpoint
        self._kernel = _kernel.Kernel(compiled.program, compiled.tables.parts(), self._dtype.itemsize, specials_as_text)
        self.set_cache_bytes, self.cache_bytes = self._kernel.set_cache_bytes, self._kernel.cache_bytes

    def encode(self, texts: Texts) -> Ragged:
        return self._encode(texts, wants_offsets=False)[0]

    encode_words = encode

    def encode_with_offsets(self, texts: Texts) -> tuple[Ragged, Array]:
        return self._encode(texts, wants_offsets=True)

    def memory_for(self, size: int, unspaced: int, is_ascii: bool) -> int:
        """Gives the most memory that encoding a text of `size` bytes takes, apart from its ids.

        No run of the text without a space is longer than `unspaced`.
        """
        program = self._program
        growth = _GROWTH if program.normalizers and (not is_ascii or program.metaspace == " ") else 1
        copies = min(2, len(program.normalizers)) + (program.prefix in ("first", "segments"))
        origins = 4 * (copies + 1) if program.prefix == "first" and program.normalizers else 0
        # A piece is copied to mark its spaces, and Unigram notes a step for each of its bytes.
        is_cut = any(program.cut_rule) and program.splitters != [("unsplit_metaspace", 0, True)]
        piece = growth * unspaced if is_cut else _GROWTH * size
        per_piece_byte = (program.metaspace != " ") + 4 * (program.model.kind == "unigram")
        return ((copies + origins) * growth * size + per_piece_byte * piece) * 9 // 8

    def _encode(self, texts: Texts, wants_offsets: bool) -> tuple[Ragged, Array]:
        ids, bounds, offsets = self._kernel.encode(texts.data, texts.bounds, wants_offsets, self._checkpoint)
        ragged = Ragged(np.frombuffer(ids, self._dtype), np.frombuffer(bounds, np.int64))
        return ragged, np.frombuffer(offsets, np.uint32).reshape(-1, 2)

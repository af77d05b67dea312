"""Texts to ids: by the kernel where the tokenizer could be compiled, and otherwise by `tokenizers`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from silo.arrays import Array, Ragged, join
from silo.encode.program import Compiled
from silo.encode.spec import Checkpoint, TokenizerSpec
from silo.encode.spellings import Spellings
from silo.encode.wordcap import Encoded, WordCap
from silo.lazy import np
from silo.phrases import MIB
from silo.schema import Template
from silo.texts import Texts

if TYPE_CHECKING:
    from silo.encode.kernel import KernelEncoder
    from silo.encode.reference import ReferenceEncoder

_ORDINARY_BYTES = 4 * MIB
"""The memory that the plan allows for texts or ids anyway. Only more than this is worth a checkpoint."""


class Encoder:
    def __init__(
        self,
        spec: TokenizerSpec,
        source: Compiled | Path | bytes,
        *,
        owns_process: bool = False,
        max_word_pieces: int = 0,
        specials_as_text: bool = False,
        trims_frame: bool = False,
        checkpoint: Checkpoint = lambda extra_bytes: None,
    ) -> None:
        """Makes an encoder: the C kernel's if `source` is compiled, and otherwise one that calls `tokenizers`.

        With `specials_as_text`, a special token in a text is encoded as the characters that spell it.
        With `trims_frame`, a text loses the special tokens at its ends that the tokenizer puts there anyway.
        """
        self.facts, self.byte_level, self.added_tokens = spec.facts, spec.byte_level, spec.added_tokens
        self.spec, self.source, self.checkpoint = spec, source, checkpoint
        self.spellings, self._trims_frame = Spellings(spec), trims_frame
        self._inner: KernelEncoder | ReferenceEncoder
        if isinstance(source, Compiled):
            from silo.encode import kernel

            self._inner = kernel.KernelEncoder(source, spec.facts.dtype, specials_as_text, checkpoint)
        else:
            from silo.encode import reference

            self._inner = reference.ReferenceEncoder(spec, source, owns_process, specials_as_text, checkpoint)
        self._cap = WordCap(max_word_pieces, spec, self._inner.encode_words, checkpoint) if max_word_pieces else None
        self.set_cache_bytes, self.cache_bytes = self._inner.set_cache_bytes, self._inner.cache_bytes

    def pack(self, texts: Sequence[str]) -> Texts:
        if not isinstance(texts, Texts) and sum(map(len, texts)) > _ORDINARY_BYTES:
            self.checkpoint(sum(len(text) * (2 if text.isascii() else 7) for text in texts))
        return Texts.of(texts)

    def encode(self, texts: Sequence[str]) -> Encoded:
        """Encodes each text without special tokens around it, in the stored dtype."""
        packed = self.pack(texts)
        encoded = self._cap.encode(packed) if self._cap else Encoded.uncapped(self._inner.encode(packed))
        # The task copies them into rows.
        self.checkpoint(encoded.ids.values.nbytes if encoded.ids.values.nbytes > _ORDINARY_BYTES else 0)
        return encoded._replace(ids=_without_frame(encoded.ids, self.facts.single)) if self._trims_frame else encoded

    def encode_with_offsets(self, texts: Sequence[str]) -> tuple[Ragged, Array]:
        """Gives the ids, never capped, and for each the start and the end of its characters in its text."""
        return self._inner.encode_with_offsets(self.pack(texts))

    def memory_for(self, size: int, unspaced: int, is_ascii: bool) -> int:
        """Gives the most memory that it takes to encode `size` bytes and store their ids, at one id for each byte.

        No run of the text without a space is longer than `unspaced`.
        """
        id_copies = 5 if self._cap else 2.25
        id_bytes = 2 if self.facts.dtype == "uint16" else 4
        as_string = (2 if is_ascii else 8) * size if self._cap else 0
        return self._inner.memory_for(size, unspaced, is_ascii) + int(id_copies * id_bytes * size) + as_string


def _without_frame(ids: Ragged, frame: Template) -> Ragged:
    texts = ids.segments()
    has_prefix = texts.shared_starts(np.array(frame.prefix)) == len(frame.prefix)
    texts = texts.skip(has_prefix * len(frame.prefix))
    ends = texts.cut(len(frame.suffix), keeps_end=True)
    has_suffix = ends.shared_starts(np.array(frame.suffix)) == len(frame.suffix)
    return join([texts.cut(texts.lengths - has_suffix * len(frame.suffix))], ids.values.dtype)

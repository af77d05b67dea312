"""One way to ask `tokenizers` 0.23 and 1.0 for ids."""

import string
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from silo.encode.ragged import Ragged, offsets_of
from silo.encode.spec import TokenizerSpec
from silo.errors import TokenizerError

COMPILES = hasattr(tokenizers.Tokenizer, "compile")
"""True from tokenizers 1.0."""


class Backend:
    def __init__(self, source: Path | bytes, spec: TokenizerSpec, owns_process: bool = False) -> None:
        """The batch calls start threads unless the whole process is set not to, so a guest makes single calls."""
        try:
            load = tokenizers.Tokenizer.from_file if isinstance(source, Path) else tokenizers.Tokenizer.from_str
            tokenizer: Any = load(str(source) if isinstance(source, Path) else source.decode())
            if COMPILES:
                tokenizer.truncation = tokenizer.padding = None
                if owns_process:
                    tokenizers.set_max_threads(1)
                tokenizer = tokenizer.compile()
            else:
                tokenizer.no_truncation()
                tokenizer.no_padding()
        except Exception as error:
            raise TokenizerError(
                f"{spec.facts.name}: tokenizers {tokenizers.__version__} cannot load it: {error}"
            ) from error
        self.tokenizer, self._model = tokenizer, spec.model
        self._one = partial(tokenizer.encode, add_special_tokens=False)
        self._batch = (tokenizer.encode_batch if COMPILES else tokenizer.encode_batch_fast) if owns_process else None

    def encode(self, texts: Sequence[str]) -> Ragged:
        """uint32 ids, without special tokens."""
        encodings = self._batch(texts, add_special_tokens=False) if self._batch else list(map(self._one, texts))
        offsets = offsets_of(np.fromiter(map(len, encodings), np.int64, len(encodings)))
        if COMPILES and offsets[-1] > 64 * len(encodings):
            arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            return Ragged(np.concatenate(arrays, dtype=np.uint32, casting="unsafe"), offsets)
        ids = chain.from_iterable(encoding.ids for encoding in encodings)
        return Ragged(np.fromiter(ids, np.uint32, int(offsets[-1])), offsets)

    def encode_with_template(self, *sides: str) -> tuple[list[int], list[int]]:
        """The ids and type ids of one text or a pair."""
        encoding = self.tokenizer.encode(sides) if COMPILES and len(sides) == 2 else self.tokenizer.encode(*sides)
        return encoding.ids, encoding.type_ids

    def memory_to_encode(self, text: str) -> int:
        """The peak of encoding `text` in one call, from the worst measured for each kind of model."""
        size = len(text.encode())
        if COMPILES:
            return size * {"wordpiece": 45, "bpe": 55, "unigram": 100}[self._model]
        if self._model != "wordpiece":
            return size * (175 if self._model == "bpe" else 215)
        # Each punctuation mark or Han character becomes a word, with a string and offsets of its own.
        letters = sum(map(text.count, set(text) & set(string.ascii_letters + string.digits)))
        return 70 * size + 360 * (len(text) - letters)

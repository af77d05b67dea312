"""One way to ask `tokenizers` 0.23 and 1.0 for ids."""

import json
import string
from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from silo.arrays import Ragged, offsets_of
from silo.encode.spec import TokenizerSpec
from silo.errors import TokenizerError

COMPILES = hasattr(tokenizers.Tokenizer, "compile")
"""Whether the installed `tokenizers` compiles its tokenizers, as it does from version 1.0."""


class Backend:
    def __init__(
        self, source: Path | bytes, spec: TokenizerSpec, owns_process: bool = False, specials_as_text: bool = False
    ) -> None:
        """Loads a tokenizer, with truncation and padding switched off.

        The batch calls start threads unless the whole process is set not to, so they are used only with `owns_process`.
        """
        if isinstance(source, Path) and not str(source).isprintable():  # `tokenizers` takes only UTF-8 paths.
            source = source.read_bytes()
        if specials_as_text and spec.model == "unigram":
            source = _without_special_pieces(source.read_bytes() if isinstance(source, Path) else source)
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
                tokenizer.encode_special_tokens = specials_as_text
        except Exception as error:
            problem = f"tokenizers {tokenizers.__version__} cannot load it: {error}"
            raise TokenizerError(f"{spec.facts.name}: {problem}") from error
        self.tokenizer, self._spec = tokenizer, spec
        options = {"add_special_tokens": False} | ({"encode_special_tokens": specials_as_text} if COMPILES else {})
        self.encode_one = partial(tokenizer.encode, **options)
        batch = partial(tokenizer.encode_batch if COMPILES else tokenizer.encode_batch_fast, **options)
        self._batch = batch if owns_process else None

    def encode(self, texts: Sequence[str]) -> Ragged:
        """Encodes texts as uint32 ids, without special tokens."""
        encodings = self._batch(texts) if self._batch else list(map(self.encode_one, texts))
        offsets = offsets_of(np.fromiter(map(len, encodings), np.int64, len(encodings)))
        if COMPILES and offsets[-1] > 64 * len(encodings):
            arrays = [np.from_dlpack(encoding.ids_dlpack) for encoding in encodings]
            return Ragged(np.concatenate(arrays, dtype=np.uint32, casting="unsafe"), offsets)
        ids = chain.from_iterable(encoding.ids for encoding in encodings)
        return Ragged(np.fromiter(ids, np.uint32, int(offsets[-1])), offsets)

    def encode_with_template(self, *sides: str) -> tuple[list[int], list[int]]:
        """Gives the ids and type ids of one text or a pair."""
        encoding = self.tokenizer.encode(sides) if COMPILES and len(sides) == 2 else self.tokenizer.encode(*sides)
        return encoding.ids, encoding.type_ids

    def memory_to_encode(self, text: str) -> int:
        letters = sum(map(text.count, set(text) & set(string.ascii_letters + string.digits)))
        return self.memory_for(len(text.encode()), len(text) - letters)

    def memory_for(self, size: int, signs: int) -> int:
        """Estimates the peak memory of encoding `size` bytes in one call, from the worst measured for each model.

        `signs` counts the characters that are no ASCII letters or digits.
        """
        model = self._spec.model
        if COMPILES:
            return size * {"wordpiece": 45, "bpe": 55, "unigram": 100}[model]
        # Under WordPiece each punctuation mark or Han character becomes a word, with a string and offsets of its own.
        return 70 * size + 360 * signs if model == "wordpiece" else size * (175 if model == "bpe" else 215)


def _without_special_pieces(content: bytes) -> bytes:
    """Renames the special tokens that a Unigram vocabulary also holds as ordinary pieces, so that no text has them."""
    config = json.loads(content)
    pieces = config["model"]["vocab"]
    for token in config.get("added_tokens", []):
        if token["special"] and token["id"] < len(pieces):
            pieces[token["id"]][0] = token["content"] = f"\U0010ffff{token['id']}\U0010ffff"
    return json.dumps(config).encode()

"""A dataset's ids as pieces and as text again."""

import contextlib
from functools import cached_property
from typing import Any

from silo.arrays import Ragged
from silo.dataset.view import View
from silo.encode.config import read_config
from silo.encode.encoder import Encoder
from silo.encode.tokenizer import Tokenizer, inspect_tokenizer
from silo.errors import TokenizerError


def own_tokenizer(view: View, column: str) -> Tokenizer:
    number = view.manifest.tokenizers.index(view.tokenizer(column))
    return inspect_tokenizer(view.tokenizer_file(number), {})


def own_ids(view: View, column: str, texts: list[str], specials_as_text: bool = False) -> Ragged:
    """Encodes texts with the tokenizer of a column, without special tokens around them."""
    spec, content, compiled, *_ = own_tokenizer(view, column)
    return Encoder(spec, compiled or content, specials_as_text=specials_as_text).encode(texts).ids


def vocabulary_of(view: View) -> dict[str, int]:
    """Gives the id of each token of the first tokenizer."""
    path = view.tokenizer_file()
    return read_config(str(path), path.read_bytes()).vocabulary()


class Decoder:
    def __init__(self, view: View, column: str) -> None:
        self._spec, self._content, *_ = own_tokenizer(view, column)

    def pieces(self, ids: list[int]) -> list[str]:
        return [self._pieces.get(number, "?") for number in ids]

    def text(self, ids: Any, skip_special_tokens: bool = False) -> str:
        """Decodes ids to text. Negative ids, such as the -100 that pads labels, are left out."""
        ids = [number for number in (ids.tolist() if hasattr(ids, "tolist") else ids) if number >= 0]
        return self.tokenizer.decode(ids, skip_special_tokens=skip_special_tokens)

    def can_decode(self) -> bool:
        """Tells whether the installed `tokenizers` can load the tokenizer.

        Another version may have prepared the data.
        """
        with contextlib.suppress(TokenizerError):
            return self.tokenizer is not None
        return False

    @cached_property
    def _pieces(self) -> dict[int, str]:
        vocabulary = read_config(self._spec.facts.name, self._content).vocabulary()
        return {number: piece for piece, number in vocabulary.items()}

    @cached_property
    def tokenizer(self) -> Any:
        from silo.encode.backend import Backend

        return Backend(self._content, self._spec).tokenizer
